//! Qwen3's audio encoder, AuT.
//!
//! A spectrogram is convolved in independent chunks of a second, and attention stays within windows of eight
//! chunks. So a window's embeddings depend only on its own spectrogram, and its fingerprint is a hash of that:
//! a window that a longer recording leaves unchanged is not encoded again.

use antiphon_actors::SPEECH_RATE;
use antiphon_actors::encoder::{Embedding, MultimodalItem, fingerprint};
use antiphon_kernels::{
    Activation, BLANK, Backend, BucketRows, Linear, Norm, NormKind, RealRows, RowIndex, View, Write,
};
use anyhow::{Result, ensure};
use serde::Deserialize;

use super::STEP_ROWS;
use super::tower::Tower;
use crate::loading::checkpoint::{Bias, Checkpoint};
use crate::nn::block::{Dimensions, Mlp};
use crate::nn::conv::matrix;
use crate::nn::mel::{HOP, Mel, WINDOW};
use crate::nn::packing::packed_ranges;
use crate::nn::whisper_layers;
use crate::registry::families::llm::Architecture;

/// Each of the three convolutions is 3 x 3, and halves both time and frequency.
const TAPS: usize = 9;
const SHRINKAGE: usize = 8;
/// The first one's taps, filled to rows that a GPU can read in vectors.
const FIRST_INPUTS: usize = 16;

#[derive(Deserialize)]
pub struct AudioConfig {
    d_model: usize,
    encoder_layers: usize,
    encoder_attention_heads: usize,
    encoder_ffn_dim: usize,
    downsample_hidden_size: usize,
    num_mel_bins: usize,
    output_dim: usize,
    /// Half the frames of a chunk.
    n_window: usize,
    /// The frames of a window.
    n_window_infer: usize,
}

impl AudioConfig {
    /// Checks the config against that of the `decoder` that takes its embeddings.
    pub fn check(&self, decoder: &Architecture) -> Result<()> {
        ensure!(self.output_dim == decoder.hidden_size, "output_dim must be the text model's hidden_size");
        ensure!(
            self.n_window > 0 && self.window_chunks() > 0,
            "n_window_infer must hold a chunk of 2 n_window"
        );
        Ok(())
    }

    fn chunk_frames(&self) -> usize {
        2 * self.n_window
    }

    fn window_chunks(&self) -> usize {
        self.n_window_infer / self.chunk_frames()
    }
}

/// The input of one audio item.
pub struct AudioWindow {
    /// `[frames, bands]`
    pub mel: Vec<f32>,
    /// The frames that each chunk is filled to with zeros.
    pub chunk_frames: usize,
}

/// Turns audio into log-mel windows, each a multimodal item.
pub struct AudioProcessor {
    mel: Mel,
    bands: usize,
    chunk_frames: usize,
    window_frames: usize,
    /// A shorter clip is lengthened with silence.
    min_samples: usize,
    /// Whether a clip of less than one chunk is filled, as the end of a longer one always is.
    fills_short_clips: bool,
}

fn rows_of(frames: usize, chunk_frames: usize) -> usize {
    frames / chunk_frames * chunk_frames.div_ceil(SHRINKAGE) + (frames % chunk_frames).div_ceil(SHRINKAGE)
}

impl AudioProcessor {
    pub fn new(config: &AudioConfig) -> Self {
        let (bands, chunk_frames) = (config.num_mel_bins, config.chunk_frames());
        Self {
            mel: Mel::new(bands),
            bands,
            chunk_frames,
            window_frames: config.window_chunks() * chunk_frames,
            min_samples: WINDOW,
            fills_short_clips: false,
        }
    }

    /// With Qwen3-ASR's rules for short clips, in place of Qwen3-Omni's.
    pub fn with_asr_padding(self) -> Self {
        Self { min_samples: SPEECH_RATE as usize / 2, fills_short_clips: true, ..self }
    }

    pub fn rows(&self, samples: usize) -> usize {
        rows_of(samples.max(self.min_samples) / HOP, self.chunk_frames)
    }

    pub fn preprocess(&self, samples: &[f32]) -> Result<Vec<MultimodalItem>> {
        let (frames, mut mel) = (samples.len().max(self.min_samples) / HOP, Vec::new());
        self.mel.append(samples, frames, &mut mel)?;
        let chunk_frames =
            if self.fills_short_clips { self.chunk_frames } else { self.chunk_frames.min(frames) };
        mel.chunks(self.window_frames * self.bands).map(|mel| self.item(mel.to_vec(), chunk_frames)).collect()
    }

    /// Refuses a window that no recording is cut into.
    pub fn item(&self, mel: Vec<f32>, chunk_frames: usize) -> Result<MultimodalItem> {
        let frames = mel.len() / self.bands;
        let is_one_short_chunk = chunk_frames == frames && frames < self.chunk_frames;
        ensure!(
            frames * self.bands == mel.len()
                && (1..=self.window_frames).contains(&frames)
                && (chunk_frames == self.chunk_frames || is_one_short_chunk),
            "{} values in chunks of {chunk_frames} frames are not a window of this model",
            mel.len()
        );
        let bits: Vec<u32> = mel.iter().map(|value| value.to_bits()).collect();
        let name = fingerprint(("audio", chunk_frames, bits));
        Ok(MultimodalItem::new(name, rows_of(frames, chunk_frames), AudioWindow { mel, chunk_frames }))
    }
}

pub struct AudioEncoder<B: Backend> {
    stem: Stem<B>,
    positions: B::Weight,
    position_rows: RowIndex<B>,
    tower: Tower<B>,
    norm: Norm<B>,
    projection: Mlp<B>,
    out: B::Buffer,
}

/// The convolutions, as products over gathered taps. A row is one pixel, in the order chunk, time, band.
struct Stem<B: Backend> {
    bands: usize,
    channels: usize,
    /// Their inputs are ordered by band, then time, then channel.
    convs: [Linear<B>; 3],
    flatten: Linear<B>,
    taps: RowIndex<B>,
    gathered: B::Buffer,
    pixels: B::Buffer,
}

/// Some chunks of `steps` x `bands` pixels.
#[derive(Clone, Copy)]
struct Planes {
    steps: usize,
    bands: usize,
}

impl Planes {
    fn halved(self) -> Self {
        Self { steps: self.steps.div_ceil(2), bands: self.bands.div_ceil(2) }
    }

    /// For the first `wanted` time steps of the halved planes, the pixel that each tap reads, if any.
    fn taps(self, wanted: usize) -> impl Iterator<Item = Option<usize>> {
        let Self { steps, bands } = self.halved();
        (0..wanted * bands * TAPS).map(move |index| {
            let (pixel, tap) = (index / TAPS, index % TAPS);
            let (chunk, step, band) = (pixel / bands / steps, pixel / bands % steps, pixel % bands);
            let step = (2 * step + tap % 3).checked_sub(1).filter(|&step| step < self.steps)?;
            let band = (2 * band + tap / 3).checked_sub(1).filter(|&band| band < self.bands)?;
            Some((chunk * self.steps + step) * self.bands + band)
        })
    }
}

impl<B: Backend> Stem<B> {
    fn load(checkpoint: &Checkpoint<B>, name: &str, config: &AudioConfig) -> Result<Self> {
        let (b, bands, channels) = (checkpoint.backend, config.num_mel_bins, config.downsample_hidden_size);
        let conv = |number: usize, inputs: usize| {
            let weight =
                checkpoint.tensor(&format!("{name}.conv2d{number}.weight"), &[channels, inputs, 3, 3])?;
            let weight = weight.permute((0, 2, 3, 1))?.flatten_from(1)?;
            let weight = if number == 1 { weight.pad_with_zeros(1, 0, FIRST_INPUTS - TAPS)? } else { weight };
            matrix(b, &weight, Some(&checkpoint.tensor(&format!("{name}.conv2d{number}.bias"), &[channels])?))
        };
        let (width, last_bands) = (config.d_model, bands.div_ceil(SHRINKAGE));
        let flatten =
            checkpoint.tensor(&format!("{name}.conv_out.weight"), &[width, channels * last_bands])?;
        let flatten = flatten.reshape((width, channels, last_bands))?.transpose(1, 2)?.flatten_from(1)?;
        let first = Planes { steps: config.chunk_frames(), bands }.halved();
        let pixels = |planes: Planes| config.window_chunks() * planes.steps * planes.bands;
        let taps = pixels(first.halved()) * TAPS;
        Ok(Self {
            convs: [conv(1, 1)?, conv(2, channels)?, conv(3, channels)?],
            flatten: matrix(b, &flatten, None)?,
            taps: RowIndex::new(b, BucketRows::eager(RealRows(taps)))?,
            gathered: b.buffer((taps * channels).max(pixels(first) * FIRST_INPUTS))?,
            pixels: b.buffer(pixels(first) * channels)?,
            bands,
            channels,
        })
    }

    /// Leaves a row of `pixels` for each of the window's `rows`, and returns its width.
    fn convolve(&mut self, b: &B, window: &AudioWindow, rows: usize) -> Result<usize> {
        let (channels, mut planes) =
            (self.channels, Planes { steps: window.chunk_frames, bands: self.bands });
        let (chunks, mut read) = (window.mel.len().div_ceil(planes.steps * planes.bands), 0);
        for (layer, conv) in self.convs.iter().enumerate() {
            // Only the last chunk can have steps that came from filling, and those are left out at the end.
            let steps = if layer == 2 { rows } else { chunks * planes.halved().steps };
            let pixels = steps * planes.halved().bands;
            let inputs = if layer == 0 {
                let mut values = vec![0.0; pixels * FIRST_INPUTS];
                for (index, tap) in planes.taps(steps).enumerate() {
                    values[index / TAPS * FIRST_INPUTS + index % TAPS] =
                        tap.and_then(|pixel| window.mel.get(pixel)).map_or(0.0, |&value| value);
                }
                b.write(&mut self.gathered, &values);
                FIRST_INPUTS
            } else {
                let taps = planes.taps(steps).map(|tap| tap.map_or(BLANK, |pixel| pixel as u32));
                self.taps.stage(b, taps, BucketRows::eager(RealRows(pixels * TAPS)))?;
                let out = View::new(&mut self.gathered, pixels * TAPS, channels);
                b.gather(View::new(&self.pixels, read, channels), &self.taps, Write::Replace, out);
                TAPS * channels
            };
            let out = View::new(&mut self.pixels, pixels, channels);
            b.linear(View::new(&self.gathered, pixels, inputs), conv, Activation::Gelu, Write::Replace, out);
            (planes, read) = (planes.halved(), pixels);
        }
        Ok(planes.bands * channels)
    }
}

impl<B: Backend> AudioEncoder<B> {
    pub fn load(
        checkpoint: &Checkpoint<B>,
        name: &str,
        config: &AudioConfig,
        max_batch: usize,
    ) -> Result<Self> {
        let (b, width) = (checkpoint.backend, config.d_model);
        ensure!(width > 2 && width.is_multiple_of(2), "d_model must be even");
        let dimensions = Dimensions::even(width, config.encoder_attention_heads, config.encoder_ffn_dim)?;
        let block = |layer| {
            whisper_layers::block(checkpoint, &format!("{name}.layers.{layer}"), dimensions, Bias::Required)
        };
        let blocks = (0..config.encoder_layers).map(block).collect::<Result<_>>()?;
        let steps = config.chunk_frames().div_ceil(SHRINKAGE);
        let rows = STEP_ROWS.max(config.window_chunks() * steps);
        let layers = ["proj1", "proj2"].map(|layer| format!("{name}.{layer}"));
        Ok(Self {
            stem: Stem::load(checkpoint, name, config)?,
            positions: matrix(b, &sinusoids(steps, width)?, None)?.weight,
            position_rows: RowIndex::new(b, BucketRows::eager(RealRows(rows)))?,
            tower: Tower::new(b, dimensions, blocks, rows, max_batch)?,
            norm: checkpoint.norm(&format!("{name}.ln_post"), width, NormKind::Layer, 1e-5)?,
            projection: Mlp::load(checkpoint, layers, [width, width, config.output_dim], Activation::Gelu)?,
            out: b.buffer(rows * config.output_dim)?,
        })
    }

    pub fn encode(&mut self, b: &B, windows: &[&AudioWindow]) -> Result<Vec<Embedding>> {
        if windows.is_empty() {
            return Ok(Vec::new());
        }
        let bands = self.stem.bands;
        let lengths: Vec<_> =
            windows.iter().map(|window| rows_of(window.mel.len() / bands, window.chunk_frames)).collect();
        self.tower.stage(b, &lengths, [])?;
        let (rows, width, outputs) =
            (self.tower.rows, self.tower.work.dimensions.width, self.projection.outputs());
        // Positions start again in every chunk.
        let steps = windows.iter().map(|window| window.chunk_frames.div_ceil(SHRINKAGE));
        let positions =
            steps.zip(&lengths).flat_map(|(steps, &rows)| (0..rows).map(move |row| (row % steps) as u32));
        self.position_rows.stage(b, positions, BucketRows::eager(RealRows(rows)))?;

        for (window, range) in windows.iter().zip(packed_ranges(lengths.iter().copied())) {
            let inputs = self.stem.convolve(b, window, range.len())?;
            let x = View::new(&self.stem.pixels, range.len(), inputs);
            let out = View::new(&mut self.tower.work.hidden, rows, width).rows(range);
            b.linear(x, &self.stem.flatten, Activation::None, Write::Replace, out);
        }
        b.embed(
            &self.positions,
            &self.position_rows,
            Write::Add,
            View::new(&mut self.tower.work.hidden, rows, width),
        );
        self.tower.run(b, 0..self.tower.blocks.len());
        let work = &mut self.tower.work;
        b.norm(View::new(&work.hidden, rows, width), &self.norm, View::new(&mut work.normed, rows, width));
        let out = View::new(&mut self.out, rows, outputs);
        self.projection.forward(b, &work.normed, rows, &mut work.wide, Write::Replace, out);

        let mut values = vec![0.0; rows * outputs];
        b.read(&self.out, &mut values)?;
        let ranges = packed_ranges(lengths.iter().map(|rows| rows * outputs));
        Ok(ranges.map(|range| Embedding { values: values[range].to_vec(), deepstack: Vec::new() }).collect())
    }
}

/// All the sines of a position, then all its cosines.
fn sinusoids(positions: usize, width: usize) -> Result<candle_core::Tensor> {
    let half = width / 2;
    let value = |index: usize| {
        let (position, channel) = (index / width, index % width);
        let angle = position as f64 * 1e4_f64.powf(-((channel % half) as f64) / (half - 1) as f64);
        (if channel < half { angle.sin() } else { angle.cos() }) as f32
    };
    let values = (0..positions * width).map(value).collect();
    Ok(candle_core::Tensor::from_vec(values, (positions, width), &candle_core::Device::Cpu)?)
}
