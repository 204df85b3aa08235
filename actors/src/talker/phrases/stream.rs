//! One reply's phrases on their way to audio.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::word_times::written_word_ends;
use crate::Failure;
use crate::talker::{
    Chunk, Phrase, PhraseAudio, PhraseLimits, PhraseProcessor, Phraser, Playback, PreparedPhrase,
    SpeechInput, Stream, TalkerEvent, VoiceSettings,
};
use crate::thinker::Demand;

/// Chunks start small, to be heard soon, and double, to waste less on their overlap.
const FIRST_CHUNK: Duration = Duration::from_millis(320);
const LARGEST_CHUNK: Duration = Duration::from_secs(1);
/// A brisk pace, for estimating the length of text that is not prepared yet.
const SPEECH_PER_CHARACTER: Duration = Duration::from_millis(50);
/// Far slower than any voice, even in a script with a word to a character. A phrase that lasts longer has run away.
const BUDGET_PER_CHARACTER: Duration = Duration::from_millis(500);
const BUDGET_PER_PHRASE: Duration = Duration::from_secs(3);
const PREPARED_AHEAD: usize = 2;
/// A player with this little left cannot wait for the end of a clause. It covers a phrase's preparation and first chunk.
const HURRY_MARGIN: Duration = Duration::from_millis(350);

/// A phrase between its preparation and its last chunk.
struct Prepared {
    text: Phrase,
    /// Absent when there is nothing to say.
    phrase: Option<PreparedPhrase>,
    rendered: usize,
}

impl Prepared {
    fn frames_left(&self) -> usize {
        self.phrase.as_ref().map_or(0, |phrase| phrase.frames - self.rendered)
    }
}

pub struct PhraseStream {
    pub playback: Playback,
    pub voice: VoiceSettings,
    pub limits: PhraseLimits,
    /// Absent once the text is complete.
    phraser: Option<Box<dyn Phraser>>,
    unprepared: VecDeque<Phrase>,
    prepared: VecDeque<Prepared>,
    next_seed: u64,
    next_chunk: Duration,
}

impl PhraseStream {
    pub fn new(voice: VoiceSettings, playback: Playback, processor: &dyn PhraseProcessor) -> Self {
        Self {
            playback,
            limits: processor.limits(voice.voice.id()),
            phraser: Some(processor.phraser(&voice)),
            unprepared: VecDeque::new(),
            prepared: VecDeque::new(),
            next_seed: voice.seed_or_any(),
            next_chunk: FIRST_CHUNK,
            voice,
        }
    }

    /// The text and seed of the phrase to prepare next, if it is time to.
    pub fn phrase_to_prepare(&self) -> Option<(String, u64)> {
        // Until the first audio is out, later phrases would only take a core from it.
        let ahead = if self.playback.sent.is_zero() { 1 } else { PREPARED_AHEAD };
        let phrase = self.unprepared.front().filter(|_| self.prepared.len() < ahead)?;
        Some((phrase.spoken.clone(), self.next_seed))
    }

    /// A pause within a clause is better than a stall. But where it falls depends on the load, so speech that must be
    /// repeatable waits.
    fn hurry_if_starved(&mut self, now: Instant) {
        let margin = HURRY_MARGIN + self.playback.head_start().min(HURRY_MARGIN);
        let is_starved = self.unprepared.is_empty()
            && self.prepared.is_empty()
            && self.playback.down_to(margin).is_some_and(|at| at <= now);
        if is_starved && !self.voice.repeatable && self.voice.seed.is_none() {
            self.unprepared.extend(self.phraser.iter_mut().flat_map(|phraser| phraser.hurry()));
        }
    }

    /// The most frames that `spoken` may take.
    pub fn budget_frames(&self, spoken: &str) -> usize {
        let budget = BUDGET_PER_PHRASE + BUDGET_PER_CHARACTER * spoken.chars().count() as u32;
        self.limits.frames_in(budget.div_f64(self.voice.speed.into()))
    }

    pub fn accept_prepared(&mut self, phrase: Option<PreparedPhrase>) {
        if let Some(text) = self.unprepared.pop_front() {
            self.next_seed = self.next_seed.wrapping_add(1);
            self.prepared.push_back(Prepared { text, phrase, rendered: 0 });
        }
    }

    /// Its size depends on this stream alone, never on who else is speaking.
    pub fn chunk(&self) -> Option<Chunk> {
        let phrase = self.prepared.front()?;
        let (wanted, left) = (self.limits.frames_in(self.next_chunk), phrase.frames_left());
        // A short remainder at the end of a phrase is not worth a step of its own.
        let frames = if left <= wanted + wanted / 4 { left } else { wanted };
        let end = phrase.rendered + frames.min(self.limits.step_frames);
        Some(Chunk { phrase: phrase.phrase.clone()?, frames: phrase.rendered..end })
    }

    pub fn accept_chunk(&mut self, chunk: &Chunk, samples: &[f32], now: Instant) {
        let Some(phrase) = self.prepared.front_mut() else { return };
        if phrase.rendered == 0 {
            let (text, duration) =
                (std::mem::take(&mut phrase.text.written), self.limits.duration_of(chunk.phrase.frames));
            self.playback.sink.send(TalkerEvent::Phrase { text, duration });
        }
        phrase.rendered = chunk.frames.end;
        if phrase.frames_left() == 0 {
            self.prepared.pop_front();
        }
        self.playback.play(samples, now);
        self.next_chunk = (self.next_chunk * 2).min(LARGEST_CHUNK);
    }

    /// Sends each word with its own duration, then the pause after the last, and then the audio.
    pub fn accept_phrase(&mut self, PhraseAudio { samples, word_ends }: &PhraseAudio, now: Instant) {
        let Some(Prepared { text, .. }) = self.prepared.pop_front() else { return };
        let (mut start, mut time) = (0, Duration::ZERO);
        for (end, sample) in written_word_ends(&text, word_ends) {
            let until = self.playback.duration_of(sample.min(samples.len())).max(time);
            let (text, duration) = (text.written[start..end].into(), until - time);
            self.playback.sink.send(TalkerEvent::Word { text, duration });
            (start, time) = (end, until);
        }
        let pause = self.playback.duration_of(samples.len()) - time;
        self.playback.sink.send(TalkerEvent::Phrase { text: String::new(), duration: pause });
        for chunk in samples.chunks(self.limits.frames_in(LARGEST_CHUNK) * self.limits.frame_samples) {
            self.playback.play(chunk, now);
        }
    }
}

impl Stream for PhraseStream {
    fn playback(&mut self) -> &mut Playback {
        &mut self.playback
    }

    fn push(&mut self, input: SpeechInput) -> Result<(), Failure> {
        if let (SpeechInput::FullText(text, _), Some(phraser)) = (&input, &self.phraser) {
            phraser.check(text)?;
        }
        let phrases = match input {
            SpeechInput::Text(text) => self.phraser.as_mut().map(|phraser| phraser.push(&text)),
            SpeechInput::FullText(text, _) => self.phraser.as_mut().map(|phraser| phraser.push_all(&text)),
            SpeechInput::FeedItem(_) => None,
            SpeechInput::End => self.phraser.take().map(|mut phraser| phraser.finish()),
        };
        self.unprepared.extend(phrases.into_iter().flatten());
        self.hurry_if_starved(Instant::now());
        Ok(())
    }

    fn due(&self, now: Instant) -> Option<Instant> {
        self.playback.due(now).filter(|_| !self.prepared.is_empty())
    }

    /// Passes on the phrases that make no sound.
    fn flush(&mut self) -> bool {
        loop {
            if self.unprepared.front().is_some_and(|phrase| phrase.spoken.is_empty()) {
                self.accept_prepared(None);
            } else if let Some(silent) = self.prepared.pop_front_if(|phrase| phrase.frames_left() == 0) {
                self.playback
                    .sink
                    .send(TalkerEvent::Phrase { text: silent.text.written, duration: Duration::ZERO });
            } else {
                return self.phraser.is_none() && self.unprepared.is_empty() && self.prepared.is_empty();
            }
        }
    }

    fn demand(&self, now: Instant) -> Option<Demand> {
        let characters: usize = self.unprepared.iter().map(|phrase| phrase.spoken.chars().count()).sum();
        let unspoken = self.limits.duration_of(self.prepared.iter().map(Prepared::frames_left).sum())
            + (SPEECH_PER_CHARACTER * characters as u32).div_f32(self.voice.speed);
        (!(self.playback.sent + unspoken).is_zero()).then(|| self.playback.demand(unspoken, now))
    }
}
