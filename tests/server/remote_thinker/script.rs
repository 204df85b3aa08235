//! A chat server that answers as it is told, and tells what it was asked.

use std::io::Write;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Request, mock};

pub const KEY: &str = "sk-of-the-engine";
pub const MODEL: &str = "first-model";

pub enum Answer {
    /// These events, and the end of the connection.
    Events(Vec<Value>),
    /// These events, and then only keep-alives until the client hangs up.
    Stall(Vec<Value>),
    Refusal(u16, Value),
}

pub fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
}

pub fn finish(reason: &str) -> Value {
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
}

pub fn says(text: &str) -> Answer {
    Answer::Events(vec![delta(json!({"content": text})), finish("stop")])
}

pub struct Scripted {
    pub url: String,
    answers: Sender<Answer>,
    /// Each comes once its answer is over.
    requests: Receiver<Value>,
}

impl Scripted {
    pub fn start() -> Self {
        let ((answers, script), (log, requests)) = (channel(), channel());
        let script = Mutex::new(script);
        let url = mock(move |request| _ = converse(&request, &script.lock().unwrap(), &log));
        Self { url, answers, requests }
    }

    pub fn will(&self, answer: Answer) {
        self.answers.send(answer).unwrap();
    }

    pub fn answered(&self) -> Value {
        self.requests.recv_timeout(Duration::from_secs(180)).expect("no request, or it was left open")
    }
}

impl Answer {
    pub fn send(&self, request: &Request) {
        let (status, text) = match self {
            Self::Refusal(status, body) => (*status, body.to_string()),
            Self::Events(events) | Self::Stall(events) => {
                (200, events.iter().map(|event| format!("data: {event}\r\n\r\n")).collect())
            }
        };
        request.answer(status, &[], text.as_bytes());
        while matches!(self, Self::Stall(_)) && (&request.socket).write_all(b": ping\n\n").is_ok() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

fn converse(request: &Request, script: &Receiver<Answer>, log: &Sender<Value>) -> Option<()> {
    let answer = match &*request.path {
        _ if request.header("authorization") != Some(&format!("Bearer {KEY}")) => {
            Answer::Refusal(401, json!({"error": "wrong key"}))
        }
        "/v1/models" => {
            let models = ["text-embedding-3-small", MODEL, "second-model"].map(|id| json!({"id": id}));
            Answer::Refusal(200, json!({"data": models}))
        }
        "/v1/chat/completions" => script.recv().ok()?,
        _ => Answer::Refusal(404, Value::Null),
    };
    answer.send(request);
    log.send(serde_json::from_slice(&request.body).ok()?).ok()
}
