//! A client's JSON schema, made ready for the grammar. It is narrowed here and there, so whatever fits the result
//! fits the original.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};

use super::expansion;

/// The grammar has a rule for each item or property that is counted.
const MAX_COUNTED: u64 = 1024;
/// Each property that may come next is a branch, and the parser follows only so many.
const MAX_PROPERTIES: usize = 400;
/// The grammar computes with doubles, which hold every whole number up to this.
const LARGEST_BOUND: i64 = (1 << 53) - 1;
/// Any other format is a mere annotation, as the standard allows.
const FORMATS: [&str; 10] =
    ["date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid"];

type Schema = Map<String, Value>;

pub fn for_arguments(text: &str) -> Result<Value> {
    let mut schema: Schema = serde_json::from_str(text)?;
    let kind = schema.insert("type".into(), "object".into()).unwrap_or("object".into());
    let is_object = kind == "object" || kind.as_array().is_some_and(|kinds| kinds.contains(&"object".into()));
    ensure!(is_object, "its type is {kind}, and arguments are an object");
    prepare(schema)
}

pub fn for_text(text: &str) -> Result<Value> {
    prepare(serde_json::from_str(text)?)
}

fn prepare(mut root: Schema) -> Result<Value> {
    let mut combines_objects = false;
    visit(&mut root, &mut |schema| {
        simplify(schema)?;
        let has = |key: &str| schema.contains_key(key);
        combines_objects |= has("oneOf")
            || schema.get("allOf").and_then(Value::as_array).is_some_and(|parts| parts.len() > 1)
            || ((has("properties") || has("required")) && ["allOf", "anyOf", "$ref"].into_iter().any(has));
        Ok(())
    })?;
    // Closing one part of a combination could change what the whole means.
    if !combines_objects {
        visit(&mut root, &mut |schema| {
            close(schema);
            Ok(())
        })?;
    }
    // Python's spacing and no other, so that a model cannot lose itself in white space.
    let spacing = json!({"whitespace_flexible": false, "item_separator": ", ", "key_separator": ": "});
    root.insert("x-guidance".into(), spacing);
    let mut root = root.into();
    bound_counts(&mut root)?;
    expansion::check(&root)?;
    Ok(root)
}

fn simplify(schema: &mut Schema) -> Result<()> {
    if schema.get("format").and_then(Value::as_str).is_some_and(|format| !FORMATS.contains(&format)) {
        schema.shift_remove("format");
    }
    schema.retain(|key, value| match &**key {
        "deprecated" | "$id" => false,
        "uniqueItems" => *value != false,
        _ => true,
    });
    for key in ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"] {
        // A bound is only ever tightened, so one that lies wholly beyond is left for the grammar to refuse.
        let outermost = if key.ends_with("inimum") { -LARGEST_BOUND } else { LARGEST_BOUND };
        let bound = schema
            .get_mut(key)
            .filter(|bound| bound.as_f64().is_some_and(|bound| bound / outermost as f64 > 1.0));
        bound.into_iter().for_each(|bound| *bound = outermost.into());
    }
    // Pydantic's tagged unions. The tag already keeps the options apart.
    if schema.contains_key("discriminator")
        && !schema.contains_key("anyOf")
        && let Some(options) = schema.shift_remove("oneOf")
    {
        schema.insert("anyOf".into(), options);
    }
    let properties = schema.get("properties").and_then(Value::as_object).map_or(0, Map::len);
    ensure!(properties <= MAX_PROPERTIES, "{properties} properties is over the limit of {MAX_PROPERTIES}");
    Ok(())
}

/// Holds an object to the properties that it lists, since an invented one breaks most functions.
fn close(schema: &mut Schema) {
    let Some(listed) = schema.get("properties").and_then(Value::as_object) else { return };
    let mut required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    let needs_others = required.any(|name| name.as_str().is_some_and(|name| !listed.contains_key(name)))
        || ["patternProperties", "minProperties", "const", "enum"]
            .iter()
            .any(|&key| schema.contains_key(key));
    if !needs_others {
        schema.entry("additionalProperties").or_insert(false.into());
    }
}

/// Applies `change` to a schema and to each schema within it.
fn visit(schema: &mut Schema, change: &mut dyn FnMut(&mut Schema) -> Result<()>) -> Result<()> {
    change(schema)?;
    for (keyword, value) in schema {
        let inner: Vec<&mut Value> = match (&**keyword, value) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().collect()
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(listed)) => {
                listed.iter_mut().collect()
            }
            ("items" | "additionalItems" | "additionalProperties", one) => vec![one],
            _ => continue,
        };
        for inner in inner.into_iter().filter_map(Value::as_object_mut) {
            visit(inner, change)?;
        }
    }
    Ok(())
}

/// Looks everywhere, since a `$ref` can make a schema of any part of the document.
fn bound_counts(value: &mut Value) -> Result<()> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(bound_counts),
        Value::Object(fields) => fields.iter_mut().try_for_each(|(key, value)| {
            match (&**key, value.as_f64().is_some_and(|count| count > MAX_COUNTED as f64)) {
                ("minItems" | "minProperties", true) => bail!("{key} is over the limit of {MAX_COUNTED}"),
                ("maxItems" | "maxProperties", true) => *value = MAX_COUNTED.into(),
                _ => bound_counts(value)?,
            }
            Ok(())
        }),
        _ => Ok(()),
    }
}
