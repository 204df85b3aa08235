//! The caller's audio: its formats, its interim transcripts, and the timings that count from its end.

use super::caller::new_item;
use super::harness::*;
use super::simulated::Loudness;
use crate::ingest::{InputSettings, Speech, TurnRules};
use crate::session::{Command, Content, Event, NewItem, Place, Settings};
use crate::thinker::Role;
use crate::{AudioFormat, SPEECH_RATE};

fn with_input(input: InputSettings) -> Settings {
    Settings { input, ..text_settings() }
}

#[test]
fn transcript_deltas_come_early_and_add_up_to_the_transcript() {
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
