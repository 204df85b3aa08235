//! What prefix caching reuses, and what happens when the thinker's pages or its context run out.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::sleep;

use super::harness::*;
use super::simulated::{Kind, reply_to};
use crate::session::{Command, Outcome};
use crate::thinker::ThinkerLimits;
use crate::{Failure, Priority};

/// Room for one whole context and no more.
const CRAMPED: ThinkerLimits = ThinkerLimits { context: 96, pages: 24, ..LIMITS };

#[test]
fn a_later_turn_computes_only_what_is_new() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut caller = server.call(text_settings());
        let first = caller.converse("hello").await;
        let before = server.steps(Kind::Think).len();
        assert_eq!(caller.converse("and then").await, reply_to(&prompt(&["hello", &first, "and then"])));
        let usage = caller.replies()[1].usage;
        // Two words, and two roles.
        assert_eq!(
            (usage.prompt_tokens - usage.cached_tokens, server.steps(Kind::Think)[before].tokens),
            (4, 4)
        );
    });
}

#[test]
fn callers_share_their_instructions_and_nothing_they_said() {
    simulate(async {
        let (server, question) = (Server::start(LIMITS), "a question that fills several pages of the cache");
        let mut callers = Vec::new();
        for expected in [0, 12, 12] {
            let mut caller = server.call(text_settings());
            assert_eq!(caller.converse(question).await, answer(question));
            assert_eq!(caller.replies()[0].usage.cached_tokens, expected);
            callers.push(caller);
        }
        drop(callers);
        sleep(STEP).await;
        let (text, usage) = server.think(request(question), Priority::Upload).finish().await.unwrap();
        assert_eq!((text, usage.cached_tokens), (answer(question), 12));
    });
}

#[test]
fn a_cache_too_small_for_all_its_sequences_still_finishes_each() {
    simulate(async {
        let questions: Vec<_> =
            (0..6).map(|index| format!("{}say {}", "well ".repeat(3 * index), 60 - index)).collect();
        for max_batch in [1, 2, 8] {
            let server = Server::start(ThinkerLimits { max_batch, ..CRAMPED });
            let priorities = [Priority::Upload, Priority::Live].into_iter().cycle();
            let replies = questions
                .iter()
                .zip(priorities)
                .map(|(question, priority)| server.think(request(question), priority).text());
            assert_eq!(
                together(replies).await,
                questions.iter().map(|question| answer(question)).collect::<Vec<_>>()
            );
        }
    });
}

#[test]
fn a_caller_who_stops_reading_audio_gives_up_their_pages() {
    simulate(async {
        let server = Server::start(CRAMPED);
        let mut stalled = server.call(settings());
        stalled.ask("say 70").await;
        sleep(ms(10_000)).await;
        assert_eq!(server.call(text_settings()).converse("now 75").await, answer("now 75"));
        stalled.until_reply_ends().await;
        assert_eq!(stalled.replies()[0].text, answer("say 70"));
    });
}

#[test]
fn an_unconfirmed_speculative_turn_gives_up_its_pages() {
    simulate(async {
        let server = Server::start(CRAMPED);
        let mut paused = server.call(settings());
        paused.stream(&[speech("what 40"), silence(300)]).await;
        assert_eq!(server.think(request("say 75"), Priority::Upload).text().await, answer("say 75"));
        paused.stream(&[silence(300)]).await;
        paused.until_reply_ends().await;
        assert_eq!(paused.replies()[0].text, answer("what 40"));
    });
}

#[test]
fn calls_dropped_at_random_moments_disturb_nobody_and_leave_every_page_free() {
    simulate(async {
        let (server, mut random) = (Server::start(CRAMPED), StdRng::seed_from_u64(1));
        let calls = (0..60).map(|index| {
            let mut caller = server.call(if index % 2 == 0 { settings() } else { text_settings() });
            let (start, stay) = (ms(random.random_range(0..3000)), ms(random.random_range(0..400)));
            async move {
                let question = format!("caller{index} wants 30");
                sleep(start).await;
                caller.ask(&question).await;
                caller.listen(stay).await;
                assert!(caller.replies().iter().all(|reply| answer(&question).starts_with(&reply.text)));
                if index % 3 == 0 {
                    caller.try_send(Command::Cancel(None)).await.ok();
                    caller.ask("again").await;
                }
            }
        });
        together(calls).await;
        assert_eq!(server.think(request("say 80"), Priority::Upload).text().await, answer("say 80"));
    });
}

#[test]
fn a_hundred_turns_in_a_small_context_keep_the_instructions_and_mostly_the_cache() {
    simulate(async {
        let server = Server::start(ThinkerLimits { context: 160, ..LIMITS });
        let mut caller = server.call(text_settings());
        for turn in 0..100 {
            let text = caller.converse(&format!("question{turn}")).await;
            let seen = server.last_prompt();
            assert!(seen.starts_with(&format!("<System> {INSTRUCTIONS} <User> question")), "{seen}");
            assert!(seen.ends_with(&format!("question{turn} <Assistant>")), "{seen}");
            assert_eq!(text, reply_to(&seen));
        }
        assert_eq!(caller.outcomes(), vec![Outcome::Completed; 100]);
        let replies = caller.replies();
        let recomputed =
            replies.iter().filter(|reply| reply.usage.prompt_tokens - reply.usage.cached_tokens > 3);
        assert!(recomputed.count() <= 25);
    });
}

#[test]
fn a_turn_too_long_for_the_context_fails_alone() {
    simulate(async {
        let mut caller = Server::start(CRAMPED).call(text_settings());
        caller.converse(&"word ".repeat(100)).await;
        assert_eq!(caller.converse("hello").await, answer("hello"));
        assert_eq!(
            caller.outcomes(),
            [Outcome::Failed(Failure::ContextFull { limit: 96 }), Outcome::Completed]
        );
    });
}
