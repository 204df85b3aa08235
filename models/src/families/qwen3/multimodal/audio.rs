//! The config of Qwen3's audio encoder, AuT, and the windows of audio that it takes.
//!
//! A spectrogram is convolved in independent chunks of a second, and attention stays within windows of eight
//! chunks. So a window's embeddings depend only on its own spectrogram, and its fingerprint is a hash of that:
//! a window that a longer recording leaves unchanged is not encoded again.

use antiphon_actors::SPEECH_RATE;
use antiphon_actors::encoder::{MultimodalItem, fingerprint};
use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::nn::mel::{HOP, Mel, WINDOW};
use crate::registry::families::llm::Architecture;

/// Each of three convolutions halves both time and frequency.
pub(super) const SHRINKAGE: usize = 8;

#[derive(Deserialize)]
pub struct AudioConfig {
    pub(super) d_model: usize,
    pub(super) encoder_layers: usize,
    pub(super) encoder_attention_heads: usize,
    pub(super) encoder_ffn_dim: usize,
    pub(super) downsample_hidden_size: usize,
    pub(super) num_mel_bins: usize,
    pub(super) output_dim: usize,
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

    pub(super) fn chunk_frames(&self) -> usize {
        2 * self.n_window
    }

    pub(super) fn window_chunks(&self) -> usize {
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

pub(super) fn rows_of(frames: usize, chunk_frames: usize) -> usize {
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
