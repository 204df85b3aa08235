//! A small mutation fuzzer for our parsers, which needs only stable Rust. Each test named `fuzz_` runs it briefly
//! from a fixed seed, or for `FUZZ_SECONDS` from `FUZZ_SEED`.
//!
//! It sees no coverage. Instead a target says what became of each input, and one with a new outcome joins the corpus.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

const LARGEST_CORPUS: usize = 2000;
const LARGEST_INPUT_BYTES: usize = 16 << 10;
/// Only in long runs, since the tests must pass on a busy machine.
const SLOWEST_INPUT: Duration = Duration::from_secs(20);
const EDGES: [u64; 12] =
    [0, 1, 2, 0x7f, 0x80, 0xff, 0x7fff, 0xffff, 0x7fff_ffff, 0xffff_ffff, 1 << 63, u64::MAX];

/// The input being tried is kept in a file during a long run, so that it outlives even an abort.
pub fn fuzz(
    name: &str,
    rounds: usize,
    mut corpus: Vec<Vec<u8>>,
    mutate: impl Fn(&mut Vec<u8>, &[u8], &mut StdRng),
    mut outcome_of: impl FnMut(&[u8]) -> String,
) {
    let setting = |variable| std::env::var(variable).ok().map(|value| value.parse::<u64>().unwrap());
    let (seconds, seed) = (setting("FUZZ_SECONDS"), setting("FUZZ_SEED").unwrap_or(0));
    let (mut rng, mut outcomes, began) = (StdRng::seed_from_u64(seed), HashSet::new(), Instant::now());
    let (kept, mut tried) = (std::env::temp_dir().join(format!("antiphon-fuzz-{name}")), 0);
    while seconds.map_or(tried < rounds, |seconds| began.elapsed().as_secs() < seconds) {
        let mut input = corpus.choose(&mut rng).unwrap().clone();
        for _ in 0..rng.random_range(1..=4) {
            mutate(&mut input, corpus.choose(&mut rng).unwrap(), &mut rng);
        }
        input.truncate(LARGEST_INPUT_BYTES);
        let (keep, start) = (|| std::fs::write(&kept, &input).unwrap(), Instant::now());
        seconds.inspect(|_| keep());
        let outcome = catch_unwind(AssertUnwindSafe(|| outcome_of(&input))).ok();
        let Some(outcome) = outcome.filter(|_| seconds.is_none() || start.elapsed() < SLOWEST_INPUT) else {
            keep();
            panic!("input {tried} of seed {seed} failed or hung, and is in {}", kept.display());
        };
        // Numbers and quotations would make every message new.
        let kind: String = outcome.split(['"', '`']).step_by(2).collect();
        if outcomes.len() < LARGEST_CORPUS && outcomes.insert(kind.replace(|c: char| c.is_ascii_digit(), ""))
        {
            corpus.push(input);
        }
        tried += 1;
    }
    println!("{name}: {tried} inputs, {} kinds of outcome", outcomes.len());
    assert!(outcomes.len() >= 5, "the inputs get nowhere: {outcomes:?}");
}

/// Favours the start, where headers are. `other` is another input, to take a piece of.
pub fn mutate_bytes(input: &mut Vec<u8>, other: &[u8], rng: &mut StdRng) {
    let reach = if rng.random() { input.len() } else { input.len().min(128) };
    let start = rng.random_range(0..=reach);
    let (edge, width) = (*EDGES.choose(rng).unwrap(), 1 << rng.random_range(0..4));
    let (replaced, new) = match rng.random_range(0..16) {
        0..3 => (1, vec![rng.random()]),
        3..6 => (1, Vec::from_iter(input.get(start).map(|byte| byte ^ 1 << rng.random_range(0..8)))),
        6..9 => (width, edge.to_le_bytes()[..width].to_vec()),
        9..12 => (width, edge.to_be_bytes()[8 - width..].to_vec()),
        12 => (rng.random_range(0..64), Vec::new()),
        13 => (input.len(), Vec::new()),
        _ => {
            let piece = other.iter().skip(rng.random_range(0..=other.len())).take(rng.random_range(1..64));
            (0, piece.copied().collect::<Vec<_>>().repeat(if rng.random_bool(0.1) { 40 } else { 1 }))
        }
    };
    input.splice(start..input.len().min(start + replaced), new);
}

/// For text with many lines, of which the last matter as much as the first.
pub fn mutate_anywhere(input: &mut Vec<u8>, other: &[u8], rng: &mut StdRng) {
    let mut rest = input.split_off(rng.random_range(0..=input.len()));
    mutate_bytes(&mut rest, other, rng);
    input.append(&mut rest);
}
