//! A call's stereo recording: the caller on the left, and on the right the assistant, as far as it was played.
//!
//! Both are laid on the wall clock, since a client need not send audio while it listens.

use std::collections::VecDeque;
use std::io::{Seek, Write};
use std::time::{Duration, Instant};

use antiphon_actors::{AudioFormat, Resampler, SPEECH_RATE, WIRE_RATE};
use anyhow::{Result, ensure};
use hound::{SampleFormat, WavSpec, WavWriter};

/// Caller's audio that is later than this was left out, and not held up.
const LATEST_AUDIO: Duration = Duration::from_secs(1);
/// The header is brought up to date this often, in samples, so that a crash leaves a file that plays.
const FLUSH_INTERVAL: usize = 5 * SPEECH_RATE as usize;
/// A WAV file holds at most 4 GiB.
const MOST_HOURS: usize = 18;

pub enum Sound {
    /// It may end inside a sample.
    Caller(Vec<u8>, AudioFormat),
    /// At [`WIRE_RATE`]. It is queued behind whatever is still playing.
    Assistant(Vec<f32>),
    /// What is queued will not be played.
    Stopped,
}

pub struct Recording<W: Write + Seek> {
    wav: WavWriter<W>,
    began: Instant,
    /// Samples of each channel.
    written: usize,
    /// The assistant's audio after that. The caller's is written as it comes.
    assistant: VecDeque<f32>,
    /// Whether the caller's next audio follows a pause in its sending.
    has_paused: bool,
    input: Option<(AudioFormat, Resampler)>,
    partial_sample: Vec<u8>,
    output: Resampler,
}

impl<W: Write + Seek> Recording<W> {
    pub fn new(file: W, began: Instant) -> Result<Self> {
        let spec = WavSpec {
            channels: 2,
            sample_rate: SPEECH_RATE,
            bits_per_sample: 16,
            sample_format: SampleFormat::Int,
        };
        let (wav, output) = (WavWriter::new(file, spec)?, Resampler::new(WIRE_RATE, SPEECH_RATE)?);
        let (has_paused, assistant, input, partial_sample) = Default::default();
        Ok(Self { wav, began, written: 0, assistant, has_paused, input, partial_sample, output })
    }

    pub fn add(&mut self, sound: Sound, at: Instant) -> Result<()> {
        let settled = self.unwritten_until(at.checked_sub(LATEST_AUDIO).unwrap_or(self.began));
        self.has_paused |= settled > 0;
        self.write(settled, &[])?;
        let now = self.unwritten_until(at);
        match sound {
            Sound::Caller(bytes, format) => {
                let samples = self.decode(&bytes, format)?;
                let pause =
                    if std::mem::take(&mut self.has_paused) { now.saturating_sub(samples.len()) } else { 0 };
                self.write(pause, &[])?;
                return self.write(samples.len(), &samples);
            }
            Sound::Assistant(samples) => {
                self.assistant.resize(self.assistant.len().max(now), 0.0);
                self.assistant.extend(self.output.push(&samples));
            }
            Sound::Stopped => {
                self.assistant.truncate(now);
                self.output.finish();
            }
        }
        Ok(())
    }

    pub fn finish(mut self, at: Instant) -> Result<()> {
        self.write(self.unwritten_until(at), &[])?;
        Ok(self.wav.finalize()?)
    }

    fn unwritten_until(&self, time: Instant) -> usize {
        let samples = time.saturating_duration_since(self.began).as_secs_f64() * f64::from(SPEECH_RATE);
        (samples as usize).saturating_sub(self.written)
    }

    fn decode(&mut self, bytes: &[u8], format: AudioFormat) -> Result<Vec<f32>> {
        let mut resampler = match self.input.take() {
            Some((known, resampler)) if known == format => resampler,
            _ => {
                self.partial_sample.clear();
                Resampler::new(format.rate(), SPEECH_RATE)?
            }
        };
        let mut bytes = [&self.partial_sample, bytes].concat();
        self.partial_sample = bytes.split_off(bytes.len() - bytes.len() % format.sample_bytes());
        let samples = resampler.push(&format.decode(&bytes));
        self.input = Some((format, resampler));
        Ok(samples)
    }

    /// Either side is silent where it has no audio.
    fn write(&mut self, samples: usize, caller: &[f32]) -> Result<()> {
        let end = self.written + samples;
        ensure!(end <= MOST_HOURS * 3600 * SPEECH_RATE as usize, "a recording ends after {MOST_HOURS} hours");
        for index in 0..samples {
            for sample in [caller.get(index).copied(), self.assistant.pop_front()] {
                self.wav.write_sample((sample.unwrap_or(0.0) * 32_768.0).round() as i16)?;
            }
        }
        if std::mem::replace(&mut self.written, end) / FLUSH_INTERVAL != end / FLUSH_INTERVAL {
            self.wav.flush()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    #[test]
    fn each_side_lies_where_it_was_heard_and_what_was_not_played_is_left_out() {
        let (mut file, began) = (Cursor::new(Vec::new()), Instant::now());
        let (mut recording, at) =
            (Recording::new(&mut file, began).unwrap(), |ms| began + Duration::from_millis(ms));
        let format = AudioFormat::Pcm16 { rate: 8000 };
        let half_second = format.encode(&[0.5; 4000]);
        let sounds = [
            (500, Sound::Caller(half_second[..4001].into(), format)),
            (500, Sound::Caller(half_second[4001..].into(), format)),
            (1000, Sound::Assistant(vec![0.5; 5 * WIRE_RATE as usize])),
            (2500, Sound::Stopped),
            (3000, Sound::Caller(half_second, format)),
        ];
        sounds.into_iter().for_each(|(ms, sound)| recording.add(sound, at(ms)).unwrap());
        recording.finish(at(3500)).unwrap();

        let samples: Vec<i16> =
            hound::WavReader::new(&file.get_ref()[..]).unwrap().into_samples().flatten().collect();
        // A mark for each half second, judged at its middle.
        let marks = |channel: usize| -> String {
            samples.chunks(16_000).map(|both| if both[8000 + channel] > 16_000 { '#' } else { '.' }).collect()
        };
        assert_eq!([marks(0), marks(1)], ["#....#.", "..###.."]);
    }
}
