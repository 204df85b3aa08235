use antiphon_actors::thinker::{Message, Role, ToolCall, ToolResult};
use serde_json::json;

use super::*;

fn tool() -> Tool {
    let properties = json!({
        "trade": {"enum": ["plumbing", "electrical", "pest_control"]},
        "van": {"enum": ["small", "large", "extra large"]},
        "extras": {"type": "array", "items": {"enum": ["ladder", "skip", "dust sheets"]}},
        "rooms": {"type": "integer"},
        "insured": {"type": "boolean"},
        "phone": {"type": "string"},
        "town": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "time": {"type": "string"},
    });
    let parameters = json!({"properties": properties, "required": ["trade"]}).to_string();
    Tool { name: "book_visit".into(), description: "Books a visit.".into(), parameters }
}

/// The user and the assistant take turns, and the user has the last.
fn conversation(turns: &[&str]) -> Vec<Message> {
    let role = |index: usize| if (turns.len() - index) % 2 == 1 { Role::User } else { Role::Assistant };
    let turns = turns.iter().enumerate().map(|(index, text)| Message::text(role(index), *text));
    [Message::text(Role::System, "You work for Acme in Leeds. Our number is 555 0100.")]
        .into_iter()
        .chain(turns)
        .collect()
}

fn reviewed(messages: &[Message], tool: &Tool, written: &Value, probability: f32) -> Review {
    review(&Evidence::of(messages).unwrap(), &[], tool, written, &[probability; 16])
}

#[test]
fn an_optional_value_stands_only_as_the_user_gave_it() {
    // What the user said, a property, what the model wrote for it, and what it becomes.
    let cases = [
        ("", "van", json!("large"), json!(null)),
        ("A large one.", "van", json!("large"), json!("large")),
        ("An extra large one.", "van", json!("large"), json!("extra large")),
        ("Small, sorry, large.", "van", json!("small"), json!("large")),
        ("Not the large one.", "van", json!("large"), json!(null)),
        ("A small one.", "van", json!(null), json!("small")),
        (
            "With a ladder and dust sheets.",
            "extras",
            json!(["ladder", "skip"]),
            json!(["ladder", "dust sheets"]),
        ),
        ("No ladder or skip.", "extras", json!(["skip"]), json!(null)),
        ("", "rooms", json!(1), json!(null)),
        ("Twenty one rooms.", "rooms", json!(21), json!(21)),
        ("", "insured", json!(false), json!(null)),
        ("I don't want it insured.", "insured", json!(false), json!(false)),
        ("Without a skip, ladder or dust sheets.", "extras", json!(null), json!(null)),
        ("Leave off the ladder.", "extras", json!(null), json!(null)),
        ("May I have it soon?", "time", json!("2027-05-04"), json!(null)),
        ("It's 415 555 0132.", "phone", json!("0132"), json!(null)),
        ("", "phone", json!("555 0100"), json!(null)),
        ("It's four one five, double five oh.", "phone", json!("415-550"), json!("415-550")),
        ("It's 415 555 0132.", "phone", json!("4155551032"), json!("4155550132")),
        ("", "town", json!("Leeds"), json!(null)),
        ("I'm in St Albans.", "town", json!("St. Albans"), json!("St. Albans")),
        ("I'm in York.", "town", json!(" York"), json!("York")),
        ("", "time", json!("09:00"), json!(null)),
        ("At two in the afternoon.", "time", json!("14:00"), json!("14:00")),
    ];
    for (said, property, written, expected) in cases {
        let arguments = |value: Value| match value {
            Value::Null => json!({"trade": "plumbing"}),
            value => json!({"trade": "plumbing", property: value}),
        };
        let messages = conversation(&[&format!("Plumbing, please. {said}")]);
        let expected = Review { arguments: arguments(expected), missing: Vec::new() };
        assert_eq!(reviewed(&messages, &tool(), &arguments(written), 0.9), expected, "{said} ({property})");
    }
}

#[test]
fn a_required_value_is_said_implied_accepted_or_else_missing() {
    let cases: [(&[&str], f32, bool); 8] = [
        (&["Plumbing.", "Anything else?", "And electrical."], 0.1, true),
        (&["I need a plumber."], 0.1, true),
        (&["The tap is leaking."], 0.8, true),
        (&["The tap is leaking."], 0.3, false),
        (&["Hello, I'd like to book a visit."], 0.99, false),
        (&["Is it for plumbing?", "Yes."], 0.1, true),
        (&["Plumbing or electrical?", "Yes."], 0.99, false),
        (&["It's for plumbing.", "How many rooms?", "Two."], 0.1, true),
    ];
    for (turns, probability, stands) in cases {
        let Review { missing, arguments } =
            reviewed(&conversation(turns), &tool(), &json!({"trade": "plumbing"}), probability);
        assert_eq!(arguments, json!({"trade": "plumbing"}));
        assert_eq!(missing, if stands { vec![] } else { vec!["trade"] }, "{turns:?} at {probability}");
    }
}

#[test]
fn an_id_comes_from_a_result_and_a_call_is_not_repeated_unasked() {
    let parameters =
        json!({"properties": {"job_id": {"type": "string"}}, "required": ["job_id"]}).to_string();
    let cancel = Tool { name: "cancel_visit".into(), description: String::new(), parameters };
    let call =
        ToolCall { id: "1".into(), name: "book_visit".into(), arguments: r#"{"trade": "plumbing"}"#.into() };
    let result = ToolResult { call_id: "1".into(), output: r#"{"job_id": "J-204"}"#.into() };
    let after = |said: &str| {
        let booked = [
            Message::tool_call(call.clone()),
            Message::tool_result(result.clone()),
            Message::text(Role::User, said),
        ];
        [conversation(&["Plumbing, please."]), booked.into()].concat()
    };
    for (id, missing) in [("J-204", vec![]), ("J-12345", vec!["job id"])] {
        assert_eq!(reviewed(&after("Cancel it."), &cancel, &json!({"job_id": id}), 1.0).missing, missing);
    }
    for (said, expected) in [("Thank you.", true), ("And another for next door.", false)] {
        let evidence = Evidence::of(&after(said)).unwrap();
        assert_eq!(is_repeat(&evidence, "book_visit", &json!({"trade": "plumbing"})), expected, "{said}");
    }
}

#[test]
fn a_number_that_pauses_cut_into_turns_is_given_whole() {
    let turns = ["Plumbing. It's 628.", "555.", "01.", "1-9"].map(|text| Message::text(Role::User, text));
    for (written, expected) in [("62855501", "6285550119"), ("628-555-0119", "628-555-0119")] {
        let review = reviewed(&turns, &tool(), &json!({"trade": "plumbing", "phone": written}), 0.5);
        assert_eq!(review.arguments["phone"], expected);
    }
}

#[test]
fn a_question_about_an_action_does_not_ask_for_it() {
    let cases = [
        ("Do you do plumbing?", true),
        ("Hi, what does a visit cost?", true),
        ("Can you send a plumber?", false),
        ("How about Friday?", false),
        ("Yes, do it.", false),
        ("How do I book one?", false),
        ("The tap is leaking. Is anyone free?", false),
    ];
    for (said, expected) in cases {
        assert_eq!(
            intent::only_asks_about(&Evidence::of(&conversation(&[said])).unwrap(), &tool()),
            expected,
            "{said}"
        );
    }
}

#[test]
fn a_word_that_fits_free_text_is_no_cause_for_a_call() {
    let parameters = json!({"properties": {"city": {"type": "string"}}, "required": ["city"]}).to_string();
    let weather = Tool { name: "get_weather".into(), description: String::new(), parameters };
    let cases: [(&[&str], bool); 7] = [
        (&["I live in Leeds."], false),
        (&["What is the capital of France?", "Paris.", "Tell me a story."], false),
        (&["I live in Leeds.", "That is a fine city.", "Sing me a song."], false),
        (&["What is the capital of France?", "Paris.", "What is the weather there?"], true),
        (&["I live in Leeds.", "Would you like the weather there?", "Yes."], true),
        (&["The weather, please.", "Where?", "Oslo."], true),
        (&["Is it raining?", "Please name a city.", "Oslo."], true),
    ];
    for (turns, expected) in cases {
        let evidence = Evidence::of(&conversation(turns)).unwrap();
        assert_eq!(intent::is_founded(&evidence, &weather), expected, "{turns:?}");
    }
}

#[test]
fn a_value_that_another_tool_gives_is_looked_up_first() {
    let id = json!({"type": "string", "description": "From order_search"});
    let parameters = json!({"properties": {"parcel_id": id}, "required": ["parcel_id"]}).to_string();
    let cancel = Tool { name: "cancel_parcel".into(), description: String::new(), parameters };
    let tools = [Tool { name: "order_search".into(), ..tool() }, cancel];
    for (said, lookup) in
        [("Cancel it. My number is 5550132.", Some("order_search")), ("Cancel parcel 5550132.", None)]
    {
        let evidence = Evidence::of(&conversation(&[said])).unwrap();
        let missing = review(&evidence, &tools, &tools[1], &json!({"parcel_id": "5550132"}), &[1.0]).missing;
        let found = missing.first().and_then(|name| lookup_for(&evidence, &tools, &tools[1], name));
        assert_eq!(
            (found.map(|tool| &*tool.name), missing.len()),
            (lookup, usize::from(lookup.is_some())),
            "{said}"
        );
    }
}

#[test]
fn a_schema_that_refers_to_itself_is_reviewed_to_the_end() {
    let node =
        json!({"properties": {"a": {"$ref": "#"}, "b": {"$ref": "#"}, "c": {"$ref": "#/properties/c"}}});
    let tool = Tool { parameters: node.to_string(), ..tool() };
    assert_eq!(
        reviewed(&conversation(&["Hi."]), &tool, &json!({"a": {"b": {}}, "c": 1}), 0.5).arguments,
        json!({})
    );
}
