//! From a client's events and audio to commands, errors and their order.

use antiphon_actors::session::{Command, Content, Event, Place, Refusal};
use antiphon_actors::thinker::Role;
use serde_json::json;

use super::harness::{Harness, to_json, types};

#[test]
fn inputs_run_one_at_a_time_while_output_goes_on() {
    let mut harness = Harness::new();
    harness.send(json!({"type": "session.update", "session": {"instructions": "Sing."}}));
    harness.send(json!({"type": "input_audio_buffer.commit"}));
    let (Command::Configure(settings), answer) = harness.command() else { panic!("not an update") };
    assert_eq!(settings.reply.instructions, "Sing.");
    harness.emit([Event::Cleared]);
    assert_eq!(types(&harness.outputs()), ["input_audio_buffer.cleared"]);

    harness.emit([Event::ItemDeleted("a".into())]);
    answer.send(Ok(())).unwrap();
    assert_eq!(types(&harness.outputs()), ["conversation.item.deleted", "session.updated"]);
    let (Command::Commit, answer) = harness.command() else { panic!("not a commit") };
    answer.send(Ok(())).unwrap();
    assert_eq!(types(&harness.outputs()), ["ready"]);
}

#[test]
fn a_bad_event_gets_an_error_that_names_it_and_its_field() {
    let item = |item| json!({"type": "conversation.item.create", "item": item});
    let update = |session| json!({"type": "session.update", "session": session});
    let (invalid, missing, unsupported) =
        ("invalid_value", "missing_required_parameter", "unsupported_value");
    let cases = [
        (json!({}), missing, "type"),
        (json!({"type": 0}), invalid, "type"),
        (json!({"type": "dance"}), unsupported, "type"),
        (json!({"type": "conversation.item.delete", "item_id": null}), missing, "item_id"),
        (json!({"type": "conversation.item.truncate", "audio_end_ms": "1"}), invalid, "audio_end_ms"),
        (json!({"type": "response.create", "response": {"input": [null]}}), invalid, "response.input[0]"),
        (json!({"type": "response.create", "response": {"voice": "bob"}}), invalid, "audio.output.voice"),
        (item(json!({"role": 1})), invalid, "item.role"),
        (item(json!({"role": "user", "content": [{"type": 1}]})), invalid, "item.content.[0].type"),
        (item(json!({"role": "user", "content": [{"type": "image_url"}]})), unsupported, "item.content[0]"),
        (update(json!({"speed": "fast"})), invalid, "session.audio.output.speed"),
        (update(json!({"max_output_tokens": 0})), invalid, "max_output_tokens"),
        (update(json!({"tools": [{"name": "a b"}]})), invalid, "tools[0].name"),
    ];
    let mut harness = Harness::new();
    for (mut event, code, param) in cases {
        event["event_id"] = param.into();
        harness.send(event.clone());
        let outputs = harness.outputs();
        assert_eq!(types(&outputs), ["error", "ready"], "{event}");
        let error = &to_json(&outputs[0])["error"];
        assert_eq!([&error["code"], &error["param"], &error["event_id"]], [code, param, param], "{error}");
        assert_eq!(harness.observed.0.take(), [format!("refused {code}")]);
    }
}

#[test]
fn a_response_that_the_pipeline_refuses_is_forgotten() {
    let mut harness = Harness::new();
    harness.send(json!({"type": "response.create"}));
    let (_, answer) = harness.command();
    assert!(harness.session.is_responding());
    answer.send(Err(Refusal::Draining)).unwrap();
    assert_eq!(to_json(&harness.outputs()[0])["error"]["code"], "server_draining");
    assert!(!harness.session.is_responding());
}

#[test]
fn an_items_text_and_untranscribed_audio_are_told_apart() {
    let content = json!([
        {"type": "input_text", "text": "One", "unknown": 1},
        {"type": "input_audio", "audio": "AAAA", "text": "dropped"},
        {"type": "input_audio", "transcript": "Two"},
    ]);
    let item = json!({"role": "developer", "content": content});
    let event = json!({"type": "conversation.item.create", "previous_item_id": "root", "item": item});
    let Command::AddItem(new, Place::First) = Harness::new().execute(event) else { panic!("not an item") };
    let text = Some("One\nTwo".into());
    assert_eq!(new.item.content, Content::Message { role: Role::System, spoken: true, text, images: 0 });
    assert!(new.speech.is_some() && new.parts.is_none());
}

#[tokio::test]
async fn a_large_message_keeps_its_place_in_the_order() {
    let mut harness = Harness::new();
    harness.send(json!({"type": "dance", "event_id": "large", "padding": "x".repeat(300_000)}));
    harness.send(json!({"type": "dance", "event_id": "small"}));
    for id in ["large", "small"] {
        assert_eq!(to_json(&harness.session.next().await.unwrap().0)["error"]["event_id"], id);
    }
}
