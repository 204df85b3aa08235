//! The vocoder: frames of codes to samples, through a transformer with a sliding window and then convolutions.
//!
//! A stream's state is its window of keys and each convolution's last inputs. Samples are final when they are
//! returned, and nothing is left to flush.

use antiphon_actors::talker::CodecLimits;
use antiphon_kernels::{
    Activation, Backend, BucketRows, Graphs, Ladder, Linear, Mask, Norm, PAGE_TOKENS, RealRows, RowIndex,
    Span, Storage, Stream, View, Write,
};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::causal::Convolutions;
use super::codebooks;
use crate::loading::checkpoint::{Bias, Checkpoint};
use crate::nn::block::{Block, KvCache, Workspace};
use crate::nn::packing::packed_ranges;
use crate::registry::families::llm::{Architecture, BlockVariant};

#[derive(Deserialize)]
pub struct VocoderConfig {
    #[serde(flatten)]
    transformer: Architecture,
    pub codebook_size: usize,
    pub num_quantizers: usize,
    /// Only Qwen3-TTS's has this: the width on both sides of its narrower transformer.
    pub(super) latent_dim: Option<usize>,
    codebook_dim: Option<usize>,
    pub(super) decoder_dim: usize,
    pub(super) upsampling_ratios: Vec<usize>,
    pub(super) upsample_rates: Vec<usize>,
}

impl VocoderConfig {
    pub fn frame_samples(&self) -> usize {
        self.upsampling_ratios.iter().chain(&self.upsample_rates).product()
    }
}

/// The codes of one stream's next frames, concatenated. There may be none.
pub struct Chunk<'a> {
    pub slot: usize,
    pub first_frame: usize,
    pub codes: &'a [u32],
}

/// What Qwen3-TTS has around the transformer.
struct Bottleneck<B: Backend> {
    /// The widths of a frame's embedding, and of the convolution's output.
    widths: [usize; 2],
    convolution: Convolutions<B>,
    narrow: Linear<B>,
    widen: Linear<B>,
}

impl<B: Backend> Bottleneck<B> {
    fn load(
        checkpoint: &Checkpoint<B>,
        name: &str,
        [embedded, latent, width]: [usize; 3],
        limits: CodecLimits,
    ) -> Result<Self> {
        let linear = |part: &str, outputs, inputs| {
            let layer = [(format!("{name}.pre_transformer.{part}_proj"), outputs)];
            checkpoint.fused(&layer, inputs, Storage::Exact, Bias::Required)
        };
        Ok(Self {
            widths: [embedded, latent],
            convolution: Convolutions::single(
                checkpoint,
                &format!("{name}.pre_conv"),
                [latent, embedded, 3],
                limits,
            )?,
            narrow: linear("input", width, latent)?,
            widen: linear("output", latent, width)?,
        })
    }
}

pub struct Vocoder<B: Backend> {
    pass: Pass<B>,
    /// By the frames of a step. The convolutions, which are most of the work, skip a bucket's padding.
    graphs: Graphs<B>,
    /// The transformer alone, if the talker has voices to prime it with.
    priming: Option<Graphs<B>>,
    /// The frames that the convolutions remember.
    look_back: usize,
    chunks: Vec<ChunkCounts>,
}

/// How many chunks of a slot's stream each half of the vocoder has had.
#[derive(Clone, Copy, Default)]
struct ChunkCounts {
    transformed: usize,
    convolved: usize,
}

struct Pass<B: Backend> {
    /// Every group's codebook.
    embedding: B::Weight,
    codebook_size: usize,
    /// The staged codes of each codebook.
    codes: Vec<RowIndex<B>>,
    bottleneck: Option<Bottleneck<B>>,
    blocks: Vec<Block<B>>,
    norm: Norm<B>,
    work: Workspace<B>,
    kv: KvCache<B>,
    window: usize,
    /// The pages in each slot's ring buffer.
    ring: usize,
    convolutions: Convolutions<B>,
    max_batch: usize,
}

impl<B: Backend> Vocoder<B> {
    pub fn load(
        checkpoint: &Checkpoint<B>,
        name: &str,
        config: &VocoderConfig,
        limits: CodecLimits,
    ) -> Result<Self> {
        let CodecLimits { slots, max_batch, step_frames, chunk_frames, prime_frames, .. } = limits;
        let (b, groups, window) =
            (checkpoint.backend, config.num_quantizers, config.transformer.sliding_window.unwrap_or(0));
        ensure!(
            window > 0 && config.frame_samples() > 0,
            "the vocoder needs a sliding_window, and rates above 0"
        );
        ensure!(
            config.upsampling_ratios.iter().product::<usize>() > 1,
            "the vocoder's upsampling_ratios leave a frame no steps"
        );
        let stack = config.transformer.stack(
            checkpoint,
            &format!("{name}.pre_transformer"),
            BlockVariant::Vocoder,
            Storage::Exact,
        )?;
        let ladder = Ladder::doubling(1, step_frames);
        let (width, rows) = (stack.dimensions.width, ladder.largest());
        let (embedding, bottleneck) = match config.latent_dim {
            None => (codebooks::averaged(checkpoint, name, config, width)?, None),
            Some(latent) => {
                let embedded = config.codebook_dim.context("the vocoder needs a codebook_dim")?;
                let bottleneck = Bottleneck::load(checkpoint, name, [embedded, latent, width], limits)?;
                (codebooks::projected(checkpoint, name, config, embedded)?, Some(bottleneck))
            }
        };
        let ring = (window + chunk_frames.max(prime_frames)).div_ceil(PAGE_TOKENS) + 1;
        let shape = stack.dimensions.cache(stack.blocks.len(), 1 + slots * ring);
        let mut pass = Pass {
            embedding,
            bottleneck,
            codebook_size: config.codebook_size,
            codes: (0..groups).map(|_| RowIndex::new(b, rows)).collect::<Result<_, _>>()?,
            work: Workspace::new(b, stack.dimensions, step_frames)?,
            kv: KvCache::new(b, shape, Mask::Window(window), rows, max_batch, ring * PAGE_TOKENS)?,
            convolutions: Convolutions::load(
                checkpoint,
                name,
                config,
                config.latent_dim.unwrap_or(width),
                limits,
            )?,
            blocks: stack.blocks,
            norm: stack.norm,
            max_batch,
            window,
            ring,
        };
        let graphs = Graphs::capture(b, ladder, |frames| pass.run(b, frames.get()))?;
        let capture = || {
            Graphs::capture(b, Ladder::doubling(1, prime_frames), |frames| pass.transform(b, frames.get(), 1))
        };
        let priming = (prime_frames > 0).then(capture).transpose()?;
        let look_back = pass.convolutions.look_back();
        Ok(Self { pass, graphs, priming, look_back, chunks: vec![ChunkCounts::default(); slots] })
    }

    /// Takes in a chunk of the `unheard` frames that start a stream. The convolutions, which are most of the work,
    /// are run only on those that they will still remember after the last.
    pub fn prime(&mut self, b: &B, chunk: &Chunk, unheard: usize) -> Result<()> {
        let groups = self.pass.codes.len();
        let forgotten =
            unheard.saturating_sub(self.look_back + chunk.first_frame).min(chunk.codes.len() / groups);
        let (early, late) = chunk.codes.split_at(forgotten * groups);
        if forgotten > 0 {
            let graphs = self.priming.as_mut().context("the vocoder was not loaded for priming")?;
            let bucket = graphs.ladder().fit(b, RealRows(forgotten))?;
            self.pass.stage_transformer(b, &[&Chunk { codes: early, ..*chunk }], &mut self.chunks, bucket)?;
            graphs.run(b, bucket, |frames| self.pass.transform(b, frames.get(), 1))?;
        }
        if !late.is_empty() {
            self.render(b, &[Chunk { first_frame: chunk.first_frame + forgotten, codes: late, ..*chunk }])?;
        }
        Ok(())
    }

    /// Returns each chunk's samples.
    pub fn render(&mut self, b: &B, chunks: &[Chunk]) -> Result<Vec<Vec<f32>>> {
        let non_empty: Vec<_> = chunks.iter().filter(|chunk| !chunk.codes.is_empty()).collect();
        let (groups, pass) = (self.pass.codes.len(), &mut self.pass);
        let frames = non_empty.iter().map(|chunk| chunk.codes.len() / groups);
        let bucket = self.graphs.ladder().fit(b, RealRows(frames.sum()))?;
        pass.stage_transformer(b, &non_empty, &mut self.chunks, bucket)?;
        let mut streams = pass.streams(&non_empty, &mut self.chunks, |counts| &mut counts.convolved);
        pass.convolutions.stage(b, &mut streams)?;
        self.graphs.run(b, bucket, |frames| pass.run(b, frames.get()))?;

        let mut samples = vec![0.0; streams.last().map_or(0, |stream| stream.rows.end)];
        b.read(pass.convolutions.output(), &mut samples)?;
        let mut waveforms = streams
            .into_iter()
            .map(|stream| samples[stream.rows].iter().map(|sample| sample.clamp(-1.0, 1.0)).collect());
        Ok(chunks
            .iter()
            .map(|chunk| if chunk.codes.is_empty() { None } else { waveforms.next() }.unwrap_or_default())
            .collect())
    }
}

impl<B: Backend> Pass<B> {
    fn run(&mut self, b: &B, frames: usize) {
        let streams = frames.min(self.max_batch);
        self.transform(b, frames, streams);
        self.convolutions.run(b, frames, streams);
    }

    /// From the staged codes to the signal of the convolutions.
    fn transform(&mut self, b: &B, frames: usize, streams: usize) {
        let Self { bottleneck, work, convolutions, .. } = self;
        let (width, signal) = (work.dimensions.width, &mut convolutions.signal);
        let (embedded, channels) = match bottleneck {
            Some(bottleneck) => (&mut bottleneck.convolution.signal, bottleneck.widths[0]),
            None => (&mut work.hidden, width),
        };
        let lookups: Vec<_> = self.codes.iter().map(|codes| (&self.embedding, codes)).collect();
        b.embed_sum(&lookups, Write::Replace, View::new(embedded, frames, channels));
        if let Some(Bottleneck { widths: [_, latent], convolution, narrow, .. }) = bottleneck {
            convolution.run(b, frames, streams);
            let (x, out) = (
                View::new(convolution.output(), frames, *latent),
                View::new(&mut work.hidden, frames, width),
            );
            b.linear(x, narrow, Activation::None, Write::Replace, out);
        }
        for (layer, block) in self.blocks.iter().enumerate() {
            block.forward(b, work, frames, &mut self.kv, None, layer);
        }
        let normed = if bottleneck.is_some() { &mut work.normed } else { &mut *signal };
        b.norm(View::new(&work.hidden, frames, width), &self.norm, View::new(normed, frames, width));
        if let Some(Bottleneck { widths: [_, latent], widen, .. }) = bottleneck {
            let (x, out) = (View::new(&work.normed, frames, width), View::new(signal, frames, *latent));
            b.linear(x, widen, Activation::None, Write::Replace, out);
        }
    }

    /// The streams of packed chunks. `count` gives a slot's count of chunks, which this advances.
    fn streams(
        &self,
        chunks: &[&Chunk],
        counts: &mut [ChunkCounts],
        count: fn(&mut ChunkCounts) -> &mut usize,
    ) -> Vec<Stream> {
        let ranges = packed_ranges(chunks.iter().map(|chunk| chunk.codes.len() / self.codes.len()));
        let stream = |(chunk, rows): (&&Chunk, _)| {
            let count = count(&mut counts[chunk.slot]);
            *count += 1;
            Stream { rows, slot: chunk.slot, earlier_chunks: *count - 1 }
        };
        chunks.iter().zip(ranges).map(stream).collect()
    }

    fn stage_transformer(
        &mut self,
        b: &B,
        chunks: &[&Chunk],
        counts: &mut [ChunkCounts],
        bucket: BucketRows,
    ) -> Result<()> {
        for chunk in chunks.iter().filter(|chunk| chunk.first_frame == 0) {
            counts[chunk.slot] = ChunkCounts::default();
        }
        let mut streams = self.streams(chunks, counts, |counts| &mut counts.transformed);
        if let Some(bottleneck) = &mut self.bottleneck {
            bottleneck.convolution.stage(b, &mut streams)?;
        }
        let groups = self.codes.len();
        let frames = |chunk: &&Chunk| chunk.first_frame..chunk.first_frame + chunk.codes.len() / groups;
        for (group, index) in self.codes.iter_mut().enumerate() {
            let codes = chunks.iter().flat_map(|chunk| chunk.codes.iter().skip(group).step_by(groups));
            index.stage(b, codes.map(|code| (group * self.codebook_size) as u32 + code), bucket)?;
        }
        // Pages that have left the window are not listed, and come round again.
        let listed = |chunk: &&Chunk| {
            let (frames, first) =
                (frames(chunk), (chunk.first_frame + 1).saturating_sub(self.window) / PAGE_TOKENS);
            let pages = (first..frames.end.div_ceil(PAGE_TOKENS))
                .map(|page| (1 + chunk.slot * self.ring + page % self.ring) as u32);
            (frames.len(), frames.end - first * PAGE_TOKENS, pages.collect::<Vec<_>>())
        };
        let listed: Vec<_> = chunks.iter().map(listed).collect();
        let spans = listed.iter().map(|(rows, keys, pages)| Span { rows: *rows, keys: *keys, pages });
        self.kv.layout.stage_at(
            b,
            spans,
            chunks.iter().flat_map(frames).map(|frame| [frame as u32; 3]),
            bucket,
        )?;
        Ok(())
    }
}
