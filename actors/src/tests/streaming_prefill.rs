//! Work done while the caller speaks: it leaves less for the pause, changes nothing, and costs no other caller.

use std::rc::Rc;

use tokio::time::{Instant, sleep};

use super::harness::*;
use super::simulated::Kind;
use crate::Priority;
use crate::ingest::InputSettings;
use crate::session::Settings;
use crate::thinker::ThinkerLimits;

const QUESTION: &str = "what time is it what time is it to what time is it to stop";

fn streaming(streaming_prefill: bool) -> Settings {
    Settings { input: InputSettings { streaming_prefill, ..settings().input }, ..settings() }
}

/// The events that the client got, the reply, and the rows of its prompt that were left to compute.
async fn ask(server: &Server, settings: Settings, question: &str) -> (Vec<String>, String, usize) {
    let mut caller = server.call(settings);
    caller.stream(&[speech(question), silence(600)]).await;
    caller.listen(ms(4000)).await;
    let reply = caller.replies().remove(0);
    (caller.outline(), reply.text, reply.usage.prompt_tokens - reply.usage.cached_tokens)
}

#[test]
fn only_the_last_words_are_left_at_the_pause_and_the_client_sees_no_difference() {
    simulate(async {
        let (events, text, left) = ask(&Server::start(LIMITS), streaming(false), QUESTION).await;
        let early = ask(&Server::start(LIMITS), streaming(true), QUESTION).await;
        assert_eq!((early.0, &early.1, &text), (events, &text, &answer(QUESTION)));
        assert!(left == 28 && early.2 <= 6, "{} rows of {left}", early.2);
    });
}

#[test]
fn a_model_that_takes_audio_has_its_finished_windows_encoded_and_prefilled() {
    simulate(async {
        let omni = || Server::omni(LIMITS, CODEC, |_| {});
        let (_, text, left) = ask(&omni(), streaming(false), QUESTION).await;
        let server = omni();
        let early = ask(&server, streaming(true), QUESTION).await;
        assert_eq!(early.1, text);
        assert!(2 * early.2 < left, "{} rows of {left}", early.2);
        assert_eq!(server.steps(Kind::Admit).len(), 1, "only the caption is transcribed");
    });
}

#[test]
fn long_instructions_are_prefilled_before_the_first_word_is_known() {
    simulate(async {
        let mut settings = streaming(true);
        settings.reply.instructions = "rule ".repeat(300);
        let left = ask(&Server::start(LIMITS), settings, "what time is").await.2;
        assert!(left <= 4, "{left} rows");
    });
}

#[test]
fn a_busy_server_does_none_of_it() {
    simulate(async {
        // It is idle for half of the time.
        let server = Rc::new(Server::start(LIMITS));
        let other = Rc::clone(&server);
        actix::spawn(async move {
            loop {
                other.think(request("say 10"), Priority::Upload).text().await;
                sleep(12 * STEP).await;
            }
        });
        sleep(ms(5000)).await;
        assert_eq!(ask(&server, streaming(true), QUESTION).await.1, answer(QUESTION));
        assert_eq!(server.steps(Kind::Admit).len(), 1);
    });
}

#[test]
fn opportunistic_work_waits_even_for_an_upload_however_long_that_takes() {
    simulate(async {
        let (server, start) = (Server::start(ThinkerLimits { max_batch: 1, ..LIMITS }), Instant::now());
        let upload = actix::spawn(server.think(request("say 300"), Priority::Upload).text());
        sleep(STEP).await;
        assert_eq!(server.transcribe_as(Priority::Opportunistic, "what time").await, Ok("what time".into()));
        assert!(upload.is_finished() && start.elapsed() > ms(3000));
    });
}

#[test]
fn an_upload_takes_the_slot_of_an_opportunistic_clip_which_then_starts_again() {
    simulate(async {
        let server = Server::start(ThinkerLimits { max_batch: 1, ..LIMITS });
        let early = actix::spawn(server.transcribe_as(Priority::Opportunistic, QUESTION));
        sleep(5 * STEP).await;
        assert_eq!(server.transcribe("time").await, Ok("time".into()));
        assert!(!early.is_finished());
        assert_eq!((early.await.unwrap(), server.steps(Kind::Admit).len()), (Ok(QUESTION.into()), 3));
    });
}
