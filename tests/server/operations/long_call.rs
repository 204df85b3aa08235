//! One call that goes on and on. `CALL_MINUTES=60` makes it the long run, in real time, which prints its figures.

use std::time::Duration;

use serde_json::json;
use tokio::time::interval;

use super::until_at_rest;
use crate::harness::{BYTES_PER_SECOND, Call, Server, config_file, serve, serve_nothing, silence};

const QUESTIONS: [&str; 3] =
    ["What is the capital of France?", "Can you name a colour?", "Why is it dark at night?"];
const TURN_SECONDS: usize = 10;
const PACKETS_PER_SECOND: usize = 10;

#[tokio::test]
async fn a_long_call_is_answered_to_its_end_and_leaves_memory_level() {
    let minutes = std::env::var("CALL_MINUTES").ok().map(|minutes| minutes.parse::<usize>().unwrap());
    // The short run fills its context and its history too.
    let config = config_file(if minutes.is_some() { "" } else { "thinker.context = 128\nlimits.items = 8" });
    let (server, mut turns) = (Server::start(serve(&["--config"]).arg(config.path())).await, Vec::new());
    for question in QUESTIONS {
        let mut turn = server.say(question).await;
        turn.resize(TURN_SECONDS * BYTES_PER_SECOND, 0);
        turns.push(turn);
    }
    let (mut call, count) =
        (Call::open(&server, json!({})).await, minutes.map_or(12, |minutes| minutes * 60 / TURN_SECONDS));
    let (mut clock, mut megabytes) =
        (interval(Duration::from_secs(1) / PACKETS_PER_SECOND as u32), Vec::new());
    for (number, turn) in (1..=count).zip(turns.iter().cycle()) {
        for packet in turn.chunks(BYTES_PER_SECOND / PACKETS_PER_SECOND) {
            if minutes.is_some() {
                clock.tick().await;
            }
            call.append(packet).await;
        }
        let reply = call.until("response.done").await;
        assert!(!reply.audio().is_empty(), "turn {number}: {}", reply.response());
        if number % (count / 6) == 0 {
            megabytes.extend(server.resident_megabytes().await);
            println!("{number} turns: {megabytes:?} MB");
        }
    }
    // The KV cache is still being touched for the first time until the context has filled.
    if let [_, _, settled, .., last] = megabytes[..] {
        assert!(last < settled + settled / 10, "{megabytes:?}");
    }
    call.hang_up().await;
    until_at_rest(&server).await;
}

#[tokio::test]
async fn buffered_audio_counts_against_the_memory_limit() {
    let limits = "body_bytes = 1024\nupload_bytes = 1024\naudio_seconds = 10\nheld_bytes = 2_000_000";
    let config = config_file(&format!("[limits]\n{limits}"));
    let server = Server::start(serve_nothing(&["--config"]).arg(config.path())).await;
    let mut call = Call::open(&server, json!({"turn_detection": null})).await;
    call.append(&silence(40.0)).await;
    call.assert_idle().await;
    assert!((600_000.0..700_000.0).contains(&server.metric("held_bytes").await));
    call.append_packets([&silence(20.0)[..]].into_iter()).await;
    assert_eq!(call.expect("error").await["error"]["code"], "too_many_bytes");
    call.send(json!({"type": "input_audio_buffer.clear"})).await;
    call.expect("input_audio_buffer.cleared").await;
    assert_eq!(server.metric("held_bytes").await, 0.0);
}
