//! One method of one path: its handler and its description, declared together so that neither lacks the other.

use actix_web::http::{Method, StatusCode};
use actix_web::{FromRequest, Handler, Responder, Route, web};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::schema::{Schemas, simplified};
use crate::api::sse;

pub struct Operation {
    pub method: Method,
    /// As actix matches it.
    pub pattern: &'static str,
    pub route: Route,
    /// OpenAPI's operation object, less the contents of the request and the response.
    object: Value,
    request: Vec<Content>,
    response: (StatusCode, Vec<Content>),
}

/// A media type that a body may have, and its schema unless it is binary.
pub struct Content(&'static str, Option<fn(&mut SchemaGenerator) -> Schema>);

impl Content {
    pub fn of<T: JsonSchema>(media_type: &'static str) -> Self {
        Self(media_type, Some(SchemaGenerator::subschema_for::<T>))
    }

    pub fn json<T: JsonSchema>() -> Self {
        Self::of::<T>("application/json")
    }

    /// Server-sent events, each of which is a `T`.
    pub fn events<T: JsonSchema>() -> Self {
        Self::of::<T>(sse::MEDIA_TYPE)
    }

    pub fn binary(media_type: &'static str) -> Self {
        Self(media_type, None)
    }

    fn describe(&self, generator: &mut SchemaGenerator) -> Value {
        self.1.map_or_else(|| json!({}), |schema| json!({"schema": simplified(schema(generator))}))
    }
}

impl Operation {
    pub fn new<F, Args>(method: Method, pattern: &'static str, handler: F) -> Self
    where
        F: Handler<Args, Output: Responder + 'static>,
        Args: FromRequest + 'static,
    {
        let route = web::method(method.clone()).to(handler);
        Self { method, pattern, route, object: json!({}), request: Vec::new(), response: Default::default() }
    }

    /// Generated clients name a method after `id`, and group their methods by `tag`.
    pub fn named(mut self, id: &str, tag: &str, summary: &str) -> Self {
        self.object["operationId"] = id.into();
        self.object["tags"] = json!([tag]);
        self.object["summary"] = summary.into();
        self
    }

    pub fn description(mut self, description: &str) -> Self {
        self.object["description"] = description.into();
        self
    }

    /// `location` is `path`, `query` or `header`.
    pub fn parameter<T: JsonSchema>(mut self, location: &str, name: &str, description: &str) -> Self {
        let schema = simplified(T::json_schema(&mut SchemaGenerator::default()));
        let mut parameters = self.object["parameters"].as_array().cloned().unwrap_or_default();
        parameters.push(json!({
            "name": name,
            "in": location,
            "required": location == "path",
            "schema": schema,
            "description": description,
        }));
        self.object["parameters"] = parameters.into();
        self
    }

    pub fn request(mut self, content: Content) -> Self {
        self.object["requestBody"]["required"] = true.into();
        self.optional_request(content)
    }

    /// Each adds a form that the body may have.
    pub fn optional_request(mut self, content: Content) -> Self {
        self.request.push(content);
        self
    }

    pub fn request_description(mut self, description: &str) -> Self {
        self.object["requestBody"]["description"] = description.into();
        self
    }

    /// The 200 response, which has one of `contents`.
    pub fn response(self, description: &str, contents: impl IntoIterator<Item = Content>) -> Self {
        self.response_with(StatusCode::OK, description, contents)
    }

    pub fn response_with(
        self,
        status: StatusCode,
        description: &str,
        contents: impl IntoIterator<Item = Content>,
    ) -> Self {
        Self { response: (status, contents.into_iter().collect()), ..self.status(status, description) }
    }

    pub fn status(mut self, status: StatusCode, description: &str) -> Self {
        self.object["responses"][status.as_str()]["description"] = description.into();
        self
    }

    /// The pattern as OpenAPI writes it, with no regular expression in a parameter.
    pub(super) fn path(&self) -> String {
        self.pattern.replace(":.+}", "}")
    }

    /// The operation object. The components that it refers to are added to `schemas`.
    pub(super) fn describe(self, schemas: &mut Schemas) -> Value {
        let mut object = self.object;
        for content in self.request {
            object["requestBody"]["content"][content.0] = content.describe(&mut schemas.requests);
        }
        let (status, contents) = self.response;
        for content in contents {
            object["responses"][status.as_str()]["content"][content.0] =
                content.describe(&mut schemas.responses);
        }
        object["responses"]["default"] = json!({"$ref": "#/components/responses/Error"});
        object
    }
}
