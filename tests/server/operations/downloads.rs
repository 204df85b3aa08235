//! Models that are pulled from a hub that fails, into a cache that is shared, damaged or another program's.
//! `HUB_ROUNDS=100` makes the long run of two servers against random faults.

use std::path::Path;
use std::process::Command;
use std::sync::mpsc::channel;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::hub::{Fault, Files, Hub, commit_id, etag, files_in};
use crate::harness::{PATIENCE, Process, Server, antiphon, assert_fails_naming, run, serve_nothing};

const WEIGHTS: &str = "model.safetensors";
const NEEDED: [&str; 3] = ["config.json", "tokenizer_config.json", WEIGHTS];

/// A model that `pull` takes and nothing loads. Each version differs in every file.
fn unloadable(version: usize) -> Files {
    let config = format!(r#"{{"model_type": "llama", "version": {version}}}"#);
    let weights = (0..100_000).map(|byte| (byte % 251 + version) as u8).collect();
    NEEDED
        .map(String::from)
        .into_iter()
        .zip([config.into(), format!("[{version}]").into(), weights])
        .collect()
}

fn pull(hub: &Hub, model: &str) -> Command {
    let mut command = antiphon(&["pull", "--asr", "none", "--talker", "none", "--thinker", model]);
    hub.serving(&mut command);
    command
}

#[track_caller]
fn assert_succeeds(command: &mut Command) {
    let finished = run(command);
    assert!(finished.succeeded, "{finished:?}");
}

/// The first requests for the weights' content meet these.
fn strike(hub: &Hub, faults: &[Fault]) {
    let mut faults = Vec::from(faults).into_iter();
    hub.state().fault =
        Box::new(move |name, is_content| (is_content && name == WEIGHTS).then(|| faults.next())?);
}

#[test]
fn a_download_gets_past_each_fault_and_resumes_where_it_can() {
    use Fault::*;
    // The faults, and how many times over the weights are then sent.
    let cases: [(&[Fault], f64); 5] = [
        (&[Cut; 9], 1.0),
        (&[Stall], 1.0),
        (&[Cut, IgnoresRange], 1.5),
        (&[Cut, Corrupt], 2.0),
        (&[Page(503), Page(200), Page(429)], 2.0),
    ];
    for (faults, times) in cases {
        let hub = Hub::start(vec![unloadable(0)]);
        strike(&hub, faults);
        assert_succeeds(&mut pull(&hub, "some/model"));
        assert!(hub.has_whole(0, &NEEDED), "{faults:?}");
        assert!(hub.state().bytes_sent as f64 <= times * 101_000.0, "{faults:?}: {}", hub.state().bytes_sent);
    }
}

#[test]
fn an_error_page_is_never_a_model() {
    let hub = Hub::start(vec![unloadable(0)]);
    strike(&hub, &[Fault::Page(503); 7]);
    assert_fails_naming(
        &mut pull(&hub, "some/model"),
        "cannot download model.safetensors in 7 tries: the hub answered 503",
    );
    assert_fails_naming(
        pull(&hub, "some/model").env("HF_HUB_OFFLINE", "1"),
        "model.safetensors is not cached",
    );
    assert_succeeds(&mut pull(&hub, "some/model"));
    assert!(hub.has_whole(0, &NEEDED));
}

#[test]
fn a_download_that_was_killed_is_resumed_by_a_process_that_waited_for_it() {
    let (hub, (report, stalled)) = (Hub::start(vec![unloadable(0)]), channel());
    let mut report = Some(report);
    hub.state().fault = Box::new(move |name, is_content| {
        report.take_if(|_| is_content && name == WEIGHTS)?.send(()).ok().map(|()| Fault::Stall)
    });
    let first = Process::spawn(pull(&hub, "some/model").env("HF_HUB_DOWNLOAD_TIMEOUT", "3600"));
    stalled.recv_timeout(PATIENCE).unwrap();
    let mut second = Process::spawn(&mut pull(&hub, "some/model"));
    while !second.log_line().unwrap().contains("waiting for another process") {}
    drop(first);
    assert_eq!(second.exit_code(), Some(0));
    assert!(hub.has_whole(0, &NEEDED) && hub.state().bytes_sent < 101_000);
}

#[test]
fn a_cache_that_another_program_filled_works_offline_and_is_mended_if_it_is_damaged() {
    let (files, sound) = (unloadable(0), unloadable(0).remove(WEIGHTS).unwrap());
    let flipped = [&[1], &sound[1..]].concat();
    for (weights, is_linked) in
        [(&sound[..], true), (b"<h1>503</h1>", true), (&flipped, true), (&sound[..9], false)]
    {
        let hub = Hub::start(vec![files.clone()]);
        let snapshot = hub.cache().join("snapshots").join(commit_id(0));
        for folder in [&snapshot, &hub.cache().join("blobs"), &hub.cache().join("refs")] {
            std::fs::create_dir_all(folder).unwrap();
        }
        std::fs::write(hub.cache().join("refs/main"), commit_id(0)).unwrap();
        for (name, file) in &files {
            let (blob, stored) =
                (Path::new("../../blobs").join(etag(file)), if name == WEIGHTS { weights } else { file });
            is_linked.then(|| std::os::unix::fs::symlink(blob, snapshot.join(name)).unwrap());
            std::fs::write(snapshot.join(name), stored).unwrap();
        }
        let offline = run(pull(&hub, "some/model").env("HF_HUB_OFFLINE", "1"));
        assert_eq!(
            offline.stderr.contains("is damaged: run `antiphon pull`"),
            is_linked && weights != sound,
            "{offline:?}"
        );
        assert_eq!(offline.succeeded, !is_linked || weights == sound);
        assert_succeeds(&mut pull(&hub, "some/model"));
        assert!(hub.has_whole(0, &NEEDED));
        assert_eq!(hub.state().bytes_sent, if weights == sound { 0 } else { sound.len() });
    }
}

#[test]
fn a_model_keeps_to_one_commit_and_a_revision_can_be_pinned() {
    let hub = Hub::start((0..3).map(unloadable).collect());
    hub.state().fault = Box::new(|_, _| Some(Fault::Moves));
    for (model, commit) in
        [("some/model".into(), 0), ("some/model@v1".into(), 1), (format!("some/model@{}", commit_id(2)), 2)]
    {
        assert_succeeds(&mut pull(&hub, &model));
        assert!(hub.has_whole(commit, &NEEDED), "{model}");
        assert_succeeds(pull(&hub, &model).env("HF_HUB_OFFLINE", "1"));
    }
    assert_fails_naming(&mut pull(&hub, "some/model@v7"), "has no revision v7");

    let mirror = Hub::start((0..2).map(unloadable).collect());
    mirror.state().is_mirror = true;
    assert_fails_naming(&mut pull(&mirror, &format!("some/model@{}", commit_id(1))), "has no revision");
}

#[test]
fn a_commit_that_vanishes_in_mid_pull_costs_one_start() {
    let hub = Hub::start(vec![unloadable(0), unloadable(1)]);
    strike(&hub, &[Fault::Page(500); 7]);
    assert!(!run(&mut pull(&hub, "some/model")).succeeded);
    hub.state().commits[0].clear();
    hub.state().main = 1;
    assert_fails_naming(&mut pull(&hub, "some/model"), "start again");
    assert_succeeds(&mut pull(&hub, "some/model"));
    assert!(hub.has_whole(1, &NEEDED));
}

/// Its first commit has the voice `ann`, and its second `bo` as well.
fn hub_of_voices() -> Hub {
    let voice = |name: &str| {
        [".onnx", ".onnx.json"].map(|end| (format!("{name}{end}"), format!("{name}{end}").into_bytes()))
    };
    Hub::start(vec![voice("ann").into(), [voice("ann"), voice("bo")].concat().into_iter().collect()])
}

fn pull_voice(hub: &Hub, voice: &str, is_offline: bool) -> Command {
    let mut command = antiphon(&["pull", "--asr", "none", "--thinker", "none", "--talker", voice]);
    hub.serving(&mut command).env("HF_HUB_OFFLINE", u8::from(is_offline).to_string());
    command
}

#[test]
fn a_voice_from_a_later_commit_hides_no_earlier_one() {
    for model in ["some/model", "some/model@dev"] {
        let (hub, voices) = (hub_of_voices(), ["ann", "bo"].map(|voice| format!("{model}:{voice}")));
        for (commit, voice) in voices.iter().enumerate() {
            hub.state().main = commit;
            assert_succeeds(&mut pull_voice(&hub, voice, false));
        }
        voices.iter().for_each(|voice| assert_succeeds(&mut pull_voice(&hub, voice, true)));
    }
}

#[test]
fn voices_that_the_last_release_pulled_at_two_commits_are_both_found() {
    let hub = hub_of_voices();
    assert_succeeds(&mut pull_voice(&hub, "some/model:ann", false));
    hub.state().main = 1;
    assert_succeeds(&mut pull_voice(&hub, "some/model:bo", false));
    // It moved the branch as it pulled, and kept no note of where it had been.
    std::fs::write(hub.cache().join("refs/main"), commit_id(1)).unwrap();
    std::fs::remove_dir_all(hub.cache().join("pulled")).unwrap();
    std::fs::remove_file(hub.cache().join("snapshots").join(commit_id(0)).join("ann.onnx")).unwrap();
    assert_succeeds(&mut pull_voice(&hub, "some/model:ann@v0", false));
    for voice in ["some/model:ann", "some/model:bo", "some/model@v0:ann"] {
        assert_succeeds(&mut pull_voice(&hub, voice, true));
    }
}

#[test]
fn a_voice_of_one_revision_never_stands_in_for_another() {
    let hub = hub_of_voices();
    assert_succeeds(&mut pull_voice(&hub, "some/model:ann", false));
    assert_succeeds(&mut pull_voice(&hub, "some/model@v1:bo", false));
    assert_fails_naming(&mut pull_voice(&hub, "some/model:bo", true), "bo");
}

#[tokio::test]
async fn two_servers_on_a_hub_that_fails_at_random_end_with_whole_models() {
    use Fault::*;
    let first = files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reference/omni"));
    let padded = |(name, file): (&String, &Vec<u8>)| (name.clone(), [file, &b"\n"[..]].concat());
    let commits = vec![first.clone(), first.iter().map(padded).collect()];
    for seed in 0..std::env::var("HUB_ROUNDS").map_or(3, |rounds| rounds.parse().unwrap()) {
        let (hub, mut rng) = (Hub::start(commits.clone()), StdRng::seed_from_u64(seed));
        let faults = [Page(503), Page(200), Cut, Stall, Corrupt, IgnoresRange, Moves, Moves];
        hub.state().fault =
            Box::new(move |_, _| faults.choose(&mut rng).copied().filter(|_| rng.random_ratio(1, 3)));
        let mut command = serve_nothing(&["--thinker", "some/model", "--random-weights"]);
        let servers = [(); 2].map(|()| Process::spawn(hub.serving(&mut command)));
        let ends = servers.map(|server| {
            std::iter::from_fn(|| server.log_line())
                .find(|line| line.contains(" ready in ") || line.starts_with("error: "))
        });
        println!("{seed}: {ends:?}");
        let is_clear = |end: &Option<String>| {
            end.as_ref().is_some_and(|end| end.contains(" ready in ") || end.contains(" tries: "))
        };
        assert!(ends.iter().all(is_clear), "seed {seed}: {ends:?}");

        let names =
            ["config.json", "generation_config.json", "tokenizer_config.json", "vocab.json", "merges.txt"];
        let is_whole = [0, 1].map(|commit| hub.has_whole(commit, &names));
        let is_served = ends.iter().flatten().any(|end| end.contains(" ready in "));
        assert!(is_whole[0] != is_whole[1] || !is_served, "seed {seed}: {is_whole:?}");
        if is_served && seed == 0 {
            let server = Server::start(command.env("HF_HUB_OFFLINE", "1")).await;
            assert_eq!(server.chat(&super::chat_of("Hi", 1)).await.status(), 200);
        }
    }
}
