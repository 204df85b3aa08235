//! Speculative turns: the work done in a pause saves time, and the client cannot see it.

use super::caller::typed;
use super::harness::*;
use crate::session::{Command, Event, Outcome};

#[test]
fn a_short_pause_makes_one_turn_and_nothing_of_its_speculative_turn_shows() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut caller = server.call(settings());
        caller.stream(&[speech("what time"), silence(300), speech("is it"), silence(480)]).await;
        assert_eq!(
            server.log.prompts.borrow()[0],
            prompt(&["what time"]),
            "the pause started a speculative turn"
        );
        assert_eq!(caller.outline(), ["SpeechStarted"]);

        caller.stream(&[silence(3000)]).await;
        assert_eq!(caller.transcripts(), [Ok("what time is it")]);
        assert_eq!(caller.outcomes(), [Outcome::Completed]);
        let text = answer("what time is it");
        assert_eq!(caller.replies()[0].text, text);
        caller.converse("thanks").await;
        assert_eq!(server.last_prompt(), prompt(&["what time is it", &text, "thanks"]));
    });
}

#[test]
fn a_speculative_turn_has_the_first_audio_ready_when_the_pause_ends() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut caller = server.call(settings());
        caller.stream(&[speech("what 40"), silence(600)]).await;
        caller.until_reply_ends().await;
        let (stopped, reply) =
            (caller.time_of(|event| matches!(event, Event::SpeechStopped { .. })), &caller.replies()[0]);
        assert_eq!(reply.audio[0].0, stopped);
        assert_eq!(reply.playback().0, ms(0));
        assert_eq!(
            (server.log.attempts.borrow().len(), server.log.prompts.borrow().len()),
            (1, 1),
            "nothing is done twice"
        );
    });
}

#[test]
fn a_speculative_turn_is_confirmed_however_far_it_has_got() {
    simulate(async {
        let server = Server::start(LIMITS);
        for delay in (0..240).step_by(15) {
            let mut caller = server.call(settings());
            caller.send(Command::Append([speech("what time"), silence(200)].concat())).await;
            caller.listen(ms(delay)).await;
            caller.send(Command::Append(silence(400))).await;
            caller.listen(ms(2000)).await;
            assert_eq!(caller.outcomes(), [Outcome::Completed], "after {delay} ms");
            assert_eq!(caller.replies()[0].text, answer("what time"), "after {delay} ms");
        }
    });
}

#[test]
fn a_speculative_reply_is_dropped_when_the_history_changes_under_it() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut caller = server.call(settings());
        caller.stream(&[speech("what time"), silence(400)]).await;
        caller.add(typed("hello")).await;
        caller.stream(&[silence(200)]).await;
        caller.until_reply_ends().await;
        assert_eq!(caller.replies()[0].text, answer("hello <User> what time"));
    });
}

#[test]
fn a_speculative_turn_that_is_never_confirmed_stops_working_and_stays_hidden() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut caller = server.call(settings());
        caller.stream(&[speech("what 40"), silence(200)]).await;
        caller.listen(ms(20_000)).await;
        assert!(server.reply_steps_after(caller.events[0].0) < 25);
        caller.send(Command::Clear).await;
        caller.listen(ms(1000)).await;
        assert_eq!(caller.outline(), ["SpeechStarted", "Cleared"]);
    });
}
