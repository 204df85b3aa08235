//! Kokoro's iSTFTNet generator, with the decoder before it: from prosody to samples, in steps that can be resumed.

use antiphon_kernels::{Backend, Conv, Fusion, View, Write};
use anyhow::Result;

use super::decoder::{DECODER_MULTIPLY_ADDS, Decoder};
use super::layers::{Batch, Modulation};
use super::prosody::{Prosody, read};
use super::spectra::{CHANNELS, HOP, Spectra};
use super::weights::{Module, Weights};
use super::{FRAME_SAMPLES, STYLE_WIDTH};
use crate::nn::conv::ConvWeights;
use crate::nn::packing::packed_ranges;

const LEAK: f32 = 0.1;
const FINAL_LEAK: f32 = 0.01;
const BLOCK_TAPS: [usize; 3] = [3, 7, 11];
const DILATIONS: [usize; 3] = [1, 3, 5];

/// One of the generator's two stages.
#[derive(Clone, Copy)]
struct Shape {
    channels: usize,
    factor: usize,
    /// Time steps a frame.
    rate: usize,
    /// Reflected steps in front, which match the source's extra row.
    reflected: usize,
    source_taps: usize,
}

const LAST: Shape =
    Shape { channels: 128, factor: 6, rate: FRAME_SAMPLES / HOP, reflected: 1, source_taps: 11 };
const SHAPES: [Shape; 2] =
    [Shape { channels: 256, factor: 10, rate: 20, reflected: 0, source_taps: 7 }, LAST];

impl Shape {
    fn rows(self, frames: usize) -> usize {
        frames * self.rate + self.reflected
    }
}

pub struct Generator<B: Backend> {
    decoder: Decoder<B>,
    /// Each with the shape of its stage.
    layers: Vec<(Shape, Layer<B>)>,
    spectra: Spectra,
    batch: Batch<B>,
    spares: [B::Buffer; 2],
}

/// The activations that last from one step of a batch to the next.
pub struct Signals<B: Backend> {
    /// What a stage's residual blocks read.
    input: B::Buffer,
    /// The state inside one of them.
    block: B::Buffer,
    /// The sum of their outputs, which the next stage reads.
    sum: B::Buffer,
}

impl<B: Backend> Signals<B> {
    pub fn new(b: &B, max_batch: usize, frames: usize) -> Result<Self> {
        let buffer = || signal_buffer(b, max_batch, frames);
        Ok(Self { input: buffer()?, block: buffer()?, sum: buffer()? })
    }
}

/// A transposed convolution makes up to a frame more of each phrase.
fn signal_buffer<B: Backend>(b: &B, max_batch: usize, frames: usize) -> Result<B::Buffer> {
    Ok(b.buffer((frames + max_batch) * LAST.rate * LAST.channels)?)
}

/// A batch of phrases on its way through the layers.
pub struct Pass {
    prosodies: Vec<Prosody>,
    styles: Vec<[f32; STYLE_WIDTH]>,
    /// The phrases' source spectrograms, packed.
    source: Vec<f32>,
    /// How many layers have run, after the decoder.
    done: Option<usize>,
}

impl Pass {
    pub fn new(prosodies: Vec<Prosody>, styles: Vec<[f32; STYLE_WIDTH]>) -> Self {
        Self { prosodies, styles, source: Vec::new(), done: None }
    }

    pub fn prosodies(&self) -> &[Prosody] {
        &self.prosodies
    }

    fn frames(&self) -> impl Iterator<Item = usize> {
        self.prosodies.iter().map(Prosody::frames)
    }
}

enum Layer<B: Backend> {
    /// Starts a stage's input from the source.
    Source(Conv<B>),
    Unit(Unit<B>, Place),
    /// Adds the stage before to the input.
    Upsample(Conv<B>),
    Output(Conv<B>),
}

/// `x + conv(snake(adain(conv(snake(adain(x))))))`
struct Unit<B: Backend> {
    norms: [Modulation<B>; 2],
    convs: [Conv<B>; 2],
}

/// Where a unit lies, and so which signals it reads and writes.
#[derive(Clone, Copy)]
enum Place {
    SourceBlock,
    First,
    Middle,
    Last(Write),
}

impl<B: Backend> Unit<B> {
    fn load(
        b: &B,
        weights: &Weights,
        block: &Module,
        index: usize,
        channels: usize,
        taps: usize,
    ) -> Result<Self> {
        let norm = |half| {
            let alpha = weights.parameter(block, &format!("alpha{half}.{index}"), &[1, channels, 1])?;
            Modulation::load(b, weights, &block.child(&format!("adain{half}.{index}")), channels)?
                .with_snake(b, &alpha)
        };
        let conv = |half, dilation| {
            let stored =
                weights.conv(&block.child(&format!("convs{half}.{index}")), [channels, channels, taps])?;
            ConvWeights { dilation, ..stored }.winograd(b)
        };
        Ok(Self { norms: [norm(1)?, norm(2)?], convs: [conv(1, DILATIONS[index])?, conv(2, 1)?] })
    }

    fn forward(
        &self,
        b: &B,
        batch: &mut Batch<B>,
        channels: usize,
        place: Place,
        Signals { input, block, sum }: &mut Signals<B>,
        [normed, inner]: &mut [B::Buffer; 2],
    ) {
        let rows = batch.rows();
        self.norms[0].adain(
            b,
            batch,
            if matches!(place, Place::SourceBlock | Place::First) { input } else { block },
            normed,
        );
        batch.convolve(
            b,
            View::new(normed, rows, channels),
            &self.convs[0],
            1.0,
            View::new(inner, rows, channels),
        );
        self.norms[1].adain(b, batch, inner, normed);
        let (residual, write, out) = match place {
            Place::SourceBlock => (None, Write::Add, input),
            Place::First => (Some(&*input), Write::Replace, block),
            Place::Middle => (None, Write::Add, block),
            Place::Last(write) => (Some(&*block), write, sum),
        };
        let fusion =
            Fusion { residual: residual.map(|x| View::new(x, rows, channels)), write, ..Fusion::default() };
        let (x, out) = (View::new(&*normed, rows, channels), View::new(out, rows, channels));
        b.convolve(x, &self.convs[1], &batch.segments, fusion, out);
    }
}

impl<B: Backend> Generator<B> {
    /// Holds `frames` in all.
    pub fn load(b: &B, weights: &Weights, max_batch: usize, frames: usize) -> Result<Self> {
        let decoder = Module::new("/decoder/decoder", "decoder.decoder");
        let module = |name: String| decoder.child("generator").child(&name);
        let mut layers = Vec::new();
        for (stage, shape @ Shape { channels, factor, rate, source_taps, .. }) in
            SHAPES.into_iter().enumerate()
        {
            let stride = LAST.rate / rate;
            let taps = if stride == 1 { 1 } else { 2 * stride };
            let source = weights.conv(&module(format!("noise_convs.{stage}")), [channels, CHANNELS, taps])?;
            layers.push((shape, Layer::Source(Conv { padding: stride / 2, ..source.centred(b, stride)? })));
            let unit = |block: String, index, taps, place| {
                let unit = Unit::load(b, weights, &module(block), index, channels, taps)?;
                anyhow::Ok((shape, Layer::Unit(unit, place)))
            };
            for index in 0..DILATIONS.len() {
                layers.push(unit(format!("noise_res.{stage}"), index, source_taps, Place::SourceBlock)?);
            }
            let upsample = module(format!("ups.{stage}"));
            let upsample =
                weights.transposed_conv(&upsample, [2 * channels, channels, 2 * factor], channels)?;
            let upsample = if stage > 0 { upsample.after_mean(BLOCK_TAPS.len())? } else { upsample };
            layers.push((shape, Layer::Upsample(upsample.transposed(b, factor)?)));
            for (block, taps) in BLOCK_TAPS.into_iter().enumerate() {
                let last = Place::Last(if block == 0 { Write::Replace } else { Write::Add });
                for (index, place) in [Place::First, Place::Middle, last].into_iter().enumerate() {
                    layers.push(unit(
                        format!("resblocks.{}", stage * BLOCK_TAPS.len() + block),
                        index,
                        taps,
                        place,
                    )?);
                }
            }
        }
        let output = weights.conv(&module("conv_post".into()), [CHANNELS, LAST.channels, 7])?;
        layers.push((LAST, Layer::Output(output.after_mean(BLOCK_TAPS.len())?.centred(b, 1)?)));
        Ok(Self {
            decoder: Decoder::load(b, weights, &decoder)?,
            layers,
            spectra: Spectra::load(weights, &decoder.child("generator"))?,
            batch: Batch::new(b, max_batch, frames * LAST.rate + max_batch)?,
            spares: [signal_buffer(b, max_batch, frames)?, signal_buffer(b, max_batch, frames)?],
        })
    }

    /// In layers times frames.
    pub fn work_left(&self, pass: &Pass) -> usize {
        (self.layers.len() - pass.done.unwrap_or(0)) * pass.frames().sum::<usize>()
    }

    /// Runs layers until they come to `multiply_adds`. After the last, it returns each phrase's samples.
    pub fn advance(
        &mut self,
        b: &B,
        pass: &mut Pass,
        signals: &mut Signals<B>,
        multiply_adds: usize,
    ) -> Result<Option<Vec<Vec<f32>>>> {
        let (Self { decoder, layers, spectra, batch, spares }, mut work) = (self, 0);
        batch.set_styles(b, pass.styles.iter());
        if pass.done.is_none() {
            let Signals { input, block, sum } = signals;
            decoder.forward(b, batch, &pass.prosodies, [input, block, sum], spares)?;
            pass.prosodies.iter().for_each(|prosody| spectra.source(&prosody.pitch, &mut pass.source));
            work += pass.frames().sum::<usize>() * DECODER_MULTIPLY_ADDS;
        }
        for (shape, layer) in &layers[*pass.done.get_or_insert(0)..] {
            if work >= multiply_adds {
                return Ok(None);
            }
            let (channels, lengths) = (shape.channels, || pass.frames().map(|frames| shape.rows(frames)));
            let rows = lengths().sum();
            batch.stage(b, lengths())?;
            match layer {
                Layer::Source(conv) => {
                    b.write(&mut spares[0], &pass.source);
                    batch.stage_resampling(
                        b,
                        pass.frames().map(|frames| [LAST.rows(frames), shape.rows(frames)]),
                    )?;
                    let x = View::new(&spares[0], pass.source.len() / CHANNELS, CHANNELS);
                    batch.convolve(b, x, conv, 1.0, View::new(&mut signals.input, rows, channels));
                }
                Layer::Unit(unit, place) => {
                    unit.forward(b, batch, channels, *place, signals, spares);
                    work += 2 * rows * unit.convs[0].taps * channels * channels;
                }
                Layer::Upsample(conv) => upsample(b, batch, conv, *shape, pass, signals, &mut spares[0])?,
                Layer::Output(conv) => {
                    let (x, out) =
                        (View::new(&signals.sum, rows, channels), View::new(&mut spares[0], rows, CHANNELS));
                    batch.convolve(b, x, conv, FINAL_LEAK, out);
                }
            }
            pass.done = pass.done.map(|done| done + 1);
        }
        let spectrograms = read(b, &spares[0], pass.source.len())?;
        let phrases = packed_ranges(pass.frames().map(|frames| LAST.rows(frames) * CHANNELS));
        Ok(Some(phrases.map(|values| spectra.waveform(&spectrograms[values])).collect()))
    }
}

fn upsample<B: Backend>(
    b: &B,
    batch: &mut Batch<B>,
    conv: &Conv<B>,
    shape @ Shape { channels, factor, rate, reflected, .. }: Shape,
    pass: &Pass,
    Signals { input, sum, .. }: &mut Signals<B>,
    spare: &mut B::Buffer,
) -> Result<()> {
    // A row of the convolution's output holds `factor` steps, and there are more of them than the stage keeps.
    let inputs = || pass.frames().map(|frames| frames * rate / factor);
    batch.stage_resampling(b, inputs().map(|rows| [rows, rows + conv.padding]))?;
    let (x, made) = (View::new(&*sum, inputs().sum(), 2 * channels), batch.rows());
    batch.convolve(b, x, conv, LEAK, View::new(spare, made, factor * channels));

    batch.stage(b, pass.frames().map(|frames| shape.rows(frames)))?;
    let kept = packed_ranges(inputs().map(|rows| (rows + conv.padding) * factor)).flat_map(|steps| {
        let (first, end) = (steps.start + factor / 2, steps.end - factor / 2);
        (first + 1..=first + reflected).rev().chain(first..end)
    });
    batch.stage_index(b, kept)?;
    let out = View::new(input, batch.rows(), channels);
    b.gather(View::new(spare, made * factor, channels), batch.index(), Write::Add, out);
    Ok(())
}
