//! Tool calls are told apart from text, and end within the token budget.

use antiphon_actors::thinker::ToolCall;

use super::*;

const PARIS: &str = r#"{"city": "Orléans \"}\" 東京"}"#;

fn city() -> Value {
    json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]})
}

fn offered() -> Tools {
    Tools {
        offered: [tool("weather", &city()), tool("clock", &json!({"properties": {}}))].into(),
        ..Tools::default()
    }
}

fn stopped(text: &str, calls: &[(&str, &str)]) -> Written {
    let calls = calls.iter().map(|&(name, arguments)| (name.into(), arguments.into())).collect();
    Written { text: text.into(), calls, finish_reason: Some(FinishReason::Stop) }
}

#[test]
fn a_calls_markup_is_never_text_however_it_is_cut_into_tokens() {
    for (format, tag_tokens) in
        [(ToolFormat::Tagged, true), (ToolFormat::Tagged, false), (ToolFormat::Bare, true)]
    {
        let grammars = grammars(format, tag_tokens);
        let (weather, clock) = (format.call("weather", PARIS), format.call("clock", "{}"));
        let (one, both) = ([("weather", PARIS)], [("weather", PARIS), ("clock", "{}")]);
        let untagged = format!("{BEFORE_NAME}weather{}{PARIS}}}", format.after_name());
        let mut cases = vec![
            (" 2 < 3, {é} and a <b> <".to_owned(), stopped("2 < 3, {é} and a <b> <", &[])),
            (format!("\n{weather}"), stopped("", &one)),
            (format!("Let me look.\n\n{weather}\n{clock}"), stopped("Let me look.", &both)),
            (format!("{weather}\nIt is sunny. {clock}"), stopped("", &one)),
            (format!("Sure: {untagged}; {clock}"), stopped("Sure:", &both)),
            (format!("{}{untagged}", format.opening_tag()), stopped("", &one)),
        ];
        cases.push(match format {
            ToolFormat::Tagged => {
                (r#"{"name": "Ann"}</tool_call>"#.into(), stopped(r#"{"name": "Ann"}"#, &[]))
            }
            ToolFormat::Bare => {
                (untagged.replacen('{', "{\n  \"type\": \"function\",\n  ", 1), stopped("", &one))
            }
        });
        for (script, expected) in cases {
            for longest in [1, 2, 3, 5, 40] {
                let reply = ReplyMatcher::new(&grammars, &[], &offered(), None).unwrap();
                let written = write(reply, 400, scripted_tokens(&grammars.tokens(), &script, longest)).0;
                assert_eq!(written, expected, "{format:?}, {longest}: {script}");
            }
        }
    }
}

#[test]
fn the_choice_decides_whether_and_how_often_a_tool_is_called() {
    let (grammars, format) = (grammars(ToolFormat::Tagged, true), ToolFormat::Tagged);
    let (tokens, twice) = (grammars.tokens(), format.call("clock", "{}").repeat(2));
    let history =
        [Message::tool_call(ToolCall { id: "1".into(), name: "clock".into(), arguments: "{}".into() })];
    let start = |tools: &Tools| ReplyMatcher::new(&grammars, &history, tools, None).unwrap();
    let cases = [
        (ToolChoice::Auto, false, 2),
        (ToolChoice::Auto, true, 1),
        (ToolChoice::Required, false, 2),
        (ToolChoice::Named("clock".into()), false, 1),
    ];
    for (choice, single_tool_call, count) in cases {
        let tools = Tools { choice, single_tool_call, ..offered() };
        let rest = twice.strip_prefix(&format.forced_start(&tools).unwrap_or_default()).unwrap();
        let written = write(start(&tools), 99, scripted_tokens(&tokens, rest, 40)).0;
        assert_eq!(written, stopped("", &vec![("clock", "{}"); count]), "{tools:?}");
    }
    let endless = write(start(&offered()), 4000, scripted_tokens(&tokens, &twice.repeat(20), 40)).0;
    assert_eq!(endless.calls.len(), MAX_CALLS);

    let none = Tools { choice: ToolChoice::None, ..offered() };
    let first = start(&none).allowed(99).unwrap();
    assert!(!is_allowed(first.as_ref(), tokens.tok_trie().token_id(b"<tool_call>").unwrap()));
    assert_eq!(
        write(start(&none), 99, scripted_tokens(&tokens, &format!("Well. {twice}"), 40)).0,
        stopped("Well.", &[])
    );
}

#[test]
fn a_model_that_never_ends_a_value_still_finishes_its_call() {
    let grammars = grammars(ToolFormat::Tagged, false);
    let tokens = grammars.tokens();
    let properties =
        json!({"note": {"type": "string"}, "days": {"type": "array", "items": {"type": "integer"}}});
    let tools = required(&json!({"properties": properties, "required": ["note", "days"]}));
    let finish = |start: &str, round: fn(usize) -> String, max_tokens| {
        let reply = ReplyMatcher::new(&grammars, &[], &tools, None).unwrap();
        let (written, used) = write(reply, max_tokens, repeating_tokens(&tokens, start, round));
        assert_eq!(
            (written.calls.len(), written.finish_reason),
            (1, Some(FinishReason::Stop)),
            "{written:?}"
        );
        assert!(written.calls[0].1.starts_with(start.trim_start()), "{written:?}");
        used
    };
    for start in [r#" {"note": "so"#, r#" {"note": "", "days": [1"#] {
        for max_tokens in [30, 60, 300] {
            assert!(finish(start, |round| format!(", {round}"), max_tokens) > max_tokens / 2);
        }
        assert!(finish(start, |_| ", 7".into(), 4000) < 250, "a loop ran on");
    }
}

#[test]
fn a_limit_too_low_for_any_arguments_gives_no_call_and_no_markup() {
    let grammars = grammars(ToolFormat::Tagged, false);
    let script = ToolFormat::Tagged.call("weather", r#"{"city": "Rome"}"#);
    let mut finish_reasons = Vec::new();
    for max_tokens in 2..40 {
        let reply = ReplyMatcher::new(&grammars, &[], &offered(), None).unwrap();
        let written =
            write(reply, max_tokens, repeating_tokens(&grammars.tokens(), &script, |_| "\n".into())).0;
        assert_eq!(written.text, "");
        finish_reasons.push((written.calls.len(), written.finish_reason.unwrap()));
    }
    assert_eq!((finish_reasons[0], finish_reasons[37]), ((0, FinishReason::Length), (1, FinishReason::Stop)));
    assert!(!finish_reasons.contains(&(0, FinishReason::Stop)));
}

#[test]
fn with_tools_and_a_schema_a_reply_is_a_call_or_json() {
    for (format, tag_tokens) in [(ToolFormat::Tagged, false), (ToolFormat::Bare, true)] {
        let grammars = grammars(format, tag_tokens);
        let call = format!("{}\n{BEFORE_NAME}clock{}{{}}}}", format.opening_tag(), format.after_name());
        for (script, expected) in [(PARIS, stopped(PARIS, &[])), (&call, stopped("", &[("clock", "{}")]))] {
            let reply = ReplyMatcher::new(&grammars, &[], &offered(), Some(&city().to_string())).unwrap();
            assert_eq!(write(reply, 200, scripted_tokens(&grammars.tokens(), script, 40)).0, expected);
        }
    }
}
