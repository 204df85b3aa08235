//! The paged cache of keys and values, and the rotation that precedes a write to it.
//!
//! Within a page, one head's keys lie as `[channel][token]` and its values as `[token][channel]`. Both are
//! then panels that the register tile reads as they are.

use std::ops::Range;

use super::Cpu;
use super::math::Math;
use super::memory::{Aligned, Blocks, Disjoint, RowsMut};
use super::pool::Scratch;
use super::rowwise::normalize;
use super::simd::{Kernel, LANES, Simd};
use super::tile::Element;
use crate::{CacheShape, PAGE_TOKENS, Rotary};

pub struct Cache {
    pub(super) geometry: Geometry,
    pub(super) pages: Pages,
}

pub enum Pages {
    F32(Aligned<f32>),
    F16(Aligned<u16>),
}

/// Offsets into `[layer][page][head][keys, values]`.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub shape: CacheShape,
    /// The head size, rounded up to whole vectors.
    pub channels: usize,
}

impl Geometry {
    #[inline(always)]
    pub fn keys(&self, page: u32, head: usize) -> usize {
        (page as usize * self.shape.heads + head) * 2 * self.channels * PAGE_TOKENS
    }

    #[inline(always)]
    pub fn values(&self, page: u32, head: usize) -> usize {
        self.keys(page, head) + self.channels * PAGE_TOKENS
    }

    pub fn layer(&self, layer: usize) -> Range<usize> {
        let len = self.keys(self.shape.pages as u32, 0);
        layer * len..(layer + 1) * len
    }
}

impl Cache {
    pub(super) fn new(shape: CacheShape, in_f16: bool) -> Self {
        let geometry = Geometry { shape, channels: shape.channels() };
        let len = geometry.layer(shape.layers).start;
        let pages = if in_f16 { Pages::F16(Aligned::zeros(len)) } else { Pages::F32(Aligned::zeros(len)) };
        Self { geometry, pages }
    }

    /// Where the pages lie, which stays the same when the cache is moved.
    pub(super) fn address(&self) -> usize {
        match &self.pages {
            Pages::F32(pages) => pages.as_ptr().addr(),
            Pages::F16(pages) => pages.as_ptr().addr(),
        }
    }

    /// `places` holds each row's position and slot.
    pub(super) fn rotate_and_store(
        &mut self,
        cpu: &Cpu,
        qkv: &RowsMut,
        rotary: Option<&Rotary<Cpu>>,
        places: &[[u32; 4]],
        layer: usize,
    ) {
        let (geometry, CacheShape { heads, head_size, .. }) = (self.geometry, self.geometry.shape);
        assert!(qkv.width >= 2 * heads * head_size && qkv.width.is_multiple_of(head_size));
        if let Some(rotary) = rotary {
            assert!([1, 3].map(|axes| axes * head_size).contains(&(2 * rotary.frequencies.len())));
            let rows = Blocks::of_rows(qkv.rows, qkv.width);
            cpu.run(
                rows.count(),
                &Rotate { qkv, rotary, places, rows, key_heads: heads, pairs: head_size / 2 },
            );
        }
        // A task owns whole heads, so even padding rows that share a slot cannot race.
        let heads = Blocks::of_rows(heads, 2 * head_size * qkv.rows);
        match &mut self.pages {
            Pages::F32(pages) => {
                let pages = Disjoint::new(&mut pages[geometry.layer(layer)]);
                cpu.run(heads.count(), &Store { qkv, places, heads, geometry, pages });
            }
            Pages::F16(pages) => {
                let pages = Disjoint::new(&mut pages[geometry.layer(layer)]);
                cpu.run(heads.count(), &Store { qkv, places, heads, geometry, pages });
            }
        }
    }
}

struct Rotate<'a> {
    qkv: &'a RowsMut<'a>,
    rotary: &'a Rotary<Cpu>,
    places: &'a [[u32; 4]],
    rows: Blocks,
    key_heads: usize,
    pairs: usize,
}

impl Kernel for Rotate<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, task: usize, scratch: &mut Scratch) {
        let pairs = self.pairs;
        let rotated_heads = self.qkv.width / (2 * pairs) - self.key_heads;
        let (sines, cosines) = scratch.floats(2 * pairs).split_at_mut(pairs);
        for row in self.rows.get(task) {
            for pair in 0..pairs {
                let axes = self.rotary.frequencies[pair..].iter().step_by(pairs).zip(self.places[row]);
                let angle: f32 = axes.map(|(frequency, position)| position as f32 * frequency).sum();
                (sines[pair], cosines[pair]) = angle.sin_cos();
            }
            // SAFETY: each task has its own rows.
            let heads = unsafe { self.qkv.row(row) }.chunks_exact_mut(2 * pairs);
            for (index, head) in heads.take(rotated_heads).enumerate() {
                if let Some([query_norm, key_norm]) = &self.rotary.head_norms {
                    normalize(
                        s,
                        if index + self.key_heads < rotated_heads { query_norm } else { key_norm },
                        head,
                    );
                }
                let (first, second) = head.split_at_mut(pairs);
                for ((a, b), (sin, cos)) in first.iter_mut().zip(second).zip(sines.iter().zip(&*cosines)) {
                    (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
                }
            }
        }
    }
}

struct Store<'a, T> {
    qkv: &'a RowsMut<'a>,
    places: &'a [[u32; 4]],
    heads: Blocks,
    geometry: Geometry,
    pages: Disjoint<'a, T>,
}

impl<T: Element> Kernel for Store<'_, T> {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, task: usize, _: &mut Scratch) {
        let Geometry { shape: CacheShape { heads, head_size, .. }, channels } = self.geometry;
        for head in self.heads.get(task) {
            let value_column = self.qkv.width - (heads - head) * head_size;
            let key_column = value_column - heads * head_size;
            for (row, &[.., slot]) in self.places[..self.qkv.rows].iter().enumerate() {
                let (page, token) = (slot / PAGE_TOKENS as u32, slot as usize % PAGE_TOKENS);
                // SAFETY: all four parts belong to this head, and the head to this task.
                let (key, value, keys, values) = unsafe {
                    (
                        self.qkv.part(row, key_column..key_column + head_size),
                        self.qkv.part(row, value_column..value_column + head_size),
                        self.pages.part(self.geometry.keys(page, head), channels * PAGE_TOKENS),
                        self.pages.part(self.geometry.values(page, head) + token * channels, channels),
                    )
                };
                for (chunk, out) in key.chunks(LANES).zip(keys.as_chunks_mut::<{ LANES * PAGE_TOKENS }>().0) {
                    for (channel, element) in T::narrow(s, s.load_some(chunk)).into_iter().enumerate() {
                        out[channel * PAGE_TOKENS + token] = element;
                    }
                }
                for (chunk, out) in value.chunks(LANES).zip(values.as_chunks_mut().0) {
                    *out = T::narrow(s, s.load_some(chunk));
                }
            }
        }
    }
}
