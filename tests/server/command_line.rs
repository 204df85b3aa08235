//! `serve`'s settings and refusals, and `talk`.

use serde_json::json;

use crate::harness::{
    Call, Finished, Process, QUESTION, QUESTION_FILE, Server, antiphon, assert_fails_naming, assert_refused,
    config_file, json_of, run, run_alone, serve, serve_nothing, silence, upload, wav,
};

#[track_caller]
fn assert_answered(talk: &Finished) {
    assert!(talk.succeeded, "{talk:?}");
    for expected in [&format!("Heard: {QUESTION}"), "Paris", "first audio"] {
        assert!(talk.stdout.contains(expected), "{talk:?}");
    }
}

#[tokio::test]
async fn talk_asks_a_running_server_and_saves_the_reply() {
    let (server, folder) = (Server::usual().await, tempfile::tempdir().unwrap());
    let (url, reply) = (format!("http://{}/v1", server.address), folder.path().join("reply.wav"));
    assert_answered(&run(antiphon(&["talk", QUESTION_FILE, "--url", &url, "-o"]).arg(&reply)));
    assert!(server.hear_file(std::fs::read(reply).unwrap()).await.contains("Paris"));
}

#[tokio::test]
async fn talk_runs_the_models_itself_without_a_url() {
    assert_answered(&run_alone(&mut antiphon(&["talk", QUESTION_FILE, "--profile", "tiny"])).await);
}

#[tokio::test]
async fn talk_names_what_is_wrong_with_its_question_or_url() {
    let (server, folder) = (Server::usual().await, tempfile::tempdir().unwrap());
    let (url, quiet) = (format!("http://{}", server.address), folder.path().join("quiet.wav"));
    assert_fails_naming(antiphon(&["talk", "--url", &url]).arg(&quiet), "quiet.wav");
    std::fs::write(&quiet, wav(&silence(1.0))).unwrap();
    assert_fails_naming(antiphon(&["talk", "--url", &url]).arg(&quiet), "no speech");
    assert_fails_naming(&mut antiphon(&["talk", QUESTION_FILE, "--url", "nowhere"]), "nowhere");
}

#[test]
fn check_proves_the_cpu_in_both_precisions() {
    for precision in ["int8", "f32"] {
        let check = run(&mut antiphon(&["check", "--precision", precision]));
        assert!(check.succeeded && check.stdout.contains(&format!("the CPU in {precision}")), "{check:?}");
    }
}

#[test]
fn a_wrong_model_or_folder_stops_start_up_by_name() {
    let empty = tempfile::tempdir().unwrap();
    for stage in ["--asr", "--thinker", "--talker"] {
        for model in ["nobody/no-such-model", "./no/such/folder", empty.path().to_str().unwrap()] {
            assert_fails_naming(&mut serve_nothing(&[stage, model]), model);
        }
    }
    let llama = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reference/decoders/llama3");
    assert_fails_naming(&mut serve_nothing(&["--asr", llama]), "\"llama\"");
}

#[test]
fn a_wrong_setting_stops_start_up_by_name() {
    assert_fails_naming(&mut antiphon(&["serve", "--port", "0", "--profile", "huge"]), "huge");
    for (flag, value, culprit) in [
        ("--device", "abacus", "abacus"),
        ("--device", "cuda:99", "cuda:99"),
        ("--precision", "int3", "int3"),
        ("--max-batch", "0", "max_batch"),
        ("--config", "no-such-file.toml", "no-such-file.toml"),
    ] {
        assert_fails_naming(&mut serve_nothing(&[flag, value]), culprit);
    }
    for (toml, culprit) in [("[thinker]\ncontxt = 512", "thinker.contxt"), ("max_batch = = 2", "line 1")] {
        assert_fails_naming(serve_nothing(&["--config"]).arg(config_file(toml).path()), culprit);
    }
}

#[test]
fn a_setting_that_the_loaded_family_ignores_gets_a_warning() {
    let config = config_file("[talker]\nlanguage = \"de\"\ndefault_voice = \"ljspeech\"");
    let server =
        Process::spawn(serve(&["--asr", "none", "--thinker", "none", "--config"]).arg(config.path()));
    let start_up = std::iter::from_fn(|| server.log_line()).take_while(|line| !line.contains(" ready in "));
    let warnings: Vec<_> = start_up.filter(|line| line.contains("ignores")).collect();
    let expected = "talker.language is set, but Piper ignores it";
    assert!(matches!(&warnings[..], [only] if only.contains(expected)), "{warnings:?}");
}

#[test]
fn a_port_in_use_stops_start_up_by_name() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    assert_fails_naming(
        &mut antiphon(&["serve", "--port", &address.port().to_string()]),
        &address.to_string(),
    );
}

#[tokio::test]
async fn flags_override_variables_which_override_the_file() {
    let config = config_file("max_sessions = 1");
    for (variable, flags, limit) in
        [(None, &[][..], 1), (Some("2"), &[], 2), (Some("2"), &["--max-sessions", "3"], 3)]
    {
        let mut command = serve_nothing(flags);
        command
            .arg("--config")
            .arg(config.path())
            .envs(variable.map(|calls| ("ANTIPHON_MAX_SESSIONS", calls)));
        let (server, mut calls) = (Server::start(&mut command).await, Vec::new());
        for _ in 0..4 {
            calls.extend(Call::dial(&server, "", &[]).await);
        }
        assert_eq!(calls.len(), limit);
    }
}

#[tokio::test]
async fn without_a_recogniser_or_voice_their_routes_say_so_and_calls_are_in_text() {
    let server = Server::start(&mut serve(&["--asr", "none", "--talker", "none"])).await;
    assert_refused(server.speech(&json!({"input": "Hi"})).await, 404, "model_not_found", "--talker").await;
    assert_refused(server.transcription(upload(wav(&[0; 2]))).await, 404, "model_not_found", "--asr").await;
    assert_eq!(json_of(server.get("/v1/models").await).await["data"].as_array().unwrap().len(), 1);

    let mut call = Call::open(&server, json!({})).await;
    call.write(QUESTION).await;
    assert!(call.respond(json!({})).await.text().contains("Paris"));
}

#[tokio::test]
async fn without_a_thinker_chat_and_calls_say_so_and_the_rest_works() {
    let server = Server::start(&mut serve(&["--thinker", "none"])).await;
    let request = json!({"messages": [{"role": "user", "content": QUESTION}]});
    assert_refused(server.chat(&request).await, 404, "model_not_found", "--thinker").await;
    let reply = Call::open(&server, json!({})).await.respond(json!({})).await;
    assert_eq!(reply.response()["status_details"]["error"]["code"], "model_not_found");
    assert_eq!(server.hear(&server.say(QUESTION).await).await, QUESTION);
}

#[tokio::test]
async fn cached_models_load_offline() {
    let online = Server::usual().await.say(QUESTION).await;
    let server = Server::start(serve(&[]).env("HF_HUB_OFFLINE", "1")).await;
    assert!(server.say(QUESTION).await == online);
}

#[tokio::test]
async fn a_model_that_is_not_cached_is_downloaded() {
    let cache = tempfile::tempdir().unwrap();
    let mut command = serve(&["--asr", "none", "--thinker", "none"]);
    let server = Server::start(command.env("HF_HUB_CACHE", cache.path()).env_remove("HF_HUB_OFFLINE")).await;
    assert!(!server.say(QUESTION).await.is_empty());
    assert!(cache.path().join("models--rhasspy--piper-voices").is_dir());
}
