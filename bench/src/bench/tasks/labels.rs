//! A folder of tasks: an agent's settings in `session.json`, and a caller's turn on each line of `labels.jsonl`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::judge::same;
use crate::bench::manifest::find_file;
use crate::bench::read_text;
use crate::bench::report::ToolCall;
use crate::read_question;

pub struct Folder {
    pub name: String,
    /// An object, as are its `audio` and `audio.input` if it has them. Its tools have names.
    pub session: Value,
    pub tasks: Vec<Task>,
}

pub struct Task {
    pub line: usize,
    /// As the label has it, or empty.
    pub file: String,
    /// What the caller says, or empty.
    pub text: String,
    pub utterance: Utterance,
    /// The conversation items that come before it.
    pub history: Vec<Value>,
    pub expected: Option<ToolCall>,
    /// Arguments that may have any value, or none.
    pub ignored: Vec<String>,
}

pub enum Utterance {
    /// Decoded again when its turn comes, since a large set would not fit in memory.
    Recording(PathBuf),
    Speech(Vec<f32>),
    Text,
}

#[derive(Deserialize)]
struct Label {
    audio: Option<String>,
    text: Option<String>,
    // Required even when null, so that a misspelt key does not pass for "no call".
    #[serde(deserialize_with = "Option::deserialize")]
    tool: Option<String>,
    arguments: Option<Map<String, Value>>,
    #[serde(default)]
    ignore: Vec<String>,
    #[serde(default)]
    history: Vec<Value>,
}

impl Folder {
    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        tools(&self.session).iter().filter_map(|tool| tool["name"].as_str())
    }
}

fn tools(session: &Value) -> &[Value] {
    session["tools"].as_array().map_or(&[], Vec::as_slice)
}

/// Every recording is decoded, and every expected call is checked against its tool.
pub fn read(folder: &Path) -> Result<Folder> {
    ensure!(folder.is_dir(), "{} is not a folder with a session.json and a labels.jsonl", folder.display());
    let [settings, labels] = ["session.json", "labels.jsonl"].map(|name| folder.join(name));
    let cannot_use = |path: &Path| format!("cannot use {}", path.display());
    let session =
        read_text(&settings).and_then(|text| session(&text)).with_context(|| cannot_use(&settings))?;
    let tasks = read_text(&labels)
        .and_then(|text| tasks(&text, &session, folder))
        .with_context(|| cannot_use(&labels))?;
    Ok(Folder { name: folder.display().to_string(), session, tasks })
}

fn session(text: &str) -> Result<Value> {
    let session: Value = text.parse().context("it is not JSON")?;
    ensure!(!tools(&session).is_empty(), "it has no list of `tools`");
    for (number, tool) in (1..).zip(tools(&session)) {
        ensure!(
            tool["name"].is_string(),
            "tool {number} has no `name` beside its `type`, as Realtime's tools do"
        );
    }
    for (key, value) in [("audio", &session["audio"]), ("audio.input", &session["audio"]["input"])] {
        ensure!(value.is_object() || value.is_null(), "`{key}` is not an object");
    }
    Ok(session)
}

fn tasks(text: &str, session: &Value, folder: &Path) -> Result<Vec<Task>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // Files that were joined keep their byte order marks.
    let lines = (1..).zip(text.lines().map(|line| line.trim_start_matches('\u{feff}')));
    let tasks = lines
        .filter(|(_, text)| !text.trim().is_empty())
        .map(|(line, text)| task(line, text, session, folder).with_context(|| format!("line {line}")))
        .collect::<Result<Vec<_>>>()?;
    ensure!(!tasks.is_empty(), "it has no labels");
    Ok(tasks)
}

fn task(line: usize, text: &str, session: &Value, folder: &Path) -> Result<Task> {
    // The parser's own message would call every line "line 1".
    let json: Value = text.parse().map_err(|error: serde_json::Error| {
        anyhow!("it is not JSON, from column {}: give one whole object on each line", error.column())
    })?;
    ensure!(json.is_object(), "it is not a JSON object");
    let label: Label = serde_path_to_error::deserialize(json)?;
    let arguments = label.arguments.unwrap_or_default();
    let expected = match label.tool {
        Some(name) => {
            check_call(session, &name, &arguments, &label.ignore)?;
            Some(ToolCall { name, arguments: arguments.into() })
        }
        None if arguments.is_empty() => None,
        None => bail!("it has `arguments` and no `tool`"),
    };
    let mut history = Vec::new();
    for (index, entry) in label.history.iter().enumerate() {
        history.extend(items(entry, index).with_context(|| format!("history[{index}]"))?);
    }
    let (file, text) = (label.audio.unwrap_or_default(), label.text.unwrap_or_default());
    let utterance = if file.is_empty() {
        ensure!(!text.trim().is_empty(), "it has neither `audio` nor `text`");
        Utterance::Text
    } else {
        let path = find_file(folder, &file)?;
        read_question(&path)?;
        Utterance::Recording(path)
    };
    Ok(Task { line, file, text, utterance, history, expected, ignored: label.ignore })
}

/// A label that no valid call could match would count against every server.
fn check_call(session: &Value, name: &str, arguments: &Map<String, Value>, ignored: &[String]) -> Result<()> {
    let tool = tools(session).iter().find(|tool| tool["name"] == name);
    let schema = &tool.with_context(|| format!("session.json has no tool {name:?}"))?["parameters"];
    if let Some(properties) = schema["properties"].as_object() {
        for key in arguments.keys().chain(ignored) {
            let is_open = schema.get("additionalProperties").is_some_and(|others| others != false);
            ensure!(is_open || properties.contains_key(key), "{name} has no argument {key:?}");
        }
    }
    for (key, value) in arguments.iter().filter(|(_, value)| !value.is_null()) {
        let property = &schema["properties"][key];
        let is_listed = property["enum"].as_array().is_none_or(|all| all.iter().any(|one| same(one, value)));
        ensure!(is_listed, "{value} is not among the values of {key:?}");
        if let Some(kind) = property["type"].as_str() {
            ensure!(has_type(value, kind), "{key:?} is of type {kind}, and {value} is not");
        }
    }
    let needed = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    for key in needed.filter(|&key| !ignored.iter().any(|ignored| ignored == key)) {
        ensure!(
            arguments.contains_key(key),
            "{name} requires {key:?}: give it in `arguments`, or list it in `ignore`"
        );
    }
    Ok(())
}

fn has_type(value: &Value, kind: &str) -> bool {
    match kind {
        "string" => value.is_string(),
        "number" => value.is_number(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        "boolean" => value.is_boolean(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        _ => true,
    }
}

pub fn message_item(role: &str, text: &str) -> Value {
    let kind = if role == "assistant" { "output_text" } else { "input_text" };
    json!({"type": "message", "role": role, "content": [{"type": kind, "text": text}]})
}

/// The conversation items that an entry of a history stands for.
fn items(entry: &Value, index: usize) -> Result<Vec<Value>> {
    let as_text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    match (entry["role"].as_str(), entry["content"].as_str(), entry["tool"].as_str(), entry.get("result")) {
        (Some(role @ ("user" | "assistant" | "system")), Some(text), None, _) => {
            Ok(vec![message_item(role, text)])
        }
        (None, _, Some(name), Some(result)) => {
            let (id, arguments) =
                (format!("call_{index}"), entry.get("arguments").map_or("{}".into(), as_text));
            Ok(vec![
                json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}),
                json!({"type": "function_call_output", "call_id": id, "output": as_text(result)}),
            ])
        }
        _ => {
            bail!("give a `role` (user, assistant or system) and its `content`, or a `tool` and its `result`")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SESSION: &str = r#"{"tools": [{"type": "function", "name": "paint", "parameters": {"required": ["colour"],
        "properties": {"colour": {"enum": ["red", "blé"]}, "coats": {"type": "integer"}}}}]}"#;
    const GOOD: &str = r#"{"text": "Blé.", "tool": "paint", "arguments": {"colour": "blé"}, "speaker": 7}"#;

    fn read_saved(session: &[u8], labels: &[u8]) -> Result<Folder> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("session.json"), session).unwrap();
        std::fs::write(folder.path().join("labels.jsonl"), labels).unwrap();
        read(folder.path())
    }

    fn refusal(session: &str, labels: &str) -> String {
        format!("{:#}", read_saved(session.as_bytes(), labels.as_bytes()).err().expect(labels))
    }

    #[test]
    fn every_way_of_saving_labels_gives_the_same_tasks() {
        let ways: [fn(&str) -> Vec<u8>; 5] = [
            |text| text.into(),
            |text| text.replace('\n', "\r").into(),
            |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
            |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ];
        for save in ways {
            let labels = format!("{GOOD}\n \n{{\"text\": \"Hi.\", \"tool\": null}}\n\n");
            let tasks = read_saved(&save(SESSION), &save(&labels)).unwrap().tasks;
            let found: Vec<_> =
                tasks.iter().map(|task| (task.line, &*task.text, task.expected.is_some())).collect();
            assert_eq!(found, [(1, "Blé.", true), (3, "Hi.", false)]);
        }
    }

    #[test]
    fn a_bad_label_is_named_by_file_and_line() {
        let call = |rest: &str| format!(r#"{{"text": "a", "tool": "paint", {rest}}}"#);
        for (label, cause) in [
            (r#"{"text": "a", "tool": nul}"#.into(), "it is not JSON, from column 26"),
            ("[1]".into(), "it is not a JSON object"),
            (r#"{"text": "a", "tol": "paint"}"#.into(), "missing field `tool`"),
            (r#"{"text": " ", "tool": null}"#.into(), "it has neither"),
            (r#"{"audio": "lost.wav", "tool": null}"#.into(), "there is no file"),
            (r#"{"audio": "session.json", "tool": null}"#.into(), "cannot read"),
            (r#"{"text": "a", "tool": "sand"}"#.into(), "session.json has no tool \"sand\""),
            (r#"{"text": "a", "tool": null, "arguments": {"coats": 1}}"#.into(), "it has `arguments` and no"),
            (r#"{"text": "a", "tool": null, "history": [{"role": "user"}]}"#.into(), "history[0]: give a"),
            (call(r#""arguments": []"#), "arguments: invalid type"),
            (call(r#""arguments": {"color": "red"}"#), "paint has no argument \"color\""),
            (call(r#""arguments": {"colour": "pink"}"#), "\"pink\" is not among"),
            (call(r#""arguments": {"coats": "2"}, "ignore": ["colour"]"#), "\"coats\" is of type integer"),
            (call(r#""arguments": {"coats": 2}"#), "paint requires \"colour\""),
        ] {
            let error = refusal(SESSION, &format!("{GOOD}\r\n\r\n{label}"));
            assert!(error.contains(&format!("labels.jsonl: line 3: {cause}")), "{label}: {error}");
        }
        assert!(refusal(SESSION, "\n").contains("labels.jsonl: it has no labels"));
    }

    #[test]
    fn a_bad_session_is_named() {
        for (session, cause) in [
            ("{", "it is not JSON"),
            ("[]", "it has no list of `tools`"),
            (r#"{"tools": [{"function": {"name": "paint"}}]}"#, "tool 1 has no `name`"),
            (r#"{"tools": [{"name": "paint"}], "audio": {"input": 1}}"#, "`audio.input` is not an object"),
        ] {
            let error = refusal(session, GOOD);
            assert!(error.contains(&format!("session.json: {cause}")), "{error}");
        }
    }

    #[test]
    fn the_decisions_in_the_repository_are_valid() {
        for trade in ["bank", "pizzeria", "repairs", "taxi"] {
            let folder = read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/tasks").join(trade));
            assert_eq!(folder.unwrap().tasks.len(), 12);
        }
    }
}
