//! The route table, from which both the router and the OpenAPI description are made. Only the page is not in it.

use actix_web::http::{Method, StatusCode};
use actix_web::{HttpRequest, HttpResponse, web};
use serde_json::{Map, Value};

use super::calls::routes as calls;
use super::error::ApiError;
use super::openapi::schema::literal;
use super::openapi::{self, Content, Operation};
use super::voices::{consents, uploads};
use super::{chat, encoder, health, metrics, models, page, realtime, speech, transcriptions, voices};
use crate::remote::{PRIORITY_HEADER, WirePriority};

const CONSENTS_PATH: &str = "/v1/audio/voice_consents";
const CONSENT_PATH: &str = "/v1/audio/voice_consents/{consent_id}";

literal!(TranscriptionIntent = "transcription");

/// The methods of one path must be next to each other.
pub fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::GET, "/healthz", health::health)
            .named("getHealth", "Server", "Answer as soon as the server listens")
            .response("It is alive.", [Content::json::<health::Health>()]),
        Operation::new(Method::GET, "/readyz", health::readiness)
            .named(
                "getReadiness",
                "Server",
                "Answer 503 until the models are loaded and warm, and from the start of a shutdown",
            )
            .response("It can take requests.", [Content::json::<health::Readiness>()]),
        Operation::new(Method::GET, "/metrics", metrics::report)
            .named("getMetrics", "Server", "Read the metrics")
            .response("In Prometheus's text format.", [Content::of::<String>("text/plain")]),
        Operation::new(Method::GET, "/openapi.json", openapi::describe)
            .named("getDescription", "Server", "Read this description")
            .response("OpenAPI 3.1.", [Content::json::<Map<String, Value>>()]),
        Operation::new(Method::GET, "/v1/models", models::list)
            .named("listModels", "Models", "List the loaded models")
            .response("One for each stage.", [Content::json::<models::ModelList>()]),
        Operation::new(Method::GET, "/v1/models/{id:.+}", models::get)
            .named("getModel", "Models", "Look a model up")
            .parameter::<String>("path", "id", "It may hold slashes.")
            .response("Every name exists, and means the loaded model.", [Content::json::<models::Model>()]),
        Operation::new(Method::GET, realtime::PATH, realtime::connect)
            .named("openRealtimeSession", "Realtime", "Hold a call over a WebSocket")
            .description("OpenAI's Realtime protocol, current or beta. docs/realtime.md has the events.")
            .parameter::<TranscriptionIntent>("query", "intent", "Transcribe only, and never reply.")
            .parameter::<String>(
                "query",
                "call_id",
                "Join this WebRTC or SIP call as a sideband, and start none.",
            )
            .status(StatusCode::SWITCHING_PROTOCOLS, "The socket is open."),
        Operation::new(Method::POST, realtime::SECRETS_PATH, realtime::mint)
            .named("createClientSecret", "Realtime", "Mint a short-lived secret that can only open calls")
            .optional_request(Content::json::<realtime::SecretRequest>())
            .response(
                "Any server with the same key accepts it.",
                [Content::json::<realtime::ClientSecret>()],
            ),
        Operation::new(Method::POST, calls::PATH, calls::create)
            .named("createCall", "Realtime", "Start a call over WebRTC")
            .request(Content::of::<String>(calls::SDP))
            .request(Content::of::<calls::CallRequest>("multipart/form-data"))
            .response_with(
                StatusCode::CREATED,
                "The answer. The last segment of `Location` is the call's id.",
                [Content::of::<String>(calls::SDP)],
            ),
        call_control(Operation::new(Method::POST, "/v1/realtime/calls/{call_id}/accept", calls::accept))
            .named("acceptCall", "Realtime", "Answer a SIP call that is ringing")
            .optional_request(Content::json::<Map<String, Value>>())
            .request_description("The settings that the call starts with."),
        call_control(Operation::new(Method::POST, "/v1/realtime/calls/{call_id}/reject", calls::reject))
            .named("rejectCall", "Realtime", "Turn away a SIP call that is ringing")
            .optional_request(Content::json::<calls::RejectRequest>()),
        call_control(Operation::new(Method::POST, "/v1/realtime/calls/{call_id}/refer", calls::refer))
            .named("referCall", "Realtime", "Transfer a SIP call")
            .request(Content::json::<calls::ReferRequest>()),
        call_control(Operation::new(Method::POST, calls::HANG_UP_PATH, calls::hang_up)).named(
            "hangUpCall",
            "Realtime",
            "End a WebRTC or SIP call",
        ),
        Operation::new(Method::POST, "/v1/audio/speech", speech::speak)
            .named("createSpeech", "Speech", "Speak a text")
            .request(Content::json::<speech::SpeechRequest>())
            .response("Mono at 24 kHz, sent as it is made.", speech::contents()),
        Operation::new(Method::GET, "/v1/audio/voices", voices::list)
            .named("listVoices", "Speech", "List the loaded and the cloned voices")
            .response("In the order of the configuration.", [Content::json::<voices::Voices>()]),
        Operation::new(Method::POST, "/v1/audio/voices", uploads::create)
            .named("createVoice", "Speech", "Clone a voice from a recording; only with --cloned-voices")
            .request(Content::of::<uploads::VoiceRequest>("multipart/form-data"))
            .response(
                "It can be used at once, by its id or its name.",
                [Content::json::<uploads::CreatedVoice>()],
            ),
        Operation::new(Method::DELETE, "/v1/audio/voices/{voice_id:.+}", uploads::delete)
            .named("deleteVoice", "Speech", "Delete a cloned voice and its sample")
            .parameter::<String>("path", "voice_id", "An id, or a name for every voice that has it.")
            .response(
                "Calls that are using it keep it until they end.",
                [Content::json::<uploads::DeletedVoice>()],
            ),
        Operation::new(Method::POST, CONSENTS_PATH, consents::create)
            .named(
                "createVoiceConsent",
                "Speech",
                "Keep a speaker's recorded consent; only with --cloned-voices",
            )
            .request(Content::of::<consents::ConsentRequest>("multipart/form-data"))
            .response("Its id is the `consent` of a new voice.", [Content::json::<consents::VoiceConsent>()]),
        Operation::new(Method::GET, CONSENTS_PATH, consents::list)
            .named("listVoiceConsents", "Speech", "List the consents")
            .parameter::<String>("query", "after", "The last id of the page before.")
            .parameter::<u32>("query", "limit", "From 1 to 100, and 20 by default.")
            .response("The newest comes first.", [Content::json::<consents::ConsentList>()]),
        of_consent(Operation::new(Method::GET, CONSENT_PATH, consents::get))
            .named("getVoiceConsent", "Speech", "Look a consent up")
            .response("Without its recording.", [Content::json::<consents::VoiceConsent>()]),
        of_consent(Operation::new(Method::POST, CONSENT_PATH, consents::update))
            .named("updateVoiceConsent", "Speech", "Rename a consent")
            .request(Content::json::<consents::ConsentUpdate>())
            .response("As it is now.", [Content::json::<consents::VoiceConsent>()]),
        of_consent(Operation::new(Method::DELETE, CONSENT_PATH, consents::delete))
            .named("deleteVoiceConsent", "Speech", "Delete a consent, and every voice that rests on it")
            .response("They are deleted.", [Content::json::<consents::DeletedConsent>()]),
        Operation::new(Method::POST, "/v1/audio/transcriptions", transcriptions::transcribe)
            .named("createTranscription", "Transcription", "Write down what a recording says")
            .request(Content::of::<transcriptions::TranscriptionRequest>("multipart/form-data"))
            .response("As `response_format` and `stream` say.", transcriptions::contents()),
        Operation::new(Method::POST, "/v1/audio/translations", transcriptions::translate)
            .named("createTranslation", "Transcription", "Write down in English what a recording says")
            .request(Content::of::<transcriptions::TranscriptionRequest>("multipart/form-data"))
            .response("As `response_format` and `stream` say.", transcriptions::contents()),
        Operation::new(Method::POST, "/v1/chat/completions", chat::complete)
            .named("createChatCompletion", "Chat", "Reply to messages, in text, speech or tool calls")
            .request(Content::json::<chat::ChatRequest>())
            .response(
                "A stream ends with `data: [DONE]`.",
                [Content::json::<chat::ChatCompletion>(), Content::events::<chat::ChatChunk>()],
            ),
        Operation::new(Method::POST, "/v1/encoder/rows", encoder::encode)
            .named(
                "encodePiece",
                "Server",
                "Encode a window of audio or a picture for a replica; only with --encoder-only",
            )
            .parameter::<WirePriority>("header", PRIORITY_HEADER, "How the replica would have scheduled it.")
            .request(Content::binary("application/octet-stream"))
            .request_description(
                "A safetensors file with `mel` or `patches`, and the model's `fingerprint` in its metadata.",
            )
            .response(
                "A safetensors file with the unpadded `values` and `deepstack`, and the same `fingerprint`.",
                [Content::binary("application/octet-stream")],
            ),
    ]
}

fn call_control(operation: Operation) -> Operation {
    operation
        .parameter::<String>("path", "call_id", "From `Location`, or from the webhook.")
        .response("It is done.", [])
}

fn of_consent(operation: Operation) -> Operation {
    operation.parameter::<String>("path", "consent_id", "It starts with `cons_`.")
}

pub fn configure(config: &mut web::ServiceConfig) {
    let operations = operations().into_iter().map(|operation| (operation.pattern, operation.route));
    let mut routes = operations.chain(page::routes()).peekable();
    while let Some((path, route)) = routes.next() {
        let mut resource = web::resource(path).route(route);
        while let Some((_, other_method)) = routes.next_if(|(next, _)| *next == path) {
            resource = resource.route(other_method);
        }
        config.service(resource.default_service(web::to(wrong_method)));
    }
    config.default_service(web::to(unknown_route));
}

async fn unknown_route(request: HttpRequest) -> Result<HttpResponse, ApiError> {
    let message = format!("there is no route {} {}", request.method(), request.path());
    Err(ApiError::new(StatusCode::NOT_FOUND, "unknown_url", message))
}

async fn wrong_method(request: HttpRequest) -> Result<HttpResponse, ApiError> {
    let message = format!("{} does not take {}", request.path(), request.method());
    Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message))
}
