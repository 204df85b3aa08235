//! The REST routes, and what they have in common.

mod chat;
mod speech;
mod times;
mod transcriptions;
mod uploads;
mod voices;

use serde_json::{Value, json};

use crate::harness::{Server, assert_refused, json_of};

/// The server-sent events of a response that must be a success.
pub async fn events_of(response: reqwest::Response) -> Vec<Value> {
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let body = response.text().await.unwrap();
    body.split_terminator("\n\n")
        .map(|event| event.strip_prefix("data: ").unwrap().parse().unwrap())
        .collect()
}

#[tokio::test]
async fn the_probes_answer_with_a_request_id() {
    let server = Server::usual().await;
    for (path, status) in [("/healthz", "ok"), ("/readyz", "ready")] {
        let response = server.get(path).await;
        assert!(response.headers().contains_key("x-request-id"));
        assert_eq!(json_of(response).await, json!({"status": status}));
    }
}

#[tokio::test]
async fn each_listed_model_can_be_fetched_by_its_id() {
    let server = Server::usual().await;
    let list = json_of(server.get("/v1/models").await).await;
    assert_eq!(list["object"], "list");
    let models = list["data"].as_array().unwrap();
    assert_eq!(models.len(), 3);
    assert!(models.iter().any(|model| model["id"] == "openai/whisper-tiny"), "{list}");
    for model in models {
        let path = format!("/v1/models/{}", model["id"].as_str().unwrap());
        assert_eq!(&json_of(server.get(&path).await).await, model);
    }
}

#[tokio::test]
async fn the_frameworks_own_refusals_have_openais_shape() {
    let server = Server::usual().await;
    assert_refused(server.get("/v1/nowhere").await, 404, "unknown_url", "/v1/nowhere").await;
    assert_refused(server.get("/v1/audio/speech").await, 405, "method_not_allowed", "GET").await;
    for (path, body, code, culprit) in [
        ("/v1/chat/completions", "{", "invalid_json", "JSON"),
        ("/v1/audio/speech", "[]", "invalid_json", "object"),
        ("/v1/audio/transcriptions", "{}", "invalid_body", "multipart"),
    ] {
        assert_refused(server.post(path).body(body).send().await.unwrap(), 400, code, culprit).await;
    }
}
