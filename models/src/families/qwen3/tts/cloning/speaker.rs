//! The speaker encoder: an ECAPA-TDNN without batch norm, over a log-mel spectrogram of its own.

use antiphon_kernels::Backend;
use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use serde::Deserialize;

use super::conv::{Conv, softmax};
use crate::loading::checkpoint::Checkpoint;
use crate::nn::mel::Filterbank;

const WINDOW: usize = 1024;
const HOP: usize = 256;
/// Added to each bin's power, and the least that a band and a variance are taken to be.
const POWER_OFFSET: f32 = 1e-9;
const LEAST_BAND: f32 = 1e-5;
const LEAST_VARIANCE: f32 = 1e-12;

/// The lists have an entry for the first layer, for each block, and for the layer that mixes the blocks' outputs.
#[derive(Deserialize)]
#[serde(default)]
pub struct SpeakerConfig {
    pub enc_dim: usize,
    pub sample_rate: u32,
    mel_dim: usize,
    enc_channels: Vec<usize>,
    enc_kernel_sizes: Vec<usize>,
    enc_dilations: Vec<usize>,
    enc_attention_channels: usize,
    enc_res2net_scale: usize,
    enc_se_channels: usize,
}

impl Default for SpeakerConfig {
    fn default() -> Self {
        Self {
            enc_dim: 1024,
            sample_rate: 24_000,
            mel_dim: 128,
            enc_channels: vec![512, 512, 512, 512, 1536],
            enc_kernel_sizes: vec![5, 3, 3, 3, 1],
            enc_dilations: vec![1, 2, 3, 4, 1],
            enc_attention_channels: 128,
            enc_res2net_scale: 8,
            enc_se_channels: 128,
        }
    }
}

/// A convolution that keeps its length by reflection, and a ReLU.
struct Tdnn(Conv);

struct Block {
    before: Tdnn,
    /// One for each group of channels but the first.
    res2net: Vec<Tdnn>,
    after: Tdnn,
    squeeze: Conv,
    excite: Conv,
}

pub struct SpeakerEncoder {
    filterbank: Filterbank,
    first: Tdnn,
    blocks: Vec<Block>,
    mix: Tdnn,
    attention: (Tdnn, Conv),
    projection: Conv,
    /// The most steps that a convolution reflects at either end.
    reach: usize,
}

/// Where step `index` of a signal that was extended by `padding` at both ends lies in the signal.
fn reflect(index: usize, padding: usize, len: usize) -> usize {
    let index = index.abs_diff(padding);
    index.min(2 * (len - 1) - index)
}

/// Each channel's mean and standard deviation over time, side by side. The `weights` sum to 1 over time.
fn statistics(x: &Tensor, weights: &Tensor) -> Result<Tensor> {
    let mean = x.broadcast_mul(weights)?.sum_keepdim(0)?;
    let variance = x.broadcast_sub(&mean)?.sqr()?.broadcast_mul(weights)?.sum_keepdim(0)?;
    Ok(Tensor::cat(&[mean, variance.maximum(LEAST_VARIANCE)?.sqrt()?], 1)?)
}

impl Tdnn {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (len, padding) = (x.dim(0)?, self.0.overhang() / 2);
        let steps = (0..len + 2 * padding).map(|index| reflect(index, padding, len) as u32);
        let padded = x.contiguous()?.index_select(&Tensor::from_iter(steps, &Device::Cpu)?, 0)?;
        Ok(self.0.forward(&padded)?.relu()?)
    }
}

impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut groups = self.before.forward(x)?.chunk(self.res2net.len() + 1, 1)?;
        for (index, layer) in (1..).zip(&self.res2net) {
            let input = if index == 1 { groups[1].clone() } else { (&groups[index] + &groups[index - 1])? };
            groups[index] = layer.forward(&input)?;
        }
        let mixed = self.after.forward(&Tensor::cat(&groups, 1)?)?;
        let logits = self.excite.forward(&self.squeeze.forward(&mixed.mean_keepdim(0)?)?.relu()?)?;
        let gates = (logits.neg()?.exp()? + 1.0)?.recip()?;
        Ok((mixed.broadcast_mul(&gates)? + x)?)
    }
}

impl SpeakerEncoder {
    pub fn load<B: Backend>(checkpoint: &Checkpoint<B>, name: &str, config: &SpeakerConfig) -> Result<Self> {
        let SpeakerConfig {
            enc_channels: channels, enc_kernel_sizes: taps, enc_dilations: dilations, ..
        } = config;
        let (layers, scale) = (channels.len(), config.enc_res2net_scale);
        ensure!(
            layers > 2
                && taps.len() == layers
                && dilations.len() == layers
                && taps.iter().all(|taps| taps % 2 == 1),
            "it needs three layers or more, each with channels, an odd kernel size and a dilation"
        );
        let (last, width, joined) = (layers - 1, channels[0], channels[layers - 1]);
        ensure!(
            channels[..last].iter().all(|&each| each == width)
                && joined == (last - 1) * width
                && width > 0
                && width.is_multiple_of(scale),
            "its blocks must be of one width, which enc_res2net_scale divides, and add up to the last enc_channels"
        );
        let conv = |part: &str, shape| Conv::load(checkpoint, &format!("{name}.{part}"), shape);
        let tdnn = |part: &str, shape, dilation| {
            anyhow::Ok(Tdnn(conv(&format!("{part}.conv"), shape)?.dilated(dilation)))
        };
        let block = |index: usize| {
            let (part, narrow) = (|part: &str| format!("blocks.{index}.{part}"), config.enc_se_channels);
            let group = |group: usize| {
                let shape = [width / scale, width / scale, taps[index]];
                tdnn(&part(&format!("res2net_block.blocks.{group}")), shape, dilations[index])
            };
            Ok(Block {
                before: tdnn(&part("tdnn1"), [width, width, 1], 1)?,
                res2net: (0..scale - 1).map(group).collect::<Result<_>>()?,
                after: tdnn(&part("tdnn2"), [width, width, 1], 1)?,
                squeeze: conv(&part("se_block.conv1"), [narrow, width, 1])?,
                excite: conv(&part("se_block.conv2"), [width, narrow, 1])?,
            })
        };
        let scores = config.enc_attention_channels;
        Ok(Self {
            first: tdnn("blocks.0", [width, config.mel_dim, taps[0]], dilations[0])?,
            blocks: (1..last).map(block).collect::<Result<_>>()?,
            mix: tdnn("mfa", [joined, joined, taps[last]], dilations[last])?,
            attention: (
                tdnn("asp.tdnn", [scores, 3 * joined, 1], 1)?,
                conv("asp.conv", [joined, scores, 1])?,
            ),
            projection: conv("fc", [config.enc_dim, 2 * joined, 1])?,
            filterbank: Filterbank::new(config.mel_dim, WINDOW, config.sample_rate),
            reach: taps.iter().zip(dilations).map(|(taps, dilation)| taps / 2 * dilation).max().unwrap_or(0),
        })
    }

    /// A shorter signal has too little to reflect.
    pub fn min_samples(&self) -> usize {
        WINDOW.max((self.reach + 1) * HOP)
    }

    pub fn embed(&self, samples: &[f32]) -> Result<Vec<f32>> {
        let (mut x, mut outputs) = (self.first.forward(&self.spectrogram(samples)?)?, Vec::new());
        for block in &self.blocks {
            x = block.forward(&x)?;
            outputs.push(x.clone());
        }
        let x = self.mix.forward(&Tensor::cat(&outputs, 1)?)?;
        // Attention sees each frame beside the statistics of the whole clip.
        let (frames, channels) = x.dims2()?;
        let even = Tensor::full(1.0 / frames as f32, (1, 1), &Device::Cpu)?;
        let whole = statistics(&x, &even)?.broadcast_as((frames, 2 * channels))?.contiguous()?;
        let hidden = self.attention.0.forward(&Tensor::cat(&[&x, &whole], 1)?)?.tanh()?;
        let pooled = statistics(&x, &softmax(&self.attention.1.forward(&hidden)?, 0)?)?;
        Ok(self.projection.forward(&pooled)?.flatten_all()?.to_vec1()?)
    }

    /// `[frames, bands]`, of the natural logarithms of magnitudes.
    fn spectrogram(&self, samples: &[f32]) -> Result<Tensor> {
        let Filterbank { fft, hann, bands } = &self.filterbank;
        let (mut input, mut spectrum) = (fft.make_input_vec(), fft.make_output_vec());
        let (frames, mut values) = (samples.len() / HOP, Vec::new());
        for frame in 0..frames {
            for (index, (sample, weight)) in (frame * HOP..).zip(input.iter_mut().zip(hann)) {
                *sample = samples[reflect(index, (WINDOW - HOP) / 2, samples.len())] * weight;
            }
            fft.process(&mut input, &mut spectrum)?;
            let magnitudes: Vec<_> =
                spectrum.iter().map(|bin| (bin.norm_sqr() + POWER_OFFSET).sqrt()).collect();
            values.extend(bands.iter().map(|(first, weights)| {
                let band: f32 =
                    weights.iter().zip(&magnitudes[*first..]).map(|(weight, bin)| weight * bin).sum();
                band.max(LEAST_BAND).ln()
            }));
        }
        Ok(Tensor::from_vec(values, (frames, bands.len()), &Device::Cpu)?)
    }
}
