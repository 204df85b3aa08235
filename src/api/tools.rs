//! Tool definitions and choices, flat as the Realtime route has them or nested as the chat route does.

use std::collections::HashSet;
use std::sync::Arc;

use antiphon_actors::thinker::{Tool, ToolChoice};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::error::ApiError;
use super::request::typed;
use antiphon_config::Limits;

const LONGEST_NAME: usize = 128;

#[derive(Deserialize)]
struct Function {
    name: String,
    description: Option<String>,
    parameters: Option<Map<String, Value>>,
}

pub fn offered(param: &str, tools: Value, limits: &Limits) -> Result<Arc<[Tool]>, ApiError> {
    let tools = typed::<Option<Vec<Value>>>(param, tools)?.unwrap_or_default();
    if tools.len() > limits.tools {
        return Err(ApiError::invalid(
            param,
            format_args!("the limit is {} tools (limits.tools)", limits.tools),
        ));
    }
    let mut names = HashSet::new();
    let tool = |(index, tool)| {
        let (place, Function { name, description, parameters }) =
            function(&format!("{param}[{index}]"), tool)?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:/".contains(&byte);
        if !(1..=LONGEST_NAME).contains(&name.len()) || !name.bytes().all(is_plain) {
            let rule = format_args!("it must be 1 to {LONGEST_NAME} letters, digits or any of _-.:/");
            return Err(ApiError::invalid(&format!("{place}.name"), rule));
        }
        if !names.insert(name.clone()) {
            return Err(ApiError::invalid(
                &format!("{place}.name"),
                format_args!("two tools are named {name}"),
            ));
        }
        let parameters = parameters
            .filter(|schema| !schema.is_empty())
            .map_or_else(|| json!({"type": "object", "properties": {}}), Value::Object);
        Ok(Tool { name, description: description.unwrap_or_default(), parameters: parameters.to_string() })
    };
    let tools: Arc<[Tool]> = tools.into_iter().enumerate().map(tool).collect::<Result<_, _>>()?;
    check_schemas(param, tools.iter().map(|tool| tool.parameters.len()).sum(), limits).map(|()| tools)
}

pub fn check_schemas(
    param: &str,
    bytes: usize,
    &Limits { schema_bytes, .. }: &Limits,
) -> Result<(), ApiError> {
    if bytes > schema_bytes {
        let cause =
            format_args!("{bytes} bytes of schema is over the limit of {schema_bytes} (limits.schema_bytes)");
        return Err(ApiError::invalid(param, cause));
    }
    Ok(())
}

pub fn choice(param: &str, choice: Value) -> Result<ToolChoice, ApiError> {
    match choice {
        Value::Null => Ok(ToolChoice::Auto),
        Value::String(mode) => match &*mode {
            "auto" => Ok(ToolChoice::Auto),
            "none" => Ok(ToolChoice::None),
            "required" => Ok(ToolChoice::Required),
            _ => Err(ApiError::invalid(param, format_args!("{mode:?} is not auto, none or required"))),
        },
        named => Ok(ToolChoice::Named(function(param, named)?.1.name)),
    }
}

/// The function in a tool or a choice, and where it was found.
fn function(param: &str, mut holder: Value) -> Result<(String, Function), ApiError> {
    if let Some(kind) = holder["type"].as_str().filter(|&kind| kind != "function") {
        return Err(ApiError::unsupported(
            &format!("{param}.type"),
            format_args!("{kind:?}, only functions"),
        ));
    }
    let (place, function) = match holder.get_mut("function") {
        Some(nested) => (format!("{param}.function"), nested.take()),
        None => (param.to_owned(), holder),
    };
    typed(&place, function).map(|function| (place, function))
}
