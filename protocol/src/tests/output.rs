//! From the pipeline's events to server events and audio, and their shapes on the wire.

use antiphon_actors::session::{Command, Content, Event, Item, Outcome, ReplyEvent};
use antiphon_actors::thinker::{Role, ToolCall};
use antiphon_actors::{AudioFormat, Failure};
use futures_util::FutureExt;
use serde_json::{Value, json};

use super::harness::{Harness, to_json, types};
use crate::{Dialect, Output};

fn spoken(text: &str, complete: bool) -> Item {
    let content =
        Content::Message { role: Role::Assistant, spoken: true, text: Some(text.into()), images: 0 };
    Item { id: "said".into(), content, complete }
}

fn ended(outcome: Outcome) -> ReplyEvent {
    ReplyEvent::Ended { outcome, usage: Default::default(), timings: Default::default() }
}

/// The outputs of a response with these overrides, which says "Hi" in a tenth of a second.
fn spoken_response(overrides: Value, outcome: Outcome) -> Vec<Output> {
    let mut harness = Harness::new();
    let create = json!({"type": "response.create", "response": overrides});
    let Command::Reply(request) = harness.execute(create) else { panic!("not a response") };
    let events = [
        ReplyEvent::Started { spoken: true },
        ReplyEvent::Opened { item: spoken("", false), previous: None },
        ReplyEvent::Text("Hi".into()),
        ReplyEvent::Audio(vec![0.25; 2400]),
        ReplyEvent::Closed(spoken("Hi", outcome == Outcome::Completed)),
        ended(outcome),
    ];
    harness.emit(events.map(|event| Event::Reply(request.id.clone(), event)));
    let outputs = harness.outputs();
    assert!(!harness.session.is_responding());
    outputs
}

fn samples_in(outputs: &[Output], format: AudioFormat) -> usize {
    let count = |output: &Output| match output {
        Output::Audio(chunk) if chunk.format == format => chunk.samples.len(),
        _ => 0,
    };
    outputs.iter().map(count).sum()
}

#[test]
fn a_spoken_response_yields_its_audio_as_samples_between_its_events() {
    let outputs = spoken_response(json!({"metadata": {"a": "b"}}), Outcome::Completed);
    let order = [
        "response.created",
        "response.output_item.added",
        "conversation.item.added",
        "response.content_part.added",
        "response.output_audio_transcript.delta",
        "audio",
        "response.output_audio.done",
        "response.output_audio_transcript.done",
        "response.content_part.done",
        "conversation.item.done",
        "response.output_item.done",
        "response.done",
    ];
    assert_eq!(types(&outputs), order);
    assert!(matches!(&outputs[5], Output::Audio(chunk) if chunk.samples == [0.25; 2400]));
    let response = &to_json(&outputs[11])["response"];
    let item = json!({
        "type": "message", "role": "assistant", "content": [{"type": "output_audio", "transcript": "Hi"}],
        "id": "said", "object": "realtime.item", "status": "completed",
    });
    assert_eq!(json!([response["output"], response["metadata"]]), json!([[item], {"a": "b"}]));
    let delta = json!({
        "type": order[4], "response_id": response["id"], "output_index": 0, "item_id": "said",
        "content_index": 0, "delta": "Hi",
    });
    assert_eq!(to_json(&outputs[4]), delta);
}

#[test]
fn audio_has_the_responses_own_rate_and_no_tail_after_a_barge_in() {
    let telephone = json!({"output_audio_format": "g711_ulaw"});
    assert_eq!(samples_in(&spoken_response(telephone.clone(), Outcome::Completed), AudioFormat::MuLaw), 800);
    let interrupted = spoken_response(telephone, Outcome::Interrupted);
    assert!((1..800).contains(&samples_in(&interrupted, AudioFormat::MuLaw)));
    let details = &to_json(interrupted.last().unwrap())["response"]["status_details"];
    assert_eq!(*details, json!({"type": "cancelled", "reason": "turn_detected"}));
}

#[test]
fn an_out_of_band_response_has_no_conversation_events() {
    let outputs = spoken_response(json!({"conversation": "none"}), Outcome::Completed);
    assert!(!types(&outputs).iter().any(|kind| kind.starts_with("conversation.")));
    assert_eq!(to_json(&outputs[0])["response"].get("conversation_id"), Some(&Value::Null));
}

#[test]
fn the_beta_dialect_renames_events_and_flattens_settings() {
    let encode = |output: &Output| match output {
        Output::Event(event) => Dialect::Beta.encode(event)?.parse::<Value>().ok(),
        _ => None,
    };
    let events: Vec<_> = spoken_response(json!({}), Outcome::Completed).iter().filter_map(encode).collect();
    assert_eq!(events.len(), 10);
    assert!(events.iter().all(|event| event["event_id"].is_string()));
    assert_eq!(events[2]["type"], "conversation.item.created");
    assert_eq!(events[4]["type"], "response.audio_transcript.delta");
    let response = &events[9]["response"];
    assert_eq!(
        json!([response["modalities"], response["output_audio_format"], response["output"][0]["content"]]),
        json!([["text", "audio"], "pcm16", [{"type": "audio", "transcript": "Hi"}]])
    );
}

#[test]
fn a_crash_fails_the_open_response_without_completing_its_tool_call() {
    let mut harness = Harness::new();
    let call = ToolCall { id: "call".into(), name: "f".into(), arguments: String::new() };
    let item = Item { id: "half".into(), content: Content::ToolCall(call), complete: false };
    let events = [
        ReplyEvent::Started { spoken: false },
        ReplyEvent::Opened { item, previous: None },
        ReplyEvent::Text("{".into()),
    ];
    harness.emit(events.map(|event| Event::Reply("unasked".into(), event)));
    assert_eq!(to_json(harness.outputs().last().unwrap())["call_id"], "call");

    harness.crash_pipeline();
    let outputs = harness.outputs();
    assert_eq!(types(&outputs), ["conversation.item.done", "response.output_item.done", "response.done"]);
    let response = &to_json(&outputs[2])["response"];
    assert_eq!(response["status_details"]["error"]["code"], "internal_error");
    assert_eq!([&response["output"][0]["arguments"], &response["output"][0]["status"]], ["{", "incomplete"]);
    assert_eq!(harness.observed.0.take(), ["done Failed"]);
    assert!(matches!(harness.session.next().now_or_never(), Some(None)));
}

#[test]
fn with_transcripts_off_only_a_failure_is_sent_and_both_are_observed() {
    let mut harness = Harness::new();
    harness.execute(json!({"type": "session.update", "session": {"input_audio_transcription": null}}));
    let transcribed = |item: &str, text| Event::Transcribed { item: item.into(), seconds: 1.0, text };
    harness.emit([transcribed("a", Ok("Hi".into())), transcribed("b", Err(Failure::Internal("no".into())))]);
    assert_eq!(types(&harness.outputs()), ["conversation.item.input_audio_transcription.failed"]);
    assert_eq!(harness.observed.0.take(), ["transcribed a false", "transcribed b true"]);
}
