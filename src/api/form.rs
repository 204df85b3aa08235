//! `multipart/form-data` bodies, read into serde types.

use actix_multipart::Multipart;
use actix_web::HttpRequest;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::value::MapDeserializer;
use serde::de::{Deserializer, Error as _, Visitor};
use serde_json::{Error, Value};

use super::admission::Reservation;
use super::body::Body;
use super::error::ApiError;

const MAX_FIELDS: usize = 256;
const MAX_MEDIA_TYPE_BYTES: usize = 255;
const CHUNK_BYTES: usize = 64 << 10;

/// Names and values, which may come in any order.
///
/// It deserializes into a struct of texts. A field named `name[]` is a `Vec<String>` of the values sent as `name[]`,
/// as OpenAI's clients write a list, or as a repeated `name`. Any other is an `Option<String>` of the last of them.
pub struct Form(Vec<Field>);

struct Field {
    name: String,
    media_type: Option<String>,
    bytes: Vec<u8>,
}

impl Form {
    /// `key` is the name of `limit` in the settings, if it can be set.
    pub async fn read(
        request: &HttpRequest,
        body: Body,
        limit: usize,
        key: Option<&'static str>,
    ) -> Result<(Self, Reservation), ApiError> {
        let (bytes, held) = body.bytes(limit, key).await?;
        let malformed = |error| {
            ApiError::bad_request("invalid_body", format!("expected a multipart/form-data body: {error}"))
        };
        // Parsed in chunks, with the thread's other work between them.
        let chunks = stream::unfold(bytes, async |mut rest| {
            tokio::task::yield_now().await;
            (!rest.is_empty()).then(|| (Ok(rest.split_to(rest.len().min(CHUNK_BYTES))), rest))
        });
        let (mut form, mut fields) = (Multipart::new(request.headers(), chunks.fuse()), Vec::new());
        for _ in 0..=MAX_FIELDS {
            let Some(mut field) = form.try_next().await.map_err(malformed)? else {
                return Ok((Self(fields), held));
            };
            let mut bytes = Vec::new();
            while let Some(chunk) = field.try_next().await.map_err(malformed)? {
                bytes.extend_from_slice(&chunk);
            }
            let media_type = field.content_type().map(|declared| declared.essence_str().to_owned());
            fields.push(Field { name: field.name().unwrap_or_default().to_owned(), media_type, bytes });
        }
        Err(ApiError::bad_request("invalid_body", format!("the form has more than {MAX_FIELDS} fields")))
    }

    /// Removes the last value of `name`, as bytes.
    pub fn take(&mut self, name: &str) -> Option<Vec<u8>> {
        let index = self.0.iter().rposition(|field| field.name == name)?;
        Some(self.0.remove(index).bytes)
    }

    /// What the client declared for the last value of `name`. Nothing may rely on it.
    pub fn media_type(&self, name: &str) -> String {
        let declared =
            self.0.iter().rfind(|field| field.name == name).and_then(|field| field.media_type.clone());
        declared
            .filter(|declared| declared.len() <= MAX_MEDIA_TYPE_BYTES)
            .unwrap_or_else(|| "application/octet-stream".into())
    }

    fn value(&self, field: &str) -> Value {
        let name = field.strip_suffix("[]").unwrap_or(field);
        let named = self.0.iter().filter(|sent| sent.name.strip_suffix("[]").unwrap_or(&sent.name) == name);
        let mut texts = named.map(|sent| String::from_utf8_lossy(&sent.bytes));
        if name == field { texts.next_back().into() } else { texts.collect() }
    }
}

impl<'de> Deserializer<'de> for Form {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(fields.iter().map(|&field| (field, self.value(field)))))
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("a form can only be read as a struct"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[test]
    fn a_list_takes_every_value_of_its_name_and_a_text_takes_the_last() {
        #[derive(Debug, Deserialize, PartialEq)]
        struct Fields {
            #[serde(rename = "list[]")]
            list: Vec<String>,
            text: Option<String>,
            absent: Option<String>,
        }
        let sent = [("list[]", "a"), ("text", "b"), ("unknown", "c"), ("list", "d"), ("text[]", "e")];
        let form = Form(
            sent.map(|(name, value)| Field { name: name.into(), media_type: None, bytes: value.into() })
                .into(),
        );
        let expected = Fields { list: vec!["a".into(), "d".into()], text: Some("e".into()), absent: None };
        assert_eq!(Fields::deserialize(form).unwrap(), expected);
    }
}
