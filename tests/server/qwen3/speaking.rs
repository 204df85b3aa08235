//! What transformers saw, and what qwen-tts said, must come out of the routes.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Device, edit_config, expected, serve_stages, small, start_exact};
use crate::harness::{Call, Neighbour, Server, assert_refused, config_file, json_of, text};
use crate::omni::{assert_sounds_like, data_url};

async fn recite(server: &Server, speech: &Value) -> Vec<u8> {
    let mut request = speech.clone();
    (request["temperature"], request["waveform"]) = (0.into(), Value::Null);
    server.say_with(text(&speech["input"]), request).await
}

async fn assert_recited(server: &Server, speech: &Value) {
    assert_sounds_like(&recite(server, speech).await, &speech["waveform"], &speech["input"]);
}

/// A message's content, whose parts are of these two types.
fn content(case: &Value, [image, words]: [&str; 2]) -> Value {
    let picture = |file| json!({"type": image, "image_url": data_url(text(file))});
    let pictures = case["pictures"].as_array().unwrap().iter().map(picture);
    pictures.chain([json!({"type": words, "text": case["question"]})]).collect()
}

async fn ask(server: &Server, case: &Value) -> Value {
    let messages = json!([{"role": "user", "content": content(case, ["image_url", "text"])}]);
    json_of(server.chat(&json!({"messages": messages, "temperature": 0, "max_tokens": 5})).await).await
}

async fn assert_answered(server: &Server, case: &Value) {
    let answer = ask(server, case).await;
    assert_eq!(
        (&answer["choices"][0]["message"]["content"], &answer["usage"]["prompt_tokens"]),
        (&case["text"], &case["prompt_tokens"])
    );
}

/// The talker takes this reply's tokens one by one.
pub async fn assert_answered_in_a_call(server: &Server, case: &Value, speech: &Value) {
    let audio = json!({"output": {"voice": speech["voice"]}});
    let session = json!({"instructions": "", "temperature": 0, "max_output_tokens": 5, "audio": audio});
    let mut call = Call::open(server, session).await;
    let item =
        json!({"type": "message", "role": "user", "content": content(case, ["input_image", "input_text"])});
    call.send(json!({"type": "conversation.item.create", "item": item})).await;
    let reply = call.respond(json!({})).await;
    assert_eq!(reply.transcript(), speech["input"]);
    assert_sounds_like(&reply.audio(), &speech["waveform"], &speech["input"]);
}

async fn assert_all_match(device: Device, max_batch: usize) {
    let ([vl, tts], [seen, said]) = (["vl", "tts"].map(small), ["vl", "tts"].map(expected));
    let server = start_exact([None, Some(&vl), Some(&tts)], device, max_batch, "greedy = true").await;
    let (cases, mut scripts) = (seen["cases"].as_array().unwrap(), &said["scripts"].as_array().unwrap()[..]);
    assert!(
        [&said["reply"], &scripts[1]]
            .iter()
            .all(|long| long["waveform"]["length"].as_u64() > Some(72 * 1920))
    );
    // Emulation is slow.
    if device == Device::EmulatedGpu {
        scripts = &scripts[1..2];
    }
    let spoken = cases.iter().find(|case| case["text"] == said["reply"]["input"]).unwrap();
    let settled = || join_all(["graph_captures", "gpu_allocations"].map(|name| server.counter(name)));
    let when_ready = settled().await;
    tokio::join!(
        join_all(scripts.iter().map(|speech| assert_recited(&server, speech))),
        join_all(cases.iter().map(|case| assert_answered(&server, case))),
        assert_answered_in_a_call(&server, spoken, &said["reply"]),
    );
    assert!(when_ready[0] > 0 && settled().await == when_ready);
}

#[tokio::test]
async fn pictures_and_both_layouts_of_text_match_in_turn_and_together() {
    for max_batch in [1, 2, 5] {
        assert_all_match(Device::Cpu, max_batch).await;
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn pictures_and_both_layouts_of_text_match_on_the_emulated_gpu() {
    assert_all_match(Device::EmulatedGpu, 3).await;
}

#[tokio::test]
async fn a_small_picture_is_enlarged_as_the_processor_does() {
    let (vl, seen) = (small("vl"), expected("vl"));
    let (server, mut case) =
        (start_exact([None, Some(&vl), None], Device::Cpu, 1, "").await, seen["cases"][1].clone());
    case["pictures"] = json!(["small.png"]);
    let (tokens, markup) = (ask(&server, &case).await["usage"]["prompt_tokens"].as_u64().unwrap(), 2);
    assert_eq!(seen["small_picture_rows"], tokens - markup - case["prompt_tokens"].as_u64().unwrap());
}

#[tokio::test]
async fn speech_ends_at_its_end_code_but_not_in_its_first_two_frames() {
    for ending in expected("tts")["endings"].as_array().unwrap() {
        let tts = small("tts");
        edit_config(&tts, |config| {
            config["talker_config"]["codec_eos_token_id"] = ending["end_code"].clone()
        });
        let server = start_exact([None, None, Some(&tts)], Device::Cpu, 1, "").await;
        assert_recited(&server, &ending["speech"]).await;
    }
}

#[tokio::test]
async fn settings_stand_in_for_a_requests_directions_and_the_smaller_size_drops_instructions() {
    let (tts, mut speech) = (small("tts"), expected("tts")["scripts"][1].take());
    let settings = format!("language = \"de\"\ninstructions = {}", speech["instructions"].take());
    speech["language"].take();
    assert_recited(&start_exact([None, None, Some(&tts)], Device::Cpu, 1, &settings).await, &speech).await;

    edit_config(&tts, |config| config["tts_model_size"] = "0b6".into());
    speech = expected("tts")["scripts"][0].take();
    speech["instructions"] = "Whisper.".into();
    assert_recited(&start_exact([None, None, Some(&tts)], Device::Cpu, 1, "").await, &speech).await;
}

#[tokio::test]
async fn long_text_is_spoken_in_passages_and_requests_are_followed_or_refused() {
    let tts = small("tts");
    let server = start_exact([None, None, Some(&tts)], Device::Cpu, 2, "context = 256").await;
    let passages =
        ["Now look at the river and the bridge in the winter light of this island.", "Say what you are."];
    let say = async |input: &str| recite(&server, &json!({"input": input})).await;
    assert!(
        say(&format!("\n{}", passages.join(" "))).await
            == [say(passages[0]).await, say(passages[1]).await].concat()
    );

    assert!(
        say("<think>Which?</think>**Say** [what](https://example.com/a) you are. 😊").await
            == say(passages[1]).await
    );

    let sampled = |request: Value| server.say_with("a", request);
    let first = sampled(json!({"seed": 1})).await;
    assert!(
        first == sampled(json!({"seed": 1, "voice": "alloy", "temperature": 0.9, "language": "Auto"})).await
    );
    for change in
        [json!({"seed": 2}), json!({"seed": 1, "temperature": 0.2}), json!({"seed": 1, "voice": "serena"})]
    {
        assert!(first != sampled(change).await);
    }
    let voices = json_of(server.get("/v1/audio/voices").await).await;
    assert_eq!(
        (&voices["voices"], &voices["data"][1]["aliases"]),
        (&json!(["ryan", "dylan", "serena"]), &json!([]))
    );
    let refused = [
        ("language", json!("fr"), "de, en, zh"),
        ("instructions", json!("Slowly. ".repeat(40)), "the limit is 32"),
        ("temperature", json!(-1), "from 0 to 2"),
        ("speed", json!(2), "one pace"),
    ];
    for (key, value, culprit) in refused {
        assert_refused(
            server.speech(&json!({"input": "a", key: value})).await,
            400,
            "invalid_value",
            culprit,
        )
        .await;
    }
}

#[tokio::test]
async fn codes_and_pronunciations_are_respelled_and_an_unreadable_script_is_refused() {
    let tts = small("tts");
    let server = start_exact([None, None, Some(&tts)], Device::Cpu, 1, "pronunciations.lead = 'led'").await;
    let say = async |input: &str| recite(&server, &json!({"input": input})).await;
    for (written, spoken, is_same) in
        [("PIN 7305", "PIN 7 3 0 5", true), ("a lead", "a led", true), ("in 1987", "in 1 9 8 7", false)]
    {
        assert_eq!(say(written).await == say(spoken).await, is_same, "{written}");
    }
    assert!(!say("はい").await.is_empty());
    assert_refused(server.speech(&json!({"input": "مرحبا"})).await, 400, "invalid_value", "Arabic script")
        .await;
}

#[tokio::test]
async fn pictures_match_when_an_encoder_tier_sees_them() {
    let (vl, seen) = (small("vl"), expected("vl"));
    let config = config_file("precision = \"f32\"\n[thinker]\nimage_pixels = 65536");
    let serve = |flags: &[&str]| {
        let mut command = serve_stages([None, Some(vl.path()), None]);
        command.arg("--config").arg(config.path()).args(flags);
        command
    };
    let tier = Neighbour::start(&mut serve(&["--encoder-only"])).await;
    let server = Server::start(&mut serve(&["--encoder", &tier.url])).await;
    join_all(seen["cases"].as_array().unwrap().iter().map(|case| assert_answered(&server, case))).await;
}
