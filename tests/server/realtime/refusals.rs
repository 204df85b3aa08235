//! Events and calls that are refused.

use serde_json::{Value, json};

use crate::harness::{Call, Server, assert_refused, serve, text};

/// Checks that the error names `event`, has `code`, and has `culprit` in its `param` or message.
async fn assert_event_refused(call: &mut Call, mut event: Value, code: &str, culprit: &str) {
    event["event_id"] = format!("about {culprit}").into();
    call.send(event.clone()).await;
    let error = call.expect("error").await["error"].take();
    let expected = json!(["invalid_request_error", code, event["event_id"]]);
    assert_eq!(json!([error["type"], error["code"], error["event_id"]]), expected, "{error}");
    assert!(text(&error["message"]).contains(culprit) || error["param"] == culprit, "{error}");
}

#[tokio::test]
async fn a_bad_event_is_named_in_its_error_and_the_call_goes_on() {
    let server = Server::usual().await;
    let mut call = Call::open(&server, json!({})).await;
    let item = |item: Value| json!({"type": "conversation.item.create", "item": item});
    let known = json!({"type": "item_reference", "id": "a"});
    let cases = [
        (json!({}), "missing_required_parameter", "type"),
        (json!({"type": "dance"}), "unsupported_value", "dance"),
        (json!({"type": "session.update"}), "missing_required_parameter", "session"),
        (json!({"type": "input_audio_buffer.append", "audio": "%%%"}), "invalid_value", "audio"),
        (json!({"type": "input_audio_buffer.commit"}), "input_audio_buffer_commit_empty", "buffer"),
        (json!({"type": "response.cancel"}), "response_cancel_not_active", "Cancellation failed"),
        (json!({"type": "response.create", "response": []}), "invalid_value", "response"),
        (json!({"type": "response.create", "response": {"input": 3}}), "invalid_value", "input"),
        (
            json!({"type": "response.create", "response": {"input": [known, known]}}),
            "invalid_value",
            "second time",
        ),
        (json!({"type": "output_audio_buffer.clear"}), "unsupported_value", "WebRTC"),
        (item(json!({"type": "mcp_call"})), "unsupported_value", "mcp_call"),
        (
            item(json!({"role": "user", "content": [{"type": "input_image"}]})),
            "unsupported_value",
            "input_image",
        ),
        (
            item(json!({"role": "user", "content": [{"type": "input_video"}]})),
            "unsupported_value",
            "input_video",
        ),
        (item(json!({"type": "function_call_output"})), "missing_required_parameter", "item.call_id"),
        (item(json!({"role": "narrator", "content": []})), "unsupported_value", "narrator"),
    ];
    for (event, code, culprit) in cases {
        assert_event_refused(&mut call, event, code, culprit).await;
    }
    for garbage in ["{", "[]", ""] {
        call.send_text(garbage).await;
        assert_eq!(call.expect("error").await["error"]["code"], "invalid_json");
    }
    call.assert_idle().await;
}

#[tokio::test]
async fn a_refused_update_changes_nothing() {
    let server = Server::usual().await;
    let mut call = Call::dial(&server, "", &[]).await.unwrap();
    let input = |input: Value| json!({"audio": {"input": input}});
    let cases = [
        (json!({"max_output_tokens": 0}), "invalid_value", "max_output_tokens"),
        (json!({"output_modalities": ["video"]}), "invalid_value", "output_modalities"),
        (json!({"audio": {"output": {"speed": 9}}}), "invalid_value", "speed"),
        (json!({"audio": {"output": {"format": {"type": "audio/aac"}}}}), "unsupported_value", "aac"),
        (json!({"tools": [{"type": "mcp", "server_label": "files"}]}), "unsupported_value", "mcp"),
        (json!({"tool_choice": "sometimes"}), "invalid_value", "tool_choice"),
        (input(json!({"format": {"rate": 12345}})), "unsupported_value", "12345"),
        (input(json!({"turn_detection": {"threshold": 2}})), "invalid_value", "threshold"),
        (input(json!({"transcription": {"language": "xx"}})), "invalid_value", "xx"),
    ];
    for (mut session, code, culprit) in cases {
        session["instructions"] = "Never applied.".into();
        assert_event_refused(&mut call, json!({"type": "session.update", "session": session}), code, culprit)
            .await;
    }
    assert_eq!(call.update(json!({})).await, call.session);
}

#[tokio::test]
async fn a_reply_that_cannot_start_still_ends() {
    let server = Server::usual().await;
    let mut call = Call::open(&server, json!({"truncation": "disabled"})).await;
    call.write(&"word ".repeat(5000)).await;
    let reply = call.respond(json!({})).await;
    assert_eq!(reply.response()["status"], "failed");
    assert_eq!(reply.response()["status_details"]["error"]["code"], "context_length_exceeded");
    call.assert_idle().await;
}

#[tokio::test]
async fn a_plain_request_is_told_that_the_route_is_a_websocket() {
    let server = Server::usual().await;
    assert_refused(server.get("/v1/realtime").await, 400, "invalid_upgrade", "WebSocket").await;
}

#[tokio::test]
async fn a_call_beyond_max_sessions_is_refused_until_another_ends() {
    let flags = ["--max-sessions", "2", "--asr", "none", "--thinker", "none", "--talker", "none"];
    let server = Server::start(&mut serve(&flags)).await;
    let (first, mut second) = (Call::open(&server, json!({})).await, Call::open(&server, json!({})).await);
    let (status, error) = Call::dial(&server, "", &[]).await.err().expect("a refusal");
    assert_eq!((status, text(&error["code"])), (429, "too_many_sessions"));
    assert_eq!(Call::dial(&server, "", &[("antiphon-refuse-with", "503")]).await.err().unwrap().0, 503);

    second.assert_idle().await;
    first.hang_up().await;
    assert!(Call::dial(&server, "", &[]).await.is_ok());
}
