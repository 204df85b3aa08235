//! A row's bits depend on its own sequence and on nothing else.

use antiphon_kernels::cpu::Options;

use crate::decoder::{Chunk, Decoder};
use crate::harness::{Device, Result};

/// Longer than every block of rows.
const PROMPT: usize = 150;
const MOST_ROWS: usize = 200;

/// Compares sequence 0 of `steps` with the same prompt alone, whole, unpadded and on one thread.
fn check(change: impl Fn(Options) -> Options, steps: &[Vec<Chunk>]) -> Result {
    for device in Device::all() {
        let expected = Decoder::new(device.options, MOST_ROWS)?.run(&[vec![(0, 0..PROMPT)]])?;
        let actual = Decoder::new(change(device.options), MOST_ROWS)?.run(steps)?;
        assert_eq!(actual.len(), PROMPT);
        assert_eq!((0..PROMPT).find(|&row| actual[row] != expected[row]), None, "{device}");
    }
    Ok(())
}

#[test]
fn other_sequences_in_the_batch_change_nothing() -> Result {
    check(|options| options, &[vec![(1, 0..13), (0, 0..PROMPT), (2, 0..30)]])
}

#[test]
fn the_number_of_threads_changes_nothing() -> Result {
    [2, 5]
        .into_iter()
        .try_for_each(|threads| check(|options| Options { threads, ..options }, &[vec![(0, 0..PROMPT)]]))
}

#[test]
fn cutting_a_prompt_into_chunks_changes_nothing() -> Result {
    let cuts = [0, 1, 3, 16, 17, 48, 53, 149, PROMPT];
    check(|options| options, &cuts.windows(2).map(|cut| vec![(0, cut[0]..cut[1])]).collect::<Vec<_>>())
}

#[test]
fn decoding_token_by_token_changes_nothing() -> Result {
    check(|options| options, &(0..PROMPT).map(|row| vec![(0, row..row + 1)]).collect::<Vec<_>>())
}

#[test]
fn nan_padding_never_reaches_a_real_row() -> Result {
    // Batches shrink within a bucket and across buckets, so that anything left from a step would show.
    let steps = [
        vec![(1, 0..60), (0, 0..100), (2, 0..35)],
        vec![(0, 100..116), (1, 60..76)],
        vec![(2, 35..36), (0, 116..132)],
        vec![(0, 132..133)],
        vec![],
        vec![(0, 133..PROMPT), (1, 76..77)],
    ];
    check(|options| Options { padded: true, ..options }, &steps)
}
