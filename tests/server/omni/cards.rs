//! The small checkpoint on emulated cards, in each precision and on two at once, and plans for it.

use std::path::Path;
use std::process::Command;

use futures_util::future::join_all;
use serde_json::json;

use super::checkpoint::{self, reference};
use super::{only_config, parity, read_json, serve_omni};
use crate::harness::{
    Call, Finished, Server, antiphon, assert_fails_naming, config_file, emulated, run, run_alone, samples_of,
};

/// Emulation is slow, so there are few buckets.
const SMALL: &str = "max_batch = 2\nmax_sessions = 2\nturns.model = 'none'\ntalker.greedy = true\nthinker.prefill_chunk = 80\n\
                     thinker.image_pixels = 65536";

async fn start(folder: &Path, flags: &[&str]) -> Server {
    let config = config_file(SMALL);
    let mut command = emulated(serve_omni(folder, flags).arg("--config").arg(config.path()));
    Server::start(command.env("EMULATED_GPU_COUNT", "2")).await
}

/// The text and the samples of the reply to four seconds of speech. Nothing may be made for it that start-up did not make.
async fn spoken_turn(server: &Server) -> (String, Vec<i16>) {
    let settled = || {
        join_all(["graph_captures", "gpu_allocations", "gpu_compilations"].map(|name| server.counter(name)))
    };
    let (when_ready, audio) = (settled().await, json!({"input": {"turn_detection": null}}));
    let mut call =
        Call::open(server, json!({"temperature": 0, "max_output_tokens": 1, "audio": audio})).await;
    call.append(&std::fs::read(reference("long.wav")).unwrap()[44..][..4 * 48_000]).await;
    call.send(json!({"type": "input_audio_buffer.commit"})).await;
    let reply = call.respond(json!({})).await;
    assert!(when_ready[0] > 0 && settled().await == when_ready);
    (reply.transcript(), samples_of(&reply.audio()))
}

#[tokio::test]
async fn a_turn_is_spoken_in_each_precision_with_samples_finer_than_bf16() {
    let (folder, mut replies) = (checkpoint::whole(), Vec::new());
    for precision in ["f32", "bf16", "fp8", "int4"] {
        let (text, samples) = spoken_turn(&start(folder.path(), &["--precision", precision]).await).await;
        // In bf16, those from a sixteenth of full scale up would all be multiples of 16, give or take the wire's rounding.
        let loud: Vec<_> =
            samples.iter().map(|sample| sample.unsigned_abs()).filter(|&size| size >= 2048).collect();
        let fine = loud.iter().filter(|&size| (2..=14).contains(&(size % 16))).count();
        assert!(
            !text.is_empty() && loud.len() > 100 && 2 * fine > loud.len(),
            "{precision}: {text:?}, {fine} of {}",
            loud.len()
        );
        replies.push(text);
    }
    assert_eq!(replies[0], replies[1]);
}

#[tokio::test]
async fn a_thinker_and_a_talker_on_two_cards_give_the_output_of_one() {
    let folder = checkpoint::whole();
    let alone = spoken_turn(&start(folder.path(), &["--precision", "int4"]).await).await;
    let apart = start(folder.path(), &["--precision", "int4", "--talker-device", "cuda:1"]).await;
    assert!(spoken_turn(&apart).await == alone);
}

#[tokio::test]
async fn a_card_and_the_cpu_together_match_transformers() {
    let folder = checkpoint::whole();
    let server = start(folder.path(), &["--precision", "f32", "--talker-device", "cpu"]).await;
    parity::chat(&server, parity::case("short_audio")).await;
    let mut missing = emulated(&serve_omni(folder.path(), &["--talker-device", "cuda:1"]));
    assert_fails_naming(
        missing.env("ANTIPHON_ASR_DEVICE", "cpu"),
        "talker.device \"cuda:1\" is not available: there is no GPU 1",
    );
}

fn plan(folder: &Path, flags: &[&str]) -> Command {
    let mut command = antiphon(&["plan", "--device", "cuda", "--omni"]);
    command.arg(folder).args(flags).env("HF_HUB_OFFLINE", "1");
    command
}

/// The number that follows `words`.
#[track_caller]
fn number_after(words: &str, text: &str) -> usize {
    let rest = text.split_once(words).unwrap_or_else(|| panic!("no {words:?} in {text}")).1;
    rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
}

/// Loads the same onto a card that does no work, and returns the log.
async fn load_idly(folder: &Path, flags: &[&str], memory: usize) -> Finished {
    let mut command = antiphon(&["bench", "--random-weights", "--streams", "1", "--callers", "0", "--omni"]);
    let mut command = emulated(command.arg(folder).args(flags).env("ANTIPHON_LOG", "info"));
    run_alone(command.env("EMULATED_GPU_IDLE", "1").env("EMULATED_GPU_MEMORY", memory.to_string())).await
}

/// The plan allows the runtime 1 GB, where the emulator's takes under 0.1.
async fn assert_planned_as_loaded(
    folder: &Path,
    flags: &[&str],
    memory: usize,
    token_bytes: usize,
) -> String {
    let planned =
        run(plan(folder, flags).args(["--memory", &memory.to_string()]).env("ANTIPHON_LOG", "info"));
    let loaded = load_idly(folder, flags, memory).await;
    assert!(planned.succeeded && loaded.succeeded, "{planned:?} {loaded:?}");
    let more = number_after("the thinker's cache holds ", &loaded.stderr)
        - number_after("The KV cache holds ", &planned.stdout);
    assert!((900_000_000..925_000_000).contains(&(more * token_bytes)), "{more} tokens more");
    let [by_plan, by_backend] =
        [&planned, &loaded].map(|run| number_after("one graph of at most ", &run.stderr));
    assert_eq!(by_plan, by_backend);
    planned.stdout
}

#[tokio::test]
async fn a_plan_from_the_config_alone_is_what_loading_takes() {
    let folder = only_config(&read_json(&reference("config.json")));
    let flags = ["--precision", "int4", "--max-sessions", "200"];
    let table = assert_planned_as_loaded(folder.path(), &flags, 3_000_000_000, 2560).await;
    assert!(
        ["end of turn", "talker", "thinker's KV cache", "The settings fit"]
            .iter()
            .all(|row| table.contains(row)),
        "{table}"
    );

    // The calls that it says fit have a whole context each, and one more would not.
    let most = number_after("a whole context each: ", &table);
    for calls in [most, most + 1] {
        let planned = run(&mut plan(
            folder.path(),
            &["--precision", "int4", "--memory", "3GB", "--max-sessions", &calls.to_string()],
        ));
        assert_eq!(number_after("which is ", &planned.stdout) >= 4096, calls == most, "{planned:?}");
    }
}

#[test]
fn a_plan_keeps_to_a_cache_and_slots_that_the_settings_fix() {
    let (folder, config) = (
        only_config(&read_json(&reference("config.json"))),
        config_file("thinker.cache_tokens = 100000\ntalker.slots = 2"),
    );
    let table = run(plan(folder.path(), &["--memory", "8GB", "--config"]).arg(config.path())).stdout;
    let figures =
        ["cache holds ", "a whole context each: ", "Only "].map(|words| number_after(words, &table));
    assert_eq!(figures, [100_000, 24, 2]);
}

#[test]
fn a_plan_that_does_not_fit_fails_with_the_numbers() {
    let folder = only_config(&read_json(&reference("config.json")));
    let cases = [
        (&["--memory", "1GB"][..], "and has 1.00 GB"),
        (&["--memory", "8GB,1GiB", "--talker-device", "cuda:1"], "fit: cuda:1 needs"),
        (&["--memory", "8GB,8GB"], "--memory has 2 sizes"),
        (&["--memory", "48"], "with its unit"),
        (&["--memory", "8GB", "--precision", "int8"], "int8 is for the CPU"),
    ];
    for (flags, culprit) in cases {
        assert_fails_naming(&mut plan(folder.path(), flags), culprit);
    }
}

#[test]
fn another_quantisation_is_refused_by_name_before_any_weight_is_looked_for() {
    let mut config = read_json(&reference("config.json"));
    config["quantization_config"] = json!({"quant_method": "auto-round", "bits": 4});
    let folder = only_config(&config);
    checkpoint::copy_files(&reference(""), folder.path());
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let mut pull = antiphon(&["pull", "--omni", folder.path().to_str().unwrap()]);
    for command in
        [&mut serve_omni(folder.path(), &[]), &mut plan(folder.path(), &["--memory", "8GB"]), &mut pull]
    {
        assert_fails_naming(command, "quantised with auto-round");
    }
}

#[tokio::test]
#[ignore = "needs QWEN3_CHECKPOINTS, a folder of the published configs and tensor lists"]
async fn the_published_model_holds_32_calls_on_48_gb_in_int4() {
    let folder =
        Path::new(&std::env::var_os("QWEN3_CHECKPOINTS").unwrap()).join("Qwen3-Omni-30B-A3B-Instruct");
    let flags = ["--profile", "qwen3-omni", "--precision", "int4"];
    let table = assert_planned_as_loaded(&folder, &flags, 48_000_000_000, 96 << 10).await;
    assert!(number_after("a whole context each: ", &table) >= 32, "{table}");
    assert_fails_naming(&mut plan(&folder, &["--profile", "qwen3-omni", "--memory", "48GB"]), "do not fit");
}
