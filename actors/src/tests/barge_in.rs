//! Barge-in: which sounds over a reply interrupt it, and which are backchannels.

use super::harness::*;
use crate::session::{Command, Event, Outcome, Settings};

fn is_speech_start(event: &Event) -> bool {
    matches!(event, Event::SpeechStarted { .. })
}

#[test]
fn a_backchannel_over_a_reply_is_never_seen_and_a_word_after_it_ends_the_reply_promptly() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(settings());
        caller.ask("say 100").await;
        caller.until_audio().await;
        for sound in ["mhmm mhmm mhmm", "cough", "yes"] {
            caller.stream(&[speech(sound), silence(800)]).await;
        }
        assert_eq!(caller.outline(), ["ItemAdded", "ReplyStarted", "Reply"]);
        assert_eq!(caller.replies()[0].playback().0, ms(0));

        caller.stream(&[speech("stop"), silence(260)]).await;
        assert_eq!(caller.outcomes(), [Outcome::Interrupted]);
        caller.stream(&[silence(400)]).await;
        assert_eq!(caller.transcripts(), [Ok("stop")]);
    });
}

#[test]
fn turns_that_arrive_faster_than_they_are_transcribed_keep_their_order() {
    simulate(async {
        let server = Server::start(LIMITS);
        for second in ["mhmm", "what time is it what time is"] {
            let mut caller = server.call(Settings { answer_turns: false, ..settings() });
            caller.ask("say 100").await;
            caller.until_audio().await;
            caller
                .send(Command::Append([speech("stop"), silence(600), speech(second), silence(600)].concat()))
                .await;
            caller.listen(ms(2000)).await;
            assert_eq!(caller.outcomes(), [Outcome::Interrupted]);
            assert_eq!(caller.transcripts(), [Ok("stop"), Ok(second)]);
            let turns: Vec<_> = caller
                .outline()
                .into_iter()
                .filter(|name| name.starts_with("Speech") || name == "Committed")
                .collect();
            assert_eq!(turns, ["SpeechStarted", "SpeechStopped", "Committed"].repeat(2));
        }
    });
}

#[test]
fn a_sentence_over_a_reply_ends_it_before_its_first_pause() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(settings());
        caller.ask("say 100").await;
        caller.until_audio().await;
        caller.stream(&[speech("what time is it")]).await;
        assert_eq!(caller.outcomes(), [Outcome::Interrupted]);
    });
}

#[test]
fn a_reply_that_is_all_sent_ignores_backchannels_until_it_has_been_played() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(settings());
        caller.converse("hello").await;
        caller.stream(&[speech("mhmm"), silence(3000)]).await;
        assert!(!caller.events.iter().any(|(_, event)| is_speech_start(event)));
        caller.stream(&[speech("mhmm"), silence(3000)]).await;
        assert_eq!((caller.transcripts(), caller.replies().len()), (vec![Ok("mhmm")], 2));
    });
}

#[test]
fn yes_over_the_end_of_a_question_is_its_answer() {
    simulate(async {
        let server = Server::start(LIMITS);
        for (request, heard) in [("quiz me", &[Ok("yes")][..]), ("hello", &[])] {
            let mut caller = server.call(settings());
            caller.converse(request).await;
            caller.stream(&[speech("yes"), silence(600)]).await;
            assert_eq!(caller.transcripts(), heard);
        }
    });
}

#[test]
fn a_reply_does_not_begin_over_a_caller_who_goes_on() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(settings());
        caller.ask("say 100").await;
        caller.send(Command::Append(speech("stop"))).await;
        caller.stream(&[speech("it"), silence(260)]).await;
        assert_eq!(caller.outcomes(), [Outcome::Interrupted]);
        assert!(caller.replies()[0].audio.is_empty());
    });
}

#[test]
fn a_sound_that_never_ends_holds_a_reply_back_only_briefly() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(settings());
        caller.ask("hello").await;
        caller.send(Command::Append(speech("cough"))).await;
        caller.until_reply_ends().await;
        assert_eq!(caller.outcomes(), [Outcome::Completed]);
    });
}
