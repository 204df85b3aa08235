//! A client's JSON: parsing it within the limits, and giving it types with errors that name the field at fault.
//!
//! Its shape is measured before it is parsed, since two bytes of it can take seventy in memory.

use std::fmt::Display;
use std::ops::RangeInclusive;

use antiphon_config::Limits;
use encoding_rs::{Encoding, UTF_8};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::Error;

pub fn object(bytes: &[u8], limits: &Limits) -> Result<Value, Error> {
    check_shape(bytes, limits)?;
    // Decoding the whole text would replace invalid UTF-8, which has to be an error.
    let start = Encoding::for_bom(bytes).filter(|&(encoding, _)| encoding == UTF_8).map_or(0, |(_, len)| len);
    match serde_json::from_slice(&bytes[start..]) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err(Error::bad_request("invalid_json", "expected a JSON object")),
        Err(error) => Err(Error::bad_request("invalid_json", format!("this is not valid JSON: {error}"))),
    }
}

fn check_shape(bytes: &[u8], limits: &Limits) -> Result<(), Error> {
    let (mut depth, mut values, mut rest) = (0usize, 1, bytes.iter());
    while let Some(byte) = rest.next() {
        match byte {
            b'"' => {
                while rest.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                    rest.next();
                }
            }
            b'[' | b'{' => (depth, values) = (depth + 1, values + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if depth > limits.json_depth {
            return Err(Error::over_limit("the JSON", limits.json_depth, "levels", "json_depth"));
        }
        if values > limits.json_values {
            return Err(Error::over_limit("the JSON", limits.json_values, "values", "json_values"));
        }
    }
    Ok(())
}

/// A `T`, or the reason that the client's JSON is not one.
///
/// Inside a tagged enum, serde forgets which field an error came from. This never fails to deserialize, and keeps
/// its error until the code that reads it gives the field's name.
#[derive(Debug)]
pub struct Parsed<T>(Result<T, Box<serde_path_to_error::Error<serde_json::Error>>>);

/// A field of an event, for which absent and `null` mean the same.
pub type Field<T> = Parsed<Option<T>>;

impl<T> Parsed<T> {
    /// `param` is where the value lies in the request, for the error to name.
    pub fn at(self, param: &str) -> Result<T, Error> {
        self.0.map_err(|error| match format!("{param}.{}", error.path()).trim_matches('.') {
            "" => Error::bad_request("invalid_value", error.inner().to_string()),
            param => Error::invalid(param, error.inner()),
        })
    }

    pub(crate) fn as_valid(&self) -> Option<&T> {
        self.0.as_ref().ok()
    }
}

impl<T> Field<T> {
    pub fn required(self, param: &str) -> Result<T, Error> {
        self.at(param)?.ok_or_else(|| Error::missing(param))
    }
}

impl<T: DeserializeOwned> From<Value> for Parsed<T> {
    fn from(value: Value) -> Self {
        Self(serde_path_to_error::deserialize(value).map_err(Box::new))
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Asking for an option is what lets the field be absent.
        Ok(Option::<Value>::deserialize(deserializer)?.unwrap_or_default().into())
    }
}

/// Moves a key's value out. That is `null` if the key is absent, or if `object` is not an object.
pub(crate) fn take(object: &mut Value, key: &str) -> Value {
    object.get_mut(key).map(Value::take).unwrap_or_default()
}

/// `param` is where `value` lies in the request, for the error to name.
pub fn typed<T: DeserializeOwned>(param: &str, value: Value) -> Result<T, Error> {
    Parsed::from(value).at(param)
}

pub fn within<T: PartialOrd + Display>(
    param: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<Option<T>, Error> {
    match value {
        Some(value) if !range.contains(&value) => Err(Error::invalid(
            param,
            format_args!("{value} is not from {} to {}", range.start(), range.end()),
        )),
        value => Ok(value),
    }
}
