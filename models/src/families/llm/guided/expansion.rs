//! Estimates how large a schema grows in the grammar compiler, before it is compiled.
//!
//! The compiler inlines `$ref`s and multiplies out the options that it combines, and checks its limits only
//! afterwards. Two kilobytes of definitions that each use the next twice would take all the memory there is.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

const MAX_VALUES: f64 = 50_000.0;
const DEEPEST: usize = 256;

#[derive(Clone, Copy)]
struct Size {
    values: f64,
    /// How many alternatives it has at its top.
    options: f64,
}

const ONE: Size = Size { values: 1.0, options: 1.0 };

impl Size {
    /// Each option of either is combined with each of the other.
    fn and(self, other: Self) -> Self {
        let values = self.values * other.options + other.values * self.options;
        Self { values, options: self.options * other.options }
    }

    fn or(self, other: Self) -> Self {
        Self { values: self.values + other.values, options: self.options + other.options }
    }
}

pub fn check(root: &Value) -> Result<()> {
    SizeEstimator { root, targets: HashMap::new() }.size(root, 0).map(drop)
}

struct SizeEstimator<'a> {
    root: &'a Value,
    targets: HashMap<&'a str, Size>,
}

impl<'a> SizeEstimator<'a> {
    fn size(&mut self, value: &'a Value, depth: usize) -> Result<Size> {
        ensure!(depth <= DEEPEST, "written out, it is more than {DEEPEST} levels deep");
        let size = match value {
            Value::Object(fields) => self.object(fields, depth + 1)?,
            Value::Array(items) => Size { options: 1.0, ..self.join(items, depth + 1, Size::or)? },
            _ => ONE,
        };
        ensure!(size.values <= MAX_VALUES, "written out, it has more than {MAX_VALUES} values");
        Ok(size)
    }

    fn object(&mut self, fields: &'a Map<String, Value>, depth: usize) -> Result<Size> {
        let mut size = ONE;
        for (key, value) in fields {
            size = size.and(match (&**key, value) {
                ("$ref", Value::String(target)) => self.target(target, depth)?,
                ("allOf", Value::Array(parts)) => self.join(parts, depth, Size::and)?,
                ("anyOf" | "oneOf", Value::Array(options)) => self.join(options, depth, Size::or)?,
                ("minItems" | "maxItems", Value::Number(count)) => {
                    Size { values: count.as_f64().unwrap_or(1.0).max(1.0), options: 1.0 }
                }
                // They count where they are used.
                ("$defs" | "definitions", _) if depth == 1 => ONE,
                _ => Size { options: 1.0, ..self.size(value, depth)? },
            });
        }
        Ok(size)
    }

    fn join(&mut self, values: &'a [Value], depth: usize, join: fn(Size, Size) -> Size) -> Result<Size> {
        let sizes = values.iter().map(|value| self.size(value, depth)).collect::<Result<Vec<_>>>()?;
        Ok(sizes.into_iter().reduce(join).unwrap_or(ONE))
    }

    fn target(&mut self, target: &'a str, depth: usize) -> Result<Size> {
        if let Some(&known) = self.targets.get(target) {
            return Ok(known);
        }
        let pointer = target.strip_prefix('#').filter(|pointer| !pointer.contains('%'));
        let value = pointer.and_then(|pointer| self.root.pointer(pointer));
        let value =
            value.with_context(|| format!("$ref {target:?} is not a plain path within the schema"))?;
        // A reference to itself is not written out.
        self.targets.insert(target, ONE);
        let size = self.size(value, depth)?;
        self.targets.insert(target, size);
        Ok(size)
    }
}
