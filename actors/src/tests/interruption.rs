//! Replies that are cut short by barge-in, a cancel or a hang-up: what stops, and what is remembered.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::harness::*;
use super::simulated::{WORD_MS, reply_to};
use crate::session::{Command, Event, Outcome, Refusal, Settings};

fn first_words(text: &str, count: usize) -> String {
    text.split_whitespace().take(count).collect::<Vec<_>>().join(" ")
}

#[test]
fn speech_ends_a_reply_and_only_its_played_words_are_remembered() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut caller = server.call(Settings { answer_turns: false, ..settings() });
        caller.ask("say 100").await;
        caller.until_audio().await;
        // Its first word is known a quarter of a second after it begins, in the middle of the sixth word.
        caller.listen(ms(5 * WORD_MS - 60)).await;
        caller.stream(&[speech("stop it"), silence(260)]).await;
        assert_eq!(caller.outcomes(), [Outcome::Interrupted]);
        let interrupted = caller.time_of(|event| matches!(event, Event::SpeechStarted { .. }));
        caller.listen(ms(5000)).await;
        assert!(server.reply_steps_after(interrupted) <= 1);

        caller.stream(&[silence(600)]).await;
        caller.ask_for_reply().await;
        caller.listen(ms(3000)).await;
        assert_eq!(caller.outcomes(), [Outcome::Interrupted, Outcome::Completed]);
        let expected = prompt(&["say 100", &first_words(&answer("say 100"), 5), "stop it"]);
        assert_eq!(server.last_prompt(), expected);
        assert_eq!(caller.replies()[1].text, reply_to(&expected));
    });
}

#[test]
fn a_cancel_at_any_moment_stops_compute_within_a_step_and_ends_the_reply_once() {
    simulate(async {
        let server = Server::start(LIMITS);
        for delay in (0..200).step_by(7).chain([1000, 2000]) {
            let mut caller = server.call(settings());
            caller.ask("say 100").await;
            caller.listen(ms(delay)).await;
            caller.send(Command::Cancel(None)).await;
            let cancelled = Instant::now();
            assert_eq!(caller.try_send(Command::Cancel(None)).await, Err(Refusal::NoReply));
            caller.listen(ms(500)).await;
            assert!(server.reply_steps_after(cancelled) <= 1, "after {delay} ms");
            assert_eq!(caller.outcomes(), [Outcome::Cancelled], "after {delay} ms");
        }
    });
}

#[test]
fn a_reply_asked_while_a_cancelled_step_runs_has_only_the_played_words() {
    simulate(async {
        let server = Server::start(LIMITS);
        for (delay, words) in [(5, 0), (WORD_MS + 100, 1), (5 * WORD_MS + 150, 5)] {
            let mut caller = server.call(settings());
            caller.ask("say 100").await;
            caller.until_audio().await;
            caller.listen(ms(delay)).await;
            caller.send(Command::Cancel(None)).await;
            caller.until_reply_ends().await;
            caller.converse("go on").await;
            let expected = prompt(&["say 100", &first_words(&answer("say 100"), words), "go on"]);
            assert_eq!(server.last_prompt(), expected.replace("<Assistant>  ", ""));
        }
    });
}

#[test]
fn a_truncate_says_what_was_played_and_may_lie_past_the_end() {
    simulate(async {
        let server = Server::start(LIMITS);
        for (played, words) in [(ms(2 * WORD_MS + 150), 2), (ms(8 * WORD_MS + 100), 8), (Duration::MAX, 8)] {
            let mut caller = server.call(settings());
            let text = caller.converse("hello").await;
            caller.send(Command::TruncateItem { id: caller.replies()[0].item.clone(), played }).await;
            caller.converse("go on").await;
            assert_eq!(server.last_prompt(), prompt(&["hello", &first_words(&text, words), "go on"]));
        }
    });
}

#[test]
fn a_cough_just_after_a_question_leaves_it_answered_once() {
    simulate(async {
        let server = Server::start(LIMITS);
        // In the pause, as the turn ends, before the reply's first word, and after a word or two.
        for gap in [200, 460, 560, 900, 1400] {
            let mut caller = server.call(settings());
            caller.stream(&[speech("what 40"), silence(gap), speech("cough"), silence(600)]).await;
            caller.listen(ms(15_000)).await;
            assert_eq!(caller.outcomes(), [Outcome::Completed], "after {gap} ms");
            assert_eq!(caller.replies().pop().unwrap().text, answer("what 40"), "after {gap} ms");
        }
    });
}

#[test]
fn a_noise_long_enough_to_interrupt_loses_no_question() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(settings());
        caller.stream(&[speech("what 40"), silence(600), speech(&"cough ".repeat(8)), silence(600)]).await;
        caller.listen(ms(15_000)).await;
        assert_eq!(caller.outcomes(), [Outcome::Interrupted, Outcome::Completed]);
        assert_eq!(caller.replies()[1].text, answer("what 40"));
    });
}

#[test]
fn a_reply_that_the_client_asked_for_outlives_a_long_noise_too() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(settings());
        caller.ask("what 40").await;
        caller.stream(&[speech(&"cough ".repeat(8)), silence(600)]).await;
        caller.listen(ms(15_000)).await;
        assert_eq!(caller.outcomes(), [Outcome::Interrupted, Outcome::Completed]);
        assert_eq!(caller.replies()[1].text, answer("what 40"));
    });
}

#[test]
fn a_turn_over_an_uninterruptible_reply_is_answered_after_it() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(Settings { interruptible: false, ..settings() });
        caller.ask("say 20").await;
        caller.stream(&[speech("stop"), silence(600)]).await;
        caller.listen(ms(10_000)).await;
        assert_eq!(caller.outcomes(), [Outcome::Completed, Outcome::Completed]);
        assert_eq!(caller.replies()[1].text, reply_to(&prompt(&["say 20", &answer("say 20"), "stop"])));
    });
}

#[test]
fn hanging_up_stops_compute_within_a_step() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut caller = server.call(settings());
        caller.ask("say 100").await;
        caller.until_audio().await;
        drop(caller);
        let hung_up = Instant::now();
        sleep(ms(5000)).await;
        assert!(server.reply_steps_after(hung_up) <= 1);
    });
}

#[test]
fn a_reply_that_was_stopped_for_a_noise_goes_on_from_its_phrase() {
    simulate(async {
        let server = Server::start(LIMITS);
        // While the thinker is still writing, and when all has been sent.
        for (request, words_before) in [("say 60", 4), ("say 14", 8)] {
            let mut caller = server.call(settings());
            caller.ask(request).await;
            caller.until_audio().await;
            caller.listen(ms(words_before * WORD_MS - 500)).await;
            caller.stream(&[speech(&"cough ".repeat(8)), silence(600)]).await;
            caller.listen(ms(30_000)).await;
            let (whole, resumed) = (answer(request), caller.replies().pop().unwrap());
            let heard = first_words(&whole, words_before as usize);
            assert_eq!(format!("{heard} {}", resumed.text), whole);
            let spoken = ms(resumed.text.split_whitespace().count() as u64 * WORD_MS);
            assert!(resumed.duration().abs_diff(spoken) < ms(5) && resumed.playback().0.is_zero());
            assert_eq!(resumed.outcome, Some(Outcome::Completed));

            caller.converse("go on").await;
            let history = format!("{heard} <Assistant> {}", resumed.text);
            assert_eq!(server.last_prompt(), prompt(&[request, &history, "go on"]));
        }
    });
}

#[test]
fn a_caller_who_goes_on_just_after_the_turn_has_ended_gets_one_answer() {
    simulate(async {
        let server = Server::start(LIMITS);
        // Before the reply has begun, and over its first words.
        for gap in [520, 900] {
            let mut caller = server.call(settings());
            caller.stream(&[speech("what 40"), silence(gap), speech("is it"), silence(600)]).await;
            caller.listen(ms(5000)).await;
            assert_eq!(caller.outcomes(), [Outcome::Interrupted, Outcome::Completed]);
            assert_eq!(server.last_prompt(), prompt(&["what 40 <User> is it"]));
        }
    });
}
