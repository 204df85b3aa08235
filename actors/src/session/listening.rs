//! The turn that the caller is in the middle of: its partial words, and the guess made during a pause.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::hearing::{Origin, TurnEnding};
use super::history::fresh_id;
use super::pipeline::{Pipeline, StageEvent, sink};
use super::words::{Intent, StableWords, completeness};
use super::{Event, Session};
use crate::asr::{Transcribe, Transcript};
use crate::encoder::Media;
use crate::ingest::{Completeness, PauseId, Speech, TurnEvent, Verdict};
use crate::schedule::SchedulingState;
use crate::thinker::{Message, Part, Role};
use crate::{Failure, Priority, RequestHandle, TurnId};

pub struct Utterance {
    pub item: String,
    /// Present while the client has not been told of it.
    pub doubt: Option<Doubt>,
    pub words: StableWords,
    /// The transcription of its beginning, of which one runs at a time.
    look: Option<RequestHandle>,
    pub guess: Option<Guess>,
}

/// A sound over a reply, which may turn out not to be an interruption.
#[derive(Clone, Copy)]
pub struct Doubt {
    pub start_ms: u64,
    pub noticed: Instant,
}

/// Work begun in a pause. Nothing of it reaches the client or the history until the turn is confirmed.
pub struct Guess {
    pause: PauseId,
    pub silent_since: Instant,
    /// The turn so far, for a model that takes audio.
    pub audio: Option<Arc<Media>>,
    pub progress: Progress,
    pub reply: Option<Pipeline>,
}

pub enum Progress {
    Running(RequestHandle),
    Done(Result<Transcript, Failure>, Instant),
}

impl Utterance {
    pub fn new(doubt: Option<Doubt>) -> Self {
        Self { item: fresh_id("item"), doubt, words: StableWords::default(), look: None, guess: None }
    }

    /// The transcription of its pause, if that is still running.
    pub fn guess_ticket(&self) -> Option<&RequestHandle> {
        match &self.guess.as_ref()?.progress {
            Progress::Running(handle) => Some(handle),
            Progress::Done(..) => None,
        }
    }
}

impl Session {
    pub(super) fn on_turn_event(&mut self, event: TurnEvent) {
        match event {
            TurnEvent::Started { at_ms } => {
                self.speaking =
                    Some(Utterance::new(Some(Doubt { start_ms: at_ms, noticed: Instant::now() })));
                if !self.guards_floor() || self.stages.recogniser().is_err() {
                    self.yield_floor();
                }
            }
            TurnEvent::Grew(speech) => self.look_at(speech),
            TurnEvent::Sustained => self.yield_floor(),
            TurnEvent::Paused { pause, silence, speech } => self.guess_at(pause, silence, speech),
            TurnEvent::Resumed => self.speaking.iter_mut().for_each(|turn| turn.guess = None),
            TurnEvent::Stopped { at_ms, silence, speech } => {
                let guess = self.speaking.as_ref().and_then(|turn| turn.guess.as_ref());
                let silent_since = guess.map_or_else(|| ago(silence), |guess| guess.silent_since);
                self.end_turn(
                    speech,
                    Origin::Detected(TurnEnding { at_ms, silent_since, ended: Instant::now() }),
                );
            }
            TurnEvent::Committed(speech) => {
                self.speaking.iter_mut().for_each(|turn| (turn.guess, turn.doubt) = (None, None));
                self.end_turn(speech, Origin::Client);
            }
            TurnEvent::Cleared => {
                self.speaking = None;
                self.emit(Event::Cleared);
            }
            TurnEvent::Abandoned => self.speaking = None,
        }
    }

    /// `decides_turn` is whether the words settle that this is a turn, or that it is over.
    pub(super) fn transcribe(&self, speech: Speech, priority: Priority, decides_turn: bool) -> Progress {
        let request = Transcribe { speech, params: Arc::clone(&self.settings.hints) };
        let mut scheduling = SchedulingState::new(priority, Instant::now());
        scheduling.incidental = self.takes_audio() && !decides_turn;
        match self.stages.transcribe_since(
            request,
            scheduling,
            sink(TurnId::next(), &self.inbox, StageEvent::Heard),
        ) {
            Ok(handle) => Progress::Running(handle),
            Err(failure) => Progress::Done(Err(failure), Instant::now()),
        }
    }

    /// A reply that is being talked over cannot wait for spare time.
    fn early_priority(&self) -> Priority {
        if self.is_in_doubt() { Priority::Live } else { Priority::Speculative }
    }

    fn look_at(&mut self, speech: Speech) {
        let is_wanted = self.is_in_doubt() || self.settings.input.interim_transcripts;
        if is_wanted
            && self.speaking.as_ref().is_none_or(|turn| turn.look.is_none())
            && let Progress::Running(handle) =
                self.transcribe(speech, self.early_priority(), self.is_in_doubt())
        {
            // Without turn detection, this is the first that is known of the turn.
            self.speaking.get_or_insert_with(|| Utterance::new(None)).look = Some(handle);
        }
    }

    fn guess_at(&mut self, pause: PauseId, silence: Duration, speech: Speech) {
        let is_semantic = self.settings.input.turns.is_some_and(|rules| rules.eagerness.is_some());
        let audio = self.audio_of(&speech);
        let progress = self.transcribe(speech, self.early_priority(), is_semantic || self.is_in_doubt());
        let turn = self.speaking.get_or_insert_with(|| Utterance::new(None));
        turn.look = None;
        turn.guess = Some(Guess { pause, silent_since: ago(silence), audio, progress, reply: None });
        self.weigh_guess();
        self.guess_from(None);
    }

    /// Takes a transcript of the turn so far, if that is what it is.
    pub(super) fn on_early_transcript(&mut self, of: TurnId, transcript: Result<Transcript, Failure>) {
        let Some(turn) = &mut self.speaking else { return };
        if turn.guess_ticket().is_some_and(|handle| handle.turn == of)
            && let Some(guess) = &mut turn.guess
        {
            guess.progress = Progress::Done(transcript, Instant::now());
            self.weigh_guess();
            self.guess_from(None);
        } else if let (Some(_), Ok(Transcript { text, .. })) =
            (turn.look.take_if(|look| look.turn == of), transcript)
        {
            if Intent::of_beginning(&text) == Intent::Words {
                self.yield_floor();
            }
            self.report_words(&text);
        }
    }

    /// Decides what the words before a pause mean, once they are known.
    fn weigh_guess(&mut self) {
        let Some(Guess { pause, progress: Progress::Done(transcript, _), .. }) =
            self.speaking.as_ref().and_then(|turn| turn.guess.as_ref())
        else {
            return;
        };
        let (pause, transcript) = (*pause, transcript.clone());
        if self.claims_floor(&transcript) {
            self.yield_floor();
        }
        let Some(Transcript { text, language, .. }) = transcript.ok().filter(|_| !self.is_in_doubt()) else {
            return self.ingest.do_send(Verdict(pause, Completeness::Unknown));
        };
        self.ingest.do_send(Verdict(pause, completeness(&text, language.as_deref())));
        self.report_words(&text);
        if Intent::of(&text) > Intent::Noise {
            self.guess_from(Some(text));
        }
    }

    /// Starts the reply to the turn so far, from its audio or else from `words`, unless that is done.
    fn guess_from(&mut self, words: Option<String>) {
        let Some(Utterance { item, doubt: None, guess: Some(guess @ Guess { reply: None, .. }), .. }) =
            &self.speaking
        else {
            return;
        };
        let Some(part) = guess.audio.clone().map(Part::Media).or(words.map(Part::Text)) else { return };
        let turn = (item.clone(), Message { role: Role::User, parts: vec![part] });
        let reply = self.guess_reply(turn, SchedulingState::new(Priority::Speculative, guess.silent_since));
        if let Some(guess) = self.speaking.as_mut().and_then(|turn| turn.guess.as_mut()) {
            guess.reply = reply;
        }
    }

    fn report_words(&mut self, transcript: &str) {
        if let Some(turn) = self.speaking.as_mut().filter(|turn| turn.doubt.is_none()) {
            let (item, text) = (turn.item.clone(), turn.words.advance(transcript));
            self.emit_words(item, text);
        }
    }

    pub(super) fn emit_words(&self, item: String, text: String) {
        if self.settings.input.interim_transcripts && !text.is_empty() {
            self.emit(Event::TranscriptDelta { item, text });
        }
    }
}

fn ago(duration: Duration) -> Instant {
    let now = Instant::now();
    now.checked_sub(duration).unwrap_or(now)
}
