//! Items that a client makes, and out-of-band responses.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::TRANSCRIBED;
use crate::harness::{Call, QUESTION, Server, text, words};

fn message(role: &str, part: Value) -> Value {
    json!({"type": "message", "role": role, "content": [part]})
}

#[tokio::test]
async fn items_keep_their_ids_and_report_their_true_predecessors() {
    let server = Server::usual().await;
    let mut call = Call::open(&server, json!({})).await;
    for (id, asked, reported) in
        [("b", None, None), ("a", Some("root"), None), ("d", None, Some("b")), ("c", Some("b"), Some("b"))]
    {
        let content = json!([{"type": "input_text", "text": id}]);
        let item = json!({"id": id, "type": "message", "role": "assistant", "content": content});
        call.send(json!({"type": "conversation.item.create", "previous_item_id": asked, "item": item})).await;
        let added = call.until("conversation.item.done").await.0.remove(0);
        assert_eq!(json!([added["item"]["id"], added["previous_item_id"]]), json!([id, reported]));
    }
    let retrieve = json!({"type": "conversation.item.retrieve", "item_id": "c"});
    call.send(retrieve.clone()).await;
    assert_eq!(call.expect("conversation.item.retrieved").await["item"]["content"][0]["text"], "c");
    call.send(json!({"type": "conversation.item.delete", "item_id": "c"})).await;
    assert_eq!(call.expect("conversation.item.deleted").await["item_id"], "c");
    call.send(retrieve).await;
    assert_eq!(call.expect("error").await["error"]["code"], "item_retrieve_invalid_item_id");
}

#[tokio::test]
async fn a_replay_of_200_items_is_acknowledged_in_order_and_the_call_goes_on() {
    let server = Server::usual().await;
    let mut call = Call::open(&server, json!({"output_modalities": ["text"]})).await;
    for index in 0..200 {
        let mut item =
            message(["user", "assistant"][index % 2], json!({"type": "input_text", "text": "Hello."}));
        item["id"] = format!("old{index}").into();
        call.send(json!({"type": "conversation.item.create", "item": item})).await;
    }
    for index in 0..200 {
        assert_eq!(call.expect("conversation.item.added").await["item"]["id"], format!("old{index}"));
        call.expect("conversation.item.done").await;
    }
    let reply = call.respond(json!({"max_output_tokens": 1})).await;
    assert!(reply.response()["usage"]["input_tokens"].as_u64().unwrap() > 1000);
}

#[tokio::test]
async fn audio_in_an_item_is_transcribed_in_the_conversation_and_out_of_band() {
    let server = Server::usual().await;
    let mut call = Call::open(&server, json!({"output_modalities": ["text"]})).await;
    let item =
        message("user", json!({"type": "input_audio", "audio": STANDARD.encode(server.say(QUESTION).await)}));
    assert!(call.respond(json!({"conversation": "none", "input": [item]})).await.text().contains("Paris"));

    call.send(json!({"type": "conversation.item.create", "item": item})).await;
    let events = call.respond(json!({})).await;
    let added = &events.first("conversation.item.added")["item"];
    assert_eq!(added["content"], json!([{"type": "input_audio", "transcript": null}]));
    assert_eq!(words(text(&events.first(TRANSCRIBED)["transcript"])), words(QUESTION));
    assert!(events.text().contains("Paris"), "{}", events.text());
}

#[tokio::test]
async fn an_out_of_band_response_has_its_own_input_and_adds_no_item() {
    let server = Server::usual().await;
    let mut call = Call::open(&server, json!({"output_modalities": ["text"]})).await;
    call.write(QUESTION).await;
    let input = [message("user", json!({"type": "input_text", "text": "What is the capital of Italy?"}))];
    let out_of_band =
        call.respond(json!({"conversation": "none", "input": input, "metadata": {"topic": "aside"}})).await;
    assert!(out_of_band.text().contains("Rome"), "{}", out_of_band.text());
    assert!(
        !out_of_band.order().iter().any(|kind| kind.starts_with("conversation.")),
        "{:?}",
        out_of_band.order()
    );
    assert_eq!(
        json!([out_of_band.response()["conversation_id"], out_of_band.response()["metadata"]]),
        json!([null, {"topic": "aside"}])
    );

    let reply = call.respond(json!({})).await;
    assert!(reply.text().contains("Paris"), "{}", reply.text());
    assert!(reply.response()["conversation_id"].is_string());
}
