//! The short window: a clip's own frames, with a stored encoding of silence in place of the rest of the 30 s.
//!
//! Whisper was trained on 30 s windows, and encoding one for a short question would be most of a turn's delay. On
//! a plainly cut window it says short words twice. But the silence that pads a window encodes nearly alike for
//! every clip. So it is encoded once, and each layer of the encoder and of the decoder attends to its keys and
//! values beside the clip's own. Attention then sees a full window, and only the clip's rows are computed.
//!
//! Attention ignores the order of its keys, but only a sequence's last page may be partly filled. So the silence
//! is stored backwards, a clip takes as many of its first pages as it needs, and its own pages follow.

use antiphon_kernels::PAGE_TOKENS;

use super::{FRAME_SAMPLES, FRAMES_PER_SECOND};

pub const FULL_WINDOW: usize = 30 * FRAMES_PER_SECOND;
pub const WINDOW_PAGES: usize = FULL_WINDOW.div_ceil(PAGE_TOKENS);
/// The most pages of stored silence that a window takes.
pub const SILENCE_PAGES: usize = FULL_WINDOW / PAGE_TOKENS;
/// The silence next to speech is coloured by it, so that much is encoded with the clip.
const TRAILING_FRAMES: usize = FRAMES_PER_SECOND / 2;
/// What silence reads as in the spectrogram of speech at an ordinary level.
const SILENCE_LEVEL: f32 = -0.7;

/// The frames to encode for a clip. They leave a whole number of pages to the stored silence.
pub fn short_frames(samples: usize) -> usize {
    FULL_WINDOW - silence_pages(samples.div_ceil(FRAME_SAMPLES) + TRAILING_FRAMES) * PAGE_TOKENS
}

/// The pages of stored silence that fill the window after `frames`.
pub fn silence_pages(frames: usize) -> usize {
    FULL_WINDOW.saturating_sub(frames) / PAGE_TOKENS
}

/// A spectrogram's floor follows its peak. This changes the gain of one that ends in silence, so that its floor is
/// that of the stored silence.
pub fn match_stored_level(spectrogram: &mut [f32]) {
    let Some(&floor) = spectrogram.last() else { return };
    spectrogram.iter_mut().for_each(|value| *value += SILENCE_LEVEL - floor);
}
