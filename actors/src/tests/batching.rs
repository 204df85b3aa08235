//! Steps are shared, bounded, and make no difference to any result.

use super::harness::*;
use super::simulated::Kind;
use crate::Priority;
use crate::talker::VoiceSettings;
use crate::thinker::{Sampling, Think, ThinkerLimits};

const MAX_BATCHES: [usize; 4] = [1, 2, 3, 8];

fn largest_batch(server: &Server, kind: Kind) -> usize {
    server.steps(kind).iter().map(|step| step.rows).max().unwrap()
}

#[test]
fn clips_of_unequal_length_fill_batches_and_get_their_own_transcripts() {
    simulate(async {
        let words = ["what", "time", "is", "it", "stop"].repeat(3);
        let clips: Vec<_> = (0..10).map(|start| words[start..=start + start % 4].join(" ")).collect();
        for max_batch in MAX_BATCHES {
            let server = Server::start(ThinkerLimits { max_batch, ..LIMITS });
            let transcripts = together(clips.iter().map(|clip| server.transcribe(clip))).await;
            assert_eq!(transcripts, clips.iter().cloned().map(Ok).collect::<Vec<_>>());
            assert_eq!([Kind::Admit, Kind::Decode].map(|kind| largest_batch(&server, kind)), [max_batch; 2]);
        }
    });
}

#[test]
fn replies_fill_batches_and_equal_those_made_alone() {
    simulate(async {
        let questions: Vec<_> =
            (0..10).map(|index| format!("{}say {}", "well ".repeat(index), 20 + index)).collect();
        for max_batch in MAX_BATCHES {
            let server = Server::start(ThinkerLimits { max_batch, ..LIMITS });
            let replies =
                questions.iter().map(|question| server.think(request(question), Priority::Upload).text());
            assert_eq!(
                together(replies).await,
                questions.iter().map(|question| answer(question)).collect::<Vec<_>>()
            );
            assert_eq!(largest_batch(&server, Kind::Think), max_batch);
        }
    });
}

#[test]
fn speech_fills_batches_and_equals_that_made_alone() {
    simulate(async {
        let voice = VoiceSettings { seed: Some(7), ..VoiceSettings::default() };
        let texts: Vec<_> =
            (0..10).map(|index| format!("number {index} here. {}", "more ".repeat(index % 3))).collect();
        let (server, mut alone) = (Server::start(LIMITS), Vec::new());
        for text in &texts {
            alone.push(server.speak(text, voice.clone()).await);
        }
        for max_batch in MAX_BATCHES {
            let server = Server::start(ThinkerLimits { max_batch, ..LIMITS });
            assert!(together(texts.iter().map(|text| server.speak(text, voice.clone()))).await == alone);
            assert_eq!(largest_batch(&server, Kind::Render), max_batch);
        }
    });
}

#[test]
fn calls_at_once_each_hear_their_own_reply() {
    simulate(async {
        let questions = ["what time", "is it", "stop it", "time is it"];
        for max_batch in MAX_BATCHES {
            let server = Server::start(ThinkerLimits { max_batch, ..LIMITS });
            let calls = questions.map(|question| {
                let mut caller = server.call(settings());
                async move {
                    caller.stream(&[speech(question), silence(1500)]).await;
                    caller.replies().remove(0).text
                }
            });
            assert_eq!(together(calls).await, questions.map(answer));
            assert!(server.log.steps.borrow().iter().all(|step| step.rows <= max_batch));
            assert!(largest_batch(&server, Kind::Think) >= max_batch.min(3));
        }
    });
}

#[test]
fn a_long_prompt_goes_in_by_chunks_beside_a_running_reply() {
    simulate(async {
        let (server, long) = (Server::start(LIMITS), "word ".repeat(200));
        let running = server.think(request("say 40"), Priority::Live);
        tokio::time::sleep(5 * STEP).await;
        assert_eq!(server.think(request(&long), Priority::Live).text().await, answer(&long));
        assert_eq!(running.text().await, answer("say 40"));
        let steps = server.steps(Kind::Think);
        assert!(steps.iter().all(|step| step.tokens <= LIMITS.prefill_chunk + 1));
        let shared_chunks =
            steps.iter().filter(|step| (step.rows, step.tokens) == (2, LIMITS.prefill_chunk + 1));
        assert_eq!(shared_chunks.count(), 200 / LIMITS.prefill_chunk);
    });
}

#[test]
fn a_seed_repeats_a_sampled_reply_alone_or_in_a_batch() {
    simulate(async {
        let server = Server::start(LIMITS);
        let sample = |seed| {
            let sampling = Sampling { temperature: 1.0, seed, ..Sampling::default() };
            server.think(Think { sampling, ..request("hello") }, Priority::Upload).text()
        };
        let alone = sample(Some(1)).await;
        let replies = together([Some(2), Some(1), None, None].map(sample)).await;
        assert_eq!(replies[1], alone);
        assert_ne!(replies[0], alone);
        assert_ne!(replies[2], replies[3]);
    });
}

#[test]
fn replies_with_seconds_in_hand_wait_for_company() {
    simulate(async {
        let server = Server::start(LIMITS);
        let calls = (0..8).map(|index| {
            let mut caller = server.call(settings());
            async move {
                tokio::time::sleep(ms(index * 1300)).await;
                caller.converse(&format!("caller{index} wants 80")).await;
                caller.replies()[0].playback().0
            }
        });
        assert_eq!(together(calls).await, [ms(0); 8]);
        let steps = server.steps(Kind::Think);
        let mean_batch = steps.iter().map(|step| step.rows).sum::<usize>() as f64 / steps.len() as f64;
        assert!(mean_batch > 3.5, "{mean_batch}");
    });
}

#[test]
fn a_new_prompt_rides_with_a_reply_that_is_near_underrun() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut playing = server.call(settings());
        playing.ask("answer curtly in 40").await;
        playing.until_audio().await;
        let before = server.steps(Kind::Think).len();
        let _new = server.think(request(&"word ".repeat(20)), Priority::Live);
        tokio::time::sleep(4 * STEP).await;
        let shapes: Vec<_> =
            server.steps(Kind::Think)[before..].iter().map(|step| (step.rows, step.tokens)).collect();
        assert!(shapes.contains(&(2, 1 + LIMITS.prefill_chunk / 4)), "{shapes:?}");
    });
}
