//! Calls whose model takes the caller's audio in its prompt, with ASR beside it and without.

use super::caller::{Caller, new_item, typed};
use super::encoding::image;
use super::harness::*;
use super::simulated::{Kind, reply_to};
use crate::Failure;
use crate::ingest::{Eagerness, InputSettings, TurnRules};
use crate::session::{Command, Event, NewItem, Outcome, Place, ReplyEvent, Settings};
use crate::thinker::{Part, ThinkerLimits};

fn omni(has_recogniser: bool) -> Server {
    Server::omni(LIMITS, CODEC, |processors| _ = processors.asr.take_if(|_| !has_recogniser))
}

fn with_turns(turns: Option<TurnRules>) -> Settings {
    Settings { input: InputSettings { turns, ..InputSettings::default() }, ..settings() }
}

fn is_audio(event: &Event) -> bool {
    matches!(event, Event::Reply(_, ReplyEvent::Audio(_)))
}

async fn say(caller: &mut Caller, words: &str) {
    caller.stream(&[speech(words), silence(600)]).await;
}

#[test]
fn a_speculative_reply_starts_from_the_audio_and_plays_as_the_turn_ends() {
    for (has_recogniser, eagerness) in [(false, None), (true, None), (false, Some(Eagerness::Medium))] {
        simulate(async {
            let server = omni(has_recogniser);
            let mut caller = server.call(with_turns(Some(TurnRules { eagerness, ..TurnRules::default() })));
            say(&mut caller, "what time").await;
            caller.until_reply_ends().await;
            assert_eq!(
                caller.time_of(is_audio),
                caller.time_of(|event| matches!(event, Event::Committed { .. }))
            );
            let first = caller.replies().remove(0);
            assert_eq!((&first.text, first.playback().0), (&answer("what time"), ms(0)));
            assert_eq!(caller.transcripts()[0].ok(), has_recogniser.then_some("what time"));

            caller.listen(ms(4000)).await;
            say(&mut caller, "is it").await;
            caller.until_reply_ends().await;
            assert_eq!(caller.replies()[1].text, reply_to(&prompt(&["what time", &first.text, "is it"])));
            assert_eq!(server.steps(Kind::Encode).len(), 2);
        });
    }
}

#[test]
fn a_cancelled_speculative_turn_leaves_nothing_but_its_finished_windows() {
    simulate(async {
        let server = omni(false);
        let mut caller = server.call(settings());
        caller.stream(&[speech("what time is it what time is"), silence(300)]).await;
        say(&mut caller, "stop").await;
        caller.until_reply_ends().await;
        assert_eq!(caller.outcomes(), [Outcome::Completed]);
        assert!(server.last_prompt().ends_with("is stop <Assistant>"));
        assert_eq!(server.steps(Kind::Encode).iter().map(|step| step.rows).collect::<Vec<_>>(), [2, 1]);
    });
}

#[test]
fn the_first_audio_of_a_committed_turn_does_not_wait_for_its_transcript() {
    simulate(async {
        let mut waits = Vec::new();
        for has_recogniser in [false, true] {
            let mut caller = omni(has_recogniser).call(with_turns(None));
            caller.send(Command::Append(speech("what time is it what"))).await;
            caller.send(Command::Commit).await;
            caller.ask_for_reply().await;
            caller.until_reply_ends().await;
            waits.push(caller.replies()[0].timings.first_audio.unwrap());
            assert_eq!(caller.transcripts()[0].is_ok(), has_recogniser);
        }
        assert!(waits[1] <= waits[0] + STEP + ms(1), "{waits:?}");
    });
}

#[test]
fn a_backchannel_interrupts_only_where_there_are_no_words_to_tell_it_by() {
    for has_recogniser in [false, true] {
        simulate(async {
            let server = omni(has_recogniser);
            let mut caller = server.call(settings());
            caller.ask("say 100").await;
            caller.listen(ms(2000)).await;
            say(&mut caller, "mhmm").await;
            assert_eq!(caller.replies()[0].outcome.is_none(), has_recogniser);
            say(&mut caller, "stop").await;
            caller.listen(ms(4000)).await;
            assert_eq!(caller.outcomes().last(), Some(&Outcome::Completed));
            assert!(server.last_prompt().ends_with("<User> stop <Assistant>"));
            assert_eq!(server.last_prompt().contains("mhmm"), !has_recogniser);
        });
    }
}

#[test]
fn audio_that_the_model_refuses_costs_one_reply() {
    simulate(async {
        let server = omni(true);
        let mut caller = server.call(text_settings());
        say(&mut caller, "babble").await;
        caller.listen(ms(500)).await;
        say(&mut caller, "what").await;
        caller.listen(ms(500)).await;
        assert_eq!(
            caller.outcomes(),
            [Outcome::Failed(Failure::Invalid("babble".into())), Outcome::Completed]
        );
        assert_eq!(server.last_prompt(), prompt(&["what"]));
    });
}

#[test]
fn a_call_keeps_only_the_media_that_could_still_be_seen() {
    simulate(async {
        let server = Server::omni(ThinkerLimits { context: 100, ..LIMITS }, CODEC, |_| {});
        let (mut caller, mut shown) = (server.call(text_settings()), Vec::new());
        for byte in 0..10 {
            let media = image(byte, 50);
            media.preprocess(&**server.stages.encoder().unwrap()).unwrap();
            shown.push(std::sync::Arc::downgrade(&media));
            let parts = Some(vec![Part::Media(media), Part::Text("what".into())]);
            let item = NewItem { parts, ..new_item(&format!("image{byte}"), typed("what")) };
            caller.send(Command::AddItem(item, Place::Last)).await;
        }
        let kept = || shown.iter().filter(|media| media.strong_count() > 0).count();
        assert_eq!(kept(), 5);
        caller.ask_for_reply().await;
        caller.until_reply_ends().await;
        assert_eq!((server.last_prompt(), kept()), (prompt(&[&("p9 ".repeat(50) + "what")]), 1));
    });
}
