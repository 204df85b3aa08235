//! What the words of a turn change: when it ends, and what is reported before that.

use super::caller::{Caller, new_item};
use super::harness::*;
use super::simulated::Loudness;
use crate::ingest::{Eagerness, InputSettings, Speech, TurnRules};
use crate::session::{Command, Content, Event, NewItem, Place, Settings};
use crate::thinker::Role;
use crate::{AudioFormat, SPEECH_RATE};

fn with_input(input: InputSettings) -> Settings {
    Settings { input, ..text_settings() }
}

fn semantic() -> Settings {
    let rules = TurnRules { eagerness: Some(Eagerness::Medium), ..TurnRules::default() };
    with_input(InputSettings { turns: Some(rules), ..InputSettings::default() })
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
fn no_command_overtakes_audio_that_waits_for_its_words() {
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
fn partial_words_come_early_and_add_up_to_the_transcript() {
    simulate(async {
        let (server, words) = (Server::start(LIMITS), "what time is it ".repeat(6));
        for turns in [Some(TurnRules::default()), None] {
            let mut caller = server.call(with_input(InputSettings {
                turns,
                interim_transcripts: true,
                ..InputSettings::default()
            }));
            caller.send(Command::Append(silence(40_000))).await;
            caller.stream(&[speech(&words), silence(600)]).await;
            caller.send(Command::Append(silence(100))).await;
            caller.send(Command::Commit).await;
            caller.listen(ms(1000)).await;
            let committed = caller.events.iter().find_map(|(at, event)| match event {
                Event::Committed { item, .. } => Some((*at, &item.id)),
                _ => None,
            });
            let (ended, id) = committed.unwrap();
            let deltas = caller.events.iter().filter_map(|(at, event)| match event {
                Event::TranscriptDelta { item, text } if item == id => Some((*at, &**text)),
                _ => None,
            });
            assert!(deltas.clone().filter(|&(at, _)| at < ended).count() >= 3, "{:?}", caller.outline());
            assert_eq!(deltas.map(|(_, text)| text).collect::<String>(), words.trim());
        }
    });
}

#[test]
fn the_input_format_may_change_between_appends() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(with_input(InputSettings::default()));
        for (format, word) in [
            (AudioFormat::Pcm16 { rate: 48_000 }, "what"),
            (AudioFormat::MuLaw, "time"),
            (AudioFormat::ALaw, "is"),
        ] {
            caller
                .send(Command::Configure(Box::new(with_input(InputSettings {
                    format,
                    ..InputSettings::default()
                }))))
                .await;
            caller.send(Command::Append(format.encode(&samples(word, format.rate())))).await;
        }
        caller.send(Command::Commit).await;
        caller.listen(ms(1000)).await;
        assert_eq!(caller.transcripts(), [Ok("what time is")]);
    });
}

#[test]
fn a_reply_waits_for_the_words_of_an_item_with_audio() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(text_settings());
        let speech = Some(Speech::detect(samples("what time", SPEECH_RATE), &mut Loudness));
        let item =
            new_item("mine", Content::Message { role: Role::User, spoken: true, text: None, images: 0 });
        caller.send(Command::AddItem(NewItem { speech, ..item }, Place::Last)).await;
        caller.ask_for_reply().await;
        caller.until_reply_ends().await;
        assert_eq!(caller.replies()[0].text, answer("what time"));
    });
}

#[test]
fn timings_count_from_the_end_of_speech_and_show_the_work_done_in_the_pause() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(settings());
        caller.stream(&[speech("what time"), silence(600)]).await;
        caller.listen(ms(3000)).await;
        let timings = caller.replies()[0].timings;
        let [transcribed, first_token, turn_ended, first_audio] =
            [timings.transcribed, timings.first_token, timings.turn_ended, timings.first_audio]
                .map(Option::unwrap);
        assert!(
            ms(128) < transcribed && transcribed < first_token && first_token < turn_ended,
            "{timings:?}"
        );
        assert!(turn_ended.abs_diff(ms(512)) <= ms(20) && first_audio == turn_ended, "{timings:?}");
    });
}
