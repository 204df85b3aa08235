//! A caller's input audio buffer: it decodes and resamples what is appended, and feeds it to the endpointer
//! by frames.

use std::time::Duration;

use tokio::time::Instant;

use super::endpointing::{Endpointer, SpeechEvent};
use super::playback::{EchoControl, Playback};
use super::{
    FRAME, FrontEnd, Input, InputSettings, MemoryLimit, NoiseSuppressor, SHORTEST_COMMIT_MS, Speech,
    VoiceDetector,
};
use crate::session::Refusal;
use crate::{AudioFormat, RateError, Resampler, SPEECH_RATE, faults};

/// A buffer counts against the memory limit only beyond this, so that an ordinary turn is never refused.
const FREE_SAMPLES: usize = 30 * SPEECH_RATE as usize;

pub(crate) struct InputBuffer {
    format: AudioFormat,
    /// The start of a sample, when an append ended inside one.
    odd_bytes: Vec<u8>,
    /// The caller's samples since the last turn ended.
    appended: usize,
    resampler: Resampler,
    noise_suppressor: Option<Box<dyn NoiseSuppressor>>,
    reduces_noise: bool,
    /// Resampled audio that is short of a frame, or is held for the turn detector's prediction.
    unscored: Vec<f32>,
    echo: Option<EchoControl>,
    detector: Box<dyn VoiceDetector>,
    pub(super) endpointer: Endpointer,
    longest_turn_seconds: u32,
    memory: Box<dyn MemoryLimit>,
}

impl InputBuffer {
    pub fn new(
        FrontEnd { voice_detector, echo_suppressor, noise_suppressor }: FrontEnd,
        settings: InputSettings,
        longest_turn_seconds: u32,
        memory: Box<dyn MemoryLimit>,
    ) -> Result<Self, RateError> {
        let (format, mut endpointer) =
            (settings.format, Endpointer::new(settings.turns, longest_turn_seconds));
        endpointer.reports_interim_audio = settings.wants_interim_audio();
        let resampler = Resampler::new(format.rate(), SPEECH_RATE)?;
        Ok(Self {
            format,
            odd_bytes: Vec::new(),
            appended: 0,
            resampler,
            noise_suppressor,
            reduces_noise: settings.reduces_noise,
            unscored: Vec::new(),
            echo: echo_suppressor.map(EchoControl::new).transpose()?,
            detector: voice_detector,
            endpointer,
            longest_turn_seconds,
            memory,
        })
    }

    /// Absent for an input that is not audio.
    pub(super) fn duration_of(&self, input: &Input) -> Option<Duration> {
        let Input::Append(bytes) = input else { return None };
        Some(
            Duration::from_secs(bytes.len() as u64)
                / (self.format.rate() * self.format.sample_bytes() as u32),
        )
    }

    pub(super) fn apply(&mut self, input: Input) -> Result<Option<SpeechEvent>, Refusal> {
        match input {
            Input::Append(_) if self.endpointer.is_full() => {
                Err(Refusal::BufferFull(self.longest_turn_seconds))
            }
            Input::Append(bytes) => {
                let has_room = self.hold_memory();
                if !has_room && !self.endpointer.detects_turns() {
                    return Err(Refusal::NoRoom);
                }
                let stopped = (!has_room).then(|| self.endpointer.end_turn()).flatten();
                self.append(bytes);
                Ok(stopped)
            }
            Input::Commit if self.appended * 1000 < SHORTEST_COMMIT_MS * self.format.rate() as usize => {
                Err(Refusal::EmptyBuffer)
            }
            Input::Commit => {
                faults::reach("ingest", "actor");
                Ok(Some(SpeechEvent::Committed(self.take())))
            }
            Input::Clear => {
                self.take();
                Ok(Some(SpeechEvent::Cleared))
            }
            Input::Configure(settings @ InputSettings { format, turns, reduces_noise, .. }) => {
                self.set_format(format)?;
                if reduces_noise != self.reduces_noise {
                    self.flush_noise_suppressor();
                    self.reduces_noise = reduces_noise;
                }
                self.endpointer.reports_interim_audio = settings.wants_interim_audio();
                Ok(self.endpointer.set_rules(turns))
            }
        }
    }

    /// With push-to-talk, the client chooses what is heard.
    pub(super) fn note_playback(&mut self, playback: Playback) {
        if let Some(echo) = self.echo.as_mut().filter(|_| self.endpointer.detects_turns()) {
            echo.note(playback, self.unscored.len(), Instant::now());
        }
    }

    fn append(&mut self, mut bytes: Vec<u8>) {
        self.echo.iter_mut().for_each(|echo| echo.skip_unheard(self.unscored.len(), Instant::now()));
        bytes.splice(..0, self.odd_bytes.drain(..));
        self.odd_bytes = bytes.split_off(bytes.len() - bytes.len() % self.format.sample_bytes());
        let samples = self.format.decode(&bytes);
        self.appended += samples.len();
        let resampled = self.resampler.push(&samples);
        self.enqueue(resampled);
    }

    fn enqueue(&mut self, samples: Vec<f32>) {
        self.unscored.extend(match self.noise_suppressor.as_mut().filter(|_| self.reduces_noise) {
            Some(suppressor) => suppressor.push(&samples),
            None => samples,
        });
    }

    fn flush_noise_suppressor(&mut self) {
        self.unscored.extend(self.noise_suppressor.iter_mut().flat_map(|suppressor| suppressor.finish()));
    }

    fn set_format(&mut self, format: AudioFormat) -> Result<(), RateError> {
        if format != self.format {
            let mut old = std::mem::replace(&mut self.resampler, Resampler::new(format.rate(), SPEECH_RATE)?);
            self.enqueue(old.finish());
            self.appended = self.appended * format.rate() as usize / self.format.rate() as usize;
            (self.format, self.odd_bytes) = (format, Vec::new());
        }
        Ok(())
    }

    pub(super) fn process_frames(&mut self, events: &mut Vec<SpeechEvent>) {
        let mut scored = 0;
        for frame in self.unscored.as_chunks_mut().0 {
            if self.endpointer.awaits_prediction() {
                break;
            }
            let may_be_echo = self.echo.as_mut().is_some_and(|echo| echo.process(frame));
            let voicing = self.detector.speech_probability(frame);
            self.endpointer.push(frame, if may_be_echo { 0.0 } else { voicing }, events);
            scored += FRAME;
        }
        self.unscored.drain(..scored);
        if matches!(events.last(), Some(SpeechEvent::Stopped { .. })) {
            self.appended = 0;
        }
        self.hold_memory();
    }

    /// Returns whether the limit has room for all that is buffered.
    fn hold_memory(&mut self) -> bool {
        let samples = self.endpointer.buffered_frames() * FRAME + self.unscored.len();
        self.memory.resize(samples.saturating_sub(FREE_SAMPLES) * size_of::<f32>())
    }

    pub(super) fn held_frames(&self) -> usize {
        self.unscored.len() / FRAME
    }

    /// Empties the buffer, including what the resampler holds.
    fn take(&mut self) -> Speech {
        let rest = self.resampler.finish();
        self.enqueue(rest);
        self.flush_noise_suppressor();
        (self.odd_bytes, self.appended) = (Vec::new(), 0);
        self.endpointer.take(&std::mem::take(&mut self.unscored))
    }
}
