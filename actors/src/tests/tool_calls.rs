//! Tool calls in a conversation.

use super::caller::{Caller, Reply};
use super::harness::*;
use super::simulated::{PHRASE_WORDS, WORD_MS};
use crate::session::{Command, Content, Outcome, Settings};
use crate::thinker::{ThinkerLimits, Tool, ToolCall, ToolChoice, ToolResult};

fn with_tools(mut settings: Settings) -> Settings {
    let tool = |name: &str| Tool { name: name.into(), description: String::new(), parameters: "{}".into() };
    settings.reply.tools.offered = ["time", "weather"].map(tool).into();
    settings
}

fn tool_calls(reply: &Reply) -> Vec<ToolCall> {
    let calls = reply.items.iter().filter_map(|item| match &item.content {
        Content::ToolCall(call) if item.complete => Some(call.clone()),
        _ => None,
    });
    calls.collect()
}

async fn give_results(caller: &Caller, output: &str) {
    for call in tool_calls(&caller.replies().pop().unwrap()) {
        caller.add(Content::ToolResult(ToolResult { call_id: call.id, output: output.into() })).await;
    }
}

#[test]
fn tool_calls_follow_the_words_before_them_and_are_never_spoken() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(with_tools(settings()));
        caller.converse("time and weather").await;
        let reply = &caller.replies()[0];
        assert_eq!(reply.duration(), ms(PHRASE_WORDS as u64 * WORD_MS));
        assert!(matches!(reply.items[0].content, Content::Message { .. }));
        assert_eq!(tool_calls(reply).iter().map(|call| &*call.name).collect::<Vec<_>>(), ["time", "weather"]);
    });
}

#[test]
fn a_tool_call_alone_has_no_message_and_nothing_follows_it_unasked() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut caller = server.call(with_tools(Settings { idle_timeout: Some(ms(1000)), ..settings() }));
        caller.reply.tools.choice = ToolChoice::Required;
        caller.converse("hello").await;
        caller.listen(ms(5000)).await;
        give_results(&caller, "noon").await;
        caller.listen(ms(500)).await;
        assert!(matches!(&caller.replies()[..], [only] if only.items.len() == 1 && only.audio.is_empty()));

        caller.reply.tools.choice = ToolChoice::Auto;
        caller.ask_for_reply().await;
        caller.until_reply_ends().await;
        assert_eq!(caller.replies()[1].duration(), ms(8 * WORD_MS));
        let seen = server.last_prompt();
        assert!(seen.contains("<Call> time {}") && seen.contains("<Result> noon"), "{seen}");
    });
}

#[test]
fn a_follow_up_counts_as_played_only_after_the_words_before_its_tool_call() {
    simulate(async {
        let server = Server::start(LIMITS);
        let mut caller = server.call(with_tools(settings()));
        caller.converse("time").await;
        give_results(&caller, "noon").await;
        caller.ask_for_reply().await;
        caller.until_audio().await;
        caller.stream(&[speech("stop"), silence(1000)]).await;
        assert!(
            server.last_prompt().ends_with("<Result> noon <User> stop <Assistant>"),
            "{}",
            server.last_prompt()
        );
    });
}

#[test]
fn a_speculative_tool_call_stays_hidden_until_its_turn_ends() {
    simulate(async {
        let mut caller = Server::start(LIMITS).call(with_tools(text_settings()));
        caller.stream(&[speech("what time"), silence(460)]).await;
        assert_eq!(caller.outline(), ["SpeechStarted"]);
        caller.stream(&[silence(200)]).await;
        assert_eq!(tool_calls(&caller.replies()[0]).len(), 1);
    });
}

#[test]
fn a_reply_cancelled_at_any_moment_shows_the_model_only_the_tool_calls_that_the_client_got() {
    simulate(async {
        let server = Server::start(LIMITS);
        for delay in (0..150).step_by(10) {
            let mut caller = server.call(with_tools(settings()));
            caller.ask("time and weather").await;
            caller.listen(ms(delay)).await;
            caller.try_send(Command::Cancel(None)).await.ok();
            caller.listen(ms(100)).await;
            caller.converse("hello").await;
            assert_eq!(
                server.last_prompt().matches("<Call>").count(),
                tool_calls(&caller.replies()[0]).len()
            );
        }
    });
}

#[test]
fn a_hundred_turns_in_512_tokens_keep_the_instructions_and_drop_tool_calls_with_their_results() {
    simulate(async {
        let server = Server::start(ThinkerLimits { context: 512, ..LIMITS });
        let mut caller = server.call(with_tools(text_settings()));
        for turn in 0..100 {
            caller.converse(&format!("question{turn} time weather")).await;
            give_results(&caller, &"long ".repeat(turn % 17)).await;
            caller.ask_for_reply().await;
            caller.until_reply_ends().await;
            let seen = server.last_prompt();
            assert!(seen.contains(&format!("<System> {INSTRUCTIONS} <User> question")), "{seen}");
            assert_eq!(seen.matches("<Call>").count(), seen.matches("<Result>").count(), "{seen}");
        }
        assert!(!server.last_prompt().contains("question50"));
        assert_eq!(caller.outcomes(), vec![Outcome::Completed; 200]);
    });
}
