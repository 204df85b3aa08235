//! The CUDA backend, on the emulator.

use std::process::Command;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::sync::OnceCell;

use crate::harness::{
    Call, QUESTION, QUESTION_FILE, Server, antiphon, assert_fails_naming, config_file, emulated, json_of,
    run, run_alone, samples_of, serve, text, upload,
};
use crate::omni::read_json;

/// Emulation is slow, so there are few buckets, and prompts are short but still take several chunks.
fn small_buckets() -> NamedTempFile {
    config_file("instructions = 'Be brief.'\n[thinker]\nprefill_chunk = 20")
}

fn thinker_alone(config: &NamedTempFile) -> Command {
    let mut command = serve(&["--asr", "none", "--talker", "none", "--max-batch", "2", "--config"]);
    emulated(command.arg(config.path()))
}

fn question(max_tokens: usize) -> Value {
    json!({"messages": [{"role": "user", "content": QUESTION}], "max_tokens": max_tokens})
}

#[tokio::test]
async fn check_passes_and_times_every_kernel() {
    let config = small_buckets();
    let mut command = antiphon(&["check", "--bench", "--max-batch", "9", "--config"]);
    let check = run_alone(emulated(command.arg(config.path())).env("EMULATED_GPU_CAPABILITY", "86")).await;
    assert!(check.succeeded, "{}{}", check.stdout, check.stderr);
    for expected in
        ["Emulated GPU in bf16", "capability 8.6", "NVRTC 13", "cuBLAS 13", "in f32", "attend, prefill"]
    {
        assert!(check.stdout.contains(expected), "{expected}: {}", check.stdout);
    }
}

#[tokio::test]
async fn check_passes_with_quantised_weights_and_writes_json() {
    let (config, json) = (small_buckets(), NamedTempFile::new().unwrap());
    for precision in ["int4", "fp8"] {
        let mut command = antiphon(&["check", "--precision", precision, "--max-batch", "2", "--config"]);
        let check = run_alone(&mut emulated(command.arg(config.path()).arg("--json").arg(json.path()))).await;
        assert!(check.succeeded, "{}{}", check.stdout, check.stderr);
        let first = &read_json(json.path())[0]["operations"][0];
        assert_eq!(
            (text(&first["name"]), text(&first["precision"]), &first["failures"]),
            ("load", precision, &json!([]))
        );
    }
}

#[tokio::test]
async fn kernel_sources_come_from_a_folder_and_a_wrong_kernel_fails_the_check() {
    let (config, folder) = (small_buckets(), tempfile::tempdir().unwrap());
    let source =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/cu/linear.cu")).unwrap();
    std::fs::write(folder.path().join("linear.cu"), source.replace("if (norm.gain)", "if (false)")).unwrap();
    let mut command = emulated(antiphon(&["check", "--max-batch", "1", "--config"]).arg(config.path()));
    let check = run_alone(command.env("ANTIPHON_KERNEL_SOURCES", folder.path())).await;
    let verdict =
        |name: &str| check.stdout.lines().find(|line| line.starts_with(name)).unwrap().ends_with("ok");
    assert!(!check.succeeded && verdict("linear ") && !verdict("normed_linear"), "{check:?}");
}

#[test]
fn check_fails_on_a_card_that_faults() {
    let config = small_buckets();
    let mut command = antiphon(&["check", "--precision", "f32", "--config"]);
    let mut command = emulated(command.arg(config.path()));
    assert_fails_naming(command.env("EMULATED_GPU_FAULT_AFTER", "0"), "cases differ");
}

#[derive(Debug, PartialEq)]
struct Turn {
    heard: String,
    said: String,
    samples: Vec<i16>,
}

/// Callers whose replies end at different steps. One speaks, one samples its reply, and the rest write.
async fn converse(server: &Server) -> Vec<Turn> {
    let turn = async |(tokens, text): (usize, Option<&str>)| {
        let (mut call, mut heard) =
            (Call::open(server, json!({"max_output_tokens": tokens})).await, String::new());
        match text {
            Some(text) => call.write(text).await,
            None => {
                heard = server.hear_file(std::fs::read(QUESTION_FILE).unwrap()).await;
                call.update(json!({"audio": {"input": {"turn_detection": null}}})).await;
                call.append(&server.say("Name a colour.").await).await;
                call.send(json!({"type": "input_audio_buffer.commit"})).await;
            }
        }
        let reply = call.respond(json!({})).await;
        let samples = samples_of(&reply.audio());
        Turn { heard, said: reply.transcript(), samples }
    };
    let sampled = async {
        let mut request = question(12);
        (request["temperature"], request["top_p"], request["seed"]) = (1.5.into(), 0.9.into(), 3.into());
        request["presence_penalty"] = 0.5.into();
        let said = json_of(server.chat(&request).await).await["choices"][0]["message"]["content"].to_string();
        Turn { heard: String::new(), said, samples: Vec::new() }
    };
    let calls = [(4, None), (2, Some("Hello there.")), (6, Some("Why is the sky blue?"))].map(turn);
    let (mut turns, sampled) = tokio::join!(join_all(calls), sampled);
    turns.push(sampled);
    turns
}

async fn assert_turns_are_the_cpus(max_batch: &str) {
    static ON_CPU: OnceCell<Vec<Turn>> = OnceCell::const_new();
    let config = small_buckets();
    let mut command = serve(&["--precision", "f32", "--max-batch", max_batch, "--config"]);
    command.arg(config.path());
    let mut on_gpu = emulated(&command);
    let expected = ON_CPU.get_or_init(async || converse(&Server::start(&mut command).await).await).await;
    assert_eq!(expected[0].heard, QUESTION);
    assert!(expected[..3].iter().all(|turn| turn.samples.iter().any(|&sample| sample > 1000)));

    let server = Server::start(&mut on_gpu).await;
    let settled = || {
        join_all(["graph_captures", "gpu_allocations", "gpu_compilations"].map(|name| server.counter(name)))
    };
    let (when_ready, padded_when_ready) = (settled().await, server.counter("padded_rows").await);
    for (actual, expected) in converse(&server).await.iter().zip(expected) {
        assert_eq!((&actual.heard, &actual.said), (&expected.heard, &expected.said));
        assert_eq!(actual.samples.len(), expected.samples.len());
        let apart = actual.samples.iter().zip(&expected.samples).map(|(a, e)| a.abs_diff(*e)).max();
        assert!(apart <= Some(2), "{:?} sounds different, by {apart:?} of 32,768", expected.said);
    }
    assert!(when_ready[0] > 0 && server.counter("padded_rows").await > padded_when_ready);
    assert_eq!(settled().await, when_ready);
}

#[tokio::test]
async fn turns_are_the_cpus_with_a_batch_limit_of_one() {
    assert_turns_are_the_cpus("1").await;
}

#[tokio::test]
async fn turns_are_the_cpus_with_a_batch_limit_of_two() {
    assert_turns_are_the_cpus("2").await;
}

#[tokio::test]
async fn turns_are_the_cpus_with_a_batch_limit_of_three() {
    assert_turns_are_the_cpus("3").await;
}

#[tokio::test]
async fn word_times_are_the_cpus() {
    let mut command =
        serve(&["--thinker", "none", "--talker", "none", "--precision", "f32", "--max-batch", "1"]);
    let mut times = Vec::new();
    for command in [&mut emulated(&command), &mut command] {
        let form = upload(std::fs::read(QUESTION_FILE).unwrap()).percent_encode_noop();
        let form = form.text("response_format", "verbose_json").text("timestamp_granularities[]", "word");
        times.push(json_of(Server::start(command).await.transcription(form).await).await["words"].take());
    }
    assert_eq!(times[0].as_array().unwrap().len(), 6);
    assert_eq!(times[0], times[1]);
}

#[tokio::test]
async fn a_step_in_bf16_is_one_copy_in_two_replays_and_one_wait() {
    let config = small_buckets();
    let server = Server::start(&mut thinker_alone(&config)).await;
    let counts = || {
        join_all(["gpu_uploads", "graph_replays", "gpu_synchronizations"].map(|name| server.counter(name)))
    };
    let answer = json_of(server.chat(&question(8)).await).await;
    assert!(answer["choices"][0]["message"]["content"].to_string().contains("Paris"), "{answer}");
    // The prompt is cached now, so every step draws a token.
    let before = counts().await;
    assert_eq!(json_of(server.chat(&question(5)).await).await["usage"]["completion_tokens"], 5);
    let steps: Vec<_> = counts().await.iter().zip(before).map(|(after, before)| after - before).collect();
    assert_eq!(steps, [5, 10, 5]);
}

#[tokio::test]
async fn a_batch_grows_and_shrinks_with_its_callers() {
    let config = small_buckets();
    // In bf16, another bucket's rounding can turn a near tie.
    let server = Server::start(thinker_alone(&config).args(["--precision", "f32"])).await;
    let ask = async |tokens| {
        let mut request = question(tokens);
        request["ignore_eos"] = true.into();
        json_of(server.chat(&request).await).await["choices"][0]["message"]["content"].take()
    };
    let (alone, steps) = (ask(40).await, || server.counter("gpu_synchronizations"));
    let before = steps().await;
    let late = async {
        while steps().await < before + 3 {}
        ask(8).await
    };
    let (long, short) = tokio::join!(ask(40), late);
    assert!(long == alone && text(&alone).starts_with(text(&short)), "{long} {short}");
    // The second caller's eight tokens rode on the first one's steps.
    assert!(steps().await - before < 48);
}

#[tokio::test]
async fn a_lost_card_fails_its_turn_and_ends_the_server() {
    let config = small_buckets();
    let mut server = Server::start(thinker_alone(&config).env("EMULATED_GPU_FAULT_AFTER", "12")).await;
    let (idle, mut call) = (Call::open(&server, json!({})).await, Call::open(&server, json!({})).await);
    call.write(QUESTION).await;
    call.send(json!({"type": "response.create"})).await;
    let (events, code, _) = call.until_closed().await;
    assert_eq!((events.count("response.done"), text(&events.response()["status"])), (1, "failed"));
    assert_eq!((code, idle.until_closed().await.1), (1011, 1011));
    let log = server.last_words();
    assert!(log.contains("error: the GPU is lost") && !log.contains("panicked"), "{log}");
    assert_eq!(server.exit_code(), Some(1));
}

#[tokio::test]
async fn a_model_that_does_not_fit_is_refused_with_the_numbers() {
    let config = small_buckets();
    for (bytes, culprit) in [
        ("300000000", "of 300.0 MB, and 269.0 MB are needed for the model's weights"),
        ("500000000", "needed for a KV cache of 4096 tokens"),
    ] {
        let refusal = run_alone(thinker_alone(&config).env("EMULATED_GPU_MEMORY", bytes)).await;
        assert!(!refusal.succeeded && refusal.stderr.contains(culprit), "{refusal:?}");
    }
}

#[test]
fn what_is_missing_stops_cuda_by_name_and_sends_auto_to_the_cpu() {
    for (variable, value, culprit) in [
        ("EMULATED_GPU_COUNT", "0", "finds no GPU"),
        ("EMULATED_GPU_CAPABILITY", "75", "8.0 (Ampere) or later"),
        ("EMULATED_GPU_WITHOUT", "nvrtc", "NVRTC (libnvrtc) is missing. Install"),
        ("EMULATED_GPU_WITHOUT", "cublas", "cuBLAS (libcublas) is missing. Install"),
    ] {
        // A toolkit on this machine's own library path would stand in for the missing one.
        let installed = Command::new("sh").args(["-c", "/sbin/ldconfig -p | grep -q lib$0", value]).status();
        if variable == "EMULATED_GPU_WITHOUT" && installed.unwrap().success() {
            continue;
        }
        let check = |device| {
            let mut command = emulated(&antiphon(&["check", "--max-batch", "1", "--device", device]));
            command.env(variable, value).env_remove("LD_LIBRARY_PATH");
            command
        };
        assert_fails_naming(&mut check("cuda"), culprit);
        let auto = run(&mut check("auto"));
        assert!(
            auto.succeeded && auto.stderr.contains(culprit) && auto.stdout.contains("the CPU"),
            "{auto:?}"
        );
        let warned = auto.stderr.lines().any(|line| line.contains("WARN") && line.contains(culprit));
        assert_eq!(warned, variable != "EMULATED_GPU_COUNT", "{auto:?}");
    }
}
