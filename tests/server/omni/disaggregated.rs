//! The encoders in a process of their own.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::parity::{call, case, cases, chat, request};
use super::{checkpoint, serve_omni, start_as_reference};
use crate::harness::{Neighbour, Server, assert_fails_naming, assert_refused, json_of, serve};

fn is_encoders(tensor: &str) -> bool {
    tensor.starts_with("thinker.audio_tower.") || tensor.starts_with("thinker.visual.")
}

fn tier(folder: &Path) -> Command {
    serve_omni(folder, &["--encoder-only", "--precision", "f32"])
}

async fn answers(server: &Server) -> Vec<Value> {
    let mut answers = Vec::new();
    for case in cases() {
        let mut answer = json_of(server.chat(&request(case)).await).await;
        let audio = &mut answer["choices"][0]["message"]["audio"];
        answers.extend([audio["transcript"].take(), audio["data"].take()]);
    }
    answers
}

/// The padded backend fills each bucket's tail with NaN. The tier's checkpoint has nothing but the encoders.
#[tokio::test]
async fn a_replica_with_a_tier_answers_bit_for_bit_as_one_process_does() {
    let (whole, encoders) =
        (checkpoint::whole(), checkpoint::with_shapes(|name, shape| is_encoders(name).then_some(shape)));
    let settings = "[thinker]\nprefill_chunk = 512\n[cpu]\npadded = true";
    let alone = answers(&start_as_reference(whole.path(), settings, &[]).await).await;

    let tier = Neighbour::start(&mut tier(encoders.path())).await;
    let server = start_as_reference(whole.path(), settings, &["--encoder", &tier.url]).await;
    let padded = server.counter("padded_rows").await;
    assert!(answers(&server).await == alone);
    assert!(server.counter("padded_rows").await > padded, "every prompt was the size of a bucket");
    call(&server).await;
}

#[tokio::test]
async fn a_tier_that_goes_down_fails_only_the_turns_that_need_it_until_it_is_back() {
    let folder = checkpoint::whole();
    let first = Neighbour::start(&mut tier(folder.path())).await;
    let url = first.url.clone();
    drop(first);
    let server = start_as_reference(folder.path(), "", &["--encoder", &url]).await;
    let refusal = server.chat(&request(case("short_audio"))).await;
    assert_eq!(refusal.status(), 503);
    assert_eq!(
        refusal.json::<Value>().await.unwrap()["error"]["message"],
        "the encoder tier cannot be reached"
    );
    let proxied = server.post("/v1/chat/completions").header("antiphon-refuse-with", "503");
    assert_eq!(proxied.json(&request(case("short_audio"))).send().await.unwrap().status(), 502);
    chat(&server, case("realtime_first")).await;

    let (model, port) = (folder.path().to_str().unwrap(), url.rsplit_once(':').unwrap().1);
    let flags = ["serve", "--port", port, "--omni", model, "--encoder-only", "--precision", "f32"];
    let _second = Neighbour::start(&mut crate::harness::antiphon(&flags)).await;
    chat(&server, case("short_audio")).await;
    assert_refused(
        server.post("/v1/encoder/rows").send().await.unwrap(),
        404,
        "model_not_found",
        "--encoder-only",
    )
    .await;
}

#[tokio::test]
async fn a_tier_whose_weights_differ_by_one_bit_is_refused() {
    let (ours, theirs) =
        (checkpoint::whole(), checkpoint::with_shapes(|name, shape| is_encoders(name).then_some(shape)));
    let shard = theirs.path().join("model-00001-of-00003.safetensors");
    let mut bytes = std::fs::read(&shard).unwrap();
    *bytes.iter_mut().nth_back(1).unwrap() ^= 1;
    std::fs::write(shard, bytes).unwrap();
    let tier = Neighbour::start(&mut tier(theirs.path())).await;
    assert_fails_naming(&mut serve_omni(ours.path(), &["--encoder", &tier.url]), "from another model");
}

#[test]
fn a_tier_needs_a_model_with_encoders() {
    let llama = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reference/decoders/llama3");
    assert_fails_naming(&mut serve(&["--encoder-only", "--thinker", llama]), "no audio or vision encoder");
    assert_fails_naming(&mut serve(&["--encoder-only", "--thinker", "none"]), "such as --omni");
    assert_fails_naming(
        &mut serve(&["--encoder-only", "--encoder", "http://127.0.0.1:1"]),
        "takes no --encoder",
    );
}
