//! The vocoder's causal convolutions, over chunks of several streams.
//!
//! Each convolution keeps every stream's last inputs, so any chunking of a stream gives the same samples as one
//! pass.

use antiphon_actors::talker::CodecLimits;
use antiphon_kernels::{
    Activation, Backend, Conv, Fusion, Linear, Norm, NormKind, Past, Segments, Snake, Stream, Streams, View,
    Write,
};
use anyhow::Result;
use candle_core::{Device, Tensor};

use super::VocoderConfig;
use crate::loading::checkpoint::Checkpoint;
use crate::nn::block::Mlp;
use crate::nn::conv::{ConvWeights, matrix};

const TAPS: usize = 7;
const DILATIONS: [usize; 3] = [1, 3, 9];

/// A convolution that reads only the past, after an optional Snake.
struct Causal<B: Backend> {
    snake: Option<Snake<B>>,
    conv: Conv<B>,
    inputs: usize,
    past: Past<B>,
    streams: Streams<B>,
    segments: Segments<B>,
}

enum Operation<B: Backend> {
    /// A transposed convolution whose steps do not overlap.
    Upsample(Linear<B>),
    ConvNext {
        mixing: Causal<B>,
        norm: Norm<B>,
        mlp: Mlp<B>,
    },
    /// A plain convolution, or with a factor a transposed one.
    Convolve(Causal<B>),
    Residual([Causal<B>; 2]),
}

struct Layer<B: Backend> {
    operation: Operation<B>,
    /// It makes this many time steps from each, of this many channels.
    factor: usize,
    channels: usize,
}

pub struct Convolutions<B: Backend> {
    layers: Vec<Layer<B>>,
    inputs: usize,
    /// Whether a stream loses those steps of an overlapping transposed convolution that have only one input.
    trims_start: bool,
    /// Holds the input before a run. Layers take turns at writing to this and the next.
    pub signal: B::Buffer,
    other: B::Buffer,
    carried: B::Buffer,
}

struct Loader<'a, B: Backend> {
    checkpoint: &'a Checkpoint<'a, B>,
    limits: CodecLimits,
}

impl<B: Backend> Loader<'_, B> {
    fn filter(&self, name: &str, shape: [usize; 3], outputs: usize, dilation: usize) -> Result<ConvWeights> {
        let weight = self.checkpoint.tensor(&format!("{name}.conv.weight"), &shape)?;
        Ok(ConvWeights {
            weight,
            bias: Some(self.checkpoint.tensor(&format!("{name}.conv.bias"), &[outputs])?),
            dilation,
        })
    }

    /// Both of its parameters are stored as logarithms.
    fn snake(&self, name: &str, channels: usize) -> Result<Snake<B>> {
        let vector = |part: &str, function: fn(f32) -> f32| {
            let stored = self.checkpoint.values(&format!("{name}.{part}"), &[channels])?;
            anyhow::Ok(self.checkpoint.backend.vector(&stored.into_iter().map(function).collect::<Vec<_>>())?)
        };
        Ok(Snake {
            frequency: vector("alpha", f32::exp)?,
            gain: vector("beta", |beta| 1.0 / (beta.exp() + 1e-9))?,
        })
    }

    fn causal(&self, snake: Option<&str>, conv: Conv<B>, inputs: usize) -> Result<Causal<B>> {
        let b = self.checkpoint.backend;
        Ok(Causal {
            snake: snake.map(|name| self.snake(name, inputs)).transpose()?,
            past: Past::new(b, self.limits.slots, (conv.taps - 1) * conv.dilation, inputs)?,
            conv: Conv { padding: 0, ..conv },
            streams: Streams::new(b, self.limits.max_batch)?,
            segments: Segments::new(b, self.limits.max_batch)?,
            inputs,
        })
    }

    fn plain(
        &self,
        snake: Option<&str>,
        name: &str,
        shape: [usize; 3],
        dilation: usize,
    ) -> Result<Causal<B>> {
        self.causal(
            snake,
            self.filter(name, shape, shape[0], dilation)?.centred(self.checkpoint.backend, 1)?,
            shape[1],
        )
    }

    fn conv_next(&self, name: &str, width: usize) -> Result<Operation<B>> {
        let (checkpoint, b) = (self.checkpoint, self.checkpoint.backend);
        // Depthwise, but run as a dense convolution: at a few steps a frame, that is 2% of the vocoder's work.
        let depthwise = self.filter(&format!("{name}.dwconv"), [width, 1, TAPS], width, 1)?;
        let diagonal = Tensor::eye(width, depthwise.weight.dtype(), &Device::Cpu)?.unsqueeze(2)?;
        let dense = ConvWeights { weight: diagonal.broadcast_mul(&depthwise.weight)?, ..depthwise };
        let tensor = |part: &str, shape: &[usize]| checkpoint.tensor(&format!("{name}.{part}"), shape);
        let (gamma, inner) = (tensor("gamma", &[width])?, 4 * width);
        let first =
            matrix(b, &tensor("pwconv1.weight", &[inner, width])?, Some(&tensor("pwconv1.bias", &[inner])?))?;
        let weight = tensor("pwconv2.weight", &[width, inner])?.broadcast_mul(&gamma.unsqueeze(1)?)?;
        let second = matrix(b, &weight, Some(&(tensor("pwconv2.bias", &[width])? * gamma)?))?;
        Ok(Operation::ConvNext {
            mixing: self.causal(None, dense.centred(b, 1)?, width)?,
            norm: checkpoint.norm(&format!("{name}.norm"), width, NormKind::Layer, 1e-6)?,
            mlp: Mlp { layers: [first, second], sizes: [width, inner, width], activation: Activation::Gelu },
        })
    }

    fn layers(&self, name: &str, config: &VocoderConfig, width: usize) -> Result<Vec<Layer<B>>> {
        let (b, mut layers) = (self.checkpoint.backend, Vec::new());
        let mut push = |operation, factor, channels| layers.push(Layer { operation, factor, channels });
        for (index, &factor) in config.upsampling_ratios.iter().enumerate() {
            let filter =
                self.filter(&format!("{name}.upsample.{index}.0"), [width, width, factor], width, 1)?;
            push(Operation::Upsample(filter.transposed(b, factor)?.kernel), factor, width);
            push(self.conv_next(&format!("{name}.upsample.{index}.1"), width)?, 1, width);
        }
        let mut channels = config.decoder_dim;
        push(
            Operation::Convolve(self.plain(
                None,
                &format!("{name}.decoder.0"),
                [channels, width, TAPS],
                1,
            )?),
            1,
            channels,
        );
        for (index, &factor) in (1..).zip(&config.upsample_rates) {
            let (part, inputs) = (|part: usize| format!("{name}.decoder.{index}.block.{part}"), channels);
            channels /= 2;
            let conv =
                self.filter(&part(1), [inputs, channels, 2 * factor], channels, 1)?.transposed(b, factor)?;
            push(Operation::Convolve(self.causal(Some(&part(0)), conv, inputs)?), factor, channels);
            for (unit, dilation) in (2..).map(part).zip(DILATIONS) {
                let conv = |number: usize, taps, dilation| {
                    let (snake, conv) = (format!("{unit}.act{number}"), format!("{unit}.conv{number}"));
                    self.plain(Some(&snake), &conv, [channels, channels, taps], dilation)
                };
                push(Operation::Residual([conv(1, TAPS, dilation)?, conv(2, 1, 1)?]), 1, channels);
            }
        }
        let [snake, conv] =
            [1, 2].map(|after| format!("{name}.decoder.{}", config.upsample_rates.len() + after));
        push(Operation::Convolve(self.plain(Some(&snake), &conv, [1, channels, TAPS], 1)?), 1, 1);
        Ok(layers)
    }
}

impl<B: Backend> Operation<B> {
    fn causals(&mut self) -> &mut [Causal<B>] {
        match self {
            Self::Upsample(_) => &mut [],
            Self::ConvNext { mixing: causal, .. } | Self::Convolve(causal) => std::slice::from_mut(causal),
            Self::Residual(causals) => causals,
        }
    }
}

impl<B: Backend> Convolutions<B> {
    /// From frames of `width` to samples.
    pub fn load(
        checkpoint: &Checkpoint<B>,
        name: &str,
        config: &VocoderConfig,
        width: usize,
        limits: CodecLimits,
    ) -> Result<Self> {
        let layers = Loader { checkpoint, limits }.layers(name, config, width)?;
        Ok(Self {
            trims_start: config.latent_dim.is_none(),
            ..Self::new(checkpoint.backend, layers, width, limits)?
        })
    }

    /// A single convolution, of shape `[outputs, inputs, taps]`.
    pub fn single(
        checkpoint: &Checkpoint<B>,
        name: &str,
        shape: [usize; 3],
        limits: CodecLimits,
    ) -> Result<Self> {
        let operation = Operation::Convolve(Loader { checkpoint, limits }.plain(None, name, shape, 1)?);
        Self::new(
            checkpoint.backend,
            vec![Layer { operation, factor: 1, channels: shape[0] }],
            shape[1],
            limits,
        )
    }

    fn new(b: &B, mut layers: Vec<Layer<B>>, inputs: usize, limits: CodecLimits) -> Result<Self> {
        let (mut rows, mut len) = (limits.step_frames, 0);
        for Layer { operation, factor, channels } in &mut layers {
            let carried = operation
                .causals()
                .iter()
                .map(|causal| causal.past.carried_rows(rows, limits.max_batch) * causal.inputs)
                .max();
            let inner = if let Operation::ConvNext { mlp, .. } = operation { mlp.sizes[1] } else { 0 };
            rows *= *factor;
            len = len.max(carried.unwrap_or(0)).max(rows * inner.max(*channels));
        }
        let buffer = || b.buffer(len);
        Ok(Self {
            layers,
            inputs,
            trims_start: false,
            signal: buffer()?,
            other: buffer()?,
            carried: buffer()?,
        })
    }

    /// Stages every layer's tables before the run, so that they reach the device in one copy. Afterwards each
    /// stream's `rows` are its output samples.
    pub fn stage(&mut self, b: &B, streams: &mut [Stream]) -> Result<()> {
        for Layer { operation, factor, .. } in &mut self.layers {
            for causal in operation.causals() {
                causal.streams.stage(b, streams)?;
                causal.segments.stage(b, causal.past.segments(streams))?;
            }
            let is_trimmed = self.trims_start && *factor > 1 && matches!(operation, Operation::Convolve(_));
            for Stream { rows, earlier_chunks, .. } in &mut *streams {
                *rows = (rows.start + usize::from(is_trimmed && *earlier_chunks == 0)) * *factor
                    ..rows.end * *factor;
            }
        }
        Ok(())
    }

    /// How many frames before it a frame's samples depend on.
    pub fn look_back(&mut self) -> usize {
        self.layers.iter_mut().rev().fold(0, |steps: usize, layer| {
            let causals = layer.operation.causals().iter();
            let own: usize = causals.map(|Causal { conv, .. }| (conv.taps - 1) * conv.dilation).sum();
            steps.div_ceil(layer.factor) + own
        })
    }

    /// Where a run leaves its samples.
    pub fn output(&self) -> &B::Buffer {
        let is_moved =
            |layer: &&Layer<B>| matches!(layer.operation, Operation::Upsample(_) | Operation::Convolve(_));
        if self.layers.iter().filter(is_moved).count() % 2 == 0 { &self.signal } else { &self.other }
    }

    /// For up to this many frames and streams.
    pub fn run(&mut self, b: &B, frames: usize, streams: usize) {
        let Self { layers, inputs, signal, other, carried, .. } = self;
        let (mut rows, mut inputs, mut signal, mut other) = (frames, *inputs, signal, other);
        for Layer { operation, factor, channels } in layers {
            let outputs = *factor * *channels;
            let mut convolve = |causal: &mut Causal<B>, x: &B::Buffer, write, out: &mut B::Buffer| {
                let Causal { snake, conv, inputs, past, segments, .. } = causal;
                let extended = past.carried_rows(rows, streams);
                b.carry(
                    View::new(x, rows, *inputs),
                    snake.as_ref(),
                    &causal.streams,
                    past,
                    View::new(carried, extended, *inputs),
                );
                let fusion = Fusion { write, ..Fusion::default() };
                b.convolve(
                    View::new(carried, extended, *inputs),
                    conv,
                    segments,
                    fusion,
                    View::new(out, rows, outputs),
                );
            };
            match operation {
                Operation::Upsample(linear) => {
                    b.linear(
                        View::new(signal, rows, inputs),
                        linear,
                        Activation::None,
                        Write::Replace,
                        View::new(other, rows, outputs),
                    );
                    std::mem::swap(&mut signal, &mut other);
                }
                Operation::ConvNext { mixing, norm, mlp } => {
                    convolve(mixing, signal, Write::Replace, other);
                    b.norm(View::new(other, rows, outputs), norm, View::new(carried, rows, outputs));
                    mlp.forward(b, carried, rows, other, Write::Add, View::new(signal, rows, outputs));
                }
                Operation::Convolve(causal) => {
                    convolve(causal, signal, Write::Replace, other);
                    std::mem::swap(&mut signal, &mut other);
                }
                Operation::Residual([first, second]) => {
                    convolve(first, signal, Write::Replace, other);
                    convolve(second, other, Write::Add, signal);
                }
            }
            (rows, inputs) = (rows * *factor, *channels);
        }
    }
}
