//! Seeded inputs, made on whichever backend a case runs on.

use half::bf16;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{
    Backend, BucketRows, CacheShape, In, Layout, LayoutLimits, Linear, Mask, Norm, NormKind, Out,
    PAGE_TOKENS, RealRows, Result, Rotary, RowIndex, Span, Storage, StoredMatrix, View,
};

pub struct Data<'a, B> {
    pub backend: &'a B,
    pub random: SmallRng,
}

/// A matrix in the middle columns of a buffer. The margins are read back too, so a stray write shows.
pub struct Framed<B: Backend> {
    pub buffer: B::Buffer,
    rows: usize,
    width: usize,
    margin: usize,
}

impl<B: Backend> Framed<B> {
    pub fn input(&self) -> In<'_, B> {
        View::new(&self.buffer, self.rows, self.width + 2 * self.margin)
            .columns(self.margin..self.margin + self.width)
    }

    pub fn output(&mut self) -> Out<'_, B> {
        let View { offset, rows, width, stride, .. } = self.input();
        View { buffer: &mut self.buffer, offset, rows, width, stride }
    }

    pub fn read(&self, backend: &B) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.rows * (self.width + 2 * self.margin)];
        backend.read(&self.buffer, &mut values).map(|()| values)
    }
}

pub fn eager(rows: usize) -> BucketRows {
    BucketRows::eager(RealRows(rows))
}

pub fn exact_in_bf16(value: f32) -> f32 {
    bf16::from_f32(value).to_f32()
}

impl<'a, B: Backend> Data<'a, B> {
    pub fn new(backend: &'a B) -> Self {
        Self { backend, random: SmallRng::seed_from_u64(1) }
    }

    /// Uniform within `±bound`.
    pub fn values(&mut self, len: usize, bound: f32) -> Vec<f32> {
        (0..len).map(|_| exact_in_bf16(self.random.random_range(-bound..bound))).collect()
    }

    /// A margin of 0 or 8 leaves rows aligned for 16-byte access, and any other does not.
    pub fn matrix(&mut self, rows: usize, width: usize, margin: usize, bound: f32) -> Result<Framed<B>> {
        let values = self.values(rows * (width + 2 * margin), bound);
        self.holding(&values, width, margin)
    }

    pub fn holding(&self, values: &[f32], width: usize, margin: usize) -> Result<Framed<B>> {
        let mut buffer = self.backend.buffer(values.len())?;
        self.backend.write(&mut buffer, values);
        Ok(Framed { buffer, rows: values.len() / (width + 2 * margin), width, margin })
    }

    pub fn vector(&mut self, len: usize, centre: f32) -> Result<B::Vector> {
        self.backend.vector(&self.values(len, 0.5).iter().map(|value| centre + value).collect::<Vec<_>>())
    }

    /// It keeps the size of the values that it multiplies.
    pub fn linear(
        &mut self,
        outputs: usize,
        inputs: usize,
        biased: bool,
        storage: Storage,
    ) -> Result<Linear<B>> {
        let mut weight = self.backend.weight(outputs, inputs, storage)?;
        for first in (0..outputs).step_by(37) {
            let rows = self.values(37.min(outputs - first) * inputs, (3.0 / inputs as f32).sqrt());
            self.backend.load(&mut weight, first, &StoredMatrix::of_f32(&rows, inputs))?;
        }
        Ok(Linear { weight, bias: biased.then(|| self.vector(outputs, 0.0)).transpose()? })
    }

    pub fn norm(&mut self, kind: NormKind, width: usize) -> Result<Norm<B>> {
        let bias = (kind == NormKind::Layer).then(|| self.vector(width, 0.0)).transpose()?;
        Ok(Norm { kind, gain: self.vector(width, 1.0)?, bias, epsilon: 0.01 })
    }

    /// With norms it also has three axes, which take turns at the pairs.
    pub fn rotary(&mut self, head_size: usize, normed: bool) -> Result<Rotary<B>> {
        let frequency = |pair| 1e4_f32.powf(-2.0 * pair as f32 / head_size as f32);
        let axes = if normed { 3 } else { 1 };
        let along = |axis| {
            (0..head_size / 2).map(move |pair| if pair % axes == axis { frequency(pair) } else { 0.0 })
        };
        let frequencies = self.backend.vector(&(0..axes).flat_map(along).collect::<Vec<_>>())?;
        let mut norm = || self.norm(NormKind::Rms, head_size);
        Ok(Rotary { frequencies, head_norms: if normed { Some([norm()?, norm()?]) } else { None } })
    }

    /// `rows` indices below `bound`.
    pub fn index(&mut self, rows: usize, bound: usize) -> Result<RowIndex<B>> {
        let mut index = RowIndex::new(self.backend, eager(rows))?;
        index.stage(
            self.backend,
            (0..rows).map(|_| self.random.random_range(0..bound as u32)),
            eager(rows),
        )?;
        Ok(index)
    }

    /// Has room for `spare_spans` more.
    pub fn layout(&self, mask: Mask, spans: &[Span], spare_spans: usize) -> Result<Layout<B>> {
        let rows = eager(spans.iter().map(|span| span.rows).sum());
        let keys_per_span = spans.iter().map(|span| span.keys).max().unwrap_or(0);
        let limits = LayoutLimits { rows, spans: spans.len() + spare_spans, keys_per_span };
        let mut layout = Layout::new(self.backend, mask, limits)?;
        layout.stage(self.backend, spans.iter().copied(), rows).map(|()| layout)
    }

    /// A cache whose last layer holds every key of `spans`, and NaN in the rest of their pages.
    pub fn cache(&mut self, shape: CacheShape, spans: &[Span]) -> Result<B::Cache> {
        let (mut cache, width) = (self.backend.cache(shape)?, 2 * shape.heads * shape.head_size);
        let whole_pages = |span: &Span| span.pages.len() * PAGE_TOKENS;
        let mut values = Vec::new();
        for span in spans {
            values.extend(self.values(span.keys * width, 1.0));
            values.resize(values.len() + (whole_pages(span) - span.keys) * width, f32::NAN);
        }
        let spans: Vec<_> = spans
            .iter()
            .map(|span| Span { rows: whole_pages(span), keys: whole_pages(span), ..*span })
            .collect();
        let (mut rows, layout) = (self.holding(&values, width, 0)?, self.layout(Mask::Full, &spans, 0)?);
        self.backend.rotate_and_store(rows.output(), None, &layout, &mut cache, shape.layers - 1);
        Ok(cache)
    }
}

/// Every page but the spare one, out of order, for spans of `(rows, keys)`.
pub struct Paging {
    sizes: Vec<(usize, usize)>,
    pages: Vec<u32>,
}

impl Paging {
    pub fn new(sizes: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let sizes: Vec<_> = sizes.into_iter().collect();
        let count = sizes.iter().map(|&(_, keys)| keys.div_ceil(PAGE_TOKENS) as u32).sum();
        Self { sizes, pages: (1..=count).rev().step_by(2).chain((1..count).rev().step_by(2)).collect() }
    }

    pub fn spans(&self) -> Vec<Span<'_>> {
        let mut free = &self.pages[..];
        let span = |&(rows, keys): &(usize, usize)| {
            let pages;
            (pages, free) = free.split_at(keys.div_ceil(PAGE_TOKENS));
            Span { rows, keys, pages }
        };
        self.sizes.iter().map(span).collect()
    }

    pub fn rows(&self) -> usize {
        self.sizes.iter().map(|&(rows, _)| rows).sum()
    }

    pub fn shape(&self, layers: usize, heads: usize, head_size: usize) -> CacheShape {
        CacheShape { layers, pages: self.pages.len() + 1, heads, head_size }
    }
}
