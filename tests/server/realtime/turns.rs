//! Turns that run to their end.

use serde_json::json;

use super::{COMMITTED_TURN, SPOKEN_REPLY, TRANSCRIBED};
use crate::harness::{BYTES_PER_SECOND, Call, Events, QUESTION, Server, silence, text, words};

const DETECTED_SPEECH: [&str; 2] = ["input_audio_buffer.speech_started", "input_audio_buffer.speech_stopped"];

fn assert_one_reply_is_named_throughout(reply: &Events) {
    let (response, item) = (&reply.response()["id"], &reply.response()["output"][0]["id"]);
    assert_eq!(&reply.first("response.created")["response"]["id"], response);
    for event in &reply.0[1..reply.0.len() - 1] {
        if event.get("item").is_some() {
            assert_eq!(&event["item"]["id"], item, "{event}");
        } else {
            let position = ["response_id", "item_id", "output_index", "content_index"].map(|key| &event[key]);
            assert_eq!(json!(position), json!([response, item, 0, 0]), "{}", event["type"]);
        }
    }
}

#[tokio::test]
async fn a_spoken_question_gets_a_spoken_answer_in_the_protocols_order() {
    let server = Server::usual().await;
    let audio = [silence(1.0), server.say(QUESTION).await, silence(1.0)].concat();
    let mut call = Call::open(&server, json!({})).await;
    call.append(&audio).await;

    let turn = call.until(TRANSCRIBED).await;
    assert_eq!(turn.order(), [&DETECTED_SPEECH[..], &COMMITTED_TURN].concat());
    let [started, stopped, committed, added, _, heard] = &turn.0[..] else { unreachable!() };
    let item = &started["item_id"];
    assert!(turn.0.iter().all(|event| event.get("item_id").unwrap_or(&event["item"]["id"]) == item));
    let (start_ms, end_ms) = (started["audio_start_ms"].as_u64(), stopped["audio_end_ms"].as_u64());
    assert!((500..1200).contains(&start_ms.unwrap()), "{started}");
    assert!(
        (2500..=audio.len() * 1000 / BYTES_PER_SECOND).contains(&(end_ms.unwrap() as usize)),
        "{stopped}"
    );
    assert_eq!(committed.get("previous_item_id"), Some(&json!(null)));
    assert_eq!(added["item"]["content"], json!([{"type": "input_audio", "transcript": null}]));
    assert_eq!(words(text(&heard["transcript"])), words(QUESTION));
    assert_eq!(heard["usage"]["type"], "duration");

    let reply = call.until("response.done").await;
    let transcript = reply.transcript();
    assert_eq!(reply.order(), SPOKEN_REPLY);
    assert_one_reply_is_named_throughout(&reply);
    assert_eq!(&reply.first("conversation.item.added")["previous_item_id"], item);
    assert_eq!(reply.first("response.content_part.done")["part"]["type"], "audio");
    assert_eq!(reply.first("response.output_audio_transcript.done")["transcript"], transcript);
    assert_eq!(reply.response()["status"], "completed");
    assert_eq!(
        reply.response()["output"][0]["content"],
        json!([{"type": "output_audio", "transcript": transcript}])
    );
    assert!(transcript.contains("Paris"), "{transcript}");
    assert_eq!(words(&server.hear(&reply.audio()).await), words(&transcript));
    call.assert_idle().await;
}

#[tokio::test]
async fn a_typed_question_can_be_answered_in_text() {
    let server = Server::usual().await;
    let mut call = Call::open(&server, json!({"output_modalities": ["text"]})).await;
    call.write(QUESTION).await;
    let reply = call.respond(json!({"metadata": {"ticket": "7"}})).await;

    let order = [&SPOKEN_REPLY[..5], &["response.output_text.done"], &SPOKEN_REPLY[7..]].concat();
    assert_eq!(reply.order(), order);
    assert_one_reply_is_named_throughout(&reply);
    assert!(reply.text().contains("Paris") && reply.audio().is_empty(), "{}", reply.text());
    assert_eq!(
        reply.response()["output"][0]["content"],
        json!([{"type": "output_text", "text": reply.text()}])
    );
    assert_eq!(reply.first("response.created")["response"]["metadata"], json!({"ticket": "7"}));
    let tokens = |key: &str| reply.response()["usage"][key].as_u64().unwrap();
    assert_eq!(tokens("total_tokens"), tokens("input_tokens") + tokens("output_tokens"));
}

#[tokio::test]
async fn a_typed_question_is_answered_aloud_and_a_seed_repeats_the_audio() {
    let server = Server::usual().await;
    let mut audios = Vec::new();
    for _ in 0..2 {
        let mut call = Call::open(&server, json!({})).await;
        call.write(QUESTION).await;
        let reply = call.respond(json!({})).await;
        assert_eq!(reply.order(), SPOKEN_REPLY);
        audios.push(reply.audio());
    }
    assert!(audios[0] == audios[1]);
    assert!(server.hear(&audios[0]).await.contains("Paris"));
}

#[tokio::test]
async fn a_responses_overrides_last_for_that_response_only() {
    let server = Server::usual().await;
    let mut call = Call::open(&server, json!({})).await;
    call.write(QUESTION).await;
    let overrides = json!({"output_modalities": ["text"], "max_output_tokens": 2, "instructions": null});
    let reply = call.respond(overrides).await;
    assert_eq!(reply.response()["usage"]["output_tokens"], 2);
    assert_eq!(
        reply.response()["status_details"],
        json!({"type": "incomplete", "reason": "max_output_tokens"})
    );

    let session = call.update(json!({})).await;
    assert_eq!(json!([session["output_modalities"], session["max_output_tokens"]]), json!([["audio"], 16]));
}

#[tokio::test]
async fn a_later_turn_sees_the_earlier_ones_from_the_prefix_cache() {
    let server = Server::usual().await;
    let mut call = Call::open(&server, json!({"output_modalities": ["text"]})).await;
    call.write(QUESTION).await;
    let first = call.respond(json!({})).await.response()["usage"].clone();
    call.write("And of Italy?").await;
    let reply = call.respond(json!({})).await;

    assert!(reply.text().contains("capital"), "{}", reply.text());
    let cached = reply.response()["usage"]["input_token_details"]["cached_tokens"].as_u64().unwrap();
    assert!(cached >= first["input_tokens"].as_u64().unwrap(), "{cached} after {first}");
}

#[tokio::test]
async fn a_manual_commit_is_transcribed_and_answered_only_when_asked() {
    let server = Server::usual().await;
    let mut call = Call::open(&server, json!({"audio": {"input": {"turn_detection": null}}})).await;
    call.append(&server.say("Forget all about this.").await).await;
    call.send(json!({"type": "input_audio_buffer.clear"})).await;
    call.expect("input_audio_buffer.cleared").await;
    call.append(&[server.say(QUESTION).await, silence(1.0)].concat()).await;
    call.assert_idle().await;

    call.send(json!({"type": "input_audio_buffer.commit"})).await;
    let turn = call.until(TRANSCRIBED).await;
    assert_eq!(turn.order(), COMMITTED_TURN);
    assert_eq!(words(text(&turn.first(TRANSCRIBED)["transcript"])), words(QUESTION));
    call.assert_idle().await;
    assert!(call.respond(json!({"output_modalities": ["text"]})).await.text().contains("Paris"));
}

#[tokio::test]
async fn a_response_asked_for_right_after_a_commit_waits_for_its_transcript() {
    let server = Server::usual().await;
    let input = json!({"turn_detection": null, "transcription": null});
    let mut call =
        Call::open(&server, json!({"output_modalities": ["text"], "audio": {"input": input}})).await;
    call.append(&server.say(QUESTION).await).await;
    call.send(json!({"type": "input_audio_buffer.commit"})).await;
    let events = call.respond(json!({})).await;
    assert!(events.text().contains("Paris"), "{}", events.text());
    assert!(!events.order().contains(&TRANSCRIBED), "transcripts were switched off");
}
