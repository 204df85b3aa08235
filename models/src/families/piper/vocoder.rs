//! VITS's HiFi-GAN decoder, for any window of a phrase.
//!
//! Each stage computes just the time steps that the next one reads, and the context that those depend on. A
//! window's samples are therefore exactly those of the whole phrase, and no state is kept between windows.

use std::ops::Range;

use antiphon_kernels::{Activation, Backend, Conv, Fusion, Segment, Segments, View, Write};
use anyhow::{Result, ensure};

use super::onnx::Onnx;
use super::speakers::{SpeakerBias, SpeakerRows};
use super::widen;
use crate::nn::packing::packed_ranges;

const LEAK: f32 = 0.1;
const FINAL_LEAK: f32 = 0.01;
/// Frames from a phrase's ends at which no context is cut off.
const FAR: usize = 1 << 12;

pub struct Vocoder<B: Backend> {
    network: Network<B>,
    segments: Segments<B>,
    speakers: SpeakerRows<B>,
    /// A stage's input to its blocks, and the sum of their outputs.
    signal: B::Buffer,
    sum: B::Buffer,
    /// Within a block: the last unit's output, the next one's, and the inside of a unit.
    spares: [B::Buffer; 3],
}

struct Network<B: Backend> {
    latent_channels: usize,
    first: Conv<B>,
    first_channels: usize,
    speaker: SpeakerBias<B>,
    stages: Vec<Stage<B>>,
    last: Conv<B>,
}

struct Stage<B: Backend> {
    upsample: Conv<B>,
    factor: usize,
    /// Time steps trimmed from the start of the upsampled signal.
    trim: usize,
    channels: usize,
    /// Parallel chains of residual units, whose outputs are averaged.
    blocks: Vec<Vec<Unit<B>>>,
}

struct Unit<B: Backend> {
    inner: Option<Conv<B>>,
    conv: Conv<B>,
}

/// The frames to vocode, out of a phrase of `total` frames.
pub struct VocoderInput {
    pub frames: Range<usize>,
    pub total: usize,
    pub speaker: usize,
}

/// The time steps that one window needs at each point, counted from the start of its phrase.
struct Window {
    latent: Range<usize>,
    /// For each stage: those that it reads, and those that it computes.
    stages: Vec<(Range<usize>, Range<usize>)>,
    last: Range<usize>,
    samples: Range<usize>,
}

/// The rows of a buffer that hold some time steps.
struct Placed {
    first_row: usize,
    steps: Range<usize>,
}

impl Placed {
    fn rows(&self, steps: &Range<usize>) -> Range<usize> {
        self.first_row + steps.start - self.steps.start..self.first_row + steps.end - self.steps.start
    }

    fn in_place(&self) -> Segment {
        Segment::in_place(self.rows(&self.steps))
    }
}

impl<B: Backend> Network<B> {
    fn load(b: &B, onnx: &Onnx) -> Result<Self> {
        let count = onnx.count(|index| format!("dec.ups.{index}"));
        let lists: &[&str] =
            if onnx.has("dec.resblocks.0.convs1.0") { &["convs1", "convs2"] } else { &["convs"] };
        let name = |block: usize, list: &str, unit: usize| format!("dec.resblocks.{block}.{list}.{unit}");
        let width = onnx.count(|block| name(block, lists[0], 0)) / count.max(1);
        ensure!(width > 0, "the voice has no HiFi-GAN decoder");

        let block = |block| -> Result<Vec<Unit<B>>> {
            let unit = |unit| {
                let conv = |list| onnx.filter(&name(block, list, unit))?.centred(b, 1);
                Ok(Unit {
                    inner: (lists.len() > 1).then(|| conv(lists[0])).transpose()?,
                    conv: conv(lists[lists.len() - 1])?,
                })
            };
            (0..onnx.count(|unit| name(block, lists[0], unit))).map(unit).collect()
        };
        let stage = |index: usize| {
            let layer = format!("dec.ups.{index}");
            let (filter, geometry) = (onnx.filter(&layer)?, onnx.geometry(&layer)?);
            let filter = if index > 0 { filter.after_mean(width)? } else { filter };
            Ok(Stage {
                upsample: filter.transposed(b, geometry.stride)?,
                factor: geometry.stride,
                trim: geometry.padding,
                channels: filter.weight.dim(1)?,
                blocks: (index * width..(index + 1) * width).map(block).collect::<Result<_>>()?,
            })
        };
        let first = onnx.filter("dec.conv_pre")?;
        Ok(Self {
            latent_channels: first.weight.dim(1)?,
            first: first.centred(b, 1)?,
            first_channels: first.weight.dim(0)?,
            speaker: SpeakerBias::load(b, onnx.by_speaker("dec.cond")?)?,
            stages: (0..count).map(stage).collect::<Result<_>>()?,
            last: onnx.filter("dec.conv_post")?.after_mean(width)?.centred(b, 1)?,
        })
    }

    fn frame_samples(&self) -> usize {
        self.stages.iter().map(|stage| stage.factor).product()
    }

    /// Works backwards from `frames` of a phrase of `total` frames.
    fn window(&self, frames: &Range<usize>, total: usize) -> Window {
        let (samples, mut len) = (
            frames.start * self.frame_samples()..frames.end * self.frame_samples(),
            total * self.frame_samples(),
        );
        let last = widen(&samples, self.last.padding, len);
        let (mut needed, mut stages) = (last.clone(), Vec::new());
        for Stage { upsample, factor, trim, blocks, .. } in self.stages.iter().rev() {
            let reach = |units: &Vec<Unit<B>>| {
                units
                    .iter()
                    .flat_map(|unit| unit.inner.iter().chain([&unit.conv]))
                    .map(|conv| conv.padding)
                    .sum()
            };
            let computed = widen(&needed, blocks.iter().map(reach).max().unwrap_or(0), len);
            len /= factor;
            needed = ((computed.start + trim) / factor).saturating_sub(upsample.padding)
                ..(computed.end + trim).div_ceil(*factor).min(len);
            stages.insert(0, (needed.clone(), computed));
        }
        Window { latent: widen(&needed, self.first.padding, total), stages, last, samples }
    }

    /// The largest buffer that a window of `frames` needs, in the middle of a phrase.
    fn values_for(&self, frames: usize) -> usize {
        let window = self.window(&(FAR..FAR + frames), frames + 2 * FAR);
        let upsampled = self.stages.iter().zip(&window.stages);
        let upsampled = upsampled
            .map(|(stage, (read, _))| (read.len() + stage.upsample.padding) * stage.factor * stage.channels);
        upsampled.fold(window.latent.len() * self.latent_channels.max(self.first_channels), usize::max)
    }
}

impl<B: Backend> Vocoder<B> {
    /// Holds `frames` in all, in up to `max_batch` windows.
    pub fn load(b: &B, onnx: &Onnx, max_batch: usize, frames: usize) -> Result<Self> {
        let network = Network::load(b, onnx)?;
        let buffer = || b.buffer(network.values_for(frames) + max_batch * network.values_for(1));
        let (signal, sum, spares) = (buffer()?, buffer()?, [buffer()?, buffer()?, buffer()?]);
        let context = network.window(&(FAR..FAR + 1), 2 * FAR).latent.len();
        let speakers = SpeakerRows::new(b, frames + max_batch * context)?;
        Ok(Self { network, segments: Segments::new(b, max_batch)?, speakers, signal, sum, spares })
    }

    pub fn frame_samples(&self) -> usize {
        self.network.frame_samples()
    }

    /// The latent frames that these frames' samples depend on.
    pub fn context(&self, frames: &Range<usize>, total: usize) -> Range<usize> {
        self.network.window(frames, total).latent
    }

    /// Renders the requests, given their [`context`](Self::context)s concatenated in `latent`.
    pub fn forward(&mut self, b: &B, requests: &[VocoderInput], latent: &[f32]) -> Result<Vec<Vec<f32>>> {
        let Self { network, segments, speakers, signal, sum, spares } = self;
        let windows: Vec<Window> = requests
            .iter()
            .map(|VocoderInput { frames, total, .. }| network.window(frames, *total))
            .collect();
        let packed = packed_ranges(windows.iter().map(|window| window.latent.len()));
        let mut placed: Vec<Placed> = packed
            .zip(&windows)
            .map(|(rows, window)| Placed { first_row: rows.start, steps: window.latent.clone() })
            .collect();
        let (mut rows, mut channels) = (latent.len() / network.latent_channels, network.first_channels);
        b.write(signal, latent);
        segments.stage(b, placed.iter().map(Placed::in_place))?;
        let x = View::new(&*signal, rows, network.latent_channels);
        b.convolve(x, &network.first, segments, Fusion::default(), View::new(&mut *sum, rows, channels));
        speakers.stage(
            b,
            requests.iter().zip(&windows).map(|(input, window)| (input.speaker, window.latent.len())),
        )?;
        network.speaker.add(b, speakers, View::new(&mut *sum, rows, channels));

        for (index, stage) in network.stages.iter().enumerate() {
            let (mut upsampling, mut end) = (Vec::new(), 0);
            for (placed, window) in placed.iter_mut().zip(&windows) {
                let (read, computed) = &window.stages[index];
                let output = end..end + read.len() + stage.upsample.padding;
                let first_row =
                    output.start * stage.factor + computed.start + stage.trim - read.start * stage.factor;
                end = output.end;
                upsampling.push(Segment { input: placed.rows(read), output });
                *placed = Placed { first_row, steps: computed.clone() };
            }
            segments.stage(b, upsampling)?;
            let (x, out) = (
                View::new(&*sum, rows, channels),
                View::new(&mut *signal, end, stage.factor * stage.channels),
            );
            b.convolve(x, &stage.upsample, segments, Fusion { leak: LEAK, ..Fusion::default() }, out);
            (rows, channels) = (end * stage.factor, stage.channels);
            segments.stage(b, placed.iter().map(Placed::in_place))?;
            stage.sum_blocks(b, segments, rows, signal, spares, sum);
        }

        let outputs: Vec<_> = packed_ranges(windows.iter().map(|window| window.last.len())).collect();
        let inputs = placed.iter().zip(&windows).map(|(placed, window)| placed.rows(&window.last));
        segments
            .stage(b, inputs.zip(outputs.iter().cloned()).map(|(input, output)| Segment { input, output }))?;
        let mut samples = vec![0.0; outputs.last().map_or(0, |rows| rows.end)];
        let fusion = Fusion { leak: FINAL_LEAK, activation: Activation::Tanh, ..Fusion::default() };
        b.convolve(
            View::new(sum, rows, channels),
            &network.last,
            segments,
            fusion,
            View::new(&mut *signal, samples.len(), 1),
        );
        b.read(signal, &mut samples)?;
        let crop = |(window, rows): (Window, Range<usize>)| {
            samples[Placed { first_row: rows.start, steps: window.last }.rows(&window.samples)].to_vec()
        };
        Ok(windows.into_iter().zip(outputs).map(crop).collect())
    }
}

impl<B: Backend> Stage<B> {
    fn sum_blocks(
        &self,
        b: &B,
        segments: &Segments<B>,
        rows: usize,
        signal: &B::Buffer,
        spares: &mut [B::Buffer; 3],
        sum: &mut B::Buffer,
    ) {
        let ([previous, next, inside], leaky) = (spares, || Fusion { leak: LEAK, ..Fusion::default() });
        let (mut previous, mut next) = (previous, next);
        for (block, units) in self.blocks.iter().enumerate() {
            for (index, Unit { inner, conv }) in units.iter().enumerate() {
                let residual = View::new(if index == 0 { signal } else { &*previous }, rows, self.channels);
                let mut x = residual;
                if let Some(inner) = inner {
                    b.convolve(
                        residual,
                        inner,
                        segments,
                        leaky(),
                        View::new(&mut *inside, rows, self.channels),
                    );
                    x = View::new(&*inside, rows, self.channels);
                }
                let (out, write) = match (index + 1 == units.len(), block) {
                    (false, _) => (&mut *next, Write::Replace),
                    (true, 0) => (&mut *sum, Write::Replace),
                    (true, _) => (&mut *sum, Write::Add),
                };
                b.convolve(
                    x,
                    conv,
                    segments,
                    Fusion { residual: Some(residual), write, ..leaky() },
                    View::new(out, rows, self.channels),
                );
                std::mem::swap(&mut previous, &mut next);
            }
        }
    }
}
