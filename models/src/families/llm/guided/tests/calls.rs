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

#[test]
fn a_calls_markup_is_never_text_however_it_is_cut_into_tokens() {
    for (format, tag_tokens) in
        [(ToolFormat::Tagged, true), (ToolFormat::Tagged, false), (ToolFormat::Bare, true)]
    {
        let guidance = guidance(format, tag_tokens);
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
            ToolFormat::Tagged | ToolFormat::Listed => {
                (r#"{"name": "Ann"}</tool_call>"#.into(), stopped(r#"{"name": "Ann"}"#, &[]))
            }
            ToolFormat::Bare => {
                (untagged.replacen('{', "{\n  \"type\": \"function\",\n  ", 1), stopped("", &one))
            }
        });
        for (text, expected) in cases {
            for longest in [1, 2, 3, 5, 40] {
                let reply = ReplyMatcher::new(
                    &guidance,
                    &[Message::text(Role::User, "Answer in JSON.")],
                    &offered(),
                    None,
                )
                .unwrap();
                let written = generate(reply, 400, script(&guidance, &text, longest)).0;
                assert_eq!(written, expected, "{format:?}, {longest}: {text}");
            }
        }
    }
}

#[test]
fn the_choice_decides_whether_and_how_often_a_tool_is_called() {
    let (guidance, format) = (guidance(ToolFormat::Tagged, true), ToolFormat::Tagged);
    let (tokens, twice) = (guidance.grammars.tokens(), format.call("clock", "{}").repeat(2));
    let history =
        [Message::tool_call(ToolCall { id: "1".into(), name: "clock".into(), arguments: "{}".into() })];
    let start = |tools: &Tools| ReplyMatcher::new(&guidance, &history, tools, None).unwrap();
    let cases = [
        (ToolChoice::Auto, false, 2),
        (ToolChoice::Auto, true, 1),
        (ToolChoice::Required, false, 2),
        (ToolChoice::Named("clock".into()), false, 1),
    ];
    for (choice, single_tool_call, count) in cases {
        let tools = Tools { choice, single_tool_call, ..offered() };
        let rest = twice.strip_prefix(&format.forced_start(&tools).unwrap_or_default()).unwrap();
        let written = generate(start(&tools), 99, script(&guidance, rest, 40)).0;
        assert_eq!(written, stopped("", &vec![("clock", "{}"); count]), "{tools:?}");
    }
    let endless = generate(start(&offered()), 4000, script(&guidance, &twice.repeat(20), 40)).0;
    assert_eq!(endless.calls.len(), MAX_CALLS);

    let none = Tools { choice: ToolChoice::None, ..offered() };
    let first = start(&none).allowed(99).unwrap();
    assert!(!is_allowed(first.as_ref(), tokens.tok_trie().token_id(b"<tool_call>").unwrap()));
    assert_eq!(
        generate(start(&none), 99, script(&guidance, &format!("Well. {twice}"), 40)).0,
        stopped("Well.", &[])
    );
}

#[test]
fn a_model_that_never_ends_a_value_still_finishes_its_call() {
    let guidance = guidance(ToolFormat::Tagged, false);
    let properties =
        json!({"note": {"type": "string"}, "days": {"type": "array", "items": {"type": "integer"}}});
    let tools = required(&json!({"properties": properties, "required": ["note", "days"]}));
    let finish = |start: &str, round: fn(usize) -> String, max_tokens| {
        let reply = ReplyMatcher::new(&guidance, &[], &tools, None).unwrap();
        let (written, generation) = generate(reply, max_tokens, repeating(&guidance, start, round));
        assert_eq!(
            (written.calls.len(), written.finish_reason),
            (1, Some(FinishReason::Stop)),
            "{written:?}"
        );
        assert!(written.calls[0].1.starts_with(start.trim_start()), "{written:?}");
        generation.steps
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
    let guidance = guidance(ToolFormat::Tagged, false);
    let text = ToolFormat::Tagged.call("weather", r#"{"city": "Rome"}"#);
    let mut finish_reasons = Vec::new();
    for max_tokens in 2..40 {
        let reply = ReplyMatcher::new(&guidance, &[], &offered(), None).unwrap();
        let written = generate(reply, max_tokens, repeating(&guidance, &text, |_| "\n".into())).0;
        assert_eq!(written.text, "");
        finish_reasons.push((written.calls.len(), written.finish_reason.unwrap()));
    }
    assert_eq!((finish_reasons[0], finish_reasons[37]), ((0, FinishReason::Length), (1, FinishReason::Stop)));
    assert!(!finish_reasons.contains(&(0, FinishReason::Stop)));
}

#[test]
fn with_tools_and_a_schema_a_reply_is_a_call_or_json() {
    for (format, tag_tokens) in [(ToolFormat::Tagged, false), (ToolFormat::Bare, true)] {
        let guidance = guidance(format, tag_tokens);
        let call = format!("{}\n{BEFORE_NAME}clock{}{{}}}}", format.opening_tag(), format.after_name());
        for (text, expected) in [(PARIS, stopped(PARIS, &[])), (&call, stopped("", &[("clock", "{}")]))] {
            let reply = ReplyMatcher::new(&guidance, &[], &offered(), Some(&city().to_string())).unwrap();
            assert_eq!(generate(reply, 200, script(&guidance, text, 40)).0, expected);
        }
    }
}

#[test]
fn a_list_holds_any_number_of_calls_and_an_empty_one_leads_to_words() {
    let (guidance, clock) = (guidance(ToolFormat::Listed, false), r#"{"name": "clock", "arguments": {}}"#);
    let weather = format!(r#"{{"name": "weather", "arguments": {PARIS}}}"#);
    let cases = [
        (String::new(), stopped("Hello.", &[])),
        (clock.into(), stopped("", &[("clock", "{}")])),
        (format!("{weather}, {clock}"), stopped("", &[("weather", PARIS), ("clock", "{}")])),
    ];
    for (calls, expected) in cases {
        for longest in [1, 3, 40] {
            let reply = ReplyMatcher::new(&guidance, &[], &offered(), None).unwrap();
            let model =
                script(&guidance, &format!("<tool_call>[{calls}]</tool_call>"), longest).then("Hello.");
            assert_eq!(generate(reply, 400, model).0, expected, "{longest}: {calls}");
        }
    }
}

#[test]
fn tokens_that_the_grammar_forces_take_no_step() {
    let guidance = guidance(ToolFormat::Tagged, false);
    let text = ToolFormat::Tagged.call("weather", r#"{"city": "Rome"}"#);
    let reply =
        ReplyMatcher::new(&guidance, &[], &Tools { single_tool_call: true, ..offered() }, None).unwrap();
    let (written, generation) = generate(reply, 400, script(&guidance, &text, 40));
    assert_eq!(written, stopped("", &[("weather", r#"{"city": "Rome"}"#)]));
    assert!(2 * generation.steps < guidance.vocabulary.encode(&text).unwrap().len(), "{}", generation.steps);
}

#[test]
fn with_a_schema_an_empty_list_of_calls_gives_way_to_json() {
    let guidance = guidance(ToolFormat::Listed, false);
    let reply = ReplyMatcher::new(&guidance, &[], &offered(), Some(&city().to_string())).unwrap();
    let model = script(&guidance, "<tool_call>[]</tool_call>", 40).then(PARIS);
    assert_eq!(generate(reply, 200, model).0, stopped(PARIS, &[]));
}
