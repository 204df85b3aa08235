//! Calls that are dropped at random moments. `DROPS=10000` makes it the long run, which prints its figures.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;
use tokio::time::sleep;

use super::{speaking, until_at_rest};
use crate::harness::{Call, Events, Server, serve, silence};

const QUESTIONS: [&str; 4] = ["Name a colour.", "Name a city.", "What is a cat?", "Why is it dark?"];

/// No two callers' replies sound alike, and each is the same every time.
async fn asking(server: &Server, caller: usize) -> Call {
    let mut call = Call::open(server, json!({"seed": caller, "max_output_tokens": 5})).await;
    call.write(QUESTIONS[caller]).await;
    call.send(json!({"type": "response.create"})).await;
    call
}

/// Returns the audio that it got first. A third of the calls talk over their reply.
async fn dropped_call(server: &Server, caller: usize, words: &[u8], rng: &mut StdRng) -> Vec<u8> {
    let (mut call, mut events) = (asking(server, caller).await, Vec::new());
    let mut listen = async |call: &mut Call, count| {
        for _ in 0..count {
            let event = call.next().await;
            let is_last = event["type"] == "response.done";
            events.push(event);
            if is_last {
                break;
            }
        }
    };
    listen(&mut call, rng.random_range(0..10)).await;
    if rng.random_ratio(1, 3) {
        call.append(words).await;
    }
    sleep(Duration::from_millis(rng.random_range(0..150))).await;
    Events(events).audio()
}

#[tokio::test]
async fn dropped_calls_leave_nothing_behind_and_nobody_hears_another() {
    let drops = std::env::var("DROPS").map_or(40, |count| count.parse::<usize>().unwrap());
    let server = Server::start(&mut serve(&[])).await;
    let (words, mut alone) = ([server.say("No, wait.").await, silence(0.3)].concat(), Vec::new());
    for caller in 0..QUESTIONS.len() {
        alone.push(asking(&server, caller).await.until("response.done").await.audio());
    }
    let mut resident_megabytes = Vec::new();
    for round in 0..5 {
        let one_caller = async |caller: usize| {
            let (mut rng, mut heard) = (StdRng::seed_from_u64((round * QUESTIONS.len() + caller) as u64), 0);
            for _ in 0..drops / 5 / QUESTIONS.len() {
                let audio = dropped_call(&server, caller, &words, &mut rng).await;
                assert!(alone[caller].starts_with(&audio), "caller {caller} heard something else");
                heard += usize::from(!audio.is_empty());
            }
            heard
        };
        let heard: usize = join_all((0..QUESTIONS.len()).map(one_caller)).await.iter().sum();
        until_at_rest(&server).await;
        resident_megabytes.extend(server.resident_megabytes().await);
        println!("{} dropped, {heard} more with audio: {resident_megabytes:?} MB", drops / 5 * (round + 1));
    }
    // A short run is still touching its caches for the first time.
    if let [_, settled, .., last] = resident_megabytes[..] {
        assert!(drops < 1000 || last < settled + settled / 20);
    }
    assert!(server.metric("kv_pages{state=\"idle\"}").await <= 8.0);
    assert!(asking(&server, 0).await.until("response.done").await.audio() == alone[0]);
}

#[tokio::test]
async fn the_only_place_is_free_again_after_a_drop_whatever_its_caller_was_doing() {
    let server = Server::start(&mut serve(&["--max-sessions", "1"])).await;
    let turns = [server.say("And another thing.").await, silence(0.6)].concat().repeat(40);
    for is_flooding in [false, true] {
        let mut call = speaking(&server, 2000).await;
        if is_flooding {
            // One append, which the server will be at for a long time, reading nothing.
            call.append_packets([&turns[..]].into_iter()).await;
            call.until("input_audio_buffer.committed").await;
        }
        drop(call);
        let dropped = Instant::now();
        server.until_metric("calls", 0.0).await;
        Call::dial(&server, "", &[]).await.unwrap().hang_up().await;
        println!("the next caller was in and out after {:?}", dropped.elapsed());
    }
    until_at_rest(&server).await;
}
