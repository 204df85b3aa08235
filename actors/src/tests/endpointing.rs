//! Semantic endpointing: how the turn detector moves the end of a turn.

use super::caller::Caller;
use super::harness::*;
use super::simulated::Kind;
use crate::ingest::{Eagerness, InputSettings, TurnRules};
use crate::session::{Command, Event, Settings};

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
        for (words, wait_ms) in [("what time is it?", 256), ("what time is to", 2016)] {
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

#[test]
fn the_end_of_turn_model_needs_no_transcript_and_scores_several_calls_at_once() {
    simulate(async {
        let server = Server::omni(LIMITS, CODEC, |processors| {
            (processors.asr, processors.end_of_turn) =
                (None, Some(std::sync::Arc::new(super::simulated::Unprocessed) as _));
        });
        let cases = [("what time is it", 640 + 448), ("what time", 320 + 1344), ("is it", 320 + 1344)];
        let calls = cases.map(|(words, end_ms)| {
            let mut caller = server.call(semantic());
            async move {
                caller.stream(&[speech(words), silence(3000)]).await;
                assert_eq!(ends_ms(&caller), [end_ms], "{words}");
                assert_eq!(caller.replies()[0].text, answer(words));
            }
        });
        together(calls).await;
        assert_eq!(Vec::from_iter(server.steps(Kind::ScorePause).iter().map(|step| step.tokens)), [2, 1]);
    });
}

#[test]
fn the_score_and_the_words_add_up() {
    simulate(async {
        let limits = Some(std::sync::Arc::new(super::simulated::Unprocessed) as _);
        let server = Server::start_with(LIMITS, |processors| processors.end_of_turn = limits);
        // A whole question that sounds unfinished, and half a sentence that sounds finished.
        for (words, end_ms) in [("is it?", 320 + 1120), ("what time is to", 640 + 1280)] {
            let mut caller = server.call(semantic());
            caller.stream(&[speech(words), silence(3000)]).await;
            assert_eq!(ends_ms(&caller), [end_ms], "{words}");
        }
    });
}
