//! A server under test, and one timed request to each of its REST routes.

use std::cell::Cell;
use std::time::Duration;

use antiphon_pcm::WIRE_RATE;
use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use reqwest::multipart::{Form, Part};
use reqwest::{Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::options::Options;
use super::player::Player;
use super::run::within;
use crate::endpoint::Rejection;
use crate::{Endpoint, seconds_of};
use antiphon_audio::{Container, encode_file, from_pcm16};

/// A request may take `--timeout`, and this much more for each token, word or second of audio that it asks for.
const PATIENCE_PER_UNIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    Chat,
    Speech,
    Transcriptions,
    Translations,
}

impl Route {
    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Speech => "speech",
            Self::Transcriptions => "transcriptions",
            Self::Translations => "translations",
        }
    }

    pub fn uploads(self) -> bool {
        matches!(self, Self::Transcriptions | Self::Translations)
    }

    /// Of the rate of its work.
    pub fn unit(self) -> &'static str {
        if self == Self::Chat { "tokens/s" } else { "× real time" }
    }
}

pub struct Upload {
    pub name: String,
    pub bytes: Bytes,
    pub seconds: f64,
}

impl Upload {
    pub fn of_samples(samples: &[f32]) -> Result<Self> {
        let bytes = encode_file(Container::Wav, samples, WIRE_RATE)?.into();
        Ok(Self { name: "question.wav".into(), bytes, seconds: seconds_of(samples) })
    }
}

#[derive(Default)]
pub struct Answer {
    /// When the first token or audio came, on the routes that stream.
    pub first_output: Option<Instant>,
    /// Tokens written, or seconds of audio spoken or heard.
    pub work: f64,
    pub stalled: bool,
}

pub struct Server<'a> {
    pub endpoint: Endpoint,
    /// What `/v1/models` lists, if there is such a route.
    pub models: Vec<String>,
    pub model: String,
    options: &'a Options,
    /// The questions that it has been dealt under `--distinct`, in all its runs.
    pub dealt: Cell<usize>,
}

impl<'a> Server<'a> {
    /// Fails if nothing answers there, or the key is wrong.
    pub async fn meet(endpoint: Endpoint, options: &'a Options) -> Result<Self> {
        let list = async { Ok(endpoint.get("v1/models").await?.json().await.unwrap_or(Value::Null)) };
        let is_only_unlisted = |rejection: &Rejection| rejection.status != StatusCode::UNAUTHORIZED;
        let list = match within(options.timeout, list).await {
            Err(error) if error.downcast_ref().is_some_and(is_only_unlisted) => Value::Null,
            list => list?,
        };
        let ids = list["data"].as_array().into_iter().flatten().filter_map(|model| model["id"].as_str());
        let models: Vec<String> = ids.map(Into::into).collect();
        let model = options.content.model.as_ref().or(models.first()).map_or("any", String::as_str).into();
        Ok(Self { endpoint, models, model, options, dealt: Cell::new(0) })
    }

    /// Takes number `usual`, or under `--distinct` the first that this server has not had. Both wrap around.
    pub fn deal<'q, T>(&self, questions: &'q [T], usual: usize) -> &'q T {
        let number =
            if self.options.content.distinct { self.dealt.replace(self.dealt.get() + 1) } else { usual };
        &questions[number % questions.len()]
    }

    pub fn patience(&self, units: f64) -> Duration {
        self.options.timeout + PATIENCE_PER_UNIT.mul_f64(units)
    }

    /// The usage of a greedy completion of exactly `tokens`.
    pub async fn complete(&self, messages: Value, tokens: u32) -> Result<Value> {
        let request = json!({"model": self.model, "messages": messages, "temperature": 0, "max_tokens": tokens, "ignore_eos": true});
        let complete = async {
            let response = self.endpoint.post("chat/completions", |post| post.json(&request)).await?;
            Ok(response.json::<Value>().await?["usage"].clone())
        };
        within(self.patience(tokens.into()), complete).await
    }

    pub async fn chat(&self, prompt: &str) -> Result<Answer> {
        let tokens = self.options.reply_tokens();
        let request = json!({
            "model": self.model, "messages": [{"role": "user", "content": prompt}], "max_tokens": tokens,
            "stream": true, "stream_options": {"include_usage": true},
        });
        let chat = async {
            let mut response = self.endpoint.post("chat/completions", |post| post.json(&request)).await?;
            let mut stream = ChatStream::default();
            while let Some(bytes) = response.chunk().await? {
                stream.push(&bytes, Instant::now());
            }
            if let Some(complaint) = stream.complaint {
                bail!("the server says: {}", self.endpoint.key().quote(&complaint));
            }
            ensure!(stream.finished, "a chat stream ended without a finish_reason");
            Ok(stream.answer)
        };
        within(self.patience(tokens.into()), chat).await
    }

    async fn ask_for_speech(&self, text: &str) -> Result<Response> {
        let content = &self.options.content;
        let model = content.speech_model.as_ref().unwrap_or(&self.model);
        let request = json!({"model": model, "voice": content.voice, "input": text, "response_format": "pcm", "seed": 0});
        self.endpoint.post("audio/speech", |post| post.json(&request)).await
    }

    fn patience_for_speech(&self, text: &str) -> Duration {
        self.patience(text.split_whitespace().count() as f64)
    }

    pub async fn recite(&self, text: &str) -> Result<Vec<f32>> {
        let recite = async { Ok(from_pcm16(&self.ask_for_speech(text).await?.bytes().await?)) };
        within(self.patience_for_speech(text), recite).await
    }

    pub async fn speak(&self) -> Result<Answer> {
        let content = &self.options.content;
        let number = content.distinct.then(|| format!("{}. ", rand::random_range(100..1000)));
        let text = &(number.unwrap_or_default() + &content.text);
        let speak = async {
            let (mut response, mut player) = (self.ask_for_speech(text).await?, None);
            while let Some(bytes) = response.chunk().await? {
                Player::feed(&mut player, bytes.len(), Instant::now());
            }
            let Player { first_audio, received, stalls, .. } = player.context("the speech was empty")?;
            Ok(Answer { first_output: Some(first_audio), work: received.as_secs_f64(), stalled: stalls > 0 })
        };
        within(self.patience_for_speech(text), speak).await
    }

    /// `route` is one that [uploads](Route::uploads).
    pub async fn transcribe(&self, route: Route, upload: &Upload) -> Result<String> {
        let content = &self.options.content;
        let model = content.transcription_model.as_ref().unwrap_or(&self.model).clone();
        let file = Part::stream(upload.bytes.clone()).file_name(upload.name.clone());
        let mut form = Form::new().text("model", model).part("file", file);
        if let Some(language) = content.language.clone().filter(|_| route == Route::Transcriptions) {
            form = form.text("language", language);
        }
        let transcribe = async {
            let response =
                self.endpoint.post(&format!("audio/{}", route.name()), |post| post.multipart(form)).await?;
            Ok(response.json::<Value>().await?["text"]
                .as_str()
                .context("a transcription had no text")?
                .into())
        };
        within(self.patience(upload.seconds), transcribe).await
    }
}

/// The server-sent events of a chat completion, however they are cut.
#[derive(Default)]
struct ChatStream {
    unfinished_line: Vec<u8>,
    answer: Answer,
    finished: bool,
    complaint: Option<String>,
}

impl ChatStream {
    fn push(&mut self, bytes: &[u8], now: Instant) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished_line.extend(piece);
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.unfinished_line);
                if let Some(Ok(chunk)) = line.strip_prefix(b"data:").map(serde_json::from_slice) {
                    self.read(&chunk, now);
                }
            }
        }
    }

    fn read(&mut self, chunk: &Value, now: Instant) {
        let choice = &chunk["choices"][0];
        let has = |key| choice["delta"][key].as_str().is_some_and(|text: &str| !text.is_empty());
        if has("content") || has("reasoning_content") {
            self.answer.first_output.get_or_insert(now);
            self.answer.work += 1.0;
        }
        // Deltas stand for tokens only where the server counts none.
        self.answer.work = chunk["usage"]["completion_tokens"].as_f64().unwrap_or(self.answer.work);
        self.finished |= choice["finish_reason"].is_string();
        if let Some(message) = chunk["error"]["message"].as_str() {
            self.complaint = Some(message.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chat_stream_reads_the_same_however_it_is_cut() {
        let events = "data: {\"choices\":[{\"delta\":{\"content\":\"\"}}]}\r\n\r\n: alive\n\n\
                      data:{\"choices\":[{\"delta\":{\"content\":\"é\"},\"finish_reason\":\"stop\"}]}\n\n\
                      data: {\"choices\":[],\"usage\":{\"completion_tokens\":3}}\n\ndata: [DONE]\n\n";
        let first_token_byte = events.find("stop\"}]}\n").unwrap() + 8;
        for size in 1..events.len() {
            let (mut stream, began) = (ChatStream::default(), Instant::now());
            let at = |piece: usize| began + Duration::from_secs(piece as u64);
            events
                .as_bytes()
                .chunks(size)
                .enumerate()
                .for_each(|(piece, bytes)| stream.push(bytes, at(piece)));
            let expected = (true, 3.0, Some(at(first_token_byte / size)));
            assert_eq!((stream.finished, stream.answer.work, stream.answer.first_output), expected);
        }
    }
}
