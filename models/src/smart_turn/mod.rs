//! Smart Turn v3, which tells from the last 8 s of a turn whether it is over. The weights of v3.2 are built in. They
//! are Daily's, from the package `pipecat-ai` 1.19.0, under the BSD 2-Clause licence in `LICENSE`.
//!
//! It is a small Whisper encoder with attention pooling and a classifier. Its file also rounds activations to eight
//! bits, which is not imitated: the backend's own precision applies.

mod head;
#[cfg(test)]
mod tests;
mod weights;

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use antiphon_actors::end_of_turn::{EndOfTurnLimits, EndOfTurnModel, EndOfTurnProcessor};
use antiphon_actors::{Budget, Failure};
use antiphon_kernels::{
    Activation, Backend, BucketRows, Conv, DeviceKind, Fusion, Linear, Mask, Norm, PAGE_TOKENS, RealRows,
    RowIndex, Segment, Segments, Span, Storage, View, Write,
};
use anyhow::{Context, Result};

use self::head::Head;
use crate::error::internal;
use crate::loading::checkpoint::{Bias, Checkpoint};
use crate::nn::block::{Block, Dimensions, KvCache, Workspace};
use crate::nn::mel::{HOP, Mel};
use crate::nn::whisper_layers::{block, convs, norm};

const BUILT_IN: &[u8] = include_bytes!("smart-turn-v3.2-cpu.onnx");
/// The encoder's rows for a clip, of 20 ms each.
const FRAMES: usize = 400;
const SAMPLES: usize = 2 * FRAMES * HOP;
const PAGES: usize = FRAMES / PAGE_TOKENS;
const BANDS: usize = 80;
const WIDTH: usize = 384;
const POOL_WIDTH: usize = 256;
const LAYERS: usize = 4;
const MULTIPLY_ADDS: usize = 3_600_000_000;
const GPU_BATCH: usize = 16;

pub struct Processor {
    limits: EndOfTurnLimits,
    mel: Mel,
}

impl EndOfTurnProcessor for Processor {
    fn limits(&self) -> EndOfTurnLimits {
        self.limits
    }

    fn preprocess(&self, samples: &[f32]) -> Result<Vec<f32>, Failure> {
        let mut features = Vec::with_capacity(2 * FRAMES * BANDS);
        self.mel.append(&standardised(samples), 2 * FRAMES, &mut features).map_err(internal)?;
        Ok(features)
    }
}

pub struct SmartTurn<B: Backend> {
    backend: Rc<B>,
    pub processor: Arc<Processor>,
    convs: [Conv<B>; 2],
    positions: B::Weight,
    blocks: Vec<Block<B>>,
    norm: Norm<B>,
    pool_keys: Linear<B>,
    head: Head,
    features: B::Buffer,
    work: Workspace<B>,
    segments: Segments<B>,
    rows: RowIndex<B>,
    /// One layer, which each block overwrites.
    kv: KvCache<B>,
}

impl<B: Backend> SmartTurn<B> {
    /// Without a `file`, it has the built-in weights.
    pub fn load(backend: &Rc<B>, file: Option<&Path>, max_batch: usize, budget: &Budget) -> Result<Self> {
        let bytes = file.map_or(Ok(BUILT_IN.to_vec()), std::fs::read).context("cannot read it")?;
        let b = &**backend;
        let checkpoint = Checkpoint::of_tensors(b, weights::read(bytes, file.unwrap_or(Path::new("it")))?);
        let max_batch = max_batch.min(match b.kind() {
            DeviceKind::Cpu { .. } => budget.encoder_multiply_adds.div_ceil(MULTIPLY_ADDS),
            DeviceKind::Gpu => GPU_BATCH,
        });
        let dimensions = Dimensions::even(WIDTH, 6, 4 * WIDTH)?;
        let block =
            |layer| block(&checkpoint, &format!("inner.encoder.layers.{layer}"), dimensions, Bias::IfStored);
        let rows = BucketRows::eager(RealRows(max_batch * FRAMES));
        let mut model = Self {
            backend: Rc::clone(backend),
            processor: Arc::new(Processor { limits: EndOfTurnLimits { max_batch }, mel: Mel::new(BANDS) }),
            convs: convs(&checkpoint, "inner.encoder", BANDS, WIDTH)?,
            positions: checkpoint
                .linear("inner.encoder.embed_positions", FRAMES, WIDTH, Storage::Exact)?
                .weight,
            blocks: (0..LAYERS).map(block).collect::<Result<_>>()?,
            norm: norm(&checkpoint, "inner.encoder.layer_norm", WIDTH)?,
            pool_keys: checkpoint.linear("inner.pool_attention.0", POOL_WIDTH, WIDTH, Storage::Compact)?,
            head: Head::load(&checkpoint)?,
            features: b.buffer(max_batch * 2 * FRAMES * BANDS)?,
            work: Workspace::new(b, dimensions, max_batch * FRAMES)?,
            segments: Segments::new(b, max_batch)?,
            rows: RowIndex::new(b, rows)?,
            kv: KvCache::new(
                b,
                dimensions.cache(1, 1 + max_batch * PAGES),
                Mask::Full,
                rows,
                max_batch,
                FRAMES,
            )?,
        };
        model.blocks[0].warm_up(b, &mut model.work, &mut model.kv)?;
        Ok(model)
    }

    /// The convolutions and the positions.
    fn embed(&mut self, clips: &[&[f32]]) -> Result<()> {
        let (b, rows) = (&*self.backend, clips.len() * FRAMES);
        b.write(&mut self.features, &clips.concat());

        let Workspace { wide, hidden, .. } = &mut self.work;
        let of_clip = |clip: usize, frames: usize| clip * frames..(clip + 1) * frames;
        let segments = |frames| {
            (0..clips.len())
                .map(move |clip| Segment { input: of_clip(clip, 2 * FRAMES), output: of_clip(clip, frames) })
        };
        let gelu = || Fusion { activation: Activation::Gelu, ..Fusion::default() };
        self.segments.stage(b, segments(2 * FRAMES))?;
        let (x, out) = (View::new(&self.features, 2 * rows, BANDS), View::new(&mut *wide, 2 * rows, WIDTH));
        b.convolve(x, &self.convs[0], &self.segments, gelu(), out);
        self.segments.stage(b, segments(FRAMES))?;
        let (x, out) = (View::new(&*wide, 2 * rows, WIDTH), View::new(&mut *hidden, rows, WIDTH));
        b.convolve(x, &self.convs[1], &self.segments, gelu(), out);
        self.rows.stage(b, (0..rows).map(|row| (row % FRAMES) as u32), BucketRows::eager(RealRows(rows)))?;
        b.embed(&self.positions, &self.rows, Write::Add, View::new(hidden, rows, WIDTH));
        Ok(())
    }

    fn forward(&mut self, clips: &[&[f32]]) -> Result<Vec<f32>> {
        self.embed(clips)?;
        let (b, rows) = (&*self.backend, clips.len() * FRAMES);
        let pages: Vec<_> = (1..).take(clips.len() * PAGES).collect();
        let spans = pages.chunks(PAGES).map(|pages| Span { rows: FRAMES, keys: FRAMES, pages });
        self.kv.layout.stage(b, spans, BucketRows::eager(RealRows(rows)))?;
        for block in &self.blocks {
            block.forward(b, &mut self.work, rows, &mut self.kv, None, 0);
        }
        let Workspace { hidden, normed, wide, .. } = &mut self.work;
        b.norm(View::new(hidden, rows, WIDTH), &self.norm, View::new(&mut *normed, rows, WIDTH));
        let (x, out) = (View::new(&*normed, rows, WIDTH), View::new(&mut *wide, rows, POOL_WIDTH));
        b.linear(x, &self.pool_keys, Activation::Tanh, Write::Replace, out);

        let (mut states, mut keys) = (vec![0.0; rows * WIDTH], vec![0.0; rows * POOL_WIDTH]);
        b.read(normed, &mut states)?;
        b.read(wide, &mut keys)?;
        let clips = states.chunks(FRAMES * WIDTH).zip(keys.chunks(FRAMES * POOL_WIDTH));
        clips.map(|(states, keys)| self.head.probability(states, keys)).collect()
    }
}

impl<B: Backend> EndOfTurnModel for SmartTurn<B> {
    fn score(&mut self, clips: &[&[f32]]) -> Result<Vec<f32>, Failure> {
        self.forward(clips).map_err(internal)
    }
}

/// The clip's end, padded on the left, with zero mean and unit variance over the padding too.
fn standardised(clip: &[f32]) -> Vec<f32> {
    let clip = &clip[clip.len().saturating_sub(SAMPLES)..];
    let mut samples = [&vec![0.0; SAMPLES - clip.len()], clip].concat();
    let mean = samples.iter().sum::<f32>() / SAMPLES as f32;
    let variance = samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f32>() / SAMPLES as f32;
    let scale = (variance + 1e-7).sqrt().recip();
    samples.iter_mut().for_each(|sample| *sample = (*sample - mean) * scale);
    samples
}
