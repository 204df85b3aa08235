//! A thinker's request as the body of a streamed chat completion.

use antiphon_actors::Failure;
use antiphon_actors::thinker::{
    Message, Part, Role, Sampling, Think, Tool, ToolCall, ToolChoice, ToolResult,
};
use serde_json::{Map, Value, json};

/// Whatever is at its default is left out, so that the server's own default holds and a strict one finds no
/// field that it does not know.
pub fn body(think: &Think, model: &str, extra: &Map<String, Value>) -> Result<Value, Failure> {
    let (Think { sampling, tools, .. }, default) = (think, Sampling::default());
    // By way of text, since 0.7 as an f32 is 0.699999988 as an f64.
    let number = |value: f32| value.to_string().parse::<Value>().unwrap_or_default();
    let changed = |value: f32, default: f32| (value != default).then(|| number(value));
    let offered = Some(tools.shown()).filter(|shown| !shown.is_empty());
    let format = |schema| json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}});
    let fields = [
        ("model", Some(model.into())),
        ("messages", Some(messages(&think.messages, think.conversation.is_some()).into())),
        ("stream", Some(true.into())),
        ("stream_options", Some(json!({"include_usage": true}))),
        ("max_tokens", think.max_tokens.map(Value::from)),
        ("stop", (!think.stop.is_empty()).then(|| json!(think.stop))),
        ("temperature", Some(number(sampling.temperature))),
        ("top_k", (sampling.top_k != default.top_k).then(|| sampling.top_k.into())),
        ("top_p", changed(sampling.top_p, default.top_p)),
        ("repetition_penalty", changed(sampling.repetition_penalty, default.repetition_penalty)),
        ("frequency_penalty", changed(sampling.frequency_penalty, default.frequency_penalty)),
        ("presence_penalty", changed(sampling.presence_penalty, default.presence_penalty)),
        ("seed", sampling.seed.map(|seed| seed.cast_signed().into())),
        ("ignore_eos", think.ignore_eos.then_some(true.into())),
        ("response_format", think.schema.as_deref().map(schema).transpose()?.map(format)),
        ("tools", offered.map(|offered| definitions(offered, &tools.choice)).transpose()?),
        ("tool_choice", offered.filter(|_| tools.choice != ToolChoice::Auto).map(|_| "required".into())),
        ("parallel_tool_calls", offered.filter(|_| tools.single_tool_call).map(|_| false.into())),
    ];
    let fields = fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    Ok(fields.chain(extra.clone()).collect())
}

fn schema(text: &str) -> Result<Value, Failure> {
    text.parse().map_err(|error| Failure::Invalid(format!("a schema is not JSON: {error}")))
}

/// A named tool is offered alone and required, since llama.cpp ignores a choice by name.
fn definitions(offered: &[Tool], choice: &ToolChoice) -> Result<Value, Failure> {
    let is_choosable = |tool: &&Tool| !matches!(choice, ToolChoice::Named(name) if *name != tool.name);
    let definition = |Tool { name, description, parameters }: &Tool| {
        let function = json!({"name": name, "description": description, "parameters": schema(parameters)?});
        Ok(json!({"type": "function", "function": function}))
    };
    offered.iter().filter(is_choosable).map(definition).collect()
}

/// A Realtime history has an item for each tool call, and often two user messages in a row. There, neighbours of
/// one role are joined, since tool results must follow one message with all their tool calls, and some chat
/// templates demand that roles alternate.
fn messages(messages: &[Message], is_realtime: bool) -> Vec<Value> {
    let are_joined = |a: &Message, b: &Message| {
        is_realtime && a.role == b.role && a.tool_results().chain(b.tool_results()).next().is_none()
    };
    let mut wire = Vec::new();
    for turn in messages.chunk_by(are_joined) {
        let (mut texts, mut calls, earlier) = (Vec::new(), Vec::new(), wire.len());
        for part in turn.iter().flat_map(|message| &message.parts) {
            match part {
                Part::Text(text) => texts.push(&**text),
                Part::ToolCall(ToolCall { id, name, arguments }) => {
                    calls.push(json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}));
                }
                Part::ToolResult(ToolResult { call_id, output }) => {
                    wire.push(json!({"role": "tool", "tool_call_id": call_id, "content": output}));
                }
                // Without an encoder, the routes let none in.
                Part::Media(_) => {}
            }
        }
        let role = match turn[0].role {
            Role::System => "system",
            Role::User => "user",
            Role::Assistant => "assistant",
        };
        let mut message = json!({"role": role, "content": texts.join("\n")});
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        if wire.len() == earlier || !texts.is_empty() {
            wire.push(message);
        }
    }
    wire
}
