//! Barge-in, backchannels, cancellation and truncation.

use std::f32::consts::TAU;

use antiphon_actors::to_pcm16;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;

use super::{SPOKEN_REPLY, TRANSCRIBED};
use crate::harness::{BYTES_PER_SECOND, Call, Events, QUESTION, Server, silence, text, words};

/// A call whose reply has begun to play. A reply is paced to its playback, so a slow voice keeps it open.
async fn call_in_mid_reply(server: &Server) -> Call {
    let mut call = Call::open(server, json!({})).await;
    call.write("Tell me a long story about a dragon.").await;
    let response = json!({"instructions": "", "max_output_tokens": 200, "audio": {"output": {"speed": 0.5}}});
    call.send(json!({"type": "response.create", "response": response})).await;
    call.until("response.output_audio.delta").await;
    call
}

/// 150 ms of a low voice and breath, dying away.
fn cough() -> Vec<u8> {
    let mut random = StdRng::seed_from_u64(1);
    let sample = |index: u16| {
        let time = f32::from(index) / 24_000.0;
        ((time * 140.0).fract() - 0.5 + random.random_range(-0.4..0.4)) * (-time * 12.0).exp()
    };
    to_pcm16(&(0..3600).map(sample).collect::<Vec<_>>())
}

/// Two hummed syllables, the second rising. The talker cannot say "mhmm": it spells it.
fn hummed_backchannel() -> Vec<u8> {
    let mut phase = 0.0;
    let sample = |index: u16| {
        let progress = f32::from(index) / 12_000.0;
        phase += TAU * (130.0 + 80.0 * (progress - 0.5).max(0.0)) / 24_000.0;
        let harmonics = (1..16u8).map(f32::from).map(|harmonic| (harmonic * phase).sin() / harmonic.powi(2));
        0.2 * (progress * TAU).sin().abs().sqrt() * harmonics.sum::<f32>()
    };
    to_pcm16(&(0..12_000).map(sample).collect::<Vec<_>>())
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
async fn a_barge_in_ends_the_reply_and_is_answered_in_its_place() {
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
async fn backchannels_do_not_end_a_reply_and_stop_does() {
    let server = Server::usual().await;
    let (okay, stop) = (server.say("Okay.").await, server.say("Stop.").await);
    let mut call = call_in_mid_reply(&server).await;
    call.append(&[hummed_backchannel(), silence(1.0), okay, silence(1.0)].concat()).await;
    let mut played_bytes = 0;
    while played_bytes < 6 * BYTES_PER_SECOND {
        let events = call.until("response.output_audio.delta").await;
        assert_eq!(events.order(), ["deltas"]);
        played_bytes += events.audio().len();
    }

    // Less silence than ends a turn: the word alone is enough.
    call.append(&[stop, silence(0.25)].concat()).await;
    assert_cancelled(&call.until("response.done").await, "turn_detected");
}

#[tokio::test]
async fn a_cough_just_after_a_question_leaves_it_answered_once() {
    let server = Server::usual().await;
    let question = server.say(QUESTION).await;
    for gap in [0.2, 0.7] {
        let mut call = Call::open(&server, json!({})).await;
        call.append(&[question.clone(), silence(gap), cough(), silence(1.0)].concat()).await;
        let events = call.until("response.done").await;
        assert_eq!(events.response()["status"], "completed", "after {gap} s");
        assert!(events.transcript().contains("Paris"), "{}", events.transcript());
        assert_eq!(call.catch_up().await.count("response.created"), 0);
    }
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

    let (mut kept, length_ms) = (Vec::new(), reply.audio().len() * 1000 / BYTES_PER_SECOND);
    for played_ms in [length_ms + 100, length_ms + 60_000, 1000] {
        let kind = "conversation.item.truncate";
        call.send(json!({"type": kind, "item_id": item, "content_index": 0, "audio_end_ms": played_ms}))
            .await;
        call.expect("conversation.item.truncated").await;
        call.send(json!({"type": "conversation.item.retrieve", "item_id": item})).await;
        let retrieved = call.expect("conversation.item.retrieved").await;
        kept.push(text(&retrieved["item"]["content"][0]["transcript"]).to_owned());
    }
    assert_eq!(kept[..2], [&*whole; 2]);
    assert!(whole.starts_with(&format!("{} ", kept[2])), "{kept:?}");
}
