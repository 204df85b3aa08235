//! Turn-taking: whose turn it is, when a turn is over, and when it is answered.
//!
//! `TurnTaking` is a pure state machine. It takes an `Event` with a `Snapshot` of the rest of the call, and
//! returns the `Action`s that the Session must carry out, in order. It reads no clock and holds no actor,
//! handle or channel.
//!
//! A turn is a `CurrentTurn` while it is spoken, and an `EndedTurn` until its final transcript arrives. Its
//! transitions are grouped by subject:
//!
//! | Module | Decides |
//! |---|---|
//! | `current_turn` | The states of the turn being spoken, and its interim transcripts |
//! | `barge_in` | Whether speech over a reply is an interruption or a backchannel, and whether the reply may resume |
//! | `speculative_turn` | What starts in a pause, in case the turn ends there |
//! | `streaming_prefill` | What the thinker takes in while the caller is still speaking |
//! | `ended_turn` | How a turn is committed, and what its final transcript changes |
//! | `response_trigger` | When a reply starts without the client asking, including the idle timeout |
//!
//! What the audio and the words mean is left to a [`TurnDetector`]. Counting the silence is left to the
//! endpointer in [`ingest`](crate::ingest), whose events drive this machine.

mod barge_in;
mod current_turn;
mod detector;
mod ended_turn;
mod events;
mod response_trigger;
mod semantic;
mod snapshot;
mod speculative_turn;
mod stable_words;
mod streaming_prefill;
#[cfg(test)]
mod tests;
mod words;

use std::sync::Arc;

use tokio::time::Instant;

use self::barge_in::Proof;
use self::current_turn::CurrentTurn;
pub use self::detector::{Completeness, Evidence, Intent, Prediction, TurnDetector};
use self::ended_turn::{EndedTurn, Origin};
pub(crate) use self::events::{Action, Event, Purpose, TranscriptionId};
pub(crate) use self::response_trigger::ResponseTrigger;
use self::response_trigger::Unanswered;
pub use self::semantic::SemanticDetector;
pub(crate) use self::snapshot::{ActiveReply, Assistant, Config, Snapshot, SuspendedReply};
pub use self::words::QUESTION_MARKS;
use crate::Priority;
use crate::encoder::{Media, Raw};
use crate::ingest::{Speech, SpeechEvent};

pub(crate) struct TurnTaking {
    current: Option<CurrentTurn>,
    /// Oldest first.
    ended: Vec<EndedTurn>,
    unanswered: Option<Unanswered>,
    /// Since when neither side has had anything in progress.
    idle_since: Option<Instant>,
    transcriptions_started: u64,
    new_item_id: Box<dyn FnMut() -> String>,
}

impl TurnTaking {
    /// `new_item_id` names the conversation item of each turn.
    pub fn new(new_item_id: impl FnMut() -> String + 'static) -> Self {
        Self {
            current: None,
            ended: Vec::new(),
            unanswered: None,
            idle_since: None,
            transcriptions_started: 0,
            new_item_id: Box::new(new_item_id),
        }
    }

    pub fn handle(&mut self, event: Event, snapshot: Snapshot) -> Vec<Action> {
        let Snapshot { now, config, assistant, detector } = snapshot;
        let mut transition =
            Transition { turns: self, now, config, assistant, detector, actions: Vec::new() };
        transition.apply(event);
        transition.actions
    }

    /// When time alone will next change something. Call it after each batch of events, as it also starts and
    /// stops the idle timer.
    pub fn next_deadline(&mut self, Snapshot { now, config, assistant, .. }: &Snapshot) -> Option<Instant> {
        [self.holds_reply_until(*now), self.idle_deadline(*now, config, assistant)]
            .into_iter()
            .flatten()
            .min()
    }

    /// Whether a turn will yet write to the item with this id, which need not be in the history.
    pub fn reserves_item(&self, id: &str) -> bool {
        self.current.iter().any(|turn| turn.item == id) || self.ended.iter().any(|turn| turn.item == id)
    }
}

/// The handling of one event: the state that it changes, its snapshot, and the actions decided so far.
struct Transition<'a> {
    turns: &'a mut TurnTaking,
    now: Instant,
    config: Config,
    assistant: Assistant,
    detector: Arc<dyn TurnDetector>,
    actions: Vec<Action>,
}

impl Transition<'_> {
    fn apply(&mut self, event: Event) {
        match event {
            Event::Speech(event) => self.on_speech(event),
            Event::AudioHeld => self.confirm_pause_transcription(),
            Event::Transcribed(id, transcript) => {
                match self.turns.ended.iter().position(|turn| turn.transcription == id) {
                    Some(index) => self.on_final_transcript(index, transcript, self.now),
                    None if self.turns.is_transcribing_pause(id) => self.on_pause_transcript(transcript),
                    None => self.on_interim_transcript(id, transcript),
                }
            }
            Event::Predicted(pause, completeness) => self.on_prediction(pause, completeness),
            Event::ItemAdded => {
                self.turns.idle_since = None;
                self.cancel_speculative_reply();
            }
            Event::PromptChanged => self.cancel_speculative_reply(),
            Event::ItemAudio { item, speech } => self.transcribe_item(item, speech, Origin::Client),
            Event::ContextAudio { item, speech } => self.transcribe_item(item, speech, Origin::ReplyContext),
            Event::ContextDropped(item) => self.discard_ended_turns(|turn| turn.item == item),
            Event::ItemRemoved(item) => self.on_item_removed(&item),
            Event::HistoryAnswered => self.turns.unanswered = None,
            Event::ReadyToRespond => _ = self.respond(),
            Event::Tick => self.check_idle_timeout(),
            Event::Closing => {
                self.discard_ended_turns(|_| true);
                self.turns.unanswered = None;
            }
        }
    }

    fn on_speech(&mut self, event: SpeechEvent) {
        match event {
            SpeechEvent::Started { at_ms } => {
                self.on_speech_started(at_ms);
                self.prefill_history();
            }
            SpeechEvent::Opening(_) if self.turns.pending_interruption().is_none() => {}
            SpeechEvent::Opening(speech) => self.transcribe_interim(speech, self.early_priority()),
            SpeechEvent::Interim(speech) => self.on_interim_audio(speech),
            SpeechEvent::Sustained => self.confirm_interruption(Proof::Provisional),
            SpeechEvent::Paused { pause, silence, speech } => self.on_pause(pause, silence, speech),
            SpeechEvent::Resumed => self.on_resume(),
            SpeechEvent::Stopped { at_ms, silence, speech } => self.on_speech_stopped(at_ms, silence, speech),
            SpeechEvent::Committed(speech) => self.on_manual_commit(speech),
            SpeechEvent::Cleared => {
                self.discard_current_turn();
                self.actions.push(Action::AnnounceCleared);
            }
            SpeechEvent::Abandoned => self.discard_current_turn(),
        }
    }

    fn transcribe(&mut self, speech: Speech, priority: Priority, purpose: Purpose) -> TranscriptionId {
        self.turns.transcriptions_started += 1;
        let id = TranscriptionId(self.turns.transcriptions_started);
        let draft = self.turns.current.as_ref().map(|turn| Arc::clone(&turn.transcript)).unwrap_or_default();
        self.actions.push(Action::StartTranscription { id, speech, priority, purpose, draft });
        id
    }

    /// The purpose of a transcript that may be a turn's final one. `decides_turn` says that it will settle whether
    /// the turn is over.
    fn purpose(&self, is_pending: bool, decides_turn: bool) -> Purpose {
        match () {
            _ if is_pending && !self.expects_answer() => Purpose::BargeIn,
            _ if is_pending || decides_turn || self.assistant.suspended.is_some() => Purpose::Turn,
            _ if self.config.takes_audio => Purpose::Caption,
            _ => Purpose::Turn,
        }
    }

    /// The speech as a part of a prompt, if the model takes audio.
    fn audio_of(&self, speech: &Speech) -> Option<Arc<Media>> {
        self.config.takes_audio.then(|| Media::new(Raw::Audio(speech.samples().to_vec())))
    }
}
