//! One call's excess delays only itself.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::caller::{Caller, new_item, typed};
use super::harness::*;
use super::simulated::Kind;
use crate::Priority;
use crate::ingest::{InputSettings, TurnRules};
use crate::session::{Command, ContextItem, Event, Outcome, Refusal, ReplyRequest, Settings};

/// Keeps this many replies going for ever, each to a long prompt of its own.
async fn flood(mut caller: Caller, replies: usize, out_of_band: bool) {
    for number in 0.. {
        if number >= replies {
            caller.until_reply_ends().await;
        }
        let question = typed(&format!("{number} {}now 2", "word ".repeat(200)));
        let context = Some(vec![ContextItem::New(new_item("own", question))]);
        caller
            .send(Command::Reply(Box::new(ReplyRequest { out_of_band, context, ..caller.request() })))
            .await;
    }
}

/// From the end of a spoken question.
async fn first_audio(server: &Server) -> Duration {
    let mut caller = server.call(settings());
    caller.stream(&[speech("what time is it")]).await;
    let ended = Instant::now();
    caller.stream(&[silence(3000)]).await;
    caller.replies()[0].audio[0].0 - ended
}

#[test]
fn a_call_that_never_lets_up_leaves_anothers_first_audio_alone_and_is_still_served() {
    // How many such calls, their replies at once, whether those are out of band, and whether they are spoken.
    for case @ (calls, replies, out_of_band, is_spoken) in
        [(1, 8, true, false), (3, 8, true, true), (1, 1, false, false), (3, 1, false, false)]
    {
        simulate(async {
            let server = Server::start(LIMITS);
            let alone = first_audio(&server).await;
            for _ in 0..calls {
                let caller = server.call(if is_spoken { settings() } else { text_settings() });
                actix::spawn(flood(caller, replies, out_of_band));
            }
            sleep(ms(15_000)).await;
            let tokens = server.total(Kind::Think);
            let beside = first_audio(&server).await;
            assert!(beside <= alone + 2 * STEP, "{case:?}: {beside:?} against {alone:?}");
            assert!(
                server.total(Kind::Think) > tokens + 1000 && server.metric("excess_seconds_total") > 1.0,
                "{case:?}"
            );
        });
    }
}

#[test]
fn recordings_that_are_appended_all_at_once_yield_to_a_live_caller() {
    simulate(async {
        let server = Server::start(LIMITS);
        let alone = first_audio(&server).await;
        for _ in 0..4 {
            let mut caller = server.call(settings());
            let (commands, turn) =
                (caller.call.commands(), [speech("what time is it"), silence(700)].concat());
            actix::spawn(async move { commands.send(Command::Append(turn.repeat(300))).await });
            actix::spawn(async move { caller.listen(PATIENCE).await });
        }
        sleep(ms(1500)).await;
        let beside = first_audio(&server).await;
        assert!(beside <= alone + 2 * STEP, "{beside:?} against {alone:?}");
        assert!(server.metric("stage_turns asr") > 0.0, "the recordings were over too soon");
    });
}

#[test]
fn a_light_callers_response_out_of_band_goes_ahead_of_a_floods() {
    simulate(async {
        let server = Server::start(LIMITS);
        actix::spawn(flood(server.call(text_settings()), 8, true));
        sleep(ms(10_000)).await;
        let (mut caller, began) = (server.call(text_settings()), Instant::now());
        let context = Some(vec![ContextItem::New(new_item("own", typed("now 2")))]);
        caller
            .send(Command::Reply(Box::new(ReplyRequest { out_of_band: true, context, ..caller.request() })))
            .await;
        caller.until_reply_ends().await;
        assert_eq!(caller.outcomes(), [Outcome::Completed]);
        assert!(began.elapsed() < 15 * STEP, "{:?}", began.elapsed());
    });
}

#[test]
fn an_upload_is_served_beside_a_flood() {
    simulate(async {
        let server = Server::start(LIMITS);
        actix::spawn(flood(server.call(text_settings()), 8, true));
        sleep(ms(15_000)).await;
        let began = Instant::now();
        server.think(request("say 20"), Priority::Upload).text().await;
        assert!(began.elapsed() < 200 * STEP, "{:?}", began.elapsed());
    });
}

#[test]
fn input_beyond_a_share_is_paused_and_all_of_it_together_takes_a_quarter_of_a_thread() {
    simulate(async {
        let server = Server::start(LIMITS);
        let (light, began) = (server.call(settings()), Instant::now());
        let spend = |caller: Caller| async move {
            let share = caller.call.input_share();
            for _ in 0..100 {
                share.charge(ms(10));
                caller.send(Command::Append(silence(20))).await;
            }
        };
        light.call.input_share().charge(ms(200));
        assert_eq!(light.call.input_share().paused_until(), None);
        together([(); 3].map(|()| spend(server.call(settings())))).await;
        // Three seconds of work, less their bursts and what leaks meanwhile.
        assert!((ms(6500)..ms(9500)).contains(&began.elapsed()), "{:?}", began.elapsed());
    });
}

#[test]
fn timings_count_from_when_audio_that_waited_in_the_socket_arrived() {
    simulate(async {
        let (server, mut pauses) = (Server::start(LIMITS), Vec::new());
        for held_up in [ms(0), ms(3000)] {
            let mut caller = server.call(settings());
            let share = caller.call.input_share();
            share.note_message(false);
            sleep(held_up).await;
            for packet in [speech("what time"), silence(600)].concat().chunks(silence(20).len()) {
                caller.listen(ms(20)).await;
                share.note_message(true);
                caller.send(Command::Append(packet.to_vec())).await;
            }
            caller.listen(ms(2000)).await;
            pauses.push(caller.replies()[0].timings.turn_ended.unwrap());
        }
        assert!((pauses[1] - pauses[0]).abs_diff(ms(3000)) < ms(50), "{pauses:?}");
    });
}

#[test]
fn with_no_room_for_more_audio_a_turn_is_ended_or_an_append_refused() {
    simulate(async {
        let server = Server::start(LIMITS);
        let with = |turns| Settings {
            input: InputSettings { turns, ..InputSettings::default() },
            ..text_settings()
        };
        let long = || Command::Append(speech(&"what time is it ".repeat(50)));
        assert_eq!(server.call_within(with(None), 0).try_send(long()).await, Err(Refusal::NoRoom));
        let mut caller = server.call_within(with(Some(TurnRules::default())), 0);
        caller.send(long()).await;
        caller.until(|event| matches!(event, Event::SpeechStopped { at_ms: 30_000..31_000, .. })).await;
    });
}

#[test]
fn each_second_of_a_growing_turn_costs_the_same_to_transcribe() {
    simulate(async {
        let server = Server::start(LIMITS);
        let input = InputSettings { interim_transcripts: true, ..settings().input };
        let (mut caller, mut totals) = (server.call(Settings { input, ..text_settings() }), Vec::new());
        for _ in 0..2 {
            caller.stream(&[speech(&"what time is it ".repeat(22))]).await;
            totals.push(server.total(Kind::Admit));
        }
        assert!(totals[1] - totals[0] < totals[0] * 3 / 2, "{totals:?}");
    });
}
