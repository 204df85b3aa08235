//! Who gets the device when, and how far ahead anything runs.

use std::sync::Arc;

use tokio::time::{Instant, sleep, timeout};

use super::harness::*;
use super::simulated::{Kind, WORD_MS};
use crate::talker::{TalkerEvent, VoiceSettings};
use crate::thinker::{Think, ThinkerEvent, ThinkerLimits};
use crate::{Delivery, OutputSink, Priority, TurnId};

#[test]
fn a_reply_runs_only_seconds_ahead_of_its_playback() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut caller = server.call(settings());
        caller.converse("say 100").await;
        let reply = &caller.replies()[0];
        let (underrun, most_in_hand) = reply.playback();
        assert_eq!((underrun, reply.duration()), (ms(0), ms(100 * WORD_MS)));
        assert!(most_in_hand < ms(3500), "{most_in_hand:?}");
        for (words, step) in (0..).zip(server.steps(Kind::Think)) {
            assert!(
                ms(words * WORD_MS) < step.at.saturating_duration_since(reply.audio[0].0) + ms(5500),
                "word {words}"
            );
        }
    });
}

#[test]
fn several_players_never_underrun_beside_an_upload() {
    simulate(async {
        for max_batch in [1, 8] {
            let server = Server::start(ThinkerLimits { max_batch, ..LIMITS });
            let _upload = server.think(request("say 400"), Priority::Upload);
            let calls = (0..8).map(|index| {
                let mut caller = server.call(settings());
                async move {
                    sleep(ms(index * 70)).await;
                    caller.converse(&format!("caller{index} wants 40")).await;
                    caller.replies()[0].playback().0
                }
            });
            assert_eq!(together(calls).await, [ms(0); 8], "batches of {max_batch}");
        }
    });
}

#[test]
fn a_short_first_phrase_is_spoken_before_more_is_written() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut caller = server.call(settings());
        caller.ask("answer curtly").await;
        caller.until_audio().await;
        assert_eq!(server.steps(Kind::Think).len(), 1);
    });
}

#[test]
fn a_client_that_stops_reading_holds_up_only_itself_and_resumes() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut stalled = server.call(settings());
        stalled.ask("say 60").await;
        sleep(ms(10_000)).await;
        let since = Instant::now();
        sleep(ms(10_000)).await;
        assert_eq!(server.reply_steps_after(since), 0);

        let mut other = server.call(settings());
        assert_eq!(other.converse("say 20").await, answer("say 20"));
        assert_eq!(other.replies()[0].playback().0, ms(0));

        stalled.listen(ms(1)).await;
        assert!(stalled.replies()[0].duration() < ms(5500));
        stalled.until_reply_ends().await;
        let reply = &stalled.replies()[0];
        assert_eq!((&reply.text, reply.duration()), (&answer("say 60"), ms(60 * WORD_MS)));
    });
}

#[test]
fn text_that_is_not_read_stops_being_written_and_resumes() {
    simulate(async {
        let server = Server::start(ThinkerLimits { context: 2048, ..LIMITS });
        let unread = server.think(request("say 1100"), Priority::Upload);
        sleep(ms(15_000)).await;
        assert!(server.steps(Kind::Think).len() < 1050);
        assert_eq!(unread.text().await.split_whitespace().count(), 1100);
    });
}

#[test]
fn an_upload_yields_to_calls_but_does_not_starve() {
    simulate(async {
        let server = Server::start(ThinkerLimits { max_batch: 1, ..LIMITS });
        let start = Instant::now();
        let (upload, clip) = (server.think(request("say 2"), Priority::Upload), server.transcribe("time"));
        let mut caller = server.call(text_settings());
        caller.converse("say 50").await;
        assert!(start.elapsed() < 54 * (STEP + ms(1)), "the call had every step");

        // This alone would fill the device for more than five seconds.
        caller.ask("say 440").await;
        let _more = server.think(request("say 100"), Priority::Live);
        let both = async { (upload.text().await, clip.await) };
        assert_eq!(timeout(ms(4000), both).await, Ok((answer("say 2"), Ok("time".into()))));
    });
}

#[test]
fn a_call_preempts_an_uploads_encoding_once() {
    simulate(async {
        let server = Server::start(LIMITS);
        let upload = server.transcribe("time");
        let mut waits = Vec::new();
        for hold in [ms(0), STEP / 2] {
            // Into the first step of the upload's encoding, which is held back after a call's step.
            sleep(hold + STEP / 2).await;
            let start = Instant::now();
            assert_eq!(server.transcribe_as(Priority::Live, "what").await, Ok("what".into()));
            waits.push(start.elapsed());
        }
        assert_eq!(upload.await, Ok("time".into()));
        assert_eq!(server.steps(Kind::Admit).len(), 4);
        assert!(waits[0] + STEP <= waits[1], "{waits:?}");
    });
}

#[test]
fn a_spoken_upload_is_not_paced_to_a_player() {
    simulate(async {
        let (server, turn) = (Server::start(LIMITS), TurnId::next());
        let (sender, mut events) = tokio::sync::mpsc::unbounded_channel();
        let sink =
            OutputSink::new(turn, move |delivery: Delivery<TalkerEvent>| _ = sender.send(delivery.event));
        let speech_stream = server.stages.speak(VoiceSettings::default(), Priority::Upload, sink).unwrap();
        let speech_stream = Arc::new(speech_stream);
        let _open_after_the_text_ends = Arc::clone(&speech_stream);
        let sink = OutputSink::new(turn, move |delivery: Delivery<ThinkerEvent>| match delivery.event {
            ThinkerEvent::Text { text, .. } => speech_stream.say(text),
            ThinkerEvent::Ended { .. } => speech_stream.finish(),
            _ => {}
        });
        let _handle =
            server.stages.think(Think { spoken: true, ..request("say 100") }, Priority::Upload, sink);
        let end = async { while !matches!(events.recv().await.unwrap(), TalkerEvent::Ended) {} };
        timeout(ms(3000), end).await.expect("30 s of speech at the device's own pace");
    });
}

#[test]
fn many_uploads_take_no_more_from_a_call_than_one() {
    simulate(async {
        let server = Server::start(ThinkerLimits { max_batch: 1, ..LIMITS });
        let _uploads: Vec<_> = (0..24).map(|_| server.think(request("say 100"), Priority::Upload)).collect();
        let (mut caller, start) = (server.call(text_settings()), Instant::now());
        caller.converse("say 150").await;
        assert!(start.elapsed() < 160 * (STEP + ms(1)), "{:?}", start.elapsed());
        // This takes it over its share, and it still has most of the device.
        caller.converse("say 150").await;
        assert!(start.elapsed() < 340 * (STEP + ms(1)), "{:?}", start.elapsed());
    });
}

#[test]
fn one_callers_long_prompt_does_not_hold_up_anothers_question() {
    simulate(async {
        let server = Server::start(ThinkerLimits { context: 4096, pages: 4096, ..LIMITS });
        let _long = server.think(request(&("word ".repeat(3000) + "say 2")), Priority::Live);
        sleep(ms(50)).await;
        let short = server.think(request("say 1"), Priority::Live);
        assert_eq!(timeout(4 * (STEP + ms(1)), short.text()).await, Ok(answer("say 1")));
    });
}

#[test]
fn more_callers_than_the_device_can_carry_start_later_and_never_underrun() {
    simulate(async {
        let server = Server::start(ThinkerLimits { max_batch: 1, ..LIMITS });
        let crowd = (0..40).map(|_| {
            let mut caller = server.call(settings());
            async move {
                caller.converse("say 40").await;
                caller.replies()[0].playback().0
            }
        });
        assert_eq!(together(crowd).await, [ms(0); 40]);
    });
}

#[test]
fn a_long_clause_from_a_slow_thinker_is_cut_short_unless_its_speech_must_be_repeatable() {
    for repeatable in [false, true] {
        simulate(async {
            let (server, voice) =
                (Server::start(LIMITS), VoiceSettings { repeatable, ..VoiceSettings::default() });
            let stream =
                server.stages.speak(voice, Priority::Live, OutputSink::new(TurnId::next(), drop)).unwrap();
            for word in ["two ", "words. "].into_iter().chain(["more "; 12]).chain(["end. "]) {
                stream.say(word.into());
                sleep(ms(100)).await;
            }
            assert_eq!(server.metric("stalls_total"), f64::from(repeatable));
        });
    }
}
