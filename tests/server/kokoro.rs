//! Kokoro as the talker, on its trained weights.

use serde_json::{Value, json};

use crate::harness::{BYTES_PER_SECOND, QUESTION, Server, assert_refused, json_of, serve, text, words};
use crate::rest::events_of;

/// The reference's three voices, each with one style for all lengths of phrase.
fn voices() -> tempfile::TempDir {
    let reference: Value = include_str!("../reference/kokoro.json").parse().unwrap();
    let folder = tempfile::tempdir().unwrap();
    for case in reference["cases"].as_array().unwrap() {
        let style = case["style"].as_array().unwrap().iter().map(|value| value.as_f64().unwrap() as f32);
        let row: Vec<u8> = style.flat_map(f32::to_le_bytes).collect();
        std::fs::write(folder.path().join(format!("{}.bin", text(&case["voice"]))), row.repeat(510)).unwrap();
    }
    folder
}

#[tokio::test]
async fn its_voices_and_their_blends_are_understood_and_words_have_times() {
    let (folder, model) = (voices(), "onnx-community/Kokoro-82M-v1.0-ONNX");
    let flags = ["--thinker", "none", "--talker", model, "--voices", folder.path().to_str().unwrap()];
    let server = Server::start(&mut serve(&flags)).await;
    let list = json_of(server.get("/v1/audio/voices").await).await;
    assert_eq!(list["voices"], json!(["af_heart", "am_michael", "bf_emma"]));

    let mut sounds = Vec::new();
    for voice in ["marin", "cedar", "emma", "af_heart(3)+am_michael(1)"] {
        let sound = server.say_with(QUESTION, json!({"voice": voice})).await;
        assert_eq!(words(&server.hear(&sound).await), words(QUESTION), "{voice}");
        assert!(!sounds.contains(&sound), "{voice}");
        sounds.push(sound);
    }
    let hurried = server.say_with(QUESTION, json!({"speed": 2})).await;
    assert!((0.4..0.7).contains(&(hurried.len() as f32 / sounds[0].len() as f32)));

    let mut request = json!({"input": "Yes, $25 today.", "response_format": "pcm", "timestamps": true});
    assert_refused(server.speech(&request).await, 400, "invalid_value", "sse").await;
    request["stream_format"] = "sse".into();
    let events = events_of(server.speech(&request).await).await;
    let timed: Vec<_> = events.iter().filter(|event| event["type"] == "speech.text.delta").collect();
    let texts: Vec<_> = timed.iter().map(|event| text(&event["text"]).trim()).collect();
    assert_eq!(texts, ["Yes,", "$25", "today."]);
    let ends: Vec<_> = timed.iter().map(|event| event["end"].as_f64().unwrap()).collect();
    assert!((0.2..0.7).contains(&ends[0]) && (0.8..1.8).contains(&(ends[1] - ends[0])), "{ends:?}");
    let whole = server.say("Yes, $25 today.").await.len() as f64 / BYTES_PER_SECOND as f64;
    assert!((0.1..0.6).contains(&(whole - ends[2])), "{ends:?} in {whole} s");
}
