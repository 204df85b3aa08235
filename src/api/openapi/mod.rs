//! `GET /openapi.json`: an OpenAPI 3.1 description, made from the route table and the types of its bodies.
//!
//! A doc comment on such a type or field is published as its description, so notes for developers use `//` there.
//! A type is a named component unless it is marked `inline`. Generated clients depend on those names.

mod operation;
pub mod schema;

use actix_web::HttpResponse;
use serde_json::{Value, json};

pub use self::operation::{Content, Operation};
use self::schema::Schemas;
use super::error::ErrorBody;
use super::routes;

pub async fn describe() -> HttpResponse {
    HttpResponse::Ok().json(description())
}

fn description() -> Value {
    let (mut schemas, mut paths) = (Schemas::default(), json!({}));
    for operation in routes::operations() {
        let (path, method) = (operation.path(), operation.method.as_str().to_lowercase());
        paths[path][method] = operation.describe(&mut schemas);
    }
    let error = json!({
        "description": "4xx if the request is at fault; 429 and 503 come with Retry-After.",
        "content": {"application/json": {"schema": schemas.responses.subschema_for::<ErrorBody>()}},
    });
    let key = json!({"type": "http", "scheme": "bearer", "description": "Needed under /v1 if the server has keys."});
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Antiphon",
            "summary": concat!(env!("CARGO_PKG_DESCRIPTION"), "."),
            "description": "Unknown fields are ignored. For an event stream, the schema is that of each `data:` \
                line; one that fails sends an `Error` there.",
            "license": {"name": env!("CARGO_PKG_LICENSE"), "identifier": env!("CARGO_PKG_LICENSE")},
            "version": env!("CARGO_PKG_VERSION"),
        },
        "security": [{"key": []}, {}],
        "paths": paths,
        "components": {
            "securitySchemes": {"key": key},
            "responses": {"Error": error},
            "schemas": schemas.into_components(),
        },
    })
}

/// tests/clients/test_openapi.py holds a running server to the description.
#[cfg(test)]
mod tests {
    use antiphon_config::Config;

    use super::*;

    fn sorted<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
        let mut names: Vec<_> = names.into_iter().collect();
        names.sort_unstable();
        names
    }

    #[test]
    fn the_names_that_generated_clients_use_are_kept() {
        let description = description();
        let components = description["components"]["schemas"].as_object().unwrap().keys();
        let released = "ChatAudio ChatChunk ChatCompletion ChatMessage ChatPart ChatRequest ChatUsage Error Model \
            Segment SpeechEvent SpeechRequest TokenProbabilities ToolCall Transcription TranscriptionEvent \
            TranscriptionRequest Voice VoiceConsent Voices";
        assert_eq!(sorted(components.map(String::as_str)), sorted(released.split(' ')));

        let paths = description["paths"].as_object().unwrap().values();
        let ids = paths.flat_map(|path| path.as_object().unwrap().values()).map(|each| &each["operationId"]);
        let released = "acceptCall createCall createChatCompletion createClientSecret createSpeech \
            createTranscription createTranslation createVoice createVoiceConsent deleteVoice deleteVoiceConsent \
            encodePiece getDescription getHealth getMetrics getModel getReadiness getVoiceConsent hangUpCall \
            listModels listVoiceConsents listVoices openRealtimeSession referCall rejectCall updateVoiceConsent";
        assert_eq!(sorted(ids.map(|id| id.as_str().unwrap())), sorted(released.split(' ')));
    }

    #[test]
    fn the_described_limits_are_the_default_settings() {
        let (description, limits) = (description(), Config::layered("cpu", "").unwrap().limits);
        let field =
            |schema: &str, name: &str| &description["components"]["schemas"][schema]["properties"][name];
        assert_eq!(field("SpeechRequest", "input")["maxLength"], limits.speech_characters);
        assert_eq!(field("ChatRequest", "tools")["maxItems"], limits.tools);
    }
}
