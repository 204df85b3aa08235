//! Voices that continue a recording: where their text goes, and the priming of the vocoder.

use std::sync::Arc;

use tokio::time::sleep;

use super::harness::*;
use super::simulated::Kind;
use crate::talker::{ClonedVoice, Speaker, VoiceContext, VoiceSettings};
use crate::{OutputSink, Priority};

fn in_context(transcript: &str, frames: usize) -> VoiceSettings {
    let context = Some(VoiceContext { transcript: transcript.into(), codes: vec![Vec::new(); frames] });
    let voice = Speaker::Cloned(Arc::new(ClonedVoice { embedding: Vec::new(), context }));
    VoiceSettings { voice, repeatable: true, ..VoiceSettings::default() }
}

#[test]
fn the_text_follows_the_transcript_wherever_the_sample_ends() {
    for frames in [1, 2, 3, 5, 6, 40] {
        simulate(async {
            let server = Server::omni(LIMITS, CODEC, |_| {});
            assert!(!server.speak("one two three", in_context("so on", frames)).await.unwrap().is_empty());
            let fed = server.log.fed.borrow()[0].join(" ");
            assert_eq!(fed.trim_end_matches(" <Pad>"), "so on one two three <End>", "{frames}");
            assert_eq!((server.total(Kind::Prefill), server.total(Kind::Prime)), (2 + frames, frames));
        });
    }
}

#[test]
fn nothing_is_computed_until_the_text_outlasts_the_sample() {
    simulate(async {
        let (server, (sink, _events)) = (Server::omni(LIMITS, CODEC, |_| {}), OutputSink::channel());
        let speech_stream = server.stages.speak(in_context("so on", 4), Priority::Live, sink).unwrap();
        speech_stream.say("one two ".into());
        sleep(ms(1000)).await;
        assert_eq!(server.total(Kind::Prefill), 0);
        speech_stream.say("three ".into());
        sleep(ms(1000)).await;
        assert_eq!(server.log.fed.borrow()[0].join(" "), "so on one two three");
    });
}

#[test]
fn every_passage_primes_the_vocoder_even_if_its_rows_are_cached() {
    simulate(async {
        let (server, voice) = (Server::omni(LIMITS, CODEC, |_| {}), in_context("so on", 40));
        let first = server.speak("one two", voice.clone()).await.unwrap();
        assert_eq!(server.speak("one two", voice.clone()).await.unwrap(), first);
        assert_eq!((server.total(Kind::Prefill), server.total(Kind::Prime)), (42, 80));
        server.speak(&"one two three. ".repeat(50), voice).await.unwrap();
        assert_eq!((server.log.fed.borrow().len(), server.total(Kind::Prime)), (4, 160));
    });
}

#[test]
fn a_call_speaks_short_and_long_replies_over_a_long_sample_without_a_stall() {
    for question in ["cascade 3", "cascade 120"] {
        simulate(async {
            let (server, mut settings) = (Server::omni(LIMITS, CODEC, |_| {}), settings());
            settings.reply.voice = Some(in_context("so on", 90));
            let mut caller = server.call(settings);
            caller.ask(question).await;
            caller.until_reply_ends().await;
            let reply = caller.replies().remove(0);
            assert!(!reply.audio.is_empty() && reply.playback().0.is_zero(), "{question}");
            let fed = server.log.fed.borrow();
            let own_words = |passage: &Vec<String>| {
                passage.join(" ").strip_prefix("so on ").unwrap().split("<End>").next().unwrap().to_owned()
            };
            assert_eq!(fed.iter().map(own_words).collect::<String>(), answer(question));
            assert_eq!((reply.text, server.total(Kind::Prime)), (answer(question), 90 * fed.len()));
        });
    }
}
