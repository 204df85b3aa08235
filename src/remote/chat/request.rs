//! A thinker's request as the body of a streamed chat completion.

use antiphon_actors::Failure;
use antiphon_actors::thinker::{Sampling, Think, Tool, ToolChoice, Tools};
use antiphon_config::RemoteThinkerConfig;
use serde_json::{Map, Value, json};

use super::messages;
use super::quirks::{Quirks, Workarounds};

pub fn requires_call(tools: &Tools) -> bool {
    matches!(tools.choice, ToolChoice::Required | ToolChoice::Named(_))
}

/// Whatever is at its default is left out, so that the server's own default holds and a strict one finds no
/// field that it does not know.
pub fn body(
    think: &Think,
    model: &str,
    config: &RemoteThinkerConfig,
    quirks: &Quirks,
    workarounds: &Workarounds,
) -> Result<Value, Failure> {
    let (Think { sampling, tools, .. }, default) = (think, Sampling::default());
    // By way of text, since 0.7 as an f32 is 0.699999988 as an f64.
    let number = |value: f32| value.to_string().parse::<Value>().unwrap_or_default();
    let changed = |value: f32, default: f32| (value != default).then(|| number(value));
    let offered = Some(tools.shown()).filter(|shown| !shown.is_empty());
    let messages =
        messages::write(&think.messages, think.conversation.is_some(), |call| quirks.extra_content(&call.id));
    let limit = if workarounds.refused_fields.contains("max_tokens") {
        "max_completion_tokens"
    } else {
        "max_tokens"
    };
    let fields = [
        ("model", Some(model.into())),
        ("messages", Some(messages.into())),
        ("stream", Some(true.into())),
        ("stream_options", Some(json!({"include_usage": true}))),
        (limit, think.max_tokens.map(Value::from)),
        ("stop", (!think.stop.is_empty()).then(|| json!(think.stop))),
        ("temperature", Some(number(sampling.temperature))),
        ("top_k", (sampling.top_k != default.top_k).then(|| sampling.top_k.into())),
        ("top_p", changed(sampling.top_p, default.top_p)),
        ("repetition_penalty", changed(sampling.repetition_penalty, default.repetition_penalty)),
        ("frequency_penalty", changed(sampling.frequency_penalty, default.frequency_penalty)),
        ("presence_penalty", changed(sampling.presence_penalty, default.presence_penalty)),
        ("seed", sampling.seed.map(|seed| seed.cast_signed().into())),
        ("ignore_eos", think.ignore_eos.then_some(true.into())),
        ("response_format", think.schema.as_deref().map(schema).transpose()?.map(response_format)),
        ("tools", offered.map(|offered| definitions(offered, &tools.choice)).transpose()?),
        ("tool_choice", offered.filter(|_| requires_call(tools)).map(|_| "required".into())),
        ("parallel_tool_calls", offered.filter(|_| tools.single_tool_call).map(|_| false.into())),
        ("reasoning_effort", quirks.reasons_by_default.then(|| "none".into())),
    ];
    let fields = fields.into_iter().filter(|(name, _)| !workarounds.refused_fields.contains(name));
    let mut body: Map<_, _> = fields.filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
    if workarounds.asks_for_call_as_json && requires_call(tools) {
        ask_for_call_as_json(&mut body);
    }
    body.extend(config.extra.clone());
    body.retain(|name, _| !config.omit.contains(name));
    Ok(body.into())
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

/// For a server that ignores `tool_choice` but follows a schema. The tools are described in a last message, since a
/// schema only constrains a model and tells it nothing.
fn ask_for_call_as_json(body: &mut Map<String, Value>) {
    let functions = body.shift_remove("tools").unwrap_or_default();
    let functions: Vec<_> =
        functions.as_array().into_iter().flatten().map(|tool| &tool["function"]).collect();
    let mut definitions = Map::new();
    let call = |function: &&Value| {
        let mut arguments = function["parameters"].clone();
        // References count from the root of the whole schema.
        if let Some(Value::Object(own)) =
            arguments.as_object_mut().and_then(|schema| schema.shift_remove("$defs"))
        {
            definitions.extend(own);
        }
        let properties = json!({"name": {"enum": [function["name"]]}, "arguments": arguments});
        json!({"type": "object", "properties": properties, "required": ["name", "arguments"], "additionalProperties": false})
    };
    let calls: Value = functions.iter().map(call).collect();
    body.insert("response_format".into(), response_format(json!({"anyOf": calls, "$defs": definitions})));
    body.retain(|field, _| field != "tool_choice" && field != "parallel_tool_calls");
    let request = format!(
        "(Now call one of these functions. Answer only with JSON that has its \"name\" and its \"arguments\".)\n{}",
        json!(functions)
    );
    if let Some(Value::Array(messages)) = body.get_mut("messages") {
        messages.push(json!({"role": "user", "content": request}));
    }
}

fn response_format(schema: Value) -> Value {
    json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}})
}
