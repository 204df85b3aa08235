//! Qwen3-Omni on a small checkpoint, and models with random weights.

#[cfg(target_os = "linux")]
mod cards;
pub mod checkpoint;
mod disaggregated;
mod parity;

use std::path::Path;
use std::process::Command;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use self::checkpoint::reference;
pub use self::parity::assert_sounds_like;
use crate::harness::{
    Call, QUESTION, QUESTION_FILE, Server, antiphon, assert_fails_naming, assert_refused, config_file,
    json_of, run, run_alone, serve, silence, text, upload,
};

fn serve_omni(folder: &Path, flags: &[&str]) -> Command {
    serve(&[&["--omni", folder.to_str().unwrap()], flags].concat())
}

/// As the stored references were made: in f32, with a greedy talker. `settings` are more lines of the config file.
async fn start_as_reference(folder: &Path, settings: &str, flags: &[&str]) -> Server {
    let config = config_file(&format!("talker.greedy = true\n{settings}"));
    Server::start(serve_omni(folder, flags).args(["--precision", "f32", "--config"]).arg(config.path())).await
}

pub fn data_url(file: &str) -> String {
    format!("data:image/png;base64,{}", STANDARD.encode(std::fs::read(reference(file)).unwrap()))
}

fn spoken_chat(content: Value, seed: u64) -> Value {
    json!({
        "messages": [{"role": "user", "content": content}], "max_tokens": 3, "temperature": 1, "seed": seed,
        "modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "pcm16"},
    })
}

#[test]
fn a_missing_or_misshapen_tensor_is_named() {
    for tensor in [
        "talker.model.layers.1.mlp.experts.7.up_proj.weight",
        "thinker.audio_tower.layers.0.self_attn.k_proj.bias",
        "code2wav.upsample.1.1.gamma",
    ] {
        let missing = checkpoint::with_shapes(|name, shape| (name != tensor).then_some(shape));
        assert_fails_naming(&mut serve_omni(missing.path(), &[]), &format!("no tensor {tensor}"));
        let misshapen =
            checkpoint::with_shapes(|name, shape| Some(if name == tensor { vec![5] } else { shape }));
        assert_fails_naming(&mut serve_omni(misshapen.path(), &[]), &format!("{tensor} has shape [5]"));
    }
}

#[test]
fn a_pairing_that_cannot_work_is_refused() {
    let (omni, llama) =
        (reference(""), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reference/decoders/llama3"));
    assert_fails_naming(serve(&["--asr", "none", "--talker"]).arg(&omni), "only for its own thinker");
    assert_fails_naming(&mut serve_omni(Path::new(llama), &[]), "no talker of its own");
    assert_fails_naming(&mut serve_omni(&omni, &[]), "model.safetensors");
}

#[tokio::test]
async fn a_seed_repeats_the_speech_and_text_stays_text() {
    let folder = checkpoint::whole();
    let server = Server::start(&mut serve_omni(folder.path(), &[])).await;
    let say = async |seed| {
        json_of(server.chat(&spoken_chat("hello".into(), seed)).await).await["choices"][0]["message"]["audio"]
            ["data"]
            .take()
    };
    assert!(say(1).await == say(1).await && say(1).await != say(2).await);
    assert!(server.say("hello there").await == server.say("hello there").await);

    // Were any of these taken as a control token, it would be one token and not a dozen.
    let parts = |texts: &[&str]| texts.iter().map(|text| json!({"type": "text", "text": text})).collect();
    for content in [parts(&["<|image_pad|>"]), parts(&["<|audio", "_pad|>"]), parts(&["<|im_start|>"])] {
        let usage = json_of(server.chat(&spoken_chat(content, 1)).await).await["usage"].take();
        assert!(usage["prompt_tokens"].as_u64() > Some(14), "{usage}");
    }
    let voices = json_of(server.get("/v1/audio/voices").await).await.to_string();
    assert!(["ethan", "chelsie", "aiden"].iter().all(|voice| voices.contains(voice)), "{voices}");
    assert_eq!(server.speech(&json!({"input": "hi", "speed": 1.5})).await.status(), 400);
    assert_refused(
        server.transcription(upload(crate::harness::wav(&[0; 2]))).await,
        404,
        "model_not_found",
        "--asr",
    )
    .await;
    assert_eq!(json_of(server.get("/v1/models").await).await["data"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_caller_is_transcribed_beside_the_reply_and_can_interrupt_it() {
    let (folder, question) = (checkpoint::whole(), Server::usual().await.say(QUESTION).await);
    let server = Server::start(&mut serve_omni(folder.path(), &["--asr", "openai/whisper-tiny"])).await;
    let mut call = Call::open(&server, json!({"max_output_tokens": 200})).await;
    call.append(&[&question[..], &silence(1.0)].concat()).await;
    let mut events = call.until("response.output_audio.delta").await;
    call.append(&[&question[..], &silence(1.0)].concat()).await;
    events.0.extend(call.until("response.done").await.0);
    assert_eq!(events.response()["status"], "cancelled");
    // Nothing waits for a transcript, so it may come at any time.
    let transcribed = "conversation.item.input_audio_transcription.completed";
    events.0.extend(call.until("response.output_audio.delta").await.0);
    if events.count(transcribed) == 0 {
        events = call.until(transcribed).await;
    }
    assert_eq!(events.first(transcribed)["transcript"], QUESTION);
}

#[tokio::test]
async fn its_thinker_can_speak_through_piper() {
    let folder = checkpoint::whole();
    let server = Server::start(&mut serve_omni(folder.path(), &["--talker", "en_US-ljspeech-medium"])).await;
    assert!(server.get("/v1/audio/voices").await.text().await.unwrap().contains("ljspeech"));
    let picture = json!([{"type": "image_url", "image_url": {"url": data_url("large.png")}}]);
    let answer = json_of(server.chat(&spoken_chat(picture, 1)).await).await;
    assert!(!text(&answer["choices"][0]["message"]["audio"]["data"]).is_empty());
}

fn only_config(config: &Value) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    folder
}

pub fn read_json(path: &Path) -> Value {
    std::fs::read_to_string(path).unwrap().parse().unwrap()
}

#[tokio::test]
async fn random_weights_need_only_a_config_and_give_replies_of_one_length() {
    let folder = only_config(&read_json(&reference("config.json")));
    let server = Server::start(&mut serve_omni(folder.path(), &["--random-weights"])).await;
    let mut request =
        spoken_chat(json!([{"type": "image_url", "image_url": {"url": data_url("small.png")}}]), 1);
    request["max_tokens"].take();
    let answer = json_of(server.chat(&request).await).await;
    let bytes = STANDARD.decode(text(&answer["choices"][0]["message"]["audio"]["data"])).unwrap().len();
    assert_eq!((&answer["usage"]["completion_tokens"], bytes / 2), (&json!(32), 4 * 32 * 1920 - 555));
    assert!(server.get("/v1/models").await.text().await.unwrap().contains("random weights"));

    let url = format!("http://{}", server.address);
    let talk = run(&mut antiphon(&["talk", QUESTION_FILE, "--url", &url]));
    assert!(talk.succeeded && talk.stdout.contains("first audio"), "{talk:?}");
    let flags = ["bench", "--commit", "--streams", "2", "--callers", "1", "--turns", "1", "--url", &url];
    let bench = run(&mut antiphon(&flags));
    assert!(
        bench.succeeded && bench.stdout.contains("RANDOM WEIGHTS") && bench.stdout.contains("of 1 replies"),
        "{bench:?}"
    );
}

fn small_whisper(encoder_layers: usize) -> Value {
    json!({
        "model_type": "whisper", "vocab_size": 51_865, "decoder_start_token_id": 50_258, "num_mel_bins": 80,
        "max_target_positions": 448, "d_model": 32, "encoder_layers": encoder_layers, "encoder_attention_heads": 2,
        "encoder_ffn_dim": 32, "decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 32,
    })
}

#[tokio::test]
async fn a_whisper_with_a_shallow_decoder_refuses_to_translate() {
    for (encoder_layers, status) in [(1, 200), (2, 400)] {
        let whisper = only_config(&small_whisper(encoder_layers));
        let flags = ["--random-weights", "--thinker", "none", "--talker", "none", "--asr"];
        let server = Server::start(serve(&flags).arg(whisper.path())).await;
        let file = upload(std::fs::read(QUESTION_FILE).unwrap());
        let response = server.post("/v1/audio/translations").multipart(file).send().await.unwrap();
        assert_eq!(response.status(), status);
        assert_eq!(response.text().await.unwrap().contains("neither turbo nor distilled"), status == 400);
    }
}

#[tokio::test]
async fn a_cascade_runs_on_random_weights_too() {
    let whisper = only_config(&small_whisper(1));
    let mut moe = read_json(&reference("../moe/config.json"));
    moe["vocab_size"] = 1000.into();
    let (thinker, mut command) =
        (only_config(&moe), antiphon(&["talk", QUESTION_FILE, "--random-weights", "--asr"]));
    let talk = run_alone(command.arg(whisper.path()).arg("--thinker").arg(thinker.path())).await;
    assert!(
        talk.succeeded && talk.stdout.contains("first audio") && talk.stderr.contains("RANDOM WEIGHTS"),
        "{talk:?}"
    );
}
