//! Audio that a transport gives as samples. It becomes bytes in the session's input format, which is what the
//! Ingest actor takes, so a media track and `input_audio_buffer.append` share one buffer.

use antiphon_actors::session::Refusal;
use antiphon_actors::{AudioFormat, Resampler};

use crate::Error;

#[derive(Default)]
pub struct AudioInput {
    /// With the two rates that it converts between.
    resampler: Option<([u32; 2], Resampler)>,
}

impl AudioInput {
    pub fn encode(&mut self, samples: &[f32], rate: u32, format: AudioFormat) -> Result<Vec<u8>, Error> {
        let rates = [rate, format.rate()];
        let mut resampler = match self.resampler.take() {
            Some((known, resampler)) if known == rates => resampler,
            _ => Resampler::new(rate, format.rate()).map_err(Refusal::from)?,
        };
        let bytes = format.encode(&resampler.push(samples));
        self.resampler = Some((rates, resampler));
        Ok(bytes)
    }
}
