//! Speech that has ended, on its way into the history.
//!
//! A model that takes audio gets the speech itself, and its reply does not wait for the transcript.

use std::sync::Arc;

use tokio::time::Instant;

use super::history::Entry;
use super::listening::{Guess, Progress, Utterance};
use super::reply::{ResponseTrigger, Source};
use super::words::{Intent, StableWords};
use super::{Content, Event, Item, Session, Timings};
use crate::asr::Transcript;
use crate::encoder::{Media, Raw};
use crate::ingest::Speech;
use crate::thinker::{Part, Role};
use crate::{Failure, Priority, RequestHandle, TurnId};

pub struct Hearing {
    pub item: String,
    pub origin: Origin,
    /// Where it started, while the client has not been told of it.
    pub unannounced: Option<u64>,
    /// What the model is to hear, until the turn is an item.
    pub audio: Option<Arc<Media>>,
    seconds: f64,
    words: StableWords,
    handle: Option<RequestHandle>,
}

#[derive(Clone, Copy)]
pub enum Origin {
    Detected(TurnEnding),
    /// A commit, or an item with audio.
    Client,
    /// Audio that only one reply is to see.
    Private,
}

#[derive(Clone, Copy)]
pub struct TurnEnding {
    pub at_ms: u64,
    pub silent_since: Instant,
    pub ended: Instant,
}

impl Hearing {
    fn new(item: String, speech: &Speech, origin: Origin) -> Self {
        Self {
            item,
            origin,
            unannounced: None,
            audio: None,
            seconds: speech.seconds(),
            words: StableWords::default(),
            handle: None,
        }
    }
}

impl TurnEnding {
    fn trigger(self, transcribed: Option<Instant>) -> ResponseTrigger {
        let since = self.silent_since;
        let (turn_ended, transcribed) = (Some(self.ended - since), transcribed.map(|at| at - since));
        ResponseTrigger { since, timings: Timings { turn_ended, transcribed, ..Timings::default() } }
    }
}

impl Session {
    pub(super) fn takes_audio(&self) -> bool {
        self.stages.processors().takes_audio()
    }

    pub(super) fn audio_of(&self, speech: &Speech) -> Option<Arc<Media>> {
        self.takes_audio().then(|| Media::new(Raw::Audio(speech.samples().to_vec())))
    }

    /// Whether a reply has to wait for a transcript, to know what was said or whether it was a turn at all.
    pub(super) fn awaits_words(&self) -> bool {
        self.hearing.iter().any(|hearing| !self.takes_audio() || hearing.unannounced.is_some())
    }

    /// A guess that is still standing was made from the same samples, and is taken up.
    pub(super) fn end_turn(&mut self, speech: Speech, origin: Origin) {
        let Utterance { item, doubt, words, mut guess, .. } =
            self.speaking.take().unwrap_or_else(|| Utterance::new(None));
        let unannounced = doubt.map(|doubt| doubt.start_ms);
        let audio = guess.as_mut().map_or_else(|| self.audio_of(&speech), |guess| guess.audio.take());
        let mut hearing = Hearing { unannounced, audio, words, ..Hearing::new(item, &speech, origin) };
        if unannounced.is_none() {
            self.commit(hearing.item.clone(), origin, hearing.audio.take());
        }
        match guess {
            Some(Guess { progress, reply, .. }) => {
                self.await_transcript(hearing, progress);
                self.answer(reply);
            }
            None => {
                self.await_transcript(hearing, self.transcribe(speech, Priority::Live, unannounced.is_some()))
            }
        }
    }

    /// Makes a turn an item.
    pub(super) fn commit(&mut self, id: String, origin: Origin, audio: Option<Arc<Media>>) {
        if let Origin::Detected(ending) = origin {
            self.emit(Event::SpeechStopped { item: id.clone(), at_ms: ending.at_ms });
            if audio.is_some() && self.settings.answer_turns {
                self.unanswered = Some(ending.trigger(None));
            }
        }
        let item = Item {
            id,
            content: Content::Message { role: Role::User, spoken: true, text: None, images: 0 },
            complete: true,
        };
        let previous =
            self.history.push(Entry::seen_as(item.clone(), audio.map(|audio| vec![Part::Media(audio)])));
        self.emit(Event::Committed { item, previous });
    }

    /// Transcribes the audio that a client put in an item.
    pub(super) fn hear(&mut self, item: String, speech: Speech, origin: Origin) {
        self.await_transcript(
            Hearing::new(item, &speech, origin),
            self.transcribe(speech, Priority::Live, false),
        );
    }

    fn await_transcript(&mut self, hearing: Hearing, progress: Progress) {
        match progress {
            Progress::Running(handle) => {
                handle.confirm();
                self.hearing.push(Hearing { handle: Some(handle), ..hearing });
            }
            Progress::Done(transcript, at) => {
                self.hearing.push(hearing);
                self.finish_hearing(self.hearing.len() - 1, transcript, at);
            }
        }
    }

    pub(super) fn on_transcript(&mut self, turn: TurnId, transcript: Result<Transcript, Failure>) {
        let awaits_it = |hearing: &Hearing| hearing.handle.as_ref().is_some_and(|handle| handle.turn == turn);
        match self.hearing.iter().position(awaits_it) {
            Some(index) => self.finish_hearing(index, transcript, Instant::now()),
            None => self.on_early_transcript(turn, transcript),
        }
    }

    fn finish_hearing(&mut self, index: usize, transcript: Result<Transcript, Failure>, at: Instant) {
        if self.hearing[index].unannounced.is_some() && self.claims_floor(&transcript) {
            self.announce_ended_turns(index + 1);
        }
        let Hearing { item, origin, unannounced: None, seconds, words, .. } = self.hearing.remove(index)
        else {
            return;
        };
        let text = transcript.map(|transcript| transcript.text);
        if let Ok(text) = &text {
            self.record(&item, origin, text, at);
        }
        if !matches!(origin, Origin::Private) {
            self.emit_words(item.clone(), words.finish(text.as_deref().unwrap_or_default()));
            self.emit(Event::Transcribed { item, seconds, text });
        }
    }

    fn record(&mut self, id: &str, origin: Origin, transcript: &str, at: Instant) {
        let takes_audio = self.takes_audio();
        let sources = self.replies.iter_mut().flat_map(|reply| reply.context.iter_mut().flatten());
        let mut private = sources.filter_map(|source| match source {
            Source::Own(entry) => Some(&mut **entry),
            Source::Known(_) => None,
        });
        let Some(entry) = self.history.get(id).ok().or_else(|| private.find(|entry| entry.item.id == id))
        else {
            return;
        };
        let text = entry.item.text_mut();
        text.extend((!text.is_empty()).then_some('\n'));
        text.push_str(transcript);

        let (Origin::Detected(ending), false) = (origin, takes_audio) else { return };
        if Intent::of(transcript) == Intent::Noise {
            entry.forget();
        } else if self.settings.answer_turns {
            self.unanswered = Some(ending.trigger(Some(at)));
        }
    }
}
