//! Speaker conditioning for multi-speaker models.
//!
//! VITS passes the speaker's embedding through a projection, and adds the result at every time step. That is a
//! bias for each speaker, so it is computed once at load, and looked up by row. Speakers can then share a
//! batch.

use antiphon_kernels::{Backend, BucketRows, Out, RealRows, RowIndex, Storage, StoredMatrix, Write};
use anyhow::Result;
use candle_core::Tensor;

/// Empty in a model with one speaker.
pub struct SpeakerBias<B: Backend>(Option<B::Weight>);

impl<B: Backend> SpeakerBias<B> {
    /// `table` is `[speakers, channels]`.
    pub fn load(b: &B, table: Option<Tensor>) -> Result<Self> {
        let Some(table) = table else { return Ok(Self(None)) };
        let mut weight = b.weight(table.dim(0)?, table.dim(1)?, Storage::Exact)?;
        b.load(&mut weight, 0, &StoredMatrix::of_f32(table.flatten_all()?.to_vec1()?, table.dim(1)?))?;
        Ok(Self(Some(weight)))
    }

    pub fn add(&self, b: &B, speakers: &SpeakerRows<B>, out: Out<B>) {
        if let Some(table) = &self.0 {
            b.embed(table, &speakers.0, Write::Add, out);
        }
    }
}

/// The speaker of each row of a batch.
pub struct SpeakerRows<B: Backend>(RowIndex<B>);

impl<B: Backend> SpeakerRows<B> {
    pub fn new(b: &B, rows: usize) -> Result<Self> {
        Ok(Self(RowIndex::new(b, BucketRows::eager(RealRows(rows)))?))
    }

    /// Takes runs of `(speaker, rows)`.
    pub fn stage(&mut self, b: &B, runs: impl Iterator<Item = (usize, usize)> + Clone) -> Result<()> {
        let bucket = BucketRows::eager(RealRows(runs.clone().map(|(_, rows)| rows).sum()));
        Ok(self.0.stage(
            b,
            runs.flat_map(|(speaker, rows)| std::iter::repeat_n(speaker as u32, rows)),
            bucket,
        )?)
    }
}
