//! Schemas from types, in the plain form that client generators handle, and helpers for the types to declare theirs.
//!
//! A request type may hold a field as a `String` or a `Value`, so that its handler can refuse a bad one in its own
//! words. That field then takes its schema from the type, or the range, by which the handler reads it.

use std::fmt::Display;
use std::ops::RangeInclusive;

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, ReplaceConstValue, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::de::value::{Error, StrDeserializer};
use serde_json::{Map, Value, json};

/// Declares a unit struct that is written, and described, as one fixed string.
macro_rules! literal {
    ($name:ident = $text:literal) => {
        #[derive(Default)]
        struct $name;

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str($text)
            }
        }

        impl schemars::JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                $text.into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "const": $text})
            }
        }
    };
}
pub(crate) use literal;

/// The variant of a plain enum that has this name on the wire.
pub fn variant<T: DeserializeOwned>(name: &str) -> Option<T> {
    T::deserialize(StrDeserializer::<Error>::new(name)).ok()
}

/// Describes a number as lying in the range that its handler checks.
pub fn bounds<T: Display>(range: RangeInclusive<T>) -> impl Transform {
    move |schema: &mut Schema| {
        for (keyword, bound) in [("minimum", range.start()), ("maximum", range.end())] {
            // By way of text, since 0.1 as an f32 is 0.100000001 as an f64.
            schema.insert(keyword.into(), bound.to_string().parse().unwrap_or_default());
        }
    }
}

pub fn one_of<A: JsonSchema, B: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"oneOf": [generator.subschema_for::<A>(), generator.subschema_for::<B>()]})
}

/// The components met so far. Serde requires different fields of what it reads and of what it writes, so each
/// direction has a generator.
pub(super) struct Schemas {
    pub requests: SchemaGenerator,
    pub responses: SchemaGenerator,
}

impl Default for Schemas {
    fn default() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into())
            .with_transform(|schema: &mut Schema| simplify(schema));
        Self {
            requests: settings.clone().for_deserialize().into(),
            responses: settings.for_serialize().into(),
        }
    }
}

impl Schemas {
    /// A type that travels both ways is described as it is written, which is the stricter form.
    pub fn into_components(mut self) -> Map<String, Value> {
        let mut components = self.requests.take_definitions(true);
        components.extend(self.responses.take_definitions(true));
        components
    }
}

pub fn simplified(mut schema: Schema) -> Schema {
    simplify(&mut schema);
    schema
}

fn simplify(schema: &mut Schema) {
    RecursiveTransform(drop_optional_nulls).transform(schema);
    RecursiveTransform(drop_rust_details).transform(schema);
    ReplaceConstValue::default().transform(schema);
}

/// An `Option` that may be left out is not also described as null, unless it is marked `extend("nullable" = true)`.
fn drop_optional_nulls(schema: &mut Schema) {
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let Some(Value::Object(fields)) = schema.get_mut("properties") else { return };
    for (name, field) in fields {
        let Value::Object(field) = field else { continue };
        if field.shift_remove("nullable").is_some() || required.iter().any(|required| required == name) {
            continue;
        }
        field.retain(|keyword, value| keyword != "default" || !value.is_null());
        for (keyword, null) in
            [("type", json!("null")), ("enum", Value::Null), ("anyOf", json!({"type": "null"}))]
        {
            let Some(Value::Array(choices)) = field.get_mut(keyword) else { continue };
            choices.retain(|choice| *choice != null);
            match (keyword, &choices.clone()[..]) {
                ("type", [only]) => field[keyword] = only.clone(),
                ("anyOf", [Value::Object(only)]) => {
                    field.shift_remove(keyword);
                    field.extend(only.clone());
                }
                _ => {}
            }
        }
    }
}

/// The width of a number is no part of the interface, and the variants of an untagged enum never overlap here.
fn drop_rust_details(schema: &mut Schema) {
    let Some(object) = schema.as_object_mut() else { return };
    object.retain(|keyword, value| keyword != "format" || value == "binary");
    if let Some(choices) = object.shift_remove("anyOf") {
        object.insert("oneOf".into(), choices);
    }
}

#[cfg(test)]
mod tests {
    use serde::Serialize;

    use super::*;

    #[test]
    fn a_field_is_described_as_null_only_if_it_can_be_sent_as_null() {
        literal!(Word = "word");
        #[derive(Default, Serialize, JsonSchema)]
        struct Sent {
            always: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            #[schemars(transform = bounds(0.1f32..=2.0))]
            number: Option<f32>,
            #[serde(skip_serializing_if = "Option::is_none")]
            word: Option<Word>,
            #[serde(skip_serializing_if = "Option::is_none")]
            #[schemars(extend("nullable" = true))]
            either: Option<Option<String>>,
        }
        let sent = Sent { word: Some(Word), either: Some(None), ..Sent::default() };
        assert_eq!(json!(sent), json!({"always": null, "word": "word", "either": null}));

        let mut schemas = Schemas::default();
        schemas.responses.subschema_for::<Sent>();
        let fields = json!({
            "always": {"type": ["string", "null"]},
            "number": {"type": "number", "minimum": 0.1, "maximum": 2},
            "word": {"type": "string", "enum": ["word"]},
            "either": {"type": ["string", "null"]},
        });
        let expected = json!({"type": "object", "properties": fields, "required": ["always"]});
        assert_eq!(schemas.into_components()["Sent"], expected);
    }
}
