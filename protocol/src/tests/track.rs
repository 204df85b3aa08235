//! A session on a media track, which plays its own output.

use std::time::Duration;

use antiphon_actors::session::{Command, Content, Event, Item, Outcome, ReplyEvent, Timings};
use antiphon_actors::thinker::{Role, Usage};
use antiphon_actors::{AudioFormat, WIRE_RATE};
use serde_json::json;

use super::harness::{Harness, to_json, types};
use crate::{Input, Track};

const FRAME: usize = 480;

fn on_track() -> Harness {
    Harness::on(Some(Track { input_rate: 16_000, output_rate: WIRE_RATE }))
}

fn audio(id: &str, level: f32, len: usize) -> Event {
    Event::Reply(id.into(), ReplyEvent::Audio(vec![level; len]))
}

/// The start of a response whose item has the same id.
fn begin(id: &str, level: f32, len: usize) -> [Event; 3] {
    let content = Content::Message { role: Role::Assistant, spoken: true, text: None, images: 0 };
    let opened =
        ReplyEvent::Opened { item: Item { id: id.into(), content, complete: false }, previous: None };
    let started = ReplyEvent::Started { spoken: true };
    [Event::Reply(id.into(), started), Event::Reply(id.into(), opened), audio(id, level, len)]
}

fn end(id: &str, outcome: Outcome) -> Event {
    Event::Reply(
        id.into(),
        ReplyEvent::Ended { outcome, usage: Usage::default(), timings: Timings::default() },
    )
}

impl Harness {
    /// Those of the output audio buffer, as `started a`. No audio may come out this way.
    fn buffer_events(&mut self) -> Vec<String> {
        let outputs = self.outputs();
        assert!(!types(&outputs).contains(&"audio".into()));
        let brief = |event: serde_json::Value| {
            let kind = event["type"].as_str()?.strip_prefix("output_audio_buffer.")?;
            let stall = event["stalled_ms"].as_u64().filter(|&ms| ms > 0).map(|ms| format!(" {ms} ms late"));
            Some(format!("{kind} {}{}", event["response_id"].as_str()?, stall.unwrap_or_default()))
        };
        outputs.iter().map(to_json).filter_map(brief).collect()
    }

    /// The frame's first and last samples, and the events that it caused.
    fn frame(&mut self) -> ([f32; 2], String) {
        let (mut events, mut frame) = (self.buffer_events(), [f32::NAN; FRAME]);
        self.session.play(&mut frame);
        events.extend(self.buffer_events());
        ([frame[0], frame[FRAME - 1]], events.join(", "))
    }
}

#[test]
fn responses_are_played_whole_and_in_order_and_stop_only_once_they_are_done() {
    let mut harness = on_track();
    assert_eq!(harness.frame(), ([0.0, 0.0], "".into()));
    harness.emit(begin("a", 0.1, 600).into_iter().chain(begin("b", 0.2, 480)));
    assert_eq!(harness.frame(), ([0.1, 0.1], "started a".into()));
    assert_eq!(harness.frame(), ([0.1, 0.0], "".into()));
    harness.emit([audio("a", 0.3, 100), end("b", Outcome::OutOfTokens), end("a", Outcome::Completed)]);
    assert_eq!(harness.frame(), ([0.3, 0.2], "stopped a 15 ms late, started b".into()));
    assert_eq!(harness.frame(), ([0.2, 0.0], "stopped b".into()));
    assert!(!harness.session.is_playing());
}

#[test]
fn whatever_stops_a_response_truncates_its_item_to_what_was_played() {
    let stops: [fn(&mut Harness); _] = [
        |harness| harness.emit([Event::SpeechStarted { item: "turn".into(), at_ms: 0 }]),
        |harness| harness.emit([end("a", Outcome::Cancelled)]),
        |harness| harness.send(json!({"type": "output_audio_buffer.clear"})),
        |harness| {
            harness.send(json!({"type": "conversation.item.truncate", "item_id": "a", "audio_end_ms": 40}))
        },
        |harness| harness.session.clear_output(),
    ];
    for stop in stops {
        let mut harness = on_track();
        harness.emit(begin("a", 0.1, 24_000));
        _ = (harness.frame(), harness.frame());
        stop(&mut harness);
        assert_eq!(harness.buffer_events(), ["cleared a"]);
        let (Command::TruncateItem { id, played }, _answer) = harness.command() else {
            panic!("not a truncation")
        };
        assert_eq!((&*id, played), ("a", Duration::from_millis(40)));
        harness.emit([audio("a", 0.1, 480)]);
        assert_eq!(harness.frame(), ([0.0, 0.0], "".into()));
    }
}

#[test]
fn speech_does_not_stop_a_response_that_may_not_be_interrupted() {
    let mut harness = on_track();
    let detection = json!({"type": "server_vad", "interrupt_response": false});
    harness.execute(json!({"type": "session.update", "session": {"turn_detection": detection}}));
    harness.emit(
        begin("a", 0.1, 960).into_iter().chain([Event::SpeechStarted { item: "turn".into(), at_ms: 0 }]),
    );
    assert_eq!(harness.frame(), ([0.1, 0.1], "started a".into()));
}

#[test]
fn the_track_keeps_its_formats_whatever_the_client_sets() {
    let mut harness = on_track();
    let formats = json!({"input_audio_format": "g711_ulaw", "output_audio_format": "g711_ulaw"});
    let Command::Configure(settings) = harness.execute(json!({"type": "session.update", "session": formats}))
    else {
        panic!("not an update")
    };
    assert_eq!(settings.input.format, AudioFormat::Pcm16 { rate: 16_000 });
    harness.emit(begin("a", 0.1, 480));
    assert_eq!(harness.frame().0, [0.1, 0.1]);
    harness.session.push(Input::Audio(vec![0.5]));
    assert!(matches!(harness.command().0, Command::Append(bytes) if bytes == [0x00, 0x40]));
}

#[test]
fn appended_audio_and_a_response_behind_a_minute_of_speech_are_refused() {
    let mut harness = on_track();
    harness.emit(begin("a", 0.1, 61 * WIRE_RATE as usize));
    harness.outputs();
    for (kind, code) in
        [("input_audio_buffer.append", "unsupported_value"), ("response.create", "output_audio_buffer_full")]
    {
        harness.send(json!({"type": kind, "audio": ""}));
        assert_eq!(to_json(&harness.outputs()[0])["error"]["code"], code);
    }
}
