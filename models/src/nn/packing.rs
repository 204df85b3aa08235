//! Packed batches: sequences of unequal length laid end to end, with no padding.

use std::ops::Range;

/// The rows that each sequence takes in a packed batch, given their lengths.
pub fn packed_ranges(lengths: impl Iterator<Item = usize>) -> impl Iterator<Item = Range<usize>> {
    lengths.scan(0, |end, len| {
        *end += len;
        Some(*end - len..*end)
    })
}

/// How many of the first sequences fit `rows` together. The first is always taken.
pub fn prefix_within(lengths: impl Iterator<Item = usize>, rows: usize) -> usize {
    packed_ranges(lengths).take_while(|range| range.start == 0 || range.end <= rows).count()
}
