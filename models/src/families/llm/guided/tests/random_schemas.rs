//! Random schemas, and a check of values against them that owes nothing to the grammar.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use regex::Regex;
use serde_json::{Map, Number, Value, json};

const NAMES: [&str; 6] = ["a", "ab", "city name", "é\"\\", "type", "properties"];

pub fn random_root(rng: &mut StdRng) -> Value {
    let mut root = object(rng, 3);
    let next = json!({"anyOf": [{"$ref": "#/$defs/link"}, {"type": "null"}]});
    root["$defs"] = json!({"link": {"type": "object", "properties": {"next": next}, "required": ["next"]}});
    root
}

fn object(rng: &mut StdRng, depth: u32) -> Value {
    let count = rng.random_range(0..=3);
    let names: Vec<_> = NAMES.choose_multiple(rng, count).copied().collect();
    let properties: Map<_, _> = names.iter().map(|&name| (name.into(), any(rng, depth - 1))).collect();
    let required: Vec<_> = names.into_iter().filter(|_| rng.random_bool(0.7)).collect();
    let mut schema = json!({"type": "object", "properties": properties, "required": required});
    if rng.random_bool(0.3) {
        schema["additionalProperties"] = if rng.random() { json!(false) } else { any(rng, 0) };
    }
    schema
}

fn any(rng: &mut StdRng, depth: u32) -> Value {
    let (low, count) = (rng.random_range(-500..500), rng.random_range(0..3));
    match rng.random_range(0..if depth == 0 { 12 } else { 18 }) {
        0 => json!({"type": "string"}),
        1 => json!({"type": "string", "minLength": count * 3, "maxLength": count * 3 + 4}),
        2 => json!({"type": "string", "pattern": ([r"^\+[0-9]{5,}$", "^[a-z]+@[a-z]+$", "^(ab)*c$"][count])}),
        3 => json!({"type": "string", "format": "date"}),
        4 => json!({"type": "integer", "minimum": low, "maximum": low + 40}),
        5 => json!({"type": "integer", "minimum": low, "maximum": 9999, "multipleOf": 5}),
        6 => json!({"type": "number", "exclusiveMinimum": 0, "maximum": 1}),
        7 => json!({"type": ["boolean", "null"]}),
        8 => json!({"enum": ["東京", "大阪", "a \"b\"", 3]}),
        9 => json!({"const": {"k": [1, null]}}),
        10 => json!({"$ref": "#/$defs/link"}),
        11 => json!({}),
        12 | 13 => json!({"type": "array", "items": any(rng, depth - 1), "minItems": count}),
        14 => json!({"type": "array", "items": any(rng, depth - 1), "maxItems": count}),
        15 => json!({"anyOf": [any(rng, depth - 1), any(rng, depth - 1)]}),
        _ => object(rng, depth),
    }
}

pub fn fits(value: &Value, schema: &Value, root: &Value) -> bool {
    let Some(rules) = schema.as_object() else { return schema != false };
    let (text, items) = (value.as_str().unwrap_or_default(), value.as_array().map_or(&[][..], |items| items));
    let matches = |pattern: &str| Regex::new(pattern).unwrap().is_match(text);
    rules.iter().all(|(keyword, rule)| {
        let (number, limit) = (value.as_f64().unwrap_or(f64::NAN), rule.as_f64().unwrap_or(f64::NAN));
        let list = rule.as_array().map_or(std::slice::from_ref(rule), |list| list);
        let mut fields = value.as_object().into_iter().flatten();
        match &**keyword {
            "type" => list.iter().any(|kind| is_of_type(value, kind.as_str().unwrap())),
            "enum" => list.contains(value),
            "const" => value == rule,
            "anyOf" => list.iter().any(|option| fits(value, option, root)),
            "$ref" => fits(value, root.pointer(&rule.as_str().unwrap()[1..]).unwrap(), root),
            "$defs" => true,
            "minLength" => text.chars().count() as f64 >= limit,
            "maxLength" => text.chars().count() as f64 <= limit,
            "pattern" => matches(rule.as_str().unwrap()),
            "format" => matches("^[0-9]{4}-(0[1-9]|1[0-2])-[0-3][0-9]$"),
            "minimum" => number >= limit,
            "exclusiveMinimum" => number > limit,
            "maximum" => number <= limit,
            "multipleOf" => number % limit == 0.0,
            "items" => items.iter().all(|item| fits(item, rule, root)),
            "minItems" => items.len() as f64 >= limit,
            "maxItems" => items.len() as f64 <= limit,
            "required" => list.iter().all(|name| value.get(name.as_str().unwrap()).is_some()),
            "properties" => fields.all(|(name, field)| fits(field, &rule[name], root)),
            "additionalProperties" => fields
                .all(|(name, field)| schema["properties"].get(name).is_some() || fits(field, rule, root)),
            other => panic!("{other} is not checked"),
        }
    })
}

fn is_of_type(value: &Value, kind: &str) -> bool {
    match value {
        Value::Null => kind == "null",
        Value::Bool(_) => kind == "boolean",
        Value::Number(number) => kind == "number" || (kind == "integer" && is_integer(number)),
        Value::String(_) => kind == "string",
        Value::Array(_) => kind == "array",
        Value::Object(_) => kind == "object",
    }
}

/// serde reads `-0` as a float.
fn is_integer(number: &Number) -> bool {
    !number.is_f64() || number.as_f64() == Some(0.0)
}
