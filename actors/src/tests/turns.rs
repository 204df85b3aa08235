//! How turns begin and end, and what a client sees of them.

use super::caller::{new_item, typed};
use super::harness::*;
use super::simulated::{WORD_MS, reply_to};
use crate::session::{Command, Event, Outcome, Place, Refusal, Settings};

fn manual() -> Settings {
    Settings { input: Default::default(), ..settings() }
}

#[test]
fn a_spoken_turn_is_transcribed_then_answered_in_order() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(settings());
        caller.stream(&[silence(400), speech("what time is it"), silence(600)]).await;
        caller.listen(ms(3000)).await;
        let order = [
            "SpeechStarted",
            "SpeechStopped",
            "Committed",
            "Transcribed",
            "ReplyStarted",
            "Reply",
            "ReplyEnded",
        ];
        assert_eq!(caller.outline(), order);
        assert_eq!(caller.transcripts(), [Ok("what time is it")]);
        assert_eq!(caller.outcomes(), [Outcome::Completed]);
        let reply = &caller.replies()[0];
        assert_eq!((&reply.text, reply.duration()), (&answer("what time is it"), ms(8 * WORD_MS)));
    });
}

#[test]
fn a_given_text_is_spoken_word_for_word_and_the_thinker_later_sees_it() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut caller = server.call(settings());
        caller.send(Command::Say("thanks for calling".into())).await;
        caller.until_reply_ends().await;
        let reply = &caller.replies()[0];
        assert_eq!((reply.text.trim(), reply.duration()), ("thanks for calling", ms(3 * WORD_MS)));
        caller.converse("hello").await;
        assert_eq!(caller.outcomes(), [Outcome::Completed, Outcome::Completed]);
        assert!(server.last_prompt().contains("thanks for calling"));
    });
}

#[test]
fn a_typed_turn_is_answered_with_the_turns_before_it() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(text_settings());
        let first = caller.converse("hello").await;
        assert_eq!(caller.outline(), ["ItemAdded", "ReplyStarted", "Reply", "ReplyEnded"]);
        assert_eq!(first, answer("hello"));
        assert_eq!(caller.converse("and then").await, reply_to(&prompt(&["hello", &first, "and then"])));
        assert!(caller.replies().iter().all(|reply| reply.audio.is_empty()));
    });
}

#[test]
fn a_token_limit_cuts_the_text_and_all_of_that_is_spoken() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(settings());
        caller.reply.max_tokens = Some(5);
        caller.converse("hello").await;
        assert_eq!(caller.outcomes(), [Outcome::OutOfTokens]);
        assert_eq!(caller.replies()[0].duration(), ms(5 * WORD_MS));
    });
}

#[test]
fn a_manual_commit_starts_no_reply() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(manual());
        caller.send(Command::Append([speech("what time"), silence(1000)].concat())).await;
        caller.send(Command::Commit).await;
        caller.listen(ms(3000)).await;
        assert_eq!(caller.outline(), ["Committed", "Transcribed"]);
    });
}

#[test]
fn a_reply_asked_straight_after_a_commit_waits_for_the_transcript() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(manual());
        caller.send(Command::Append(speech("what time"))).await;
        caller.send(Command::Commit).await;
        caller.ask_for_reply().await;
        caller.until_reply_ends().await;
        assert_eq!(
            caller.outline(),
            ["Committed", "ReplyStarted", "Reply", "Transcribed", "Reply", "ReplyEnded"]
        );
        assert_eq!(caller.replies()[0].text, answer("what time"));
    });
}

#[test]
fn an_empty_commit_is_refused_and_the_call_goes_on() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(manual());
        assert_eq!(caller.try_send(Command::Commit).await, Err(Refusal::EmptyBuffer));
        caller.send(Command::Append(speech("stop"))).await;
        caller.send(Command::Clear).await;
        caller.send(Command::Append(silence(99))).await;
        assert_eq!(caller.try_send(Command::Commit).await, Err(Refusal::EmptyBuffer));
        caller.send(Command::Append(speech("time"))).await;
        caller.send(Command::Commit).await;
        caller.listen(ms(1000)).await;
        assert_eq!(caller.transcripts(), [Ok("time")]);
    });
}

#[test]
fn appends_may_be_cut_at_any_byte() {
    simulate(async {
        let server = Server::start(LIMITS);
        for size in [33, 961, 24_001, usize::MAX] {
            let mut caller = server.call(text_settings());
            for piece in [speech("what time is it"), silence(600)].concat().chunks(size) {
                caller.send(Command::Append(piece.to_vec())).await;
            }
            caller.until_reply_ends().await;
            assert_eq!(caller.transcripts(), [Ok("what time is it")], "{size} bytes");
            caller.time_of(|event| matches!(event, Event::SpeechStopped { at_ms: 1152, .. }));
        }
    });
}

#[test]
fn times_count_audio_that_was_cleared() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(settings());
        for _ in 0..20 {
            caller.send(Command::Append(silence(50))).await;
            caller.send(Command::Clear).await;
        }
        caller.stream(&[speech("what time")]).await;
        caller.time_of(|event| matches!(event, Event::SpeechStarted { at_ms: 1000, .. }));
    });
}

#[test]
fn silence_costs_no_step_and_gets_no_reply() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut caller = server.call(settings());
        caller.stream(&[silence(2000)]).await;
        assert!(caller.events.is_empty());
        caller.send(Command::Commit).await;
        caller.listen(ms(2000)).await;
        assert_eq!(caller.outline(), ["Committed", "Transcribed"]);
        assert_eq!(caller.transcripts(), [Ok("")]);
        assert!(server.log.steps.borrow().is_empty());
    });
}

#[test]
fn a_noise_without_words_gets_no_reply() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(settings());
        caller.stream(&[speech("cough"), silence(1500)]).await;
        assert_eq!(caller.outline(), ["SpeechStarted", "SpeechStopped", "Committed", "Transcribed"]);
    });
}

#[test]
fn more_turns_than_may_wait_are_all_transcribed() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(Settings { answer_turns: false, ..settings() });
        caller.send(Command::Append([speech("time"), silence(600)].concat().repeat(7))).await;
        caller.listen(ms(2000)).await;
        assert_eq!(caller.transcripts(), [Ok("time"); 7]);
    });
}

#[test]
fn the_id_of_a_reply_in_progress_cannot_be_taken() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(settings());
        caller.ask("say 40").await;
        caller.until_audio().await;
        let id = caller.replies()[0].item.clone();
        caller.send(Command::DeleteItem(id.clone())).await;
        let add = Command::AddItem(new_item(&id, typed(&"é".repeat(40))), Place::Last);
        assert_eq!(caller.try_send(add).await, Err(Refusal::DuplicateItem(id)));
        caller.until_reply_ends().await;
        assert_eq!(caller.outcomes(), [Outcome::Completed]);
    });
}
