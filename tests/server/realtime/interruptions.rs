//! Replies that are cut short.

use serde_json::json;

use super::{SPOKEN_REPLY, TRANSCRIBED};
use crate::harness::{Call, Events, QUESTION, Server, silence, text, words};

/// A call whose reply has begun to sound. A reply is paced to its playback, so a slow voice keeps it open.
async fn call_in_mid_reply(server: &Server) -> Call {
    let mut call = Call::open(server, json!({})).await;
    call.write("Tell me a long story about a dragon.").await;
    let response = json!({"instructions": "", "max_output_tokens": 200, "audio": {"output": {"speed": 0.5}}});
    call.send(json!({"type": "response.create", "response": response})).await;
    call.until("response.output_audio.delta").await;
    call
}

fn assert_cancelled(events: &Events, reason: &str) {
    assert!(events.order().ends_with(&SPOKEN_REPLY[5..]), "{:?}", events.order());
    assert_eq!(events.response()["status"], "cancelled");
    assert_eq!(events.response()["status_details"], json!({"type": "cancelled", "reason": reason}));
    assert_eq!(events.response()["output"][0]["status"], "incomplete");
}

#[tokio::test]
async fn a_cancelled_reply_ends_once_and_the_call_goes_on() {
    let server = Server::usual().await;
    let mut call = call_in_mid_reply(&server).await;
    call.send(json!({"type": "response.cancel"})).await;
    assert_cancelled(&call.until("response.done").await, "client_cancelled");

    call.write(QUESTION).await;
    let reply = call.respond(json!({"output_modalities": ["text"]})).await;
    assert!(reply.text().contains("Paris") && reply.audio().is_empty(), "{}", reply.text());
}

#[tokio::test]
async fn speech_ends_the_reply_and_is_answered_in_its_place() {
    let server = Server::usual().await;
    let question = [server.say(QUESTION).await, silence(1.0)].concat();
    let mut call = call_in_mid_reply(&server).await;
    call.append(&question).await;
    call.until("input_audio_buffer.speech_started").await;
    let ending = call.until("response.done").await;
    assert_cancelled(&ending, "turn_detected");
    assert!(ending.audio().is_empty(), "audio came after the caller spoke");

    let turn = call.until(TRANSCRIBED).await;
    assert_eq!(words(text(&turn.first(TRANSCRIBED)["transcript"])), words(QUESTION));
    let reply = call.until("response.done").await;
    assert_eq!(reply.order(), SPOKEN_REPLY);
    assert!(reply.transcript().contains("Paris"), "{}", reply.transcript());
}

#[tokio::test]
async fn a_second_response_is_refused_while_one_runs() {
    let server = Server::usual().await;
    let mut call = call_in_mid_reply(&server).await;
    call.send(json!({"type": "response.create"})).await;
    let events = call.until("error").await;
    assert_eq!(events.first("error")["error"]["code"], "conversation_already_has_active_response");
}

#[tokio::test]
async fn truncation_keeps_only_the_words_that_were_played() {
    let server = Server::usual().await;
    let mut call = Call::open(&server, json!({})).await;
    call.write(QUESTION).await;
    let reply = call.respond(json!({})).await;
    let (item, whole) = (&reply.response()["output"][0]["id"], reply.transcript());

    let mut kept = Vec::new();
    for played_ms in [600_000, 1000] {
        let kind = "conversation.item.truncate";
        call.send(json!({"type": kind, "item_id": item, "content_index": 0, "audio_end_ms": played_ms}))
            .await;
        call.expect("conversation.item.truncated").await;
        call.send(json!({"type": "conversation.item.retrieve", "item_id": item})).await;
        let retrieved = call.expect("conversation.item.retrieved").await;
        kept.push(text(&retrieved["item"]["content"][0]["transcript"]).to_owned());
    }
    assert_eq!(kept[0], whole);
    assert!(whole.starts_with(&format!("{} ", kept[1])), "{kept:?}");
}
