//! A streamed chat completion, read as a thinker's reply.
//!
//! Text is passed on as it comes. Tool calls are held to the end: servers may interleave them with each other and
//! with text, and nothing here constrained them, so each is checked before a client sees it. A reply that
//! turns out to be only malformed markup is asked for once more.

use std::collections::VecDeque;

use antiphon_actors::session::fresh_id;
use antiphon_actors::thinker::{FinishReason, RemoteReply, ReplyDelta, Think, ToolCallDelta, Tools, Usage};
use antiphon_actors::{Failure, RemoteFuture};
use reqwest::{RequestBuilder, Response};
use serde_json::Value;

use super::leaked_calls::LeakedCalls;
use super::quirks::is_context_overflow;
use super::request::requires_call;
use super::sse::SseParser;
use super::{ChatServer, Shared, context_full};
use crate::remote::upstream::Upstream;

const MAX_EVENT_BYTES: usize = 1 << 20;
const MAX_TOOL_CALLS: usize = 128;
/// For the tool calls and the reasoning in one reply, which are not streamed on, so backpressure does not bound them.
const MAX_BUFFERED_BYTES: usize = 1 << 20;
/// The text that may come before a required tool call. A model that writes more is not going to make one.
const MAX_PREAMBLE_BYTES: usize = 4096;

pub struct Reply {
    upstream: Upstream,
    state: Shared,
    context: usize,
    response: Response,
    events: SseParser,
    unread: VecDeque<Vec<u8>>,
    tools: Tools,
    /// Absent if the conversation has nothing to do with tools.
    leaked: Option<LeakedCalls>,
    /// The request and a fresh filter for a second try, until some text has been sent.
    retry: Option<(RequestBuilder, LeakedCalls)>,
    /// What [`begin`](Self::begin) has read.
    first: Option<ReplyDelta>,
    tool_calls: Vec<PartialToolCall>,
    buffered_bytes: usize,
    finish_reason: Option<FinishReason>,
    /// Whether the model or a content filter refused, which excuses a required tool call.
    was_declined: bool,
    /// Until the server gives its own, each text delta counts as a token.
    usage: Usage,
}

#[derive(Default)]
struct PartialToolCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    /// What the provider wants back with it, as Gemini does its thought signature.
    extra_content: Option<Value>,
}

fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Reply {
    /// `is_call_in_text` says that a tool call was asked for as the JSON of the text.
    pub fn new(
        server: &ChatServer,
        response: Response,
        think: &Think,
        retry: Option<RequestBuilder>,
        is_call_in_text: bool,
    ) -> Self {
        let has_tools = !think.tools.offered.is_empty()
            || think.messages.iter().any(|it| it.tool_calls().next().is_some());
        let leaked = || {
            let filter = || LeakedCalls::new(&think.messages, &think.tools.offered, is_call_in_text);
            (is_call_in_text || (has_tools && think.schema.is_none())).then(filter)
        };
        let (events, unread, tool_calls, usage) = Default::default();
        Self {
            upstream: server.upstream.clone(),
            state: server.state.clone(),
            context: server.context,
            response,
            events,
            unread,
            tools: think.tools.clone(),
            leaked: leaked(),
            retry: retry.zip(leaked()),
            first: None,
            tool_calls,
            buffered_bytes: 0,
            finish_reason: None,
            was_declined: false,
            usage,
        }
    }

    /// Reads up to the first delta, since some servers refuse a request only inside their stream. If a tool call is
    /// required, it reads to the end, and returns `false` if there was none.
    pub async fn begin(&mut self) -> Result<bool, Failure> {
        let (mut delta, requires_call) = (self.next_delta().await?, requires_call(&self.tools));
        while requires_call && delta.finish_reason.is_none() {
            if delta.text.len() > MAX_PREAMBLE_BYTES && self.tool_calls.is_empty() {
                return Ok(false);
            }
            let later = self.next_delta().await?;
            self.buffered_bytes += later.text.len();
            delta = ReplyDelta { text: delta.text + &later.text, ..later };
        }
        let is_excused = self.was_declined || delta.finish_reason != Some(FinishReason::Stop);
        self.first = Some(delta);
        Ok(!requires_call || self.has_tool_call() || is_excused)
    }

    /// Of what [`begin`](Self::begin) has read.
    pub fn has_tool_call(&self) -> bool {
        self.first.as_ref().is_some_and(|first| !first.tool_calls.is_empty())
    }

    async fn next_delta(&mut self) -> Result<ReplyDelta, Failure> {
        if let Some(first) = self.first.take() {
            return Ok(first);
        }
        let delta = self.advance().await?;
        let is_only_markup = delta.text.is_empty()
            && delta.tool_calls.is_empty()
            && self.leaked.as_ref().is_some_and(|it| it.held_bytes() > 0);
        let Some((request, leaked)) = self.retry.take().filter(|_| is_only_markup) else { return Ok(delta) };
        let response = self.upstream.send(request, self.upstream.deadline()).await?;
        self.response = response.map_err(|error_response| self.upstream.refused(&error_response))?;
        (self.events, self.unread, self.buffered_bytes, self.finish_reason) = Default::default();
        self.leaked = Some(leaked);
        self.advance().await
    }

    /// Only new tokens extend the deadline, so that keep-alives cannot hold a turn for ever.
    async fn advance(&mut self) -> Result<ReplyDelta, Failure> {
        let mut deadline = self.upstream.deadline();
        loop {
            let Some(event) = self.unread.pop_front() else {
                match self.upstream.chunk(&mut self.response, deadline).await {
                    Ok(Some(bytes)) => self.unread.extend(self.events.push(&bytes)),
                    // Only the usage was still to come.
                    _ if self.finish_reason.is_some() => return self.finish(),
                    Ok(None) => {
                        return Err(self
                            .upstream
                            .unavailable("ended its stream before the end of the reply"));
                    }
                    Err(failure) => return Err(failure),
                }
                if self.events.buffered_bytes() > MAX_EVENT_BYTES {
                    return Err(self
                        .upstream
                        .faulty(format!("sent an event of over {MAX_EVENT_BYTES} bytes")));
                }
                continue;
            };
            if event == b"[DONE]" {
                return self.finish();
            }
            let (buffered_before, text) = (self.buffered_bytes, self.read_event(&event)?);
            if !text.is_empty() {
                return Ok(ReplyDelta { text, ..ReplyDelta::default() });
            }
            if self.buffered_bytes > buffered_before {
                deadline = self.upstream.deadline();
            }
        }
    }

    /// Returns the event's text.
    fn read_event(&mut self, event: &[u8]) -> Result<String, Failure> {
        let chunk: Value = serde_json::from_slice(event)
            .map_err(|_| self.upstream.faulty("sent an event that is not JSON"))?;
        // Groq puts these two in an object of its own.
        let [failed, counted] = ["error", "usage"]
            .map(|key| if chunk[key].is_null() { chunk.get("x_groq").unwrap_or(&chunk) } else { &chunk });
        if !failed["error"].is_null() || chunk["object"] == "error" {
            return Err(match is_context_overflow(failed) {
                true => context_full(failed, self.context),
                false => self.upstream.unavailable_with_quote("failed during its reply", failed),
            });
        }
        let (choice, usage) = (&chunk["choices"][0], &counted["usage"]);
        let (delta, text) = (&choice["delta"], &choice["delta"]["content"]);
        let text = [text_of(text), text_of(&delta["refusal"])].concat();
        self.buffered_bytes +=
            text_of(&delta["reasoning_content"]).len() + text_of(&delta["reasoning"]).len();
        delta["tool_calls"].as_array().into_iter().flatten().for_each(|delta| self.extend_tool_call(delta));
        if self.buffered_bytes > MAX_BUFFERED_BYTES || self.tool_calls.len() > MAX_TOOL_CALLS {
            let limits =
                format!("{MAX_TOOL_CALLS} calls, or {MAX_BUFFERED_BYTES} bytes of calls and reasoning");
            return Err(self.upstream.faulty(format!("wrote more than {limits}")));
        }
        self.was_declined |=
            !text_of(&delta["refusal"]).is_empty() || choice["finish_reason"] == "content_filter";
        match text_of(&choice["finish_reason"]) {
            "" => {}
            "length" => self.finish_reason = Some(FinishReason::Length),
            reason @ ("abort" | "error") => {
                return Err(self.upstream.unavailable(format!("ended its reply with {reason:?}")));
            }
            _ => self.finish_reason = Some(FinishReason::Stop),
        }
        let count = |count: &Value, known| {
            count.as_u64().and_then(|count| u32::try_from(count).ok()).map_or(known, |count| count as usize)
        };
        self.usage = Usage {
            prompt_tokens: count(&usage["prompt_tokens"], self.usage.prompt_tokens),
            cached_tokens: count(&usage["prompt_tokens_details"]["cached_tokens"], self.usage.cached_tokens),
            reply_tokens: count(
                &usage["completion_tokens"],
                self.usage.reply_tokens + usize::from(!text.is_empty()),
            ),
        };
        let Some(leaked) = &mut self.leaked else { return Ok(text) };
        let (held_before, text) = (leaked.held_bytes(), leaked.push(&text));
        self.buffered_bytes += leaked.held_bytes() - held_before;
        Ok(text)
    }

    /// Some servers give every tool call the same index, or none. There, a new id starts a new tool call.
    fn extend_tool_call(&mut self, delta: &Value) {
        let (index, id, function) = (delta["index"].as_u64(), text_of(&delta["id"]), &delta["function"]);
        let name = text_of(&function["name"]);
        let continues = |call: &PartialToolCall| {
            call.index == index && (name.is_empty() || id.is_empty() || call.id == id)
        };
        let position = self.tool_calls.iter().rposition(continues).unwrap_or_else(|| {
            self.tool_calls.push(PartialToolCall { index, id: id.into(), ..PartialToolCall::default() });
            self.tool_calls.len() - 1
        });
        let arguments = match &function["arguments"] {
            whole @ Value::Object(_) => whole.to_string(),
            part => text_of(part).into(),
        };
        let call = &mut self.tool_calls[position];
        if call.name != name {
            call.name += name;
        }
        call.arguments += &arguments;
        self.buffered_bytes += name.len() + arguments.len();
        if let extra @ Value::Object(_) = &delta["extra_content"] {
            call.extra_content = Some(extra.clone());
        }
    }

    fn finish(&mut self) -> Result<ReplyDelta, Failure> {
        let (reason, mut deltas) = (self.finish_reason.unwrap_or(FinishReason::Stop), Vec::new());
        let limit = if self.tools.single_tool_call { 1 } else { MAX_TOOL_CALLS };
        let text = self.leaked.as_mut().map(LeakedCalls::finish).unwrap_or_default();
        if let Some(leaked) = self.leaked.as_ref().filter(|_| self.tool_calls.is_empty()) {
            let calls = leaked.calls(self.tools.shown()).into_iter();
            self.tool_calls.extend(calls.map(|(name, arguments)| PartialToolCall {
                name,
                arguments,
                ..Default::default()
            }));
        }
        for PartialToolCall { name, mut arguments, extra_content, .. } in
            self.tool_calls.drain(..).take(limit)
        {
            if arguments.trim().is_empty() && reason == FinishReason::Stop {
                arguments = "{}".into();
            }
            let is_complete = arguments.parse().is_ok_and(|arguments: Value| arguments.is_object());
            if !is_complete && reason == FinishReason::Length {
                break;
            }
            if self.tools.shown().iter().all(|tool| tool.name != name) {
                return Err(self.upstream.faulty("called a tool that it was not offered"));
            }
            if !is_complete {
                return Err(self
                    .upstream
                    .faulty(format!("called {name} with arguments that are not a JSON object")));
            }
            let id = fresh_id("call");
            extra_content.iter().for_each(|extra| self.state.lock().quirks.remember(&id, extra));
            deltas.extend([
                ToolCallDelta::Opened { name, id: Some(id) },
                ToolCallDelta::Arguments(arguments),
                ToolCallDelta::Closed,
            ]);
        }
        Ok(ReplyDelta { text, tool_calls: deltas, finish_reason: Some(reason), rewrite: None })
    }
}

impl RemoteReply for Reply {
    fn next(&mut self) -> RemoteFuture<'_, (ReplyDelta, Usage)> {
        Box::pin(async { Ok((self.next_delta().await?, self.usage)) })
    }
}
