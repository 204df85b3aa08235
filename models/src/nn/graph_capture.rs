//! Graph capture for the decoder: every decode and prefill graph is recorded here, before the server is ready.
//!
//! A graph has a fixed number of rows, so there is one for each bucket of a ladder, and a step is padded to the
//! smallest bucket that holds it. The CUDA backend records CUDA graphs. The CPU backend runs eagerly, and checks
//! replays only when it is set to pad. A codec talker captures its own two passes with the same [`Graphs::capture`].

use antiphon_kernels::{Backend, BucketRows, DeviceKind, Graphs, Ladder};
use anyhow::Result;

/// The bucket sizes for decode steps, in sequences, and for steps with prefill in them, in tokens.
pub fn ladders(max_batch: usize, prefill_chunk: usize) -> [Ladder; 2] {
    [Ladder::sequences(max_batch), Ladder::tokens(prefill_chunk + max_batch)]
}

/// The two parts of a step.
pub enum Pass {
    /// The embedding and the blocks, over every token.
    Backbone,
    /// The LM head and the sampler, over the rows that are sampled.
    Head,
}

pub struct DecoderGraphs<B: Backend> {
    /// The backbone, for steps in which every sequence has one token.
    pub decode: Graphs<B>,
    /// The backbone, for all other steps.
    pub prefill: Graphs<B>,
    pub head: Graphs<B>,
}

impl<B: Backend> DecoderGraphs<B> {
    /// Records `run` once for each pass and each bucket of the [`ladders`].
    pub fn capture(
        b: &B,
        [sequences, tokens]: [Ladder; 2],
        mut run: impl FnMut(Pass, BucketRows),
    ) -> Result<Self> {
        Ok(Self {
            decode: Graphs::capture(b, sequences.clone(), |rows| run(Pass::Backbone, rows))?,
            prefill: Graphs::capture(b, tokens, |rows| run(Pass::Backbone, rows))?,
            head: Graphs::capture(b, sequences, |rows| run(Pass::Head, rows))?,
        })
    }
}

/// The numbers of rows to run a pass on at start-up, if it has no graphs. cuBLAS chooses a kernel by the rows and loads it on
/// first use, which takes far longer than a step. The CPU needs none.
pub fn warm_up_sizes(b: &impl Backend, most_rows: usize) -> Vec<BucketRows> {
    if b.kind() == DeviceKind::Gpu { Ladder::doubling(16, most_rows).buckets().to_vec() } else { Vec::new() }
}
