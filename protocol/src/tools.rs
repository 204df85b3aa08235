//! Tool definitions and choices, flat as the Realtime route has them or nested as the chat route does.

use std::collections::HashSet;
use std::sync::Arc;

use antiphon_actors::thinker::{Tool, ToolChoice};
use antiphon_config::Limits;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use crate::Error;
use crate::json::typed;
use crate::settings::spoken_enums;

const MAX_NAME_BYTES: usize = 128;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Function {
    name: String,
    description: Option<String>,
    /// A JSON schema, which the arguments will fit.
    parameters: Option<Map<String, Value>>,
}

/// A choice that names no tool.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum ChoiceMode {
    Auto,
    None,
    Required,
}

/// A session's tools. They can be large, so whatever is made of them is made once, and clones share it.
#[derive(Clone, Debug)]
pub(crate) struct ToolSet {
    pub offered: Arc<[Tool]>,
    /// The values of each enum in their schemas, as they are said.
    pub enums: Arc<[Vec<String>]>,
    /// As a session echoes them, with their defaults filled in.
    json: Arc<RawValue>,
}

impl ToolSet {
    pub fn new(offered: Arc<[Tool]>) -> Self {
        let schemas: Vec<Value> =
            offered.iter().map(|tool| tool.parameters.parse().unwrap_or_default()).collect();
        let enums = spoken_enums(&schemas).into();
        let echoed = offered.iter().zip(schemas).map(|(Tool { name, description, .. }, parameters)| {
            json!({"type": "function", "name": name, "description": description, "parameters": parameters})
        });
        let json = to_raw_value(&echoed.collect::<Value>()).unwrap_or_default().into();
        Self { offered, enums, json }
    }

    pub fn json_bytes(&self) -> usize {
        self.json.get().len()
    }
}

impl Default for ToolSet {
    fn default() -> Self {
        Self::new(Arc::default())
    }
}

impl Serialize for ToolSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

pub fn offered(param: &str, tools: Value, limits: &Limits) -> Result<Arc<[Tool]>, Error> {
    let tools = typed::<Option<Vec<Value>>>(param, tools)?.unwrap_or_default();
    if tools.len() > limits.tools {
        return Err(Error::invalid(
            param,
            format_args!("the limit is {} tools (limits.tools)", limits.tools),
        ));
    }
    let mut names = HashSet::new();
    let tool = |(index, tool)| {
        let (path, Function { name, description, parameters }) =
            function(&format!("{param}[{index}]"), tool)?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:/".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_plain) {
            let rule = format_args!("it must be 1 to {MAX_NAME_BYTES} letters, digits or any of _-.:/");
            return Err(Error::invalid(&format!("{path}.name"), rule));
        }
        if !names.insert(name.clone()) {
            return Err(Error::invalid(&format!("{path}.name"), format_args!("two tools are named {name}")));
        }
        let parameters = parameters
            .filter(|schema| !schema.is_empty())
            .map_or_else(|| json!({"type": "object", "properties": {}}), Value::Object);
        Ok(Tool { name, description: description.unwrap_or_default(), parameters: parameters.to_string() })
    };
    let tools: Arc<[Tool]> = tools.into_iter().enumerate().map(tool).collect::<Result<_, _>>()?;
    check_schemas(param, tools.iter().map(|tool| tool.parameters.len()).sum(), limits).map(|()| tools)
}

pub fn check_schemas(param: &str, bytes: usize, &Limits { schema_bytes, .. }: &Limits) -> Result<(), Error> {
    if bytes > schema_bytes {
        let cause =
            format_args!("{bytes} bytes of schema is over the limit of {schema_bytes} (limits.schema_bytes)");
        return Err(Error::invalid(param, cause));
    }
    Ok(())
}

pub fn choice(param: &str, choice: Value) -> Result<ToolChoice, Error> {
    match choice {
        Value::Null => Ok(ToolChoice::Auto),
        Value::String(ref mode) => match ChoiceMode::deserialize(&choice) {
            Ok(ChoiceMode::Auto) => Ok(ToolChoice::Auto),
            Ok(ChoiceMode::None) => Ok(ToolChoice::None),
            Ok(ChoiceMode::Required) => Ok(ToolChoice::Required),
            Err(_) => Err(Error::invalid(param, format_args!("{mode:?} is not auto, none or required"))),
        },
        named => Ok(ToolChoice::Named(function(param, named)?.1.name)),
    }
}

/// The function in a tool or a choice, and where it was found.
fn function(param: &str, mut holder: Value) -> Result<(String, Function), Error> {
    if let Some(kind) = holder["type"].as_str().filter(|&kind| kind != "function") {
        return Err(Error::unsupported(&format!("{param}.type"), format_args!("{kind:?}, only functions")));
    }
    let (path, function) = match holder.get_mut("function") {
        Some(nested) => (format!("{param}.function"), nested.take()),
        None => (param.to_owned(), holder),
    };
    typed(&path, function).map(|function| (path, function))
}
