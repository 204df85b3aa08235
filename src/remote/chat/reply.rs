//! A streamed chat completion, read as a thinker's reply.
//!
//! Text is passed on as it comes. Tool calls are held to the end: servers may interleave them with each other and
//! with text, and nothing here constrained them, so each is checked before a client sees it.

use std::collections::VecDeque;

use antiphon_actors::thinker::{FinishReason, RemoteReply, ReplyDelta, ToolCallDelta, Tools, Usage};
use antiphon_actors::{Failure, RemoteFuture};
use reqwest::Response;
use serde_json::Value;

use super::events::Events;
use crate::remote::upstream::Upstream;

const LONGEST_EVENT_BYTES: usize = 1 << 20;
const MOST_CALLS: usize = 128;
/// Of the calls and the reasoning in one reply, which no client's credit bounds.
const MOST_UNSENT_BYTES: usize = 1 << 20;

pub struct Reply {
    upstream: Upstream,
    response: Response,
    events: Events,
    unread: VecDeque<Vec<u8>>,
    tools: Tools,
    calls: Vec<Call>,
    unsent_bytes: usize,
    ending: Option<FinishReason>,
    /// Until the server gives its own, each piece counts as a token.
    usage: Usage,
}

#[derive(Default)]
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
}

fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Reply {
    pub fn new(upstream: Upstream, response: Response, tools: Tools) -> Self {
        let (events, unread, calls, usage) = Default::default();
        Self { upstream, response, events, unread, tools, calls, unsent_bytes: 0, ending: None, usage }
    }

    /// Only new tokens extend the deadline, so that keep-alives cannot hold a turn for ever.
    async fn advance(&mut self) -> Result<ReplyDelta, Failure> {
        let mut deadline = self.upstream.deadline();
        loop {
            let Some(event) = self.unread.pop_front() else {
                match self.upstream.chunk(&mut self.response, deadline).await {
                    Ok(Some(bytes)) => self.unread.extend(self.events.push(&bytes)),
                    // Only the usage was still to come.
                    _ if self.ending.is_some() => return self.finish(),
                    Ok(None) => {
                        return Err(self
                            .upstream
                            .unavailable("ended its stream before the end of the reply"));
                    }
                    Err(failure) => return Err(failure),
                }
                if self.events.held_bytes() > LONGEST_EVENT_BYTES {
                    return Err(self
                        .upstream
                        .at_fault(format!("sent an event of over {LONGEST_EVENT_BYTES} bytes")));
                }
                continue;
            };
            if event == b"[DONE]" {
                return self.finish();
            }
            let (unsent_before, text) = (self.unsent_bytes, self.take(&event)?);
            if !text.is_empty() {
                return Ok(ReplyDelta { text, ..ReplyDelta::default() });
            }
            if self.unsent_bytes > unsent_before {
                deadline = self.upstream.deadline();
            }
        }
    }

    /// Returns the event's text.
    fn take(&mut self, event: &[u8]) -> Result<String, Failure> {
        let chunk: Value = serde_json::from_slice(event)
            .map_err(|_| self.upstream.at_fault("sent an event that is not JSON"))?;
        if !chunk["error"].is_null() || chunk["object"] == "error" {
            return Err(self.upstream.unavailable_saying("failed during its reply", &chunk));
        }
        let (choice, usage) = (&chunk["choices"][0], &chunk["usage"]);
        let (delta, text) = (&choice["delta"], &choice["delta"]["content"]);
        let text = [text_of(text), text_of(&delta["refusal"])].concat();
        self.unsent_bytes += text_of(&delta["reasoning_content"]).len() + text_of(&delta["reasoning"]).len();
        delta["tool_calls"].as_array().into_iter().flatten().for_each(|piece| self.extend_call(piece));
        if self.unsent_bytes > MOST_UNSENT_BYTES || self.calls.len() > MOST_CALLS {
            let limits = format!("{MOST_CALLS} calls, or {MOST_UNSENT_BYTES} bytes of calls and reasoning");
            return Err(self.upstream.at_fault(format!("wrote more than {limits}")));
        }
        match text_of(&choice["finish_reason"]) {
            "" => {}
            "length" => self.ending = Some(FinishReason::Length),
            reason @ ("abort" | "error") => {
                return Err(self.upstream.unavailable(format!("ended its reply with {reason:?}")));
            }
            _ => self.ending = Some(FinishReason::Stop),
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
        Ok(text)
    }

    /// Some servers give every call the same index, or none. There, a new id starts a new call.
    fn extend_call(&mut self, piece: &Value) {
        let (index, id, function) = (piece["index"].as_u64(), text_of(&piece["id"]), &piece["function"]);
        let name = text_of(&function["name"]);
        let continues =
            |call: &Call| call.index == index && (name.is_empty() || id.is_empty() || call.id == id);
        let place = self.calls.iter().rposition(continues).unwrap_or_else(|| {
            self.calls.push(Call { index, id: id.into(), ..Call::default() });
            self.calls.len() - 1
        });
        let arguments = match &function["arguments"] {
            whole @ Value::Object(_) => whole.to_string(),
            part => text_of(part).into(),
        };
        let call = &mut self.calls[place];
        if call.name != name {
            call.name += name;
        }
        call.arguments += &arguments;
        self.unsent_bytes += name.len() + arguments.len();
    }

    fn finish(&mut self) -> Result<ReplyDelta, Failure> {
        let (ending, mut pieces) = (self.ending.unwrap_or(FinishReason::Stop), Vec::new());
        let most = if self.tools.single_tool_call { 1 } else { MOST_CALLS };
        for Call { name, mut arguments, .. } in self.calls.drain(..).take(most) {
            if arguments.trim().is_empty() && ending == FinishReason::Stop {
                arguments = "{}".into();
            }
            let is_whole = arguments.parse().is_ok_and(|arguments: Value| arguments.is_object());
            if !is_whole && ending == FinishReason::Length {
                break;
            }
            if self.tools.shown().iter().all(|tool| tool.name != name) {
                return Err(self.upstream.at_fault("called a tool that it was not offered"));
            }
            if !is_whole {
                return Err(self
                    .upstream
                    .at_fault(format!("called {name} with arguments that are not a JSON object")));
            }
            pieces.extend([
                ToolCallDelta::Opened { name },
                ToolCallDelta::Arguments(arguments),
                ToolCallDelta::Closed,
            ]);
        }
        Ok(ReplyDelta { text: String::new(), tool_calls: pieces, finish_reason: Some(ending) })
    }
}

impl RemoteReply for Reply {
    fn next(&mut self) -> RemoteFuture<'_, (ReplyDelta, Usage)> {
        Box::pin(async { Ok((self.advance().await?, self.usage)) })
    }
}
