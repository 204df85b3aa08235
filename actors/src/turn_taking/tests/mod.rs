//! Turn-taking as a table of events. Each row of a case is an input and the actions that it must cause.
//!
//! In the actions, turns are named `A`, `B`, and so on, and transcriptions `#1`, `#2`, in the order that they
//! start. Time moves only with [`Input::Wait`].

mod cases;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::*;
use crate::Failure;
use crate::asr::Transcript;
use crate::ingest::PauseId;
use crate::thinker::Part;

struct Case {
    name: &'static str,
    /// Changes the default: `server_vad` with barge-in, ASR, word rules and a model that takes text.
    setup: fn(&mut Call),
    rows: &'static [(Input, &'static [&'static str])],
}

#[derive(Clone, Copy, Debug)]
enum Input {
    Started,
    Opening,
    Interim,
    Sustained,
    /// After 128 ms of silence. Pauses are numbered from 1.
    Paused,
    Resumed,
    /// After 512 ms of silence.
    Stopped,
    Commit,
    Clear,
    Abandoned,
    AudioHeld,
    Transcribed(u64, &'static str),
    TranscriptionFailed(u64),
    Predicted(u64, Completeness),
    ItemAdded,
    PromptChanged,
    ItemAudio(&'static str),
    ContextAudio(&'static str),
    ContextDropped(&'static str),
    ItemRemoved(&'static str),
    HistoryAnswered,
    Ready,
    Closing,
    /// Moves the time on by this many milliseconds, and sends [`Event::Tick`].
    Wait(u64),
    // The rest are not events. They change later snapshots, or ask the machine a question.
    Assistant(Activity),
    Drain,
    NextDeadline,
}

#[derive(Clone, Copy, Debug)]
enum Activity {
    Silent,
    /// Its reply is open, and the client has had none of it.
    Preparing,
    /// The client has played this many milliseconds of its reply.
    Speaking(u64),
    /// Its reply has ended, and has a second left to play.
    Playing,
    /// Likewise, and it ends in a question.
    Asking,
    AwaitingToolResult,
}

/// The real detector's pure half.
struct Intents;

impl TurnDetector for Intents {
    fn predict(&self, _: Evidence) -> Prediction {
        panic!("the state machine leaves predictions to its driver")
    }

    fn intent(&self, transcript: &Transcript) -> Intent {
        semantic::intent(transcript)
    }

    fn interim_intent(&self, transcript: &Transcript) -> Intent {
        semantic::interim_intent(transcript)
    }
}

/// The machine, and what a Session would put in its snapshots.
struct Call {
    machine: TurnTaking,
    config: Config,
    assistant: Assistant,
    detector: Arc<dyn TurnDetector>,
    now: Instant,
    pauses: u64,
}

impl Call {
    /// `origin` is arbitrary: only differences from it are seen.
    fn new(origin: Instant) -> Self {
        let mut names = ('A'..).map(String::from);
        let config = Config {
            answer_turns: true,
            interruptible: true,
            interim_transcripts: false,
            streaming_prefill: false,
            is_semantic: false,
            idle_timeout: None,
            has_asr: true,
            takes_audio: false,
            draining_since: None,
        };
        Self {
            machine: TurnTaking::new(move || names.next().unwrap()),
            config,
            assistant: Assistant::default(),
            detector: Arc::new(Intents),
            now: origin,
            pauses: 0,
        }
    }

    fn snapshot(&self) -> Snapshot {
        let (assistant, detector) = (self.assistant.clone(), Arc::clone(&self.detector));
        Snapshot { now: self.now, config: self.config, assistant, detector }
    }

    fn run(&mut self, input: Input) -> Vec<String> {
        let (speech, ms) = (Speech::default(), Duration::from_millis);
        let event = match input {
            Input::Started => Event::Speech(SpeechEvent::Started { at_ms: 0 }),
            Input::Opening => Event::Speech(SpeechEvent::Opening(speech)),
            Input::Interim => Event::Speech(SpeechEvent::Interim(speech)),
            Input::Sustained => Event::Speech(SpeechEvent::Sustained),
            Input::Paused => {
                self.pauses += 1;
                Event::Speech(SpeechEvent::Paused { pause: PauseId(self.pauses), silence: ms(128), speech })
            }
            Input::Resumed => Event::Speech(SpeechEvent::Resumed),
            Input::Stopped => Event::Speech(SpeechEvent::Stopped { at_ms: 0, silence: ms(512), speech }),
            Input::Commit => Event::Speech(SpeechEvent::Committed(speech)),
            Input::Clear => {
                self.assistant.suspended = None;
                Event::Speech(SpeechEvent::Cleared)
            }
            Input::Abandoned => Event::Speech(SpeechEvent::Abandoned),
            Input::AudioHeld => Event::AudioHeld,
            Input::Transcribed(id, text) => Event::Transcribed(
                TranscriptionId(id),
                Ok(Transcript { text: text.into(), ..Transcript::default() }),
            ),
            Input::TranscriptionFailed(id) => {
                Event::Transcribed(TranscriptionId(id), Err(Failure::NoStage("ASR")))
            }
            Input::Predicted(pause, completeness) => Event::Predicted(PauseId(pause), completeness),
            Input::ItemAdded => Event::ItemAdded,
            Input::PromptChanged => Event::PromptChanged,
            Input::ItemAudio(item) => Event::ItemAudio { item: item.into(), speech },
            Input::ContextAudio(item) => Event::ContextAudio { item: item.into(), speech },
            Input::ContextDropped(item) => Event::ContextDropped(item.into()),
            Input::ItemRemoved(item) => Event::ItemRemoved(item.into()),
            Input::HistoryAnswered => Event::HistoryAnswered,
            Input::Ready => Event::ReadyToRespond,
            Input::Closing => Event::Closing,
            Input::Wait(milliseconds) => {
                self.now += ms(milliseconds);
                Event::Tick
            }
            Input::Assistant(activity) => {
                self.assistant = self.assistant_doing(activity);
                return Vec::new();
            }
            Input::Drain => {
                self.config.draining_since = Some(self.now);
                return Vec::new();
            }
            Input::NextDeadline => {
                let deadline = self.machine.next_deadline(&self.snapshot());
                return Vec::from_iter(deadline.map(|at| format!("in {} ms", (at - self.now).as_millis())));
            }
        };
        let actions = self.machine.handle(event, self.snapshot());
        actions.into_iter().filter_map(|action| self.perform(action)).collect()
    }

    fn assistant_doing(&self, activity: Activity) -> Assistant {
        let reply = |played| ActiveReply {
            item: Some("reply".into()),
            has_begun: played > 0,
            played: Some(Duration::from_millis(played)),
            retry: Some(ResponseTrigger::at(self.now)),
        };
        let mut playing = Assistant::default();
        playing.player.queue(Duration::from_secs(1), self.now);
        match activity {
            Activity::Silent => Assistant::default(),
            Activity::Preparing => Assistant { reply: Some(reply(0)), ..Assistant::default() },
            Activity::Speaking(played) => Assistant { reply: Some(reply(played)), ..playing },
            Activity::Playing => playing,
            Activity::Asking => Assistant { is_asking: true, ..playing },
            Activity::AwaitingToolResult => Assistant { awaits_tool_result: true, ..Assistant::default() },
        }
    }

    /// Applies an action to the assistant, and describes it. A barge-in that finds nothing to stop is left
    /// out.
    fn perform(&mut self, action: Action) -> Option<String> {
        Some(match action {
            Action::StartTranscription { id, priority, purpose, draft, .. } => {
                let caption = if purpose == Purpose::Caption { " caption" } else { "" };
                let shows_draft = self.config.streaming_prefill && !draft.is_empty();
                let draft = if shows_draft { format!(" from {draft:?}") } else { String::new() };
                format!("transcribe #{} {priority:?}{caption}{draft}", id.0)
            }
            Action::ConfirmTranscription(id) => format!("confirm #{}", id.0),
            Action::CancelTranscription(id) => format!("cancel #{}", id.0),
            Action::StartPrediction { transcript, .. } => {
                format!("predict from {}", transcript.map_or("audio".into(), |transcript| transcript.text))
            }
            Action::CancelPrediction => "cancel prediction".into(),
            Action::SetEndOfTurnWait(pause, completeness) => format!("pause {} is {completeness:?}", pause.0),
            Action::Prefill(Part::Text(text)) => format!("prefill {text:?}"),
            Action::Prefill(_) => "prefill audio".into(),
            Action::StartSpeculativeReply { content: Part::Text(text), .. } => format!("speculate on {text}"),
            Action::StartSpeculativeReply { .. } => "speculate on audio".into(),
            Action::ConfirmSpeculativeReply => "confirm reply".into(),
            Action::CancelSpeculativeReply => "cancel reply".into(),
            Action::AnnounceSpeechStarted { item, .. } => format!("{item} started"),
            Action::AnnounceSpeechStopped { item, .. } => format!("{item} stopped"),
            Action::AnnounceCleared => "cleared".into(),
            Action::BargeIn { suspends } => {
                let Assistant { reply, player, is_asking, suspended, .. } =
                    std::mem::take(&mut self.assistant);
                let is_playing = !player.unplayed(self.now).is_zero();
                self.assistant.suspended =
                    (suspends && is_playing).then_some(SuspendedReply { is_asking }).or(suspended);
                (reply.is_some() || is_playing).then(|| "barge in".into())?
            }
            Action::ResumeReply => {
                self.assistant = self.assistant_doing(Activity::Preparing);
                "resume".into()
            }
            Action::DropSuspendedReply => {
                self.assistant.suspended = None;
                "drop suspended".into()
            }
            Action::DropBackchannel => "drop backchannel".into(),
            Action::Commit { item, audio: None } => format!("commit {item}"),
            Action::Commit { item, audio: Some(_) } => format!("commit {item} with audio"),
            Action::CommitSilence { item, duration } => format!("commit {item} as {duration:?} of silence"),
            Action::RecordTranscript { item, .. } => format!("record {item}"),
            Action::SendTranscriptDelta { item, text } => format!("{item} +{text}"),
            Action::SendTranscript { item, text, .. } => {
                format!("{item}: {}", text.as_deref().unwrap_or("failed"))
            }
            Action::ForgetNoise(item) => format!("forget {item}"),
            Action::ForgetFalseStart(_) => "forget false start".into(),
            Action::Respond(_) => {
                self.assistant = self.assistant_doing(Activity::Preparing);
                "respond".into()
            }
        })
    }
}

#[test]
fn each_event_causes_exactly_its_actions() {
    let origin = Instant::now();
    let first_wrong_row = |case: &Case| {
        let mut call = Call::new(origin);
        (case.setup)(&mut call);
        case.rows.iter().zip(1..).find_map(|(&(input, expected), row)| {
            let actual = call.run(input);
            (actual != expected).then(|| {
                format!(
                    "{}, row {row}, {input:?}:\n  expected {expected:?}\n  got      {actual:?}",
                    case.name
                )
            })
        })
    };
    let failures: Vec<_> = cases::ALL.iter().copied().flatten().filter_map(first_wrong_row).collect();
    assert!(failures.is_empty(), "{} cases failed:\n{}", failures.len(), failures.join("\n"));
}
