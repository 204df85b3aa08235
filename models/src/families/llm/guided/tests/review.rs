//! What becomes of a call when its arguments are grounded.

use super::*;

const INVENTED: &str = r#"{"day": "friday", "guests": 4}"#;

fn tools(choice: ToolChoice) -> Tools {
    let properties = json!({"day": {"enum": ["monday", "friday"]}, "guests": {"type": "integer"}});
    let offered = [tool("book_table", &json!({"properties": properties, "required": ["day"]}))].into();
    Tools { offered, choice, single_tool_call: true }
}

fn grounded() -> Guidance {
    Guidance { grounds_arguments: true, is_prompted: true, ..guidance(ToolFormat::Tagged, false) }
}

#[test]
fn an_unsupported_call_is_mended_or_gives_way_to_words() {
    let guidance = grounded();
    let cases = [
        ("A table for four on Friday.", stopped("", &[("book_table", INVENTED)]), ""),
        ("A table on Monday.", stopped("", &[("book_table", r#"{"day": "monday"}"#)]), ""),
        ("I'd like to book a table.", stopped("Well.", &[]), "Ask me for the day"),
        ("Hello there!", stopped("Well.", &[]), "Answer me yourself"),
        ("Are you open on Friday?", stopped("Well.", &[]), "Answer me yourself"),
    ];
    for (said, expected, note) in cases {
        let reply =
            ReplyMatcher::new(&guidance, &[Message::text(Role::User, said)], &tools(ToolChoice::Auto), None);
        let model = script(&guidance, &ToolFormat::Tagged.call("book_table", INVENTED), 40).then("Well.");
        let (written, generation) = generate(reply.unwrap(), 400, model);
        assert_eq!(written, expected, "{said}");
        assert!(generation.notes.contains(note) && generation.notes.is_empty() == note.is_empty(), "{said}");
    }
}

#[test]
fn a_call_that_the_client_demands_is_made_with_no_optional_invention() {
    let guidance = grounded();
    let reply = ReplyMatcher::new(
        &guidance,
        &[Message::text(Role::User, "Hello.")],
        &tools(ToolChoice::Required),
        None,
    );
    let written = generate(reply.unwrap(), 400, script(&guidance, &format!(" {INVENTED}}}"), 40)).0;
    assert_eq!(written, stopped("", &[("book_table", r#"{"day": "friday"}"#)]));
}

#[test]
fn a_model_that_would_only_talk_is_led_to_the_call_that_was_asked_for() {
    let guidance = grounded();
    let reply = ReplyMatcher::new(
        &guidance,
        &[Message::text(Role::User, "Friday, please.")],
        &tools(ToolChoice::Auto),
        None,
    );
    let written = generate(reply.unwrap(), 400, script(&guidance, "Certainly, that is booked.", 40)).0;
    assert_eq!(written, stopped("", &[("book_table", r#"{"day": "friday"}"#)]));
}
