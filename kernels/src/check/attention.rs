//! Cases for rotation, the paged cache and attention.

use super::data::{Data, Paging, eager};
use super::{Case, Outcome};
use crate::{Backend, Mask, Result};

#[derive(Clone, Copy, Debug)]
struct Heads {
    queries: usize,
    cached: usize,
    size: usize,
}

/// Those of SmolLM2, Qwen3 and its vision tower, then a group larger than a tile with heads that fill no vector.
const HEADS: [Heads; 4] = [
    Heads { queries: 6, cached: 2, size: 64 },
    Heads { queries: 8, cached: 1, size: 128 },
    Heads { queries: 2, cached: 2, size: 72 },
    Heads { queries: 19, cached: 1, size: 6 },
];

impl Heads {
    fn margin(&self) -> usize {
        if self.size.is_multiple_of(8) { 8 } else { 3 }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Batch {
    heads: Heads,
    mask: Mask,
    /// Each span's rows and keys.
    sizes: &'static [(usize, usize)],
    /// Asks for the last head's weights, and not for every head's values.
    weights: bool,
}

pub fn batches(weights: bool) -> Vec<Batch> {
    let layouts: [(Mask, &[_]); 8] = [
        (Mask::Causal, &[(1, 1), (1, 16), (0, 5), (1, 17), (1, 65), (1, 129)]),
        (Mask::Full, &[(2, 1), (1, 33), (17, 17), (30, 100)]),
        (Mask::Window(72), &[(1, 72), (1, 73), (20, 290)]),
        // Few enough tiles for their contexts to be split.
        (Mask::Causal, &[(1, 1100)]),
        (Mask::Causal, &[(2, 300), (1, 3)]),
        (Mask::Causal, &[(12, 260)]),
        (Mask::Causal, &[(3, 3), (1, 40), (70, 70), (17, 90)]),
        // More spans than a warp looks at in one go.
        (Mask::Causal, &[(1, 2); 34]),
    ];
    let layouts = &layouts[..if weights { 4 } else { layouts.len() }];
    HEADS
        .iter()
        .flat_map(|&heads| layouts.iter().map(move |&(mask, sizes)| Batch { heads, mask, sizes, weights }))
        .collect()
}

/// Enough blocks to run side by side on a large card, where they could race.
pub fn large_batches() -> Vec<Batch> {
    let heads = Heads { queries: 32, cached: 4, size: 128 };
    let layouts: [&[_]; 3] = [&[(1, 2000); 32], &[(1, 8000); 2], &[(1, 700), (512, 1500)]];
    layouts.map(|sizes| Batch { heads, mask: Mask::Causal, sizes, weights: false }).into()
}

impl Case for Batch {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome> {
        let (Self { heads, mask, sizes, weights }, b) = (*self, data.backend);
        let paging = Paging::new(sizes.iter().copied());
        let cache = data.cache(paging.shape(2, heads.cached, heads.size), &paging.spans())?;
        let layout = data.layout(mask, &paging.spans(), 1)?;
        // Large queries pick out a few keys, so that a wrong one shows. The last row belongs to no span.
        let (rows, width) = (paging.rows() + usize::from(sizes.len() > 2), heads.queries * heads.size);
        // A second run, on other queries, finds whatever the first left behind.
        let mut values = Vec::new();
        for _ in 0..2 {
            let queries = data.matrix(rows, width, heads.margin(), 8.0)?;
            let mut out = data.matrix(rows, if weights { 70 } else { width }, heads.margin(), 0.01)?;
            match weights {
                true => {
                    b.attention_weights(queries.input(), &layout, &cache, 1, heads.queries - 1, out.output())
                }
                false => b.attend(queries.input(), &layout, &cache, 1, out.output()),
            }
            values.extend(out.read(b)?);
        }
        Ok(values.into())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    heads: Heads,
    normed: bool,
    mask: Mask,
    sizes: &'static [(usize, usize)],
}

/// Spans within one page take a kernel of their own.
pub fn rotations(within_a_page: bool) -> Vec<Rotation> {
    let layouts: &[(Mask, &[_])] = match within_a_page {
        false => &[(Mask::Causal, &[(19, 19), (2, 700), (1, 33)])],
        true => &[
            (Mask::Causal, &[(2, 2), (0, 3), (1, 16), (16, 16), (1, 1)]),
            (Mask::Window(3), &[(1, 9), (5, 6)]),
        ],
    };
    let cases = |heads| {
        layouts.iter().flat_map(move |&(mask, sizes)| {
            [false, true].map(|normed| Rotation { heads, normed, mask, sizes })
        })
    };
    HEADS.into_iter().flat_map(cases).collect()
}

impl Case for Rotation {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome> {
        let (Self { heads, normed, mask, sizes }, b) = (*self, data.backend);
        let (paging, width) = (Paging::new(sizes.iter().copied()), heads.queries * heads.size);
        let mut cache = data.cache(paging.shape(1, heads.cached, heads.size), &paging.spans())?;
        let mut layout = data.layout(mask, &paging.spans(), 1)?;
        // With norms, as in Qwen3-Omni, the three axes differ.
        let positions = (0..if normed { 19 } else { 0 }).map(|row| [900, 900 + row / 4, 900 + row % 4]);
        layout.stage_at(b, paging.spans(), positions, eager(paging.rows()))?;
        let rotary = data.rotary(heads.size, normed)?;
        let mut qkv =
            data.matrix(paging.rows(), width + 2 * heads.cached * heads.size, heads.margin(), 2.0)?;
        let [mut out, mut again] =
            [data.matrix(paging.rows(), width, 0, 1.0)?, data.matrix(paging.rows(), width, 0, 1.0)?];
        b.rotate_and_attend(qkv.output(), Some(&rotary), &layout, &mut cache, 0, out.output());
        // Only attention can tell what was stored.
        b.attend(qkv.input().columns(0..width), &layout, &cache, 0, again.output());
        Ok([qkv.read(b)?, out.read(b)?, again.read(b)?].concat().into())
    }
}
