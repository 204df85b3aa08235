//! What transformers gave for the small checkpoint must come out of the routes, on either backend.

use std::sync::LazyLock;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::checkpoint::{self, reference};
use super::{data_url, serve_omni, start_as_reference};
use crate::harness::{Call, Server, chunks_of, config_file, emulated, json_of, samples_of, text, wav};

static EXPECTED: LazyLock<Value> =
    LazyLock::new(|| std::fs::read_to_string(reference("expected.json")).unwrap().parse().unwrap());

pub fn cases() -> &'static [Value] {
    EXPECTED["cases"].as_array().unwrap()
}

pub fn case(name: &str) -> &'static Value {
    cases().iter().find(|case| case["name"] == name).unwrap()
}

fn count(list: &Value) -> usize {
    list.as_array().unwrap().len()
}

#[track_caller]
fn assert_answered(case: &Value, transcript: &str, pcm: &[u8]) {
    assert_eq!(transcript, text(&case["text"]), "{}", case["name"]);
    assert_sounds_like(pcm, &case["waveform"], &case["name"]);
}

#[track_caller]
pub fn assert_sounds_like(pcm: &[u8], waveform: &Value, name: &Value) {
    let samples = samples_of(pcm);
    assert_eq!(waveform["length"], samples.len(), "{name}");
    for (sample, expected) in samples.iter().step_by(211).zip(waveform["every_211th"].as_array().unwrap()) {
        let apart = f64::from(*sample) / 32_768.0 - expected.as_f64().unwrap();
        assert!(apart.abs() < 1.5e-4, "{name} sounds different, by {apart}");
    }
}

fn audio_part(file: &[u8]) -> Value {
    json!({"type": "input_audio", "input_audio": {"data": STANDARD.encode(file), "format": "wav"}})
}

pub fn request(case: &Value) -> Value {
    let mut messages = case["messages"].clone();
    let parts =
        messages.as_array_mut().unwrap().iter_mut().filter_map(|message| message["content"].as_array_mut());
    for part in parts.flatten() {
        match text(&part["type"]) {
            "audio" => *part = audio_part(&std::fs::read(reference(text(&part["audio"]))).unwrap()),
            "image" => {
                *part = json!({"type": "image_url", "image_url": {"url": data_url(text(&part["image"]))}})
            }
            _ => {}
        }
    }
    json!({
        "messages": messages, "temperature": 0, "max_tokens": count(&case["reply"]),
        "modalities": ["text", "audio"], "audio": {"voice": case["voice"], "format": "pcm16"},
    })
}

/// Returns the usage.
pub async fn chat(server: &Server, case: &Value) -> Value {
    let mut answer = json_of(server.chat(&request(case)).await).await;
    let audio = &answer["choices"][0]["message"]["audio"];
    assert_answered(case, text(&audio["transcript"]), &STANDARD.decode(text(&audio["data"])).unwrap());
    assert_eq!(answer["usage"]["prompt_tokens"], count(&case["prompt"]));
    answer["usage"].take()
}

async fn stream(server: &Server, case: &Value) {
    let mut request = request(case);
    request["stream"] = true.into();
    let chunks = chunks_of(server.chat(&request).await).await;
    let parts = |key: &'static str| {
        chunks.iter().filter_map(move |chunk| chunk["choices"][0]["delta"]["audio"][key].as_str())
    };
    let pcm: Vec<_> = parts("data").flat_map(|data| STANDARD.decode(data).unwrap()).collect();
    assert_answered(case, &parts("transcript").collect::<String>(), &pcm);
}

async fn open_call(server: &Server, instructions: &str) -> Call {
    let audio = json!({"input": {"turn_detection": null}, "output": {"voice": "chelsie"}});
    Call::open(
        server,
        json!({"instructions": instructions, "temperature": 0, "max_output_tokens": 2, "audio": audio}),
    )
    .await
}

/// Two turns, of which the second has a picture and finds the first in the cache.
pub async fn call(server: &Server) {
    let (first, second) = (case("realtime_first"), case("realtime_second"));
    let mut call = open_call(server, text(&first["messages"][0]["content"])).await;
    call.write(text(&first["messages"][1]["content"][0]["text"])).await;
    let reply = call.respond(json!({})).await;
    assert_answered(first, &reply.transcript(), &reply.audio());
    // The first chunk is one frame, less what the vocoder drops at its start.
    assert_eq!(
        STANDARD.decode(reply.deltas("response.output_audio.delta").next().unwrap()).unwrap().len(),
        2 * 1365
    );

    let words = &second["messages"][3]["content"][0]["text"];
    let content = json!([{"type": "input_text", "text": words}, {"type": "input_image", "image_url": data_url("image.png")}]);
    call.send(json!({"type": "conversation.item.create", "item": {"type": "message", "role": "user", "content": content}})).await;
    let reply = call.respond(json!({})).await;
    assert_answered(second, &reply.transcript(), &reply.audio());
    let usage = &reply.response()["usage"];
    assert!(
        usage["input_token_details"]["cached_tokens"].as_u64() >= Some(count(&first["prompt"]) as u64),
        "{usage}"
    );
}

async fn assert_matches_three_at_once(max_batch: &str, on_gpu: bool) {
    let (folder, config) = (
        checkpoint::whole(),
        config_file("talker.greedy = true\n[thinker]\nprefill_chunk = 40\n[cpu]\npadded = true"),
    );
    let mut command =
        serve_omni(folder.path(), &["--precision", "f32", "--max-batch", max_batch, "--config"]);
    command.arg(config.path());
    let server = Server::start(&mut if on_gpu { emulated(&command) } else { command }).await;
    let settled = || join_all(["graph_captures", "gpu_allocations"].map(|name| server.counter(name)));
    let when_ready = settled().await;

    // Emulation is slow, so there the limits share out the cases.
    let limit: usize = max_batch.parse().unwrap();
    let own = |offset: usize| {
        cases()[..9]
            .iter()
            .skip(if on_gpu { limit - 1 } else { 0 })
            .step_by(if on_gpu { 3 } else { 1 })
            .skip(offset)
            .step_by(2)
    };
    let (whole, streamed) = (
        async {
            for case in own(0) {
                chat(&server, case).await;
            }
        },
        async {
            for case in own(1) {
                stream(&server, case).await
            }
        },
    );
    tokio::join!(whole, streamed, call(&server));
    chat(&server, case("ends_itself")).await;
    assert!(when_ready[0] > 0 && settled().await == when_ready);
}

#[tokio::test]
async fn three_at_once_match_on_the_cpu_at_each_limit() {
    for max_batch in ["1", "2", "3"] {
        assert_matches_three_at_once(max_batch, false).await;
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn three_at_once_match_on_the_emulated_gpu_at_each_limit() {
    for max_batch in ["1", "2", "3"] {
        assert_matches_three_at_once(max_batch, true).await;
    }
}

#[tokio::test]
async fn every_case_matches_alone_and_again_from_the_cache() {
    let folder = checkpoint::whole();
    let server = start_as_reference(folder.path(), "", &[]).await;
    call(&server).await;
    for case in cases() {
        stream(&server, case).await;
        let cached = chat(&server, case).await["prompt_tokens_details"]["cached_tokens"].take();
        assert_eq!(cached, (count(&case["prompt"]) - 1) / 16 * 16, "{}", case["name"]);
    }
}

#[tokio::test]
async fn a_copy_that_has_lost_its_chat_template_answers_the_same() {
    let folder = checkpoint::whole();
    std::fs::remove_file(folder.path().join("chat_template.json")).unwrap();
    let server = start_as_reference(folder.path(), "", &[]).await;
    for case in cases() {
        chat(&server, case).await;
    }
}

/// The wire is at 24 kHz, where the reference has no values. The chat route is held to it at 16.
#[tokio::test]
async fn a_spoken_turn_is_answered_as_the_same_recording_is_in_chat() {
    let folder = checkpoint::whole();
    let server = start_as_reference(folder.path(), "", &[]).await;
    let long = std::fs::read(reference("long.wav")).unwrap();
    let pcm = long[44..].repeat(2)[..9 * 48_000].to_vec();
    let mut call = open_call(&server, "").await;
    call.append(&pcm).await;
    call.send(json!({"type": "input_audio_buffer.commit"})).await;
    let reply = call.respond(json!({})).await;

    let mut request = request(case("short_audio"));
    request["messages"][0]["content"][0] = audio_part(&wav(&pcm));
    let answer = json_of(server.chat(&request).await).await;
    let audio = &answer["choices"][0]["message"]["audio"];
    assert_eq!(
        (&reply.response()["usage"]["input_tokens"], &*reply.transcript()),
        (&answer["usage"]["prompt_tokens"], text(&audio["transcript"]))
    );
    assert!(reply.audio() == STANDARD.decode(text(&audio["data"])).unwrap());
}

#[tokio::test]
async fn by_default_both_halves_sample_and_temperature_zero_only_fixes_the_talkers_seed() {
    let (folder, case) = (checkpoint::whole(), &cases()[0]);
    let server = Server::start(&mut serve_omni(folder.path(), &["--precision", "f32"])).await;
    let reply = async |changes: Value| {
        let mut request = request(case);
        changes.as_object().unwrap().iter().for_each(|(key, value)| request[key] = value.clone());
        json_of(server.chat(&request).await).await["choices"][0]["message"]["audio"].take()
    };
    let [first, again, reseeded] =
        [reply(json!({})).await, reply(json!({})).await, reply(json!({"seed": 5})).await];
    assert!(first["data"] == again["data"] && first["data"] != reseeded["data"]);
    assert_eq!([&first["transcript"], &reseeded["transcript"]], [&case["text"]; 2]);
    let by_default = reply(json!({"temperature": null, "seed": 5})).await;
    assert_ne!(by_default["transcript"], case["text"]);
    assert_eq!(
        by_default["transcript"],
        reply(json!({"temperature": 0.6, "top_p": 0.95, "seed": 5})).await["transcript"]
    );
}
