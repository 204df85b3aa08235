//! What an operator relies on: admission, limits, keys, faults, shutdown, metrics and logs.

mod access;
mod downloads;
mod drops;
mod faults;
mod http;
mod hub;
mod limits;
mod logs;
mod long_call;
#[cfg(target_os = "linux")]
mod overload;
mod rude_clients;
mod shutdown;

use serde_json::{Value, json};

use crate::harness::{Call, Server, text};

/// Those that count work in progress.
const GAUGES: [&str; 9] = [
    "overloaded",
    "late_calls",
    "calls",
    "requests",
    "held_bytes",
    "stage_turns{stage=\"asr\"}",
    "stage_turns{stage=\"thinker\"}",
    "stage_turns{stage=\"talker\"}",
    "kv_pages{state=\"active\"}",
];

async fn until_at_rest(server: &Server) {
    for gauge in GAUGES {
        server.until_metric(gauge, 0.0).await;
    }
}

fn chat_of(content: &str, tokens: usize) -> Value {
    json!({"messages": [{"role": "user", "content": content}], "max_tokens": tokens, "ignore_eos": true})
}

/// A call in the middle of a spoken reply.
async fn speaking(server: &Server, tokens: usize) -> Call {
    let mut call =
        Call::open(server, json!({"max_output_tokens": tokens, "instructions": "Tell long stories."})).await;
    call.write("Tell me a very long story about a lighthouse keeper.").await;
    call.send(json!({"type": "response.create"})).await;
    call.until("response.output_audio.delta").await;
    call
}

async fn refusal_of(response: reqwest::Response) -> (u16, String) {
    let status = response.status().as_u16();
    assert_eq!(response.headers().contains_key("retry-after"), status == 429 || status == 503);
    (status, text(&response.json::<Value>().await.unwrap()["error"]["code"]).to_owned())
}
