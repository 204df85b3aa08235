//! Silence that counts as a turn.

use super::harness::*;
use super::simulated::WORD_MS;
use crate::session::{Content, Event, ReplyEvent, Settings};
use crate::thinker::{ToolCall, ToolResult};

#[test]
fn the_idle_timeout_counts_from_the_end_of_playback_and_is_answered() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut caller = server.call(Settings { idle_timeout: Some(ms(5000)), ..settings() });
        caller.converse("hello").await;
        caller.until_reply_ends().await;
        let first_audio = caller.time_of(|event| matches!(event, Event::Reply(_, ReplyEvent::Audio(_))));
        let waited = caller.time_of(|event| matches!(event, Event::TimedOut { .. })) - first_audio;
        assert!(waited.abs_diff(ms(8 * WORD_MS + 5000)) <= ms(2), "{waited:?}");
        assert!(server.last_prompt().contains("said nothing"), "{}", server.last_prompt());
    });
}

#[test]
fn a_client_is_not_idle_until_each_of_its_tools_has_answered() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(Settings { idle_timeout: Some(ms(1000)), ..settings() });
        for id in ["a", "b"] {
            caller
                .add(Content::ToolCall(ToolCall {
                    id: id.into(),
                    name: "clock".into(),
                    arguments: "{}".into(),
                }))
                .await;
        }
        for (id, times_out) in [("a", false), ("b", true)] {
            caller.add(Content::ToolResult(ToolResult { call_id: id.into(), output: "noon".into() })).await;
            caller.listen(ms(1500)).await;
            assert_eq!(caller.outline().contains(&"TimedOut".into()), times_out);
        }
    });
}

#[test]
fn a_caller_who_is_speaking_is_not_idle() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(Settings { idle_timeout: Some(ms(1000)), ..settings() });
        caller.stream(&[silence(700), speech(&"what time ".repeat(10))]).await;
        assert_eq!(caller.outline(), ["SpeechStarted"]);
    });
}
