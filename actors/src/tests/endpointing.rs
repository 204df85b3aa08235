//! Semantic endpointing: how the turn detector moves the end of a turn.

use std::sync::Arc;

use actix::Arbiter;

use super::caller::Caller;
use super::harness::*;
use super::simulated::Loudness;
use crate::Call;
use crate::asr::Transcript;
use crate::ingest::{Eagerness, InputSettings, Speech, TurnRules};
use crate::session::{Command, Event, Settings};
use crate::turn_taking::{Completeness, Intent, Prediction, TurnDetector, WordRules};

fn semantic() -> Settings {
    let rules = TurnRules { eagerness: Some(Eagerness::Medium), ..TurnRules::default() };
    Settings { input: InputSettings { turns: Some(rules), ..InputSettings::default() }, ..text_settings() }
}

fn ends_ms(caller: &Caller) -> Vec<u64> {
    let end = |(_, event): &(_, Event)| match event {
        Event::SpeechStopped { at_ms, .. } => Some(*at_ms),
        _ => None,
    };
    caller.events.iter().filter_map(end).collect()
}

#[test]
fn a_turn_ends_by_its_words_at_the_same_place_however_fast_its_audio_comes() {
    simulate(async {
        let server = Server::start(LIMITS);
        for (words, wait_ms) in [("what time is it?", 256), ("what time is to", 4000)] {
            let audio = [speech(words), silence(20_000)];
            let (mut live, mut burst) = (server.call(semantic()), server.call(semantic()));
            live.stream(&audio).await;
            burst.send(Command::Append(audio.concat())).await;
            burst.until_reply_ends().await;
            assert_eq!([ends_ms(&live), ends_ms(&burst)], [[640 + wait_ms]; 2], "{words}");
        }
    });
}

#[test]
fn a_long_pause_in_an_unfinished_sentence_does_not_split_it() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(semantic());
        caller.stream(&[speech("time to"), silence(1500), speech("stop it?"), silence(1000)]).await;
        assert_eq!((caller.transcripts(), caller.replies().len()), (vec![Ok("time to stop it?")], 1));
    });
}

#[test]
fn an_unfinished_sentence_is_answered_even_if_the_audio_stops_coming() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(semantic());
        caller.stream(&[speech("time to"), silence(1000)]).await;
        caller.until_reply_ends().await;
        assert_eq!(caller.replies()[0].text, answer("time to"));
    });
}

#[test]
fn no_command_overtakes_audio_that_is_held_for_a_prediction() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(Settings { answer_turns: false, ..semantic() });
        caller.send(Command::Append([speech("is it?"), silence(600)].concat().repeat(3))).await;
        caller.send(Command::Clear).await;
        caller.listen(ms(1000)).await;
        assert_eq!(caller.transcripts(), [Ok("is it?"); 3]);
    });
}

#[test]
fn a_recogniser_that_fails_leaves_the_turn_to_plain_silence() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(semantic());
        caller.stream(&[speech("crash"), silence(1000)]).await;
        assert_eq!(ends_ms(&caller), [160 + 512]);
    });
}

/// Takes only audio, and answers long after the shortest wait. A turn of under half a second is unfinished.
struct SlowAudioDetector;

impl TurnDetector for SlowAudioDetector {
    fn needs_transcript(&self) -> bool {
        false
    }

    fn predict(&self, speech: &Speech, _: Option<&Transcript>) -> Prediction {
        let is_short = speech.seconds() < 0.5;
        Box::pin(async move {
            tokio::time::sleep(ms(700)).await;
            if is_short { Completeness::Unfinished } else { Completeness::Question }
        })
    }

    fn intent(&self, transcript: &str) -> Intent {
        WordRules.intent(transcript)
    }

    fn interim_intent(&self, transcript: &str) -> Intent {
        WordRules.interim_intent(transcript)
    }
}

#[test]
fn a_detector_that_answers_late_from_audio_alone_ends_a_turn_at_the_same_sample() {
    simulate(async {
        let server = Server::omni(LIMITS, CODEC, |processors| processors.asr = None);
        for (words, end_ms) in [("what time is it", 640 + 256), ("what time", 320 + 4000)] {
            let (stages, detector) = (server.stages.clone(), Arc::new(SlowAudioDetector));
            let call =
                Call::open(stages, semantic(), CALL, Box::new(Loudness), detector, &Arbiter::current());
            let mut caller = Caller { call: call.unwrap(), reply: semantic().reply, events: Vec::new() };
            caller.stream(&[speech(words), silence(5000)]).await;
            assert_eq!(ends_ms(&caller), [end_ms], "{words}");
            assert_eq!(caller.replies()[0].text, answer(words));
        }
    });
}
