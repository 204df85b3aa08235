//! How the chat route nests a function in `tools` and `tool_choice`, for the OpenAPI description. Their parser has
//! no type for this, since it takes the Realtime route's flat form as well.

use antiphon_protocol::tools::{ChoiceMode, Function};
use schemars::{Schema, SchemaGenerator, json_schema};

pub fn tools(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": nested_function(generator), "maxItems": 128})
}

pub fn tool_choice(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"oneOf": [generator.subschema_for::<ChoiceMode>(), nested_function(generator)]})
}

fn nested_function(generator: &mut SchemaGenerator) -> Schema {
    let function = generator.subschema_for::<Function>();
    json_schema!({
        "type": "object",
        "required": ["type", "function"],
        "properties": {"type": {"type": "string", "const": "function"}, "function": function},
    })
}
