//! Fuzzes a session with the real engine's checks, from a client's message to the answers on the wire.

use std::sync::Arc;

use antiphon_actors::Permit;
use antiphon_actors::session::{Command, Event, Outcome, Refusal, ReplyEvent};
use antiphon_fuzz::{fuzz, mutate_bytes};
use antiphon_protocol::engine::{Observer, Pipeline};
use antiphon_protocol::response::Response;
use antiphon_protocol::{Dialect, Error, ErrorType, Input, Output, ServerEvent, Session, SessionObject};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::engine::Engine;

fn events() -> Vec<Value> {
    let parameters = json!({"type": "object", "required": ["a"], "properties": {
        "a": {"type": "string", "enum": ["x"]}, "b": {"type": "array", "items": {"$ref": "#"}, "maxItems": 2},
    }});
    let format = json!({"type": "audio/pcm", "rate": 24000});
    let input = json!({
        "format": format,
        "transcription": {"model": "whisper-1", "language": "en", "prompt": "Hi"},
        "turn_detection": {"type": "server_vad", "threshold": 0.5, "silence_duration_ms": 300, "idle_timeout_ms": 900},
    });
    let session = json!({
        "type": "realtime", "instructions": "Hi", "output_modalities": ["audio"], "max_output_tokens": 9, "seed": 1,
        "audio": {"input": input, "output": {"format": {"type": "audio/pcmu"}, "voice": {"id": "ash"}, "speed": 1}},
    });
    let flat = json!({
        "modalities": ["text", "audio"], "voice": "ash", "input_audio_format": "g711_alaw", "temperature": 0.5,
        "turn_detection": {"type": "semantic_vad", "eagerness": "low"}, "max_response_output_tokens": "inf",
    });
    let tools = json!({
        "tools": [{"type": "function", "name": "f", "description": "d", "parameters": parameters}],
        "tool_choice": {"type": "function", "name": "f"}, "truncation": "disabled",
    });
    let content = json!([
        {"type": "input_text", "text": "Hi"}, {"type": "input_audio", "audio": "AAAAAA=="},
        {"type": "input_audio", "transcript": "Hi"},
    ]);
    let items = [
        json!({"id": "a", "type": "message", "role": "user", "content": content}),
        json!({"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]}),
        json!({"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}),
        json!({"type": "function_call_output", "call_id": "c", "output": "1"}),
    ];
    let context = json!([items[0], {"type": "item_reference", "id": "a"}]);
    let response =
        json!({"conversation": "none", "metadata": {"a": "b"}, "input": context, "modalities": ["text"]});
    let others = [
        json!({"type": "transcription_session.update", "session": flat}),
        json!({"type": "response.create", "response": response, "event_id": "e"}),
        json!({"type": "response.create", "response": session}),
        json!({"type": "response.cancel", "response_id": "r"}),
        json!({"type": "input_audio_buffer.append", "audio": "AAAA"}),
        json!({"type": "conversation.item.truncate", "item_id": "a", "audio_end_ms": 5}),
        json!({"type": "conversation.item.delete", "item_id": "a"}),
    ];
    let updates = [session, flat, tools].map(|session| json!({"type": "session.update", "session": session}));
    let items = items
        .map(|item| json!({"type": "conversation.item.create", "previous_item_id": "root", "item": item}));
    [&others[..], &updates, &items].concat()
}

fn somewhere_in<'a>(value: &'a mut Value, rng: &mut StdRng) -> &'a mut Value {
    let children =
        value.as_array().map(Vec::len).or(value.as_object().map(serde_json::Map::len)).unwrap_or(0);
    let Some(index) = (0..children).choose(rng).filter(|_| rng.random_bool(0.85)) else { return value };
    let child = match value {
        Value::Array(items) => &mut items[index],
        object => object.as_object_mut().unwrap().values_mut().nth(index).unwrap(),
    };
    somewhere_in(child, rng)
}

/// Mostly keeps it JSON, since little else gets past the first check.
fn mutate(input: &mut Vec<u8>, other: &[u8], rng: &mut StdRng) {
    let parsed = |bytes| serde_json::from_slice::<Value>(bytes).ok();
    let Some((mut event, mut other)) = parsed(input).zip(parsed(other)).filter(|_| rng.random_bool(0.95))
    else {
        return mutate_bytes(input, other, rng);
    };
    let odd = json!([
        null,
        true,
        0,
        -1,
        0.5,
        1e308,
        -1e308,
        u64::MAX,
        i64::MIN,
        u32::MAX,
        "",
        "\0é😀",
        [],
        {},
        [[]]
    ]);
    let (target, graft) = (somewhere_in(&mut event, rng), somewhere_in(&mut other, rng).take());
    match (rng.random_range(0..4), target, graft) {
        (0, Value::Object(fields), Value::Object(more)) => fields.extend(more),
        (0, Value::Array(items), graft) => items.push(graft),
        (0, Value::String(text), _) => *text = text.repeat(rng.random_range(0..70)),
        (1, target, graft) => *target = graft,
        (_, target, _) => *target = odd.as_array().unwrap().choose(rng).unwrap().clone(),
    }
    *input = event.to_string().into();
}

/// Takes every command, and acknowledges items and responses at once, so that no model runs.
struct Echo(mpsc::UnboundedSender<Event>, mpsc::UnboundedReceiver<Event>);

impl Pipeline for Echo {
    fn send(&self, command: Command) -> LocalBoxFuture<'static, Result<(), Refusal>> {
        let events = match command {
            Command::AddItem(new, _) => vec![Event::ItemAdded { item: new.item, previous: None }],
            Command::Reply(request) => {
                let (usage, timings) = Default::default();
                let ended = ReplyEvent::Ended { outcome: Outcome::Completed, usage, timings };
                let events = [ReplyEvent::Started { spoken: true }, ended];
                events.map(|event| Event::Reply(request.id.clone(), event)).into()
            }
            _ => Vec::new(),
        };
        events.into_iter().for_each(|event| self.0.send(event).unwrap());
        async { Ok(()) }.boxed_local()
    }

    async fn recv(&mut self) -> Option<(Event, Permit)> {
        self.1.recv().await.map(|event| (event, Permit::default()))
    }
}

struct NoServerErrors;

impl Observer for NoServerErrors {
    fn event_refused(&self, error: &Error) {
        assert_eq!(error.object().kind, ErrorType::InvalidRequestError, "{error}");
    }

    fn turn_transcribed(&self, _: &str, _: f64, _: bool) {}

    fn response_done(&self, _: &Response) {}
}

/// Returns the start of its error's message, or else the type of the client's event.
async fn outcome_of(message: &[u8], session: &mut Session<Engine, Echo>, engine: &Engine) -> String {
    session.push(Input::Json(message.to_vec().into()));
    let mut outcome = serde_json::from_slice::<Value>(message).unwrap_or_default()["type"].to_string();
    outcome.retain(|character| character != '"');
    while let Output::Event(event) = session.next().await.unwrap().0 {
        assert!(Dialect::Ga.encode(&event).is_some());
        assert!(Dialect::Beta.encode(&event).is_some() || matches!(event, ServerEvent::ItemDone { .. }));
        match event {
            ServerEvent::SessionUpdated { session } => {
                let echoed = session.patched("session", json!(session).into(), engine).await.unwrap();
                assert_eq!(json!(echoed), json!(session));
            }
            ServerEvent::Error { error } => outcome = error.error.message.chars().take(48).collect(),
            _ => {}
        }
    }
    outcome
}

#[test]
fn fuzz_client_events() {
    let (config, system) = (antiphon_config::Config::layered("tiny", "").unwrap(), actix::System::new());
    let engine = Arc::new(system.block_on(Engine::start(config)).unwrap());
    let new_session = || {
        let ((sender, receiver), object) = (mpsc::unbounded_channel(), SessionObject::new(&*engine));
        Session::new(Arc::clone(&engine), object, Echo(sender, receiver), Box::new(NoServerErrors))
    };
    let (mut session, mut count) = (new_session(), 0);
    let corpus = events().iter().map(|event| event.to_string().into()).collect();
    fuzz("events", 3000, corpus, mutate, |message| {
        count += 1;
        if count % 64 == 0 {
            session = new_session();
        }
        system.block_on(outcome_of(message, &mut session, &engine))
    });
}
