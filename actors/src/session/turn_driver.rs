//! Drives [`turn_taking`](crate::turn_taking): it feeds events to the state machine, and carries out the
//! actions.
//!
//! No turn-taking decision is made here. This side has what the machine may not: the clock, the request
//! handles, the history and the client.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::Instant;

use super::history::Entry;
use super::pipeline::{Pipeline, StageEvent, sink};
use super::{Content, Event, Item, Session, Shutdown};
use crate::asr::{Transcribe, Transcript};
use crate::ingest::{EndOfTurnWait, PauseId, Speech};
use crate::thinker::{Part, Role};
use crate::turn_taking::{
    self, Action, Assistant, Completeness, Config, Evidence, Purpose, Snapshot, TranscriptionId,
};
use crate::{Failure, Priority, RequestHandle, TurnId};

/// What the model is told after an idle timeout.
const SILENCE: &str = "(I have said nothing for a while.)";

/// The work that the state machine has started. Dropping any of it cancels it.
#[derive(Default)]
pub struct TurnWork {
    transcriptions: Vec<(TranscriptionId, RequestHandle)>,
    prediction: Option<JoinSet<()>>,
    pub prefill: Option<RequestHandle>,
    pub speculative_reply: Option<Pipeline>,
}

impl Session {
    pub(super) fn snapshot(&self) -> Snapshot {
        let (now, settings) = (Instant::now(), &self.settings);
        let config = Config {
            answer_turns: settings.answer_turns,
            interruptible: settings.interruptible,
            interim_transcripts: settings.input.interim_transcripts,
            streaming_prefill: settings.input.streaming_prefill && self.stages.has_time_to_prefill(),
            is_semantic: self.is_semantic(),
            idle_timeout: settings.idle_timeout,
            has_asr: self.stages.recogniser().is_ok(),
            takes_audio: self.takes_audio(),
            draining_since: self.shutdown.map(Shutdown::since),
        };
        let assistant = Assistant {
            reply: self.main_reply().map(|main| self.replies[main].snapshot(settings, &self.history, now)),
            suspended: self.suspension.as_ref().map(|suspension| suspension.summary),
            player: self.history.player(),
            is_asking: self.history.is_asking(now),
            awaits_tool_result: self.history.awaits_tool_result(),
        };
        Snapshot { now, config, assistant, detector: Arc::clone(&self.turn_detector) }
    }

    fn is_semantic(&self) -> bool {
        self.settings.input.turns.is_some_and(|rules| rules.eagerness.is_some())
    }

    pub(super) fn takes_audio(&self) -> bool {
        self.stages.processors().takes_audio()
    }

    /// An action that fails at once is reported after all the others, as a later failure would be.
    pub(super) fn dispatch(&mut self, event: turn_taking::Event) {
        let actions = self.turn_taking.handle(event, self.snapshot());
        let failures: Vec<_> = actions.into_iter().filter_map(|action| self.perform(action)).collect();
        failures.into_iter().for_each(|failure| self.dispatch(failure));
    }

    /// Returns the event that reports its failure, if it failed.
    fn perform(&mut self, action: Action) -> Option<turn_taking::Event> {
        match action {
            Action::StartTranscription { id, speech, priority, purpose, draft } => {
                match self.transcribe(speech, draft, priority, purpose) {
                    Ok(handle) => self.turn_work.transcriptions.push((id, handle)),
                    Err(failure) => return Some(turn_taking::Event::Transcribed(id, Err(failure))),
                }
            }
            Action::ConfirmTranscription(id) => {
                let running = self.turn_work.transcriptions.iter().find(|(running, _)| *running == id);
                running.into_iter().for_each(|(_, handle)| handle.confirm());
            }
            Action::CancelTranscription(id) => {
                self.turn_work.transcriptions.retain(|(running, _)| *running != id)
            }

            Action::StartPrediction { pause, speech, transcript } => self.predict(pause, speech, transcript),
            Action::CancelPrediction => self.turn_work.prediction = None,
            Action::SetEndOfTurnWait(pause, completeness) => {
                self.ingest.address.do_send(EndOfTurnWait(pause, completeness))
            }

            Action::Prefill(content) => self.prefill(content),
            Action::StartSpeculativeReply { item, content, since } => {
                // If it cannot start, the ordinary reply will fail in the same way, and report it.
                self.turn_work.speculative_reply = self.start_speculative_reply(item, content, since).ok();
            }
            Action::ConfirmSpeculativeReply => {
                let pipeline = self.turn_work.speculative_reply.take().inspect(Pipeline::confirm);
                if let Some(main) = self.main_reply() {
                    self.replies[main].pipeline = pipeline;
                }
            }
            Action::CancelSpeculativeReply => self.turn_work.speculative_reply = None,

            Action::AnnounceSpeechStarted { item, at_ms } => self.emit(Event::SpeechStarted { item, at_ms }),
            Action::AnnounceSpeechStopped { item, at_ms } => self.emit(Event::SpeechStopped { item, at_ms }),
            Action::AnnounceCleared => {
                self.turn_work.prefill = None;
                self.emit(Event::Cleared);
            }
            Action::BargeIn { suspends } => self.barge_in(suspends),
            Action::ResumeReply => self.resume_reply(),
            Action::DropSuspendedReply => self.suspension = None,
            Action::DropBackchannel => tracing::debug!("a backchannel did not interrupt the reply"),

            Action::Commit { item, audio } => self.commit(item, audio.map(|audio| vec![Part::Media(audio)])),
            Action::CommitSilence { item, duration } => self.commit_silence(item, duration),
            Action::RecordTranscript { item, text } => self.record_transcript(&item, &text),
            Action::SendTranscriptDelta { item, text } => self.emit(Event::TranscriptDelta { item, text }),
            Action::SendTranscript { item, seconds, text } => {
                self.emit(Event::Transcribed { item, seconds, text })
            }
            Action::ForgetNoise(item) => self.history.get(&item).into_iter().for_each(Entry::forget),
            Action::ForgetFalseStart(item) => self.history.forget_if_last(&item),
            Action::Respond(trigger) => self.open_automatic_reply(trigger),
        }
        None
    }

    fn transcribe(
        &mut self,
        speech: Speech,
        draft: Arc<str>,
        priority: Priority,
        purpose: Purpose,
    ) -> Result<RequestHandle, Failure> {
        let reply = self.history.unanswered_reply().unwrap_or_default();
        let params = self.asr_context.params(&self.settings, reply, purpose, self.stages.recogniser()?)?;
        let request = Transcribe { speech, params, draft };
        let mut scheduling = self.scheduling(priority, Instant::now());
        scheduling.incidental = purpose == Purpose::Caption;
        self.stages.transcribe_since(
            request,
            scheduling,
            sink(TurnId::next(), &self.inbox, StageEvent::Transcript),
        )
    }

    pub(super) fn on_transcript(&mut self, request: TurnId, transcript: Result<Transcript, Failure>) {
        let running = &mut self.turn_work.transcriptions;
        let Some(index) = running.iter().position(|(_, handle)| handle.turn == request) else { return };
        let (id, _) = running.remove(index);
        // The client may have deleted its item, or the history's limits may have evicted it.
        if let Some(item) = self.turn_taking.item_of(id).filter(|item| self.history.find(item).is_none()) {
            self.dispatch(turn_taking::Event::ItemRemoved(item.to_owned()));
        }
        self.dispatch(turn_taking::Event::Transcribed(id, transcript));
    }

    fn predict(&mut self, pause: PauseId, speech: Speech, transcript: Option<Transcript>) {
        let reply = self.history.unanswered_reply().unwrap_or_default();
        let scheduling = self.scheduling(Priority::Live, Instant::now());
        // An answer is due even under `server_vad`, since the client may switch within the pause.
        let prediction = match self.is_semantic() {
            true => self.turn_detector.predict(Evidence {
                speech,
                transcript: transcript.as_ref(),
                reply,
                scheduling,
            }),
            false => Box::pin(ready(Completeness::Unknown)),
        };
        let sink = sink(TurnId::next(), &self.inbox, |(pause, result)| StageEvent::Prediction(pause, result));
        let task = self.turn_work.prediction.insert(JoinSet::new());
        task.spawn_local(async move { sink.send((pause, prediction.await)) });
    }

    /// `prompt_parts` is what the model sees in place of the transcript.
    fn commit(&mut self, id: String, prompt_parts: Option<Vec<Part>>) {
        let content = Content::Message { role: Role::User, spoken: true, text: None, images: 0 };
        let item = Item { id, content, complete: true };
        let previous = self.history.push(Entry::with_parts(item.clone(), prompt_parts));
        self.emit(Event::Committed { item, previous });
    }

    fn commit_silence(&mut self, item: String, duration: Duration) {
        let to_ms = self.ingest.clock_ms();
        let from_ms = to_ms.saturating_sub(duration.as_millis() as u64);
        self.emit(Event::TimedOut { item: item.clone(), from_ms, to_ms });
        self.turn_delay = Duration::ZERO;
        self.commit(item.clone(), Some(vec![Part::Text(SILENCE.into())]));
        self.record_transcript(&item, "");
        self.emit(Event::Transcribed { item, seconds: duration.as_secs_f64(), text: Ok(String::new()) });
    }

    /// The item is in the history, or in a reply's own context, or gone.
    fn record_transcript(&mut self, id: &str, transcript: &str) {
        let mut in_contexts = self.replies.iter_mut().flat_map(|reply| reply.own_entries());
        let added =
            |item: &Item| if item.text().is_empty() { transcript.into() } else { format!("\n{transcript}") };
        if let Some(text) = self.history.find(id).map(|entry| added(&entry.item)) {
            self.history.append_text(id, &text);
        } else if let Some(entry) = in_contexts.find(|entry| entry.item.id == id) {
            let text = added(&entry.item);
            entry.item.text_mut().push_str(&text);
        }
    }
}
