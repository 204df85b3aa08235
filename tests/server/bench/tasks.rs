//! `bench --tasks`, against scripted servers and a real one.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::channel;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::stand_in::{Line, stand_in};
use super::{bench, each, utf8};
use crate::harness::{QUESTION, QUESTION_FILE, Server, antiphon, assert_fails_naming, run, text};

/// With a recording, q.wav. The labels are saved as Notepad would.
fn folder(tool_choice: &str, labels: &[Value]) -> TempDir {
    let properties = json!({"country": {"type": "string", "enum": ["France"]}});
    let parameters = json!({"type": "object", "properties": properties, "required": ["country"]});
    let tool = json!({"type": "function", "name": "find_capital", "parameters": parameters});
    let session = json!({"tools": [tool], "tool_choice": tool_choice, "parallel_tool_calls": false});
    let (folder, labels) = (tempfile::tempdir().unwrap(), labels.iter().map(|label| format!("{label}\r\n")));
    std::fs::write(folder.path().join("session.json"), session.to_string()).unwrap();
    std::fs::write(folder.path().join("labels.jsonl"), format!("\u{feff}{}", labels.collect::<String>()))
        .unwrap();
    std::fs::copy(QUESTION_FILE, folder.path().join("q.wav")).unwrap();
    folder
}

fn wanting_france(key: &str, value: &str) -> Value {
    json!({key: value, "tool": "find_capital", "arguments": {"country": "France"}})
}

fn answer(line: &mut Line, said: &str, arguments: Option<Value>) {
    let call = |arguments: Value| json!({"type": "function_call", "name": "find_capital", "arguments": arguments.to_string()});
    let output: Vec<_> = arguments.map(call).into_iter().collect();
    line.send(&json!({"type": "response.output_text.delta", "delta": said}));
    line.send(&json!({"type": "response.done", "response": {"status": "completed", "output": output}}));
    line.is_asked();
}

#[test]
fn tasks_run_side_by_side_and_every_miss_is_reported() {
    let all_arrived = Barrier::new(5);
    let address = stand_in(move |visit| {
        let mut line = visit.pick_up();
        line.is_asked();
        all_arrived.wait();
        match line.items.last().map(String::as_str) {
            Some("user: right") => answer(&mut line, "", Some(json!({"country": "france"}))),
            Some("user: leak") => answer(&mut line, "<tool_call>{\"name\": 1}\u{1b}[2J", None),
            Some("user: hello") => answer(&mut line, "Hello.", None),
            Some(_) => line.send(&json!({"type": "error", "error": {"message": "out of order"}})),
            None => {
                let heard = "conversation.item.input_audio_transcription.completed";
                line.send(&json!({"type": heard, "transcript": "Of <b>Spain</b>?"}));
                answer(&mut line, "", Some(json!({"country": "Spain", "year": 1})));
            }
        }
    });
    let tasks = folder(
        "auto",
        &[
            wanting_france("text", "right"),
            wanting_france("audio", "q.wav"),
            wanting_france("text", "leak"),
            json!({"text": "hello", "tool": null}),
            json!({"text": "fail", "tool": null}),
        ],
    );
    let (path, page) = (utf8(tasks.path()), tasks.path().join("report.html"));
    let (finished, results) =
        bench(&address, "--concurrency 5", &["--tasks", path, "--tasks", path, "--html", utf8(&page)]);
    let set = &results["task_sets"][1];
    assert_eq!(each(&set["tasks"], "verdict"), ["right", "wrong_arguments", "no_call", "right", "failed"]);
    let counts =
        ["right", "right_tool", "missing_arguments", "invented_arguments", "wrong_arguments", "markup"];
    assert_eq!(counts.map(|count| &set["score"][count]), [2, 3, 0, 1, 1, 1]);
    assert!(!finished.succeeded && set["score"]["call_ms"]["p50"].is_number(), "{finished:?}");

    let saved = tasks.path().join("saved.json");
    std::fs::write(&saved, json!({"format": 1, "servers": [results]}).to_string()).unwrap();
    for shown in [finished.stdout, run(&mut antiphon(&["bench", "--from", utf8(&saved)])).stdout] {
        for expected in [
            "line 2 (q.wav): invented year; wrong country\n  Heard     Of <b>Spain</b>?\n  \
             Expected  find_capital {\"country\":\"France\"}\n  Got       find_capital {\"country\":\"Spain\",",
            "line 3: no call; markup in the text",
            "line 5: error: the server says: out of order",
            " 10      4  40.0% ",
        ] {
            assert!(shown.contains(expected) && !shown.contains('\u{1b}'), "{expected}: {shown}");
        }
    }
    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.contains("Of &lt;b&gt;Spain") && page.contains("tasks right, 4 of 10"), "{page}");
}

#[test]
fn a_task_waits_for_a_full_server_and_sends_its_history_before_one_whole_turn() {
    let (was_full, (sent, received)) = (AtomicBool::new(false), channel());
    let address = stand_in(move |visit| {
        if !was_full.swap(true, SeqCst) {
            return visit.answer("429 Too Many Requests\r\nRetry-After: 0", "");
        }
        let mut line = visit.pick_up();
        line.is_asked();
        sent.send(Value::from(line.events.clone())).unwrap();
        answer(&mut line, "Paris.", None);
    });
    let history =
        json!([{"role": "assistant", "content": "Hi."}, {"tool": "find_capital", "result": {"a": 1}}]);
    let tasks = folder("auto", &[json!({"audio": "q.wav", "tool": null, "history": history})]);
    let (finished, _) = bench(&address, "--tasks", &[utf8(tasks.path())]);
    assert!(finished.succeeded && finished.stdout.contains("1 of 1 right"), "{finished:?}");

    let events = received.recv().unwrap();
    let session = &events[0]["session"];
    assert_eq!(session["audio"]["input"].get("turn_detection"), Some(&Value::Null));
    assert_eq!(session["tools"][0]["name"], "find_capital");
    let items = each(&events, "item");
    assert_eq!(items[1]["content"], json!([{"type": "output_text", "text": "Hi."}]));
    assert_eq!([&items[2]["arguments"], &items[3]["output"]], ["{}", "{\"a\":1}"]);
    assert_eq!(text(&items[2]["call_id"]), text(&items[3]["call_id"]));
    let mut kinds = each(&events, "type").split_off(4);
    kinds.dedup();
    assert_eq!(kinds, ["input_audio_buffer.append", "input_audio_buffer.commit", "response.create"]);
}

#[tokio::test]
async fn recorded_and_spoken_tasks_are_heard_and_scored_by_a_real_server() {
    let mut spoken = wanting_france("text", QUESTION);
    spoken["history"] = json!([
        {"role": "user", "content": "Hello."},
        {"tool": "find_capital", "arguments": {"country": "France"}, "result": "Ask again."},
        {"role": "assistant", "content": "Please ask again."},
    ]);
    // The schema allows one call only, so the score does not rest on the model's wit.
    let tasks = folder(
        "required",
        &[wanting_france("audio", "q.wav"), spoken, json!({"audio": "q.wav", "tool": null})],
    );
    let server = Server::usual().await;
    let (finished, results) =
        bench(&server.address, "--speak --concurrency 2 --timeout 3m --tasks", &[utf8(tasks.path())]);
    let tasks = &results["task_sets"][0]["tasks"];
    assert!(finished.succeeded, "{finished:?}");
    assert_eq!(each(tasks, "verdict"), ["right", "right", "unwanted_call"], "{finished:?}");
    assert!(
        each(tasks, "heard").into_iter().all(|heard| text(heard).contains("capital of France")),
        "{tasks}"
    );
}

#[test]
fn a_bad_label_is_named_before_any_model_loads() {
    let tasks = folder("auto", &[wanting_france("audio", "q.wav"), wanting_france("audio", "lost.wav")]);
    let mut command = antiphon(&["bench", "--thinker", "./no/such/model", "--tasks", utf8(tasks.path())]);
    assert_fails_naming(&mut command, "labels.jsonl: line 2: there is no file");
}
