//! Compile-stable batch sizes.
//!
//! A batch of [`RealRows`] runs in a bucket of [`BucketRows`]. Only a [`Ladder`] turns one into the other,
//! buffers are sized by the same ladder, and every bucket is captured before the first request.

use crate::{Backend, Error, PADDING, Result};

/// How many rows of a batch belong to callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RealRows(pub usize);

/// How many rows the device computes, padding included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BucketRows(usize);

impl BucketRows {
    /// For work that is never captured, such as a vision encoder's.
    pub fn eager(rows: RealRows) -> Self {
        Self(rows.0)
    }

    pub fn get(self) -> usize {
        self.0
    }
}

/// Bucket sizes in ascending order. The last is always the limit itself.
#[derive(Clone, Debug)]
pub struct Ladder(Vec<BucketRows>);

impl Ladder {
    /// For decoding, one row a sequence: 1, 2, 4, 8, then every multiple of 8.
    pub fn sequences(limit: usize) -> Self {
        Self::up_to(limit, [1, 2, 4].into_iter().chain((8..).step_by(8)))
    }

    /// For prefill, one row a token: 16, 32, then every multiple of 64.
    pub fn tokens(limit: usize) -> Self {
        Self::up_to(limit, [16, 32].into_iter().chain((64..).step_by(64)))
    }

    /// For work whose padding costs little: `first`, then twice as many each time.
    pub fn doubling(first: usize, limit: usize) -> Self {
        Self::up_to(limit, std::iter::successors(Some(first.max(1)), |rung| Some(2 * rung)))
    }

    fn up_to(limit: usize, sizes: impl Iterator<Item = usize>) -> Self {
        Self(sizes.take_while(|&rung| rung < limit).chain([limit]).map(BucketRows).collect())
    }

    pub fn buckets(&self) -> &[BucketRows] {
        &self.0
    }

    pub fn largest(&self) -> BucketRows {
        self.0[self.0.len() - 1]
    }

    /// The rows that `backend` computes for a batch. An empty one takes none, and is not run.
    pub fn fit(&self, backend: &impl Backend, rows: RealRows) -> Result<BucketRows> {
        Error::check_capacity("rows", rows.0, self.largest().0)?;
        let bucket = self.0[self.0.partition_point(|bucket| bucket.0 < rows.0)];
        if rows.0 > 0 {
            backend.stats().count_pass(bucket.0);
        }
        let bucket = if backend.uses_graphs() && rows.0 > 0 { bucket } else { BucketRows::eager(rows) };
        backend.stats().real_rows.add(rows.0);
        backend.stats().padded_rows.add(bucket.0 - rows.0);
        Ok(bucket)
    }
}

/// One forward pass, recorded for each bucket of a ladder. Nothing can be added later.
pub struct Graphs<B: Backend> {
    ladder: Ladder,
    graphs: Vec<B::Graph>,
}

impl<B: Backend> Graphs<B> {
    pub fn capture(backend: &B, ladder: Ladder, mut forward: impl FnMut(BucketRows)) -> Result<Self> {
        let buckets = if backend.uses_graphs() { ladder.buckets() } else { &[] };
        let graphs =
            buckets.iter().map(|&bucket| backend.capture(|| forward(bucket))).collect::<Result<_>>()?;
        backend.stats().captures.add(buckets.len());
        Ok(Self { ladder, graphs })
    }

    pub fn ladder(&self) -> &Ladder {
        &self.ladder
    }

    /// Runs the pass for `bucket`. `forward` must be the function that was captured.
    pub fn run(&self, backend: &B, bucket: BucketRows, forward: impl FnOnce(BucketRows)) -> Result<()> {
        if bucket.0 == 0 {
            return Ok(());
        }
        if !backend.uses_graphs() {
            forward(bucket);
            return Ok(());
        }
        backend.stats().replays.add(1);
        match self.ladder.0.binary_search(&bucket) {
            Ok(rung) if backend.replay(&self.graphs[rung], || forward(bucket))? => Ok(()),
            _ => Err(Error::UnstableGraph(bucket.0)),
        }
    }
}

/// One index for each row of a bucket: a token, a position, or a row of another buffer.
pub struct RowIndex<B: Backend> {
    pub(crate) table: B::Table,
    staged: Vec<u32>,
    capacity: usize,
}

impl<B: Backend> RowIndex<B> {
    pub fn new(backend: &B, largest: BucketRows) -> Result<Self> {
        let mut index = Self { table: backend.table(largest.0)?, staged: Vec::new(), capacity: largest.0 };
        index.stage(backend, [], largest)?;
        Ok(index)
    }

    /// Sets the real rows and clears the rest of the bucket, so nothing of an earlier step is left in it.
    pub fn stage(
        &mut self,
        backend: &B,
        real: impl IntoIterator<Item = u32>,
        bucket: BucketRows,
    ) -> Result<()> {
        self.staged.clear();
        self.staged.extend(real);
        Error::check_capacity("rows", self.staged.len(), bucket.0)?;
        Error::check_capacity("bucket rows", bucket.0, self.capacity)?;
        self.staged.resize(bucket.0, PADDING);
        backend.write_table(&mut self.table, 0, &self.staged);
        Ok(())
    }
}
