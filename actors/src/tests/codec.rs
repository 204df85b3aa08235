//! The codec talker's chunks, slots and pace.

use tokio::time::{Instant, sleep};

use super::harness::*;
use super::simulated::Kind;
use super::simulated_omni::{BUDGET_PER_WORD, FIRST_FRAME_SAMPLES, FRAMES_PER_WORD};
use crate::session::Outcome;
use crate::talker::{CodecLimits, TalkerEvent, VoiceSettings};
use crate::thinker::ThinkerLimits;
use crate::{Failure, OutputSink, Priority};

fn repeatable() -> VoiceSettings {
    VoiceSettings { repeatable: true, ..VoiceSettings::default() }
}

fn samples_in(frames: usize) -> usize {
    FIRST_FRAME_SAMPLES + (frames - 1) * CODEC.frame_samples
}

async fn call(server: &Server, question: String) -> impl Future<Output = super::caller::Reply> + use<> {
    let mut caller = server.call(settings());
    caller.ask(&question).await;
    async move {
        caller.until_reply_ends().await;
        caller.replies().remove(0)
    }
}

#[test]
fn speech_starts_on_the_first_token_with_one_frame_and_keeps_just_ahead_of_its_player() {
    simulate(async {
        let server = Server::omni(LIMITS, CODEC, |_| {});
        let reply = call(&server, "say 100".into()).await.await;
        let first = server.steps(Kind::Speak)[0].at;
        assert_eq!(server.steps(Kind::Think).iter().filter(|step| step.at < first).count(), 1);
        assert_eq!(reply.audio[0].1.len(), FIRST_FRAME_SAMPLES);
        assert_eq!(server.log.chunks.borrow().iter().flatten().max(), Some(&CODEC.chunk_frames));
        let (underrun, most) = reply.playback();
        assert!(underrun.is_zero() && most <= ms(2700), "{underrun:?} {most:?}");
        assert!(server.steps(Kind::Think).last().unwrap().at > first + ms(4000), "the thinker is paced");
        assert_eq!((reply.text, server.last_token_feed()), (answer("say 100"), answer("say 100")));
    });
}

#[test]
fn late_text_is_waited_for_and_changes_nothing() {
    simulate(async {
        let (server, text) = (Server::omni(LIMITS, CODEC, |_| {}), "one two three four five ");
        let at_once = server.speak(text, repeatable()).await.unwrap();
        assert_eq!(server.log.chunks.borrow().concat(), [1, 2, 4, 8, 8]);

        let (sink, mut events) = OutputSink::channel();
        let speech_stream = server.stages.speak(repeatable(), Priority::Live, sink).unwrap();
        for text in ["on", "e tw", "o", " three fo", "ur five "] {
            speech_stream.say(text.into());
            sleep(ms(1000)).await;
        }
        assert_eq!(server.log.fed.borrow()[1].join(" ") + " ", text);
        speech_stream.finish();
        let mut late = Vec::new();
        while let Some(delivery) = events.recv().await {
            if let TalkerEvent::Audio(samples) = delivery.event {
                late.extend(samples);
            }
        }
        assert_eq!(late, at_once);
    });
}

#[test]
fn long_text_is_cut_after_sentences_or_else_words_and_none_is_lost() {
    simulate(async {
        let (server, text) =
            (Server::omni(LIMITS, CODEC, |_| {}), "one two three. ".repeat(50) + &"on ".repeat(300));
        let (sink, mut events) = OutputSink::channel();
        let (speech_stream, mut captions) =
            (server.stages.speak(repeatable(), Priority::Live, sink).unwrap(), String::new());
        text.chars().for_each(|character| speech_stream.say(character.into()));
        speech_stream.finish();
        while let Some(delivery) = events.recv().await {
            if let TalkerEvent::Phrase { text, .. } = delivery.event {
                captions += &text;
            }
        }
        let words = |fed: &Vec<String>| fed.iter().position(|word| word == "<End>").unwrap();
        let passages: Vec<_> = server.log.fed.borrow().iter().map(words).collect();
        assert_eq!((captions, passages), (text, vec![41 * 3, 9 * 3 + 256, 44]));
    });
}

#[test]
fn calls_share_steps_and_sound_as_they_do_alone() {
    for max_batch in [1, 2, 3, 8] {
        simulate(async {
            let start = || {
                Server::omni(
                    ThinkerLimits { max_batch, ..LIMITS },
                    CodecLimits { max_batch, step_frames: 12, ..CODEC },
                    |_| {},
                )
            };
            let (server, mut replies) = (start(), Vec::new());
            for words in [20, 24, 28] {
                replies.push(actix::spawn(call(&server, format!("say {words}")).await));
                sleep(ms(130)).await;
            }
            for (words, reply) in [20, 24, 28].into_iter().zip(replies) {
                let (reply, alone) =
                    (reply.await.unwrap(), call(&start(), format!("say {words}")).await.await);
                assert_eq!(reply.playback().0, ms(0), "{max_batch}");
                let [shared, alone] =
                    [reply, alone].map(|reply| reply.audio.into_iter().flat_map(|(_, samples)| samples));
                assert!(shared.eq(alone));
            }
            let chunks = server.log.chunks.borrow();
            assert_eq!(chunks.iter().map(Vec::len).max(), Some(max_batch.min(3)));
            assert!(chunks.iter().all(|step| step.iter().all(|frames| *frames <= step[0])));
        });
    }
}

#[test]
fn a_calls_next_turn_prefills_only_its_new_rows_though_others_spoke_between() {
    simulate(async {
        let server = Server::omni(LIMITS, CODEC, |_| {});
        let (mut caller, question) = (server.call(settings()), "and so on ".repeat(20));
        let first = caller.converse(&question).await;
        assert_eq!(server.steps(Kind::Prefill).len(), 3);
        call(&server, "what".into()).await.await;
        let before = server.total(Kind::Prefill);
        caller.converse("is it").await;
        assert_eq!(server.total(Kind::Prefill) - before, first.split_whitespace().count() + 4 + 2);
    });
}

#[test]
fn uploads_leave_slots_for_calls_and_one_that_is_not_read_gives_way() {
    simulate(async {
        let (server, start) =
            (Server::omni(LIMITS, CodecLimits { slots: 2, ..CODEC }, |_| {}), Instant::now());
        let (sink, mut unread) = OutputSink::channel();
        let speech_stream = server.stages.speak(repeatable(), Priority::Upload, sink).unwrap();
        speech_stream.say("word ".repeat(100));
        sleep(ms(1000)).await;
        let waiting = actix::spawn(server.speak("hello", repeatable()));
        let reply = call(&server, "what".into()).await.await;
        assert!(reply.outcome == Some(Outcome::Completed) && !waiting.is_finished());

        assert_eq!(waiting.await.unwrap().unwrap().len(), samples_in(FRAMES_PER_WORD));
        assert!((ms(10_000)..ms(11_000)).contains(&start.elapsed()));
        let last = std::iter::from_fn(|| unread.try_recv().ok()).last().unwrap();
        assert!(matches!(last.event, TalkerEvent::Failed(Failure::Invalid(_))));
    });
}

#[test]
fn more_replies_than_slots_or_pages_all_finish() {
    simulate(async {
        let limits = ThinkerLimits { context: 96, pages: 24, ..LIMITS };
        let (server, mut replies) =
            (Server::omni(limits, CodecLimits { slots: 1, ..CODEC }, |_| {}), Vec::new());
        for words in [60, 61, 62] {
            replies.push(call(&server, format!("say {words}")).await);
        }
        for (words, reply) in (60..).zip(together(replies).await) {
            assert_eq!(reply.text, answer(&format!("say {words}")));
        }
    });
}

#[test]
fn speech_that_never_ends_is_stopped_at_its_budget_and_counted() {
    simulate(async {
        let server = Server::omni(LIMITS, CODEC, |_| {});
        assert_eq!(
            server.speak("a noise", repeatable()).await.unwrap().len(),
            samples_in(2 * FRAMES_PER_WORD)
        );
        assert_eq!(
            server.speak("endless noise", repeatable()).await.unwrap().len(),
            samples_in(2 * BUDGET_PER_WORD)
        );
        assert_eq!(server.stages.speech_overruns(), 1);
    });
}

#[test]
fn a_seed_repeats_the_speech() {
    simulate(async {
        let server = Server::omni(LIMITS, CODEC, |_| {});
        let speak = |seed| server.speak("hello there", VoiceSettings { seed, ..VoiceSettings::default() });
        let audio = together([Some(7), Some(7), Some(8), None, None].map(speak)).await;
        assert!(audio[0] == audio[1] && audio[1] != audio[2] && audio[3] != audio[4]);
    });
}

#[test]
fn a_failed_step_forgets_its_slot_and_the_server_goes_on() {
    simulate(async {
        let server = Server::omni(LIMITS, CodecLimits { slots: 1, ..CODEC }, |_| {});
        let hello = server.speak("hello", repeatable()).await;
        assert!(matches!(server.speak("so unspeakable.", repeatable()).await, Err(Failure::Internal(_))));
        assert_eq!(server.steps(Kind::Prefill).len(), 1);
        assert_eq!(server.speak("hello", repeatable()).await, hello);
        assert_eq!(server.steps(Kind::Prefill).len(), 2);

        let hasty = VoiceSettings { speed: 1.5, ..repeatable() };
        assert!(server.stages.check_voice(&hasty).is_err());
        assert!(matches!(server.speak("hello", hasty).await, Err(Failure::Invalid(_))));
    });
}

#[test]
fn a_step_stops_after_a_frame_for_a_new_caller_in_any_stage_and_the_speech_is_the_same() {
    simulate(async {
        let text = "one two three four five six seven eight ";
        let undisturbed = Server::omni(LIMITS, CODEC, |_| {}).speak(text, repeatable()).await.unwrap();
        for (priority, is_thinking) in
            [(Priority::Live, true), (Priority::Live, false), (Priority::Upload, true)]
        {
            let server = Server::omni(LIMITS, CODEC, |_| {});
            let newcomer = async {
                while server.log.chunks.borrow().len() < 3 {
                    sleep(ms(1)).await;
                }
                sleep(STEP / 2).await;
                if is_thinking {
                    server.think(request("hello"), priority).finish().await.unwrap();
                } else {
                    let (sink, mut events) = OutputSink::channel();
                    let speech_stream = server.stages.speak(repeatable(), priority, sink).unwrap();
                    speech_stream.say("one two ".into());
                    events.recv().await.unwrap();
                }
            };
            let (speech, ()) = tokio::join!(server.speak(text, repeatable()), newcomer);
            let fourth = if priority == Priority::Live { 1 } else { 8 };
            assert_eq!(
                server.log.chunks.borrow()[..4].concat(),
                [1, 2, 4, fourth],
                "{priority:?}, {is_thinking}"
            );
            assert!(speech.unwrap() == undisturbed);
        }
    });
}
