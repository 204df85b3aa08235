//! One task's call: its history, the caller's turn sent whole and committed, and the one reply.

use std::borrow::Cow;
use std::time::Duration;

use antiphon_pcm::WIRE_RATE;
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::labels::{Folder, Task, Utterance, message_item};
use crate::bench::options::Options;
use crate::bench::report::{TaskReply, ToolCall, ms};
use crate::bench::routes::Server;
use crate::bench::run::{retry_after, within};
use crate::endpoint::Rejection;
use crate::socket::{Socket, append, message};
use crate::{read_question, seconds_of};

/// Room for a sentence and a call with many arguments.
const REPLY_TOKENS: u16 = 200;
/// For what may follow a reply and changes no score: its turn's transcript, and the close frame.
const GRACE: Duration = Duration::from_secs(3);

pub async fn make(server: &Server<'_>, folder: &Folder, task: &Task, options: &Options) -> Result<TaskReply> {
    let speech = match &task.utterance {
        Utterance::Recording(path) => Some(Cow::from(read_question(path)?)),
        Utterance::Speech(samples) => Some(Cow::from(samples)),
        Utterance::Text => None,
    };
    let session = settings(folder, options);
    let tokens = session["max_output_tokens"].as_u64().and_then(|tokens| u16::try_from(tokens).ok());
    let work = f64::from(tokens.unwrap_or(REPLY_TOKENS)) + speech.as_deref().map_or(0.0, seconds_of);
    let (mut socket, session) = dial(server, session, options).await?;
    let mut listener = Listener::default();
    let converse = async {
        say(&mut socket, task, speech.as_deref()).await?;
        let asked = Instant::now();
        while !listener.is_done {
            listener.hear(&within(options.timeout, socket.receive()).await?, asked.elapsed())?;
        }
        Ok(())
    };
    within(server.patience(work), converse).await?;
    // A model that hears for itself may answer before its recogniser does.
    if speech.is_some() && !session["audio"]["input"]["transcription"].is_null() {
        let transcript = async {
            while listener.reply.heard.is_none() {
                listener.reply.heard = transcript_in(&socket.receive().await?);
            }
            Ok(())
        };
        within(GRACE, transcript).await.ok();
    }
    timeout(GRACE, socket.close()).await.ok();
    Ok(listener.reply)
}

/// The folder's own, with what the harness needs.
fn settings(folder: &Folder, options: &Options) -> Value {
    let (mut session, content) = (folder.session.clone(), &options.content);
    let or_else = |setting: &mut Value, usual: Value| {
        if setting.is_null() {
            *setting = usual;
        }
    };
    session["type"] = "realtime".into();
    // Speech would only slow the run down.
    or_else(&mut session["output_modalities"], json!(["text"]));
    or_else(&mut session["max_output_tokens"], REPLY_TOKENS.into());
    if let Some(tokens) = content.reply_tokens {
        session["max_output_tokens"] = tokens.into();
    }
    let input = &mut session["audio"]["input"];
    input["format"] = json!({"type": "audio/pcm", "rate": WIRE_RATE});
    input["turn_detection"] = Value::Null;
    let mut transcription = json!({"model": content.transcription_model.as_deref().unwrap_or("whisper-1")});
    if let Some(language) = &content.language {
        transcription["language"] = language.as_str().into();
    }
    or_else(&mut input["transcription"], transcription);
    session
}

/// Waits for a server that is full.
async fn dial(server: &Server<'_>, session: Value, options: &Options) -> Result<(Socket, Value)> {
    let began = Instant::now();
    loop {
        let call = within(options.timeout, server.endpoint.call(Some(&server.model), session.clone())).await;
        match call.as_ref().err().and_then(Rejection::refusal_in) {
            Some(refusal) if began.elapsed() < options.timeout => sleep(retry_after(refusal, options)).await,
            _ => return call,
        }
    }
}

async fn say(socket: &mut Socket, task: &Task, speech: Option<&[f32]>) -> Result<()> {
    let written = speech.is_none().then(|| message_item("user", &task.text));
    for item in task.history.iter().chain(&written) {
        socket.send(message(&json!({"type": "conversation.item.create", "item": item}))).await?;
    }
    if let Some(speech) = speech {
        for second in speech.chunks(WIRE_RATE as usize) {
            socket.send(append(second)).await?;
        }
        socket.send(message(&json!({"type": "input_audio_buffer.commit"}))).await?;
    }
    socket.send(message(&json!({"type": "response.create"}))).await
}

#[derive(Default)]
struct Listener {
    reply: TaskReply,
    is_done: bool,
}

impl Listener {
    fn hear(&mut self, event: &Value, elapsed: Duration) -> Result<()> {
        let (reply, text) = (&mut self.reply, |value: &Value| value.as_str().unwrap_or_default().to_owned());
        match event["type"].as_str().unwrap_or_default() {
            "response.output_text.delta"
            | "response.text.delta"
            | "response.output_audio_transcript.delta"
            | "response.audio_transcript.delta" => reply.said += &text(&event["delta"]),
            "response.function_call_arguments.done" => reply.call_ms = reply.call_ms.or(Some(ms(elapsed))),
            "response.done" => {
                let response = &event["response"];
                let status = text(&response["status"]);
                ensure!(status != "failed" && status != "cancelled", "the reply ended as {status}");
                let output = || response["output"].as_array().into_iter().flatten();
                let calls =
                    output().filter(|item| item["type"] == "function_call" && item["status"] != "incomplete");
                reply.calls = calls.map(|item| call_of(text(&item["name"]), &item["arguments"])).collect();
                reply.call_ms = (!reply.calls.is_empty()).then(|| reply.call_ms.unwrap_or(ms(elapsed)));
                if reply.said.is_empty() {
                    let parts = output().filter_map(|item| item["content"].as_array()).flatten();
                    reply.said = parts.map(|part| text(&part["text"]) + &text(&part["transcript"])).collect();
                }
                (reply.said, reply.cut_short) = (reply.said.trim().into(), status == "incomplete");
                self.is_done = true;
            }
            _ => reply.heard = transcript_in(event).or(reply.heard.take()),
        }
        Ok(())
    }
}

fn transcript_in(event: &Value) -> Option<String> {
    let is_one = event["type"] == "conversation.item.input_audio_transcription.completed";
    is_one.then(|| event["transcript"].as_str().unwrap_or_default().trim().into())
}

fn call_of(name: String, arguments: &Value) -> ToolCall {
    let arguments = match arguments.as_str().map(str::trim) {
        Some("") => json!({}),
        Some(text) => text.parse().unwrap_or_else(|_| text.into()),
        None => arguments.clone(),
    };
    ToolCall { name, arguments }
}
