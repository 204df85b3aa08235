//! `POST /v1/chat/completions`

use std::convert::Infallible;

use actix_web::{HttpResponse, web};
use antiphon_actors::session::fresh_id;
use antiphon_actors::thinker::{Ending, Message, Sampling, Think, Thought, Usage};
use antiphon_actors::{Delivery, Outlet, Priority};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::State;
use super::error::ApiError;
use super::request::{content_text, json_body, role, within};

const MOST_STOPS: usize = 16;
const LONGEST_STOP_BYTES: usize = 256;

#[derive(Deserialize)]
struct Request {
    messages: Vec<WireMessage>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    max_tokens: Option<usize>,
    max_completion_tokens: Option<usize>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    frequency_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    seed: Option<i64>,
    stop: Option<Stop>,
    // These three are vLLM's additions.
    top_k: Option<i64>,
    repetition_penalty: Option<f32>,
    ignore_eos: Option<bool>,
    #[serde(flatten)]
    rest: Value,
}

#[derive(Deserialize)]
struct WireMessage {
    role: String,
    #[serde(default)]
    content: Value,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Stop {
    One(String),
    Several(Vec<String>),
}

impl Request {
    /// Ignoring these would give an answer of the wrong kind.
    fn refuse_unsupported(&self) -> Result<(), ApiError> {
        let rest = &self.rest;
        let asked = [
            ("n", "more than one choice", rest["n"].as_u64().is_some_and(|n| n != 1)),
            ("tools", "tool calls", !rest["tools"][0].is_null() && rest["tool_choice"] != "none"),
            (
                "modalities",
                "audio from this route",
                rest["modalities"].as_array().is_some_and(|list| list.contains(&"audio".into())),
            ),
            (
                "response_format",
                "structured output",
                rest["response_format"]["type"].as_str().is_some_and(|kind| kind != "text"),
            ),
            ("logprobs", "log-probabilities", rest["logprobs"] == true),
            (
                "logit_bias",
                "logit biases",
                rest["logit_bias"].as_object().is_some_and(|biases| !biases.is_empty()),
            ),
        ];
        asked
            .into_iter()
            .find(|&(.., asked)| asked)
            .map_or(Ok(()), |(param, what, _)| Err(ApiError::unsupported(param, what)))
    }

    fn into_think(self, default: Sampling) -> Result<Think, ApiError> {
        self.refuse_unsupported()?;
        let message = |(index, message): (usize, WireMessage)| {
            let role = role(&format!("messages[{index}].role"), &message.role)?;
            Ok(Message { role, text: content_text(&format!("messages[{index}].content"), message.content)? })
        };
        let messages =
            self.messages.into_iter().enumerate().map(message).collect::<Result<Vec<_>, ApiError>>()?;
        if messages.is_empty() {
            return Err(ApiError::invalid("messages", "there must be at least one"));
        }
        let stop = match self.stop {
            None => Vec::new(),
            Some(Stop::One(stop)) => vec![stop],
            Some(Stop::Several(stops)) => stops,
        };
        if stop.len() > MOST_STOPS || stop.iter().any(|stop| stop.len() > LONGEST_STOP_BYTES) {
            return Err(ApiError::invalid(
                "stop",
                format_args!("the limit is {MOST_STOPS} strings of {LONGEST_STOP_BYTES} bytes"),
            ));
        }
        let sampling = Sampling {
            temperature: within("temperature", self.temperature, 0.0..=2.0)?.unwrap_or(default.temperature),
            top_k: self.top_k.map_or(default.top_k, |k| k.try_into().unwrap_or(0)),
            top_p: within("top_p", self.top_p, 0.0..=1.0)?.unwrap_or(default.top_p),
            repetition_penalty: within("repetition_penalty", self.repetition_penalty, 0.1..=10.0)?
                .unwrap_or(default.repetition_penalty),
            frequency_penalty: within("frequency_penalty", self.frequency_penalty, -2.0..=2.0)?
                .unwrap_or(0.0),
            presence_penalty: within("presence_penalty", self.presence_penalty, -2.0..=2.0)?.unwrap_or(0.0),
            seed: self.seed.map(i64::cast_unsigned),
        };
        let limit = |param, tokens| within(param, tokens, 1..=u32::MAX as usize);
        let max_tokens = limit("max_completion_tokens", self.max_completion_tokens)?
            .or(limit("max_tokens", self.max_tokens)?);
        Ok(Think {
            messages,
            sampling,
            max_tokens,
            stop,
            ignore_end: self.ignore_eos == Some(true),
            ..Think::default()
        })
    }
}

/// What every object of one completion starts with.
struct Envelope {
    id: String,
    created: i64,
    model: String,
}

impl Envelope {
    fn wrap(&self, object: &str, choices: Value, usage: Option<Usage>) -> Value {
        let mut wrapped = json!({"id": self.id, "object": object, "created": self.created, "model": self.model, "choices": choices});
        if let Some(Usage { prompt_tokens, cached_tokens, reply_tokens }) = usage {
            wrapped["usage"] = json!({
                "prompt_tokens": prompt_tokens,
                "completion_tokens": reply_tokens,
                "total_tokens": prompt_tokens + reply_tokens,
                "prompt_tokens_details": {"cached_tokens": cached_tokens},
            });
        }
        wrapped
    }

    fn server_sent_events(&self, thought: Thought, include_usage: bool) -> String {
        let event =
            |choices, usage| format!("data: {}\n\n", self.wrap("chat.completion.chunk", choices, usage));
        let delta = |delta: Value, reason: Option<&str>| {
            event(json!([{"index": 0, "delta": delta, "finish_reason": reason}]), None)
        };
        match thought {
            Thought::Started { .. } => delta(json!({"role": "assistant", "content": ""}), None),
            Thought::Text { text, .. } => delta(json!({"content": text}), None),
            Thought::Ended { ending, usage } => {
                let usage = if include_usage { event(json!([]), Some(usage)) } else { String::new() };
                delta(json!({}), Some(finish_reason(ending))) + &usage + "data: [DONE]\n\n"
            }
            Thought::Failed(failure) => {
                format!("data: {}\n\n", json!({"error": ApiError::from(failure).object()}))
            }
        }
    }
}

fn finish_reason(ending: Ending) -> &'static str {
    match ending {
        Ending::Stop => "stop",
        Ending::Length => "length",
    }
}

pub async fn complete(state: web::Data<State>, payload: web::Payload) -> Result<HttpResponse, ApiError> {
    let (engine, request) = (state.engine()?, json_body::<Request>(payload).await?);
    let streamed = request.stream == Some(true);
    let include_usage =
        request.stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true));
    let (outlet, mut thoughts) = Outlet::channel();
    let ticket = engine.stages.think(request.into_think(engine.sampling)?, Priority::Upload, outlet)?;
    let (created, model) = (jiff::Timestamp::now().as_second(), engine.config.thinker.model.clone());
    let envelope = Envelope { id: fresh_id("chatcmpl"), created, model };

    let mut content = String::new();
    while let Some(delivery) = thoughts.recv().await {
        match delivery.event {
            Thought::Failed(failure) => return Err(failure.into()),
            // The status waits until here, so that a prompt that does not fit is a 400.
            Thought::Started { .. } if streamed => {
                let rest = stream::poll_fn(move |context| {
                    let _cancels_when_dropped = &ticket;
                    thoughts.poll_recv(context)
                });
                let events = stream::iter([delivery]).chain(rest).map(move |Delivery { event, .. }| {
                    Ok::<_, Infallible>(web::Bytes::from(envelope.server_sent_events(event, include_usage)))
                });
                return Ok(HttpResponse::Ok()
                    .content_type("text/event-stream")
                    .insert_header(("cache-control", "no-cache"))
                    .streaming(events));
            }
            Thought::Started { .. } => {}
            Thought::Text { text, .. } => content += &text,
            Thought::Ended { ending, usage } => {
                let message = json!({"role": "assistant", "content": content, "refusal": null});
                let choice = json!({"index": 0, "message": message, "logprobs": null, "finish_reason": finish_reason(ending)});
                return Ok(HttpResponse::Ok().json(envelope.wrap(
                    "chat.completion",
                    json!([choice]),
                    Some(usage),
                )));
            }
        }
    }
    Err(ApiError::internal("the thinker has stopped"))
}
