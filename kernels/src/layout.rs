//! Where each sequence lies in a batch of packed rows, for attention and for convolution.

use crate::{Backend, BucketRows, Error, Result};

pub const PAGE_TOKENS: usize = 16;
/// The page that a bucket's padding writes to. No sequence may own it.
pub const SPARE_PAGE: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mask {
    /// A row sees the keys up to its own.
    Causal,
    /// A row sees every key of its span: an encoder, or cross-attention.
    Full,
    /// A row sees this many keys, ending with its own.
    Window(usize),
}

impl Mask {
    pub(crate) fn window(self) -> usize {
        if let Self::Window(keys) = self { keys } else { i32::MAX as usize }
    }
}

/// Time, row and column. In text they are all the same.
pub type Position = [u32; 3];

/// One sequence's consecutive rows in a batch.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub rows: usize,
    /// How many keys its pages hold after this step. Rows that are stored are the last of these.
    pub keys: usize,
    pub pages: &'a [u32],
}

#[derive(Clone, Copy)]
pub struct LayoutLimits {
    pub rows: BucketRows,
    pub spans: usize,
    pub keys_per_span: usize,
}

/// Everything that attention needs to know about a batch. It has no defaults to forget.
pub struct Layout<B: Backend> {
    pub(crate) mask: Mask,
    /// Per row: its [`Position`], then its cache slot.
    pub(crate) rows: B::Table,
    /// Per span: `[first row, rows, keys, first entry in pages]`. Unused spans have no rows.
    pub(crate) spans: B::Table,
    pub(crate) pages: B::Table,
    pub(crate) limits: LayoutLimits,
    staged: [Vec<u32>; 3],
}

impl<B: Backend> Layout<B> {
    pub fn new(backend: &B, mask: Mask, limits: LayoutLimits) -> Result<Self> {
        Ok(Self {
            mask,
            rows: backend.table(4 * limits.rows.get())?,
            spans: backend.table(4 * limits.spans)?,
            pages: backend.table(limits.spans * limits.keys_per_span.div_ceil(PAGE_TOKENS))?,
            limits,
            staged: Default::default(),
        })
    }

    /// Lays `spans` end to end. The rest of the bucket belongs to no span and writes to [`SPARE_PAGE`].
    pub fn stage<'a>(
        &mut self,
        backend: &B,
        spans: impl IntoIterator<Item = Span<'a>>,
        bucket: BucketRows,
    ) -> Result<()> {
        self.stage_at(backend, spans, [], bucket)
    }

    /// The same, for rows whose positions are not their places among the keys.
    pub fn stage_at<'a>(
        &mut self,
        backend: &B,
        spans: impl IntoIterator<Item = Span<'a>>,
        positions: impl IntoIterator<Item = Position>,
        bucket: BucketRows,
    ) -> Result<()> {
        let mut positions = positions.into_iter();
        self.staged.iter_mut().for_each(Vec::clear);
        let [rows, headers, pages] = &mut self.staged;
        let slot = |page: u32, index: usize| page * PAGE_TOKENS as u32 + (index % PAGE_TOKENS) as u32;
        for span in spans {
            let capacity = self.limits.keys_per_span.min(span.pages.len() * PAGE_TOKENS);
            Error::check_capacity("keys", span.keys, capacity)?;
            // Cross-attention may have more rows than keys, but every row needs one to look at.
            if self.mask != Mask::Full || span.keys == 0 {
                Error::check_capacity("rows of a span", span.rows, span.keys)?;
            }
            headers.extend([rows.len() / 4, span.rows, span.keys, pages.len()].map(|word| word as u32));
            pages.extend(&span.pages[..span.keys.div_ceil(PAGE_TOKENS)]);
            for surplus in span.keys..span.rows {
                rows.extend([0, 0, 0, slot(SPARE_PAGE, surplus)]);
            }
            for key in span.keys.saturating_sub(span.rows)..span.keys {
                rows.extend(positions.next().unwrap_or([key as u32; 3]));
                rows.push(slot(span.pages[key / PAGE_TOKENS], key));
            }
        }
        Error::check_capacity("spans", headers.len() / 4, self.limits.spans)?;
        Error::check_capacity("rows", rows.len() / 4, bucket.get())?;
        Error::check_capacity("bucket rows", bucket.get(), self.limits.rows.get())?;
        for row in rows.len() / 4..bucket.get() {
            rows.extend([0, 0, 0, slot(SPARE_PAGE, row)]);
        }
        headers.resize(4 * self.limits.spans, 0);
        backend.write_table(&mut self.rows, 0, rows);
        backend.write_table(&mut self.spans, 0, headers);
        backend.write_table(&mut self.pages, 0, pages);
        Ok(())
    }
}

/// One signal in a packed convolution.
#[derive(Clone, Debug)]
pub struct Segment {
    pub input: std::ops::Range<usize>,
    pub output: std::ops::Range<usize>,
}

impl Segment {
    /// One whose output has the same rows as its input.
    pub fn in_place(rows: std::ops::Range<usize>) -> Self {
        Self { input: rows.clone(), output: rows }
    }
}

pub struct Segments<B: Backend> {
    /// Per segment: `[first input row, input rows, first output row, output rows]`.
    pub(crate) table: B::Table,
    staged: Vec<u32>,
    capacity: usize,
}

impl<B: Backend> Segments<B> {
    pub fn new(backend: &B, capacity: usize) -> Result<Self> {
        Ok(Self { table: backend.table(4 * capacity)?, staged: Vec::new(), capacity })
    }

    /// The outputs must ascend and not overlap.
    pub fn stage(&mut self, backend: &B, segments: impl IntoIterator<Item = Segment>) -> Result<()> {
        self.staged.clear();
        for Segment { input, output } in segments {
            self.staged
                .extend([input.start, input.len(), output.start, output.len()].map(|word| word as u32));
        }
        Error::check_capacity("segments", self.staged.len() / 4, self.capacity)?;
        self.staged.resize(4 * self.capacity, 0);
        backend.write_table(&mut self.table, 0, &self.staged);
        Ok(())
    }
}
