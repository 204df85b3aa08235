//! What a JSON schema says about one value, seen through the `$ref`s and nullable unions that generators write.

use serde_json::Value;

/// A chain of references may be a circle.
const MAX_INDIRECTIONS: usize = 8;
const MAX_DEPTH: usize = 6;
/// Definitions that each use the next several times would otherwise take exponential time.
const MAX_VISITED: usize = 4096;

#[derive(Clone, Copy)]
pub struct Shape<'a> {
    root: &'a Value,
    /// `Null` where nothing is known.
    schema: &'a Value,
    pub is_nullable: bool,
    pub default: Option<&'a Value>,
    pub description: &'a str,
}

impl<'a> Shape<'a> {
    pub fn of(root: &'a Value) -> Self {
        Self::within(root, root)
    }

    fn within(root: &'a Value, mut schema: &'a Value) -> Self {
        let (mut is_nullable, default) = (false, schema.get("default").filter(|value| !value.is_null()));
        let description = schema["description"].as_str().unwrap_or_default();
        for _ in 0..MAX_INDIRECTIONS {
            let (nulls, others): (Vec<_>, Vec<_>) =
                options(schema).partition(|option| option["type"] == "null");
            is_nullable |= !nulls.is_empty() || list(&schema["type"]).any(|kind| kind == "null");
            let target = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
            match (target, &others[..]) {
                (Some(inner), _) | (None, &[inner]) => schema = inner,
                _ => break,
            }
        }
        Self { root, schema, is_nullable, default, description }
    }

    pub fn property(self, name: &str) -> Self {
        Self::within(self.root, &self.schema["properties"][name])
    }

    pub fn property_names(self) -> impl Iterator<Item = &'a str> {
        self.schema["properties"].as_object().into_iter().flatten().map(|(name, _)| &**name)
    }

    pub fn requires(self, name: &str) -> bool {
        list(&self.schema["required"]).any(|required| required == name)
    }

    pub fn item(self) -> Self {
        Self::within(self.root, &self.schema["items"])
    }

    /// The strings that it must be one of. Empty if it is not an enum of strings.
    pub fn choices(self) -> Vec<&'a str> {
        let own = |schema: &'a Value| list(&schema["enum"]).chain(schema.get("const"));
        own(self.schema).chain(options(self.schema).flat_map(own)).filter_map(Value::as_str).collect()
    }

    /// The choices of every enum within it. A value appears once for each enum that has it.
    pub fn all_choices(self) -> Vec<&'a str> {
        let (mut found, mut pending) = (Vec::new(), vec![(self, 0)]);
        for _ in 0..MAX_VISITED {
            let Some((shape, depth)) = pending.pop() else { break };
            found.extend(shape.choices());
            if depth < MAX_DEPTH && !shape.schema.is_null() {
                let inner = shape.property_names().map(|name| shape.property(name)).chain([shape.item()]);
                pending.extend(inner.map(|inner| (inner, depth + 1)));
            }
        }
        found
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn options(schema: &Value) -> impl Iterator<Item = &Value> {
    ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|keyword| list(&schema[keyword]))
}
