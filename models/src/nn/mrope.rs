//! M-RoPE's positions, on the three axes of time, row and column.
//!
//! Text and audio advance all three by one. An image spreads over rows and columns, and what follows starts after
//! its longer side, so from then on a token's position lags behind its index in the sequence.

use antiphon_actors::encoder::MultimodalItem;
use antiphon_actors::thinker::PlacedItem;
use antiphon_kernels::Position;

/// Gives the height and the width of an item, in rows of the prompt, if it is an image.
pub type ImageGrid = fn(&MultimodalItem) -> Option<[usize; 2]>;

/// Each image's first index in a sequence, with its height and width.
pub struct Positions(Vec<(usize, [usize; 2])>);

impl Positions {
    pub fn new(media: &[PlacedItem], image_grid: ImageGrid) -> Self {
        Self(media.iter().filter_map(|placed| Some((placed.start, image_grid(&placed.item)?))).collect())
    }

    pub fn at(&self, index: usize) -> Position {
        let mut lag = 0;
        for &(start, [rows, columns]) in self.0.iter().take_while(|image| image.0 <= index) {
            let (first, within) = (start - lag, index - start);
            if within < rows * columns {
                return [first, first + within / columns, first + within % columns].map(|axis| axis as u32);
            }
            lag += rows * columns - rows.max(columns);
        }
        [(index - lag) as u32; 3]
    }
}
