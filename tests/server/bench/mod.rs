//! `bench` against a real server. No test asks how fast anything is.

mod scripted;
mod stand_in;
mod tasks;

use std::path::Path;

use serde_json::Value;

use crate::harness::{Finished, QUESTION, QUESTION_FILE, Server, antiphon, assert_fails_naming, run, text};

/// Runs it with `flags`, which are split at spaces, and `more` as they are. Also gives the first server's results.
fn bench(address: &str, flags: &str, more: &[&str]) -> (Finished, Value) {
    let json = tempfile::NamedTempFile::new().unwrap();
    let mut command = antiphon(&["bench", "--arrivals", "0", "--url", &format!("http://{address}")]);
    let finished = run(command.args(flags.split(' ')).args(more).arg("--json").arg(json.path()));
    let report = std::fs::read_to_string(json).unwrap().parse::<Value>();
    let results = report.unwrap_or_else(|_| panic!("{finished:?}"))["servers"][0].take();
    (finished, results)
}

fn each<'a>(list: &'a Value, key: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|item| &item[key]).collect()
}

fn utf8(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[tokio::test]
async fn callers_converse_beside_a_long_upload() {
    let server = Server::usual().await;
    let flags =
        "--callers 1 --turns 2 --reply-tokens 8 --timeout 3m --rest transcriptions --upload 8s --requests 1";
    let (finished, results) = bench(&server.address, flags, &["--questions", QUESTION_FILE]);
    assert!(
        finished.succeeded && finished.stdout.contains("callers,    1 at once: first audio "),
        "{finished:?}"
    );
    let (calls, requests) = (&results["runs"][0]["calls"], &results["runs"][0]["requests"]);
    assert_eq!(each(&calls["turns"], "turn")[..2], [1, 2]);
    let [first, second] = [0, 1].map(|index| &calls["turns"][index]);
    assert_eq!((text(&first["outcome"]), text(&first["heard"])), ("answered", QUESTION));
    assert!(
        text(&first["said"]).contains("Paris") && first["server_timings"]["first_audio_ms"].is_number(),
        "{first}"
    );
    assert!(first["input_tokens"].as_u64() < second["input_tokens"].as_u64());
    assert_eq!(each(&requests["answers"], "work"), [8.0]);
}

#[tokio::test]
async fn callers_converse_over_webrtc_and_sip_on_a_bad_line() {
    let (server, port) = crate::calls::with_sip(&mut crate::harness::serve(&[])).await;
    for transport in ["webrtc", "sip"] {
        let flags = format!(
            "--callers 1 --turns 1 --reply-tokens 8 --timeout 3m --transport {transport} --sip-port {port} \
             --loss 0.05 --jitter 40ms"
        );
        let (finished, results) = bench(&server.address, &flags, &["--questions", QUESTION_FILE]);
        let turn = &results["runs"][0]["calls"]["turns"][0];
        assert!(finished.succeeded && turn["outcome"] == "answered", "{finished:?}");
        assert!(text(&turn["heard"]).contains("France") && turn["reply_ms"].as_f64() > Some(500.0), "{turn}");
    }
    // The runs have kept this thread from seeing that its idle connection to the server has closed.
    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    server.until_metric("calls", 0.0).await;
    assert!(server.counter("concealed_frames").await > 0);
}

#[tokio::test]
async fn distinct_questions_are_asked_once_in_all_runs_or_the_report_says_so() {
    let (server, other) = (Server::usual().await, crate::omni::checkpoint::reference("short.wav"));
    let questions = ["--questions", QUESTION_FILE, utf8(&other)];
    let (_, results) =
        bench(&server.address, "--distinct --rest transcriptions --concurrency 1,2 --requests 1", &questions);
    let seconds = [0, 1].map(|run| &results["runs"][run]["requests"]["answers"][0]["work"]);
    assert!(seconds[0] != seconds[1] && results["failures"].as_array().unwrap().is_empty(), "{results}");
    let (finished, results) =
        bench(&server.address, "--distinct --rest transcriptions --requests 3", &questions);
    assert!(
        !finished.succeeded
            && text(&results["failures"][0]).contains("3 questions were asked, and there are only 2")
    );
}

#[tokio::test]
async fn every_stage_and_route_is_timed() {
    let server = Server::usual().await;
    let flags =
        "--stages --rest chat,speech,transcriptions,translations --requests 2 --reply-tokens 3 --timeout 3m";
    let (finished, results) =
        bench(&server.address, flags, &["--questions", QUESTION_FILE, "--text", "Hello."]);
    assert!(finished.succeeded && !finished.stdout.contains("decoding"), "{finished:?}");
    assert_eq!(each(&results["stages"], "stage"), ["transcription", "prefill", "speech"]);
    let prefilled = results["stages"][1]["work"].as_f64().unwrap();
    assert!((124.0..=132.0).contains(&prefilled), "{prefilled}");
    let runs = each(&results["runs"], "requests");
    assert_eq!(runs.iter().map(|run| each(&run["answers"], "work").len()).collect::<Vec<_>>(), [2; 4]);
    assert_eq!(each(&runs[0]["answers"], "work"), [3.0, 3.0]);
    assert!(runs[1]["first_output_ms"]["p50"].is_number() && runs[2]["first_output_ms"].is_null());
}

#[tokio::test]
async fn a_manifest_is_scored_and_its_text_stays_text() {
    let (server, folder) = (Server::usual().await, tempfile::tempdir().unwrap());
    std::fs::copy(QUESTION_FILE, folder.path().join("q.wav")).unwrap();
    let manifest = "\u{feff}file\ttranscript\r\nq.wav\tWHAT IS THE CAPITAL OF FRANCE\r\nq.wav\twhat is the <b> of France\r\n";
    std::fs::write(folder.path().join("manifest.tsv"), manifest).unwrap();
    let page = folder.path().join("report.html");
    let (finished, results) =
        bench(&server.address, "--manifest", &[utf8(folder.path()), "--html", utf8(&page)]);
    assert!(
        finished.succeeded && finished.stdout.contains("word errors: 8.3%, 1 in 12 words"),
        "{finished:?}"
    );
    assert_eq!(each(&results["clips"], "errors"), [0, 1]);
    assert!(std::fs::read_to_string(page).unwrap().contains("what is the &lt;b&gt; of France"));
}

#[test]
fn a_wrong_input_is_named_before_any_model_loads() {
    let folder = tempfile::tempdir().unwrap();
    let (manifest, missing) = (folder.path().join("list.csv"), folder.path().join("no/report.json"));
    std::fs::write(&manifest, "file,transcript\nlost.wav,hello\n").unwrap();
    for (flags, culprit) in [
        (&["--manifest", utf8(&manifest)][..], "line 2: there is no file"),
        (&["--from", utf8(&manifest)], "list.csv: it is not JSON"),
        (&["--questions", utf8(folder.path())], "holds no recordings"),
        (&["--json", utf8(&missing)], "report.json"),
        (&["--duration", "10"], "with its unit"),
        (&["--interrupt", "30"], "from 0 to 1"),
        (&["--rest", "chat", "--upload", "1m"], "--upload needs"),
    ] {
        assert_fails_naming(antiphon(&["bench", "--thinker", "./no/such/model"]).args(flags), culprit);
    }
}
