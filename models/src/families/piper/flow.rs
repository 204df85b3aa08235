//! VITS's normalising flow, run backwards on the device: from the prior's frames to the vocoder's.
//!
//! The original reverses the channels before each coupling. Here the weights are reversed instead, and negated
//! where the result is subtracted, so the whole flow is products that add into place.

use std::ops::Range;

use antiphon_kernels::{Activation, Backend, Conv, Fusion, Gate, Linear, Segment, Segments, View, Write};
use anyhow::{Context, Result};
use candle_core::Tensor;

use super::onnx::Onnx;
use super::speakers::{SpeakerBias, SpeakerRows};
use crate::nn::conv::ConvWeights;
use crate::nn::graph_capture::warm_up_sizes;
use crate::nn::packing::packed_ranges;

pub struct Flow<B: Backend> {
    couplings: Vec<Coupling<B>>,
    pub channels: usize,
    hidden: usize,
    segments: Segments<B>,
    speakers: SpeakerRows<B>,
    latent: B::Buffer,
    /// `[residual | skip]`
    state: B::Buffer,
    wide: B::Buffer,
    gated: B::Buffer,
}

struct Coupling<B: Backend> {
    /// The channels that it reads, and those that it shifts.
    source: Range<usize>,
    target: Range<usize>,
    /// Sets the residual, and zeroes the skip.
    input: Linear<B>,
    layers: Vec<Layer<B>>,
    output: Linear<B>,
}

struct Layer<B: Backend> {
    conv: Conv<B>,
    speaker: SpeakerBias<B>,
    /// Adds to `[residual | skip]`; in the last layer, to the skip alone.
    update: Linear<B>,
}

/// The frames of one phrase's latent to compute.
pub struct FlowInput<'a> {
    /// `[frames, channels]`, of the whole phrase.
    pub prior: &'a [f32],
    pub speaker: usize,
    pub frames: Range<usize>,
}

impl<B: Backend> Flow<B> {
    /// Holds `max_batch` windows, each of `frames` and their context.
    pub fn load(b: &B, onnx: &Onnx, max_batch: usize, frames: usize) -> Result<Self> {
        let name = |coupling: usize, part: &str| format!("flow.flows.{}.{part}", 2 * coupling);
        let (hidden, half, _) = onnx.filter(&name(0, "pre"))?.weight.dims3()?;
        let coupling = |(step, index): (usize, usize)| -> Result<Coupling<B>> {
            let reversed = step % 2 == 0;
            let order =
                |tensor: Tensor, dimension| if reversed { tensor.flip(&[dimension]) } else { Ok(tensor) };
            let parts = |part| {
                let ConvWeights { weight, bias, .. } = onnx.filter(&name(index, part))?;
                anyhow::Ok((weight, bias.context("a flow's projection has no bias")?))
            };
            let linear = |weight, bias| ConvWeights { weight, bias: Some(bias), dilation: 1 }.linear(b);
            let speakers = onnx.by_speaker(&name(index, "enc.cond_layer"))?;
            let layer = |layer: usize| {
                let share = speakers.as_ref().map(|all| all.narrow(1, layer * 2 * hidden, 2 * hidden));
                let filter = |list| onnx.filter(&name(index, &format!("enc.{list}.{layer}")));
                Ok(Layer {
                    conv: filter("in_layers")?.centred(b, 1)?,
                    speaker: SpeakerBias::load(b, share.transpose()?)?,
                    update: filter("res_skip_layers")?.linear(b)?,
                })
            };
            let layers = onnx.count(|layer| name(index, &format!("enc.in_layers.{layer}")));
            let ((pre, pre_bias), (post, post_bias)) = (parts("pre")?, parts("post")?);
            let (source, target) =
                if reversed { (half..2 * half, 0..half) } else { (0..half, half..2 * half) };
            Ok(Coupling {
                source,
                target,
                input: linear(
                    order(pre, 1)?.pad_with_zeros(0, 0, hidden)?,
                    pre_bias.pad_with_zeros(0, 0, hidden)?,
                )?,
                layers: (0..layers).map(layer).collect::<Result<_>>()?,
                output: linear(order(post, 0)?.neg()?, order(post_bias, 0)?.neg()?)?,
            })
        };
        let count = onnx.count(|index| name(index, "pre"));
        anyhow::ensure!(count.is_multiple_of(2), "a flow of {count} couplings is not supported");
        let couplings: Vec<_> = (0..count).rev().enumerate().map(coupling).collect::<Result<_>>()?;
        let rows = max_batch * (frames + 2 * reach(&couplings));
        let mut flow = Self {
            couplings,
            channels: 2 * half,
            hidden,
            segments: Segments::new(b, max_batch)?,
            speakers: SpeakerRows::new(b, rows)?,
            latent: b.buffer(rows * 2 * half)?,
            state: b.buffer(rows * 2 * hidden)?,
            wide: b.buffer(rows * 2 * hidden)?,
            gated: b.buffer(rows * hidden)?,
        };
        warm_up_sizes(b, frames).into_iter().for_each(|rows| flow.run(b, rows.get()));
        Ok(flow)
    }

    /// Transforms the first `rows` of `latent` in place.
    fn run(&mut self, b: &B, rows: usize) {
        let (channels, hidden) = (self.channels, self.hidden);
        for Coupling { source, target, input, layers, output } in &self.couplings {
            let x = View::new(&self.latent, rows, channels).columns(source.clone());
            b.linear(
                x,
                input,
                Activation::None,
                Write::Replace,
                View::new(&mut self.state, rows, 2 * hidden),
            );
            for (index, Layer { conv, speaker, update }) in layers.iter().enumerate() {
                let residual = View::new(&self.state, rows, 2 * hidden).columns(0..hidden);
                b.convolve(
                    residual,
                    conv,
                    &self.segments,
                    Fusion::default(),
                    View::new(&mut self.wide, rows, 2 * hidden),
                );
                speaker.add(b, &self.speakers, View::new(&mut self.wide, rows, 2 * hidden));
                b.gate(
                    View::new(&self.wide, rows, 2 * hidden),
                    Gate::TanhSigmoid,
                    View::new(&mut self.gated, rows, hidden),
                );
                let first = if index + 1 == layers.len() { hidden } else { 0 };
                let state = View::new(&mut self.state, rows, 2 * hidden).columns(first..2 * hidden);
                b.linear(View::new(&self.gated, rows, hidden), update, Activation::None, Write::Add, state);
            }
            let skip = View::new(&self.state, rows, 2 * hidden).columns(hidden..2 * hidden);
            let shifted = View::new(&mut self.latent, rows, channels).columns(target.clone());
            b.linear(skip, output, Activation::None, Write::Add, shifted);
        }
    }

    pub fn forward(&mut self, b: &B, requests: &[FlowInput]) -> Result<Vec<Vec<f32>>> {
        let (channels, reach) = (self.channels, reach(&self.couplings));
        let windows: Vec<_> = requests
            .iter()
            .map(|FlowInput { prior, frames, .. }| super::widen(frames, reach, prior.len() / channels))
            .collect();
        let placed = || packed_ranges(windows.iter().map(Range::len));
        let mut values = Vec::new();
        for (FlowInput { prior, .. }, window) in requests.iter().zip(&windows) {
            values.extend(&prior[window.start * channels..window.end * channels]);
        }
        let rows = values.len() / channels;
        self.segments.stage(b, placed().map(Segment::in_place))?;
        self.speakers
            .stage(b, requests.iter().zip(&windows).map(|(input, window)| (input.speaker, window.len())))?;
        b.write(&mut self.latent, &values);
        self.run(b, rows);
        b.read(&self.latent, &mut values)?;
        let crops =
            requests.iter().zip(&windows).zip(placed()).map(|((FlowInput { frames, .. }, window), rows)| {
                values[(rows.start + frames.start - window.start) * channels..][..frames.len() * channels]
                    .to_vec()
            });
        Ok(crops.collect())
    }
}

/// The receptive field: how many frames to each side an output depends on.
fn reach<B: Backend>(couplings: &[Coupling<B>]) -> usize {
    couplings.iter().flat_map(|coupling| &coupling.layers).map(|layer| layer.conv.padding).sum()
}
