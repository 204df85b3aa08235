//! JSON as Python's `json.dumps` spaces it, which is what models were trained on.

use serde_json::Value;

/// On one line, or with each level indented by that many spaces.
pub fn dumps(value: &Value, indent: Option<usize>) -> String {
    nested(value, indent, 0)
}

fn nested(value: &Value, indent: Option<usize>, depth: usize) -> String {
    let inner = |value| nested(value, indent, depth + 1);
    let (open, members, close): (_, Vec<_>, _) = match value {
        Value::Array(items) if !items.is_empty() => ('[', items.iter().map(inner).collect(), ']'),
        Value::Object(fields) if !fields.is_empty() => {
            let field = |(key, value): (&String, _)| format!("{}: {}", Value::from(&**key), inner(value));
            ('{', fields.iter().map(field).collect(), '}')
        }
        flat => return flat.to_string(),
    };
    let Some(indent) = indent else { return format!("{open}{}{close}", members.join(", ")) };
    let [outer, margin] = [depth, depth + 1].map(|depth| format!("\n{}", " ".repeat(indent * depth)));
    format!("{open}{margin}{}{outer}{close}", members.join(&format!(",{margin}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn spacing_is_pythons_and_nothing_is_escaped_for_html() {
        let value = json!({"b": [1, {}], "a": "<é>'\""});
        assert_eq!(dumps(&value, None), r#"{"b": [1, {}], "a": "<é>'\""}"#);
        assert_eq!(dumps(&value, Some(2)), "{\n  \"b\": [\n    1,\n    {}\n  ],\n  \"a\": \"<é>'\\\"\"\n}");
    }
}
