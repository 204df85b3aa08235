//! Call records.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Call, QUESTION, Server, serve, serve_nothing, silence, text, wav_at, words, wrapped};

/// The one file in the folder with this extension.
fn read(folder: &Path, extension: &str) -> Vec<u8> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let [path] = &Vec::from_iter(paths.filter(|path| path.extension().unwrap() == extension))[..] else {
        panic!()
    };
    std::fs::read(path).unwrap()
}

fn lines_in(folder: &Path) -> Vec<Value> {
    String::from_utf8(read(folder, "jsonl")).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

#[tokio::test]
async fn a_record_has_the_turns_the_tools_and_the_interruption_and_its_recording_has_the_caller_on_the_left()
{
    let folder = tempfile::tempdir().unwrap();
    let mut server = Server::start(serve(&["--record-audio", "--records"]).arg(folder.path())).await;
    let question = [server.say(QUESTION).await, silence(0.7)].concat();
    let detection = json!({"type": "server_vad", "create_response": false});
    let session =
        json!({"max_output_tokens": 200, "instructions": "Tell long stories.", "turn_detection": detection});
    let mut call = Call::open(&server, session).await;
    for item in [
        json!({"type": "function_call", "call_id": "one", "name": "look_up", "arguments": "{}"}),
        json!({"type": "function_call_output", "call_id": "one", "output": "A line\nand \"another\"."}),
    ] {
        call.send(json!({"type": "conversation.item.create", "item": item})).await;
        call.until("conversation.item.done").await;
    }
    call.write("Tell me a very long story about a lighthouse keeper.").await;
    call.send(json!({"type": "response.create"})).await;
    call.until("response.output_audio.delta").await;
    call.append(&question).await;
    call.until("conversation.item.input_audio_transcription.completed").await;
    let id = call.session["id"].clone();
    call.hang_up().await;
    server.until_metric("calls", 0.0).await;
    server.terminate();
    assert_eq!(server.exit_code(), Some(0));
    drop(server);

    let lines = lines_in(folder.path());
    let kinds: Vec<_> = lines.iter().map(|line| text(&line["type"])).collect();
    assert_eq!(
        kinds,
        ["call", "tool_call", "tool_result", "turn", "interruption", "turn", "response", "turn", "end"]
    );
    assert_eq!(
        [&lines[0]["version"], &lines[0]["id"], &lines[0]["transport"]],
        [&json!(1), &id, &json!("websocket")]
    );
    assert_eq!(
        (text(&lines[2]["output"]), &lines[4]["item_id"]),
        ("A line\nand \"another\".", &lines[5]["item_id"])
    );
    assert!(lines[6]["reason"] == "turn_detected" && lines[6]["timings"]["first_audio_ms"].is_u64());
    assert_eq!((words(text(&lines[7]["text"])), text(&lines[8]["cause"])), (words(QUESTION), "client"));
    assert!(lines.is_sorted_by_key(|line| line["at_ms"].as_u64()));

    let recording = read(folder.path(), "wav");
    let samples = hound::WavReader::new(&recording[..]).unwrap().into_samples::<i16>();
    let left: Vec<_> = samples.step_by(2).flat_map(|sample| sample.unwrap().to_le_bytes()).collect();
    assert_eq!(words(&Server::usual().await.hear_file(wav_at(16_000, &left)).await), words(QUESTION));
}

#[tokio::test]
async fn a_disk_that_fills_costs_the_rest_of_the_record_and_not_the_call() {
    let (folder, mut shell) = (tempfile::tempdir().unwrap(), Command::new("sh"));
    // No file can grow past a few kilobytes.
    shell.args(["-c", "trap '' XFSZ; ulimit -f 4; exec \"$@\"", "sh"]);
    let server = Server::start(&mut wrapped(
        shell,
        serve_nothing(&["--record-audio", "--records"]).arg(folder.path()),
    ))
    .await;
    let mut call = Call::open(&server, json!({"turn_detection": null})).await;
    call.append(&silence(1.0)).await;
    for _ in 0..10 {
        call.write(&"word ".repeat(100)).await;
    }
    server.until_metric("records_lost_total", 2.0).await;
    call.assert_idle().await;
    assert!((2..10).contains(&lines_in(folder.path()).len()));
}
