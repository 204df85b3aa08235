//! Out-of-band responses, and replies with a context of their own.

use super::caller::{new_item, typed};
use super::harness::*;
use crate::session::{Command, ContextItem, Outcome, Place, Refusal, ReplyRequest};

fn own(question: &str) -> Option<Vec<ContextItem>> {
    Some(vec![ContextItem::New(new_item("own", typed(question)))])
}

#[test]
fn an_out_of_band_response_runs_beside_the_reply_survives_its_interruption_and_leaves_no_trace() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut caller = server.call(settings());
        caller.ask("say 100").await;
        caller
            .send(Command::Reply(Box::new(ReplyRequest {
                out_of_band: true,
                context: own("now 30"),
                ..caller.request()
            })))
            .await;
        caller.stream(&[speech("stop"), silence(600)]).await;
        caller.listen(ms(10_000)).await;
        assert_eq!(caller.outcomes(), [Outcome::Interrupted, Outcome::Completed, Outcome::Completed]);
        assert_eq!(caller.replies()[1].text, answer("now 30"));
        assert!(
            !server.last_prompt().contains("now 30")
                && !server.last_prompt().contains(&answer("now 30")[..7])
        );
    });
}

#[test]
fn a_context_may_name_items_and_its_reply_joins_the_conversation() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut caller = server.call(text_settings());
        for id in ["first", "second"] {
            caller.send(Command::AddItem(new_item(id, typed(id)), Place::Last)).await;
        }
        let naming = |id: &str| {
            Command::Reply(Box::new(ReplyRequest {
                context: Some(vec![ContextItem::Known(id.into())]),
                ..caller.request()
            }))
        };
        assert_eq!(caller.try_send(naming("third")).await, Err(Refusal::NoSuchItem("third".into())));
        caller.send(naming("first")).await;
        caller.until_reply_ends().await;
        caller.converse("more").await;
        assert_eq!(server.last_prompt(), prompt(&["first <User> second", &answer("first"), "more"]));
    });
}

#[test]
fn out_of_band_responses_are_limited_and_cancelled_by_id_alone() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(settings());
        let out_of_band = || {
            Command::Reply(Box::new(ReplyRequest {
                out_of_band: true,
                context: own("say 40"),
                ..caller.request()
            }))
        };
        for _ in 0..8 {
            caller.send(out_of_band()).await;
        }
        assert_eq!(caller.try_send(out_of_band()).await, Err(Refusal::TooManyOutOfBand));
        assert_eq!(caller.try_send(Command::Cancel(None)).await, Err(Refusal::NoReply));
        caller.listen(ms(100)).await;
        caller.send(Command::Cancel(Some(caller.replies()[3].id.clone()))).await;
        caller.listen(ms(30_000)).await;
        let expected = (0..8).map(|index| if index == 3 { Outcome::Cancelled } else { Outcome::Completed });
        assert_eq!(caller.outcomes(), expected.collect::<Vec<_>>());
    });
}
