//! Qwen3-ASR, Qwen3-TTS and Qwen3-VL on small checkpoints: see tests/reference/make_qwen3_*.py.

mod asr;
mod cloning;
mod speaking;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{
    Call, QUESTION, Server, assert_fails_naming, config_file, emulated, serve, silence, text,
};
use crate::omni::checkpoint::{self, copy_files, reference, write_weights};
use crate::omni::read_json;

const PIPER: &str = "en_US-ljspeech-medium";

fn expected(model: &str) -> Value {
    read_json(&reference(&format!("../qwen3/{model}/expected.json")))
}

/// All but the weights. They share Qwen3-Omni's tokenizer.
fn small_files(model: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for file in ["vocab.json", "merges.txt", "tokenizer_config.json", "chat_template.json"] {
        std::fs::copy(reference(file), folder.path().join(file)).unwrap();
    }
    copy_files(&reference(&format!("../qwen3/{model}")), folder.path());
    folder
}

fn small(model: &str) -> TempDir {
    let folder = small_files(model);
    for part in
        [folder.path(), &folder.path().join("speech_tokenizer")].into_iter().filter(|part| part.exists())
    {
        write_weights(part, |name, shape| Some((name.into(), shape)));
    }
    folder
}

fn edit_config(folder: &TempDir, edit: impl FnOnce(&mut Value)) {
    let path = folder.path().join("config.json");
    let mut config = read_json(&path);
    edit(&mut config);
    std::fs::write(path, config.to_string()).unwrap();
}

fn serve_stages([asr, thinker, talker]: [Option<&Path>; 3]) -> Command {
    let mut command = serve(&[]);
    for (flag, model) in [("--asr", asr), ("--thinker", thinker), ("--talker", talker)] {
        command.arg(flag).arg(model.unwrap_or(Path::new("none")));
    }
    command
}

#[derive(Clone, Copy, PartialEq)]
enum Device {
    /// It pads to buckets with NaN, and checks every replay.
    Cpu,
    EmulatedGpu,
}

/// In f32, with prompts cut in odd places.
async fn start_exact(
    stages: [Option<&TempDir>; 3],
    device: Device,
    max_batch: usize,
    talker: &str,
) -> Server {
    let config = config_file(&format!(
        "precision = \"f32\"\nmax_batch = {max_batch}\nmax_sessions = 8\n\
         [thinker]\nprefill_chunk = 110\ncache_tokens = 4096\nimage_pixels = 65536\n[cpu]\npadded = true\n[talker]\n{talker}"
    ));
    let mut command = serve_stages(stages.map(|folder| folder.map(TempDir::path)));
    command.arg("--config").arg(config.path());
    Server::start(&mut if device == Device::Cpu { command } else { emulated(&command) }).await
}

#[test]
fn a_variant_that_is_not_served_is_refused_by_name() {
    let cases = [
        ("tts", 2, "tts_model_type", json!("voice_design"), "VoiceDesign"),
        ("tts", 2, "tokenizer_type", json!("qwen3_tts_tokenizer_25hz"), "25hz"),
        ("asr", 0, "architectures", json!(["Qwen3ASRForTokenClassification"]), "ForcedAligner"),
        ("vl", 1, "model_type", json!("qwen3_vl_moe"), "qwen3_vl_moe"),
        ("tts", 0, "model_type", json!("qwen3_tts"), "whisper, qwen3_asr"),
        ("asr", 2, "model_type", json!("qwen3_asr"), "qwen3_tts, style_text_to_speech_2, Piper"),
    ];
    for (model, stage, key, value, culprit) in cases {
        let (folder, mut stages) = (small_files(model), [None; 3]);
        edit_config(&folder, |config| config[key] = value);
        stages[stage] = Some(folder.path());
        assert_fails_naming(&mut serve_stages(stages), culprit);
    }
}

#[tokio::test]
async fn a_call_works_with_each_kind_of_recogniser_and_talker() {
    let question = Server::usual().await.say(QUESTION).await;
    let ([asr, vl, tts], omni) = (["asr", "vl", "tts"].map(small), checkpoint::whole());
    let (whisper, piper) = (Path::new("openai/whisper-tiny"), Path::new(PIPER));
    let smollm = Path::new("HuggingFaceTB/SmolLM2-135M-Instruct");
    let cascades = [
        [asr.path(), vl.path(), tts.path()],
        [asr.path(), smollm, piper],
        [whisper, vl.path(), tts.path()],
        [asr.path(), omni.path(), tts.path()],
    ];
    for stages in cascades {
        let server = Server::start(&mut serve_stages(stages.map(Some))).await;
        let input = json!({"transcription": {"model": "gpt-4o-transcribe", "language": "en"}});
        let mut call = Call::open(&server, json!({"max_output_tokens": 4, "audio": {"input": input}})).await;
        call.append(&[&question[..], &silence(1.0)].concat()).await;
        let mut events = call.until("response.done").await;
        let heard = "conversation.item.input_audio_transcription.completed";
        if events.count(heard) == 0 {
            events.0.insert(0, call.until(heard).await.first(heard).clone());
        }
        let heard = text(&events.first(heard)["transcript"]);
        assert!(!heard.is_empty() && (heard == QUESTION) == (stages[0] == whisper), "{stages:?}: {heard}");
        assert!(events.audio().len() > 4800 && !events.transcript().is_empty(), "{stages:?}");
    }
}
