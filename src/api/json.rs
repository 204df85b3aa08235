//! A client's JSON. Its shape is measured before it is parsed, since two bytes of it can take seventy in memory.

use serde_json::Value;

use super::error::ApiError;
use antiphon_config::Limits;

pub fn object(bytes: &[u8], limits: &Limits) -> Result<Value, ApiError> {
    check_shape(bytes, limits)?;
    match serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err(ApiError::bad_request("invalid_json", "expected a JSON object")),
        Err(error) => Err(ApiError::bad_request("invalid_json", format!("this is not valid JSON: {error}"))),
    }
}

fn check_shape(bytes: &[u8], limits: &Limits) -> Result<(), ApiError> {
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
            return Err(ApiError::over_limit("the JSON", limits.json_depth, "levels", "json_depth"));
        }
        if values > limits.json_values {
            return Err(ApiError::over_limit("the JSON", limits.json_values, "values", "json_values"));
        }
    }
    Ok(())
}
