//! Compares a reply with its label.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};
use unicode_normalization::UnicodeNormalization;

use super::labels::Task;
use crate::bench::report::{ArgumentFaults, ToolCall, Verdict};

/// The tags and control tokens that models put around calls, a code fence, and the keys of JSON.
static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"</?(tool|function)",
        r"<[|｜]",
        r"\[/?tool_",
        "```",
        r#""(arguments|parameters)""#,
        r#"\{\s*["']?\w+["']?\s*:"#,
        r#""\w+"\s*:\s*["\[{\d]"#,
    ];
    Regex::new(&format!("(?i){}", forms.join("|"))).expect("a constant")
});

/// The faults are those of the first call of the right tool.
pub fn calls(task: &Task, calls: &[ToolCall]) -> (Verdict, ArgumentFaults) {
    let only = |verdict| (verdict, ArgumentFaults::default());
    let Some(expected) = &task.expected else {
        return only(if calls.is_empty() { Verdict::Right } else { Verdict::UnwantedCall });
    };
    let Some(call) = calls.iter().find(|call| call.name == expected.name) else {
        return only(if calls.is_empty() { Verdict::NoCall } else { Verdict::WrongTool });
    };
    let faults = faults(&expected.arguments, &call.arguments, &task.ignored);
    let verdict = if calls.len() > 1 {
        Verdict::ExtraCalls
    } else if call.arguments.is_object() && faults == ArgumentFaults::default() {
        Verdict::Right
    } else {
        Verdict::WrongArguments
    };
    (verdict, faults)
}

fn faults(expected: &Value, got: &Value, ignored: &[String]) -> ArgumentFaults {
    let keys = |arguments: &Value, is_faulty: &dyn Fn(&str) -> bool| {
        let keys = arguments.as_object().into_iter().flat_map(Map::keys);
        keys.filter(|&key| !arguments[key].is_null() && !ignored.contains(key) && is_faulty(key))
            .cloned()
            .collect()
    };
    ArgumentFaults {
        missing: keys(expected, &|key| got[key].is_null()),
        invented: keys(got, &|key| expected[key].is_null()),
        wrong: keys(expected, &|key| !got[key].is_null() && !same(&expected[key], &got[key])),
    }
}

/// Equal but for the case and spacing of strings, the form of numbers, the order of lists, and keys that are null.
pub fn same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::String(one), Value::String(other)) => {
            let [one, other] = [one, other].map(|text| text.nfc().collect::<String>().to_lowercase());
            one.split_whitespace().eq(other.split_whitespace())
        }
        // Two integers stay exact, since a long id does not fit a float.
        (Value::Number(one), Value::Number(other)) if one.is_f64() || other.is_f64() => {
            one.as_f64() == other.as_f64()
        }
        (Value::Array(one), Value::Array(other)) => {
            let count = |list: &[Value], item| list.iter().filter(|listed| same(listed, item)).count();
            one.len() == other.len() && one.iter().all(|item| count(one, item) == count(other, item))
        }
        (Value::Object(_), Value::Object(_)) => faults(one, other, &[]) == ArgumentFaults::default(),
        _ => one == other,
    }
}

/// Whether a caller would hear a call's tags, JSON, or the name of a tool.
pub fn holds_markup<'a>(said: &str, mut tools: impl Iterator<Item = &'a str>) -> bool {
    MARKUP.is_match(said)
        || tools.any(|name| {
            // A name such as "transfer" is also a word, and counts only when it is written as a call.
            let is_a_word =
                name.chars().all(char::is_alphabetic) && !name.chars().skip(1).any(char::is_uppercase);
            said.contains(&format!("{name}{}", if is_a_word { "(" } else { "" }))
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::labels::Utterance;
    use super::*;

    fn call(name: &str, arguments: Value) -> ToolCall {
        ToolCall { name: name.into(), arguments }
    }

    fn task(expected: Option<ToolCall>) -> Task {
        let (file, text, history) = Default::default();
        Task {
            line: 1,
            file,
            text,
            utterance: Utterance::Text,
            history,
            expected,
            ignored: vec!["note".into()],
        }
    }

    #[test]
    fn only_the_one_expected_call_is_right() {
        let right = || call("paint", json!({"colour": "red"}));
        for (expected, got, verdict) in [
            (None, vec![], Verdict::Right),
            (None, vec![right()], Verdict::UnwantedCall),
            (Some(right()), vec![], Verdict::NoCall),
            (
                Some(right()),
                vec![call("paint", json!({"colour": "Red", "coats": null, "note": 1}))],
                Verdict::Right,
            ),
            (Some(right()), vec![call("sand", json!({"colour": "red"}))], Verdict::WrongTool),
            (Some(right()), vec![right(), right()], Verdict::ExtraCalls),
            (Some(call("paint", json!({}))), vec![call("paint", json!("{\"col"))], Verdict::WrongArguments),
        ] {
            assert_eq!(calls(&task(expected), &got).0, verdict, "{got:?}");
        }
    }

    #[test]
    fn each_faulty_argument_is_named() {
        let expected = call("paint", json!({"colour": "red", "coats": 2, "room": "hall"}));
        let got = call("paint", json!({"colour": "pink", "room": "hall", "gloss": false}));
        let [missing, invented, wrong] = ["coats", "gloss", "colour"].map(|key| vec![key.to_owned()]);
        assert_eq!(
            calls(&task(Some(expected)), &[got]),
            (Verdict::WrongArguments, ArgumentFaults { missing, invented, wrong })
        );
    }

    #[test]
    fn values_are_the_same_only_if_they_mean_the_same() {
        for (one, other, expected) in [
            (json!("Café  Noir "), json!("cafe\u{301} noir"), true),
            (json!(250), json!(250.0), true),
            (json!(["a", {"b": 1, "c": null}]), json!([{"b": 1}, "A"]), true),
            (json!(["a", "a", "b"]), json!(["a", "b", "b"]), false),
            (json!("4"), json!(4), false),
            (json!("555-0132"), json!("5550132"), false),
            (json!(9_007_199_254_740_993_u64), json!(9_007_199_254_740_992_u64), false),
        ] {
            assert_eq!([same(&one, &other), same(&other, &one)], [expected; 2], "{one} and {other}");
        }
    }

    #[test]
    fn markup_is_told_from_speech() {
        let holds = |said| holds_markup(said, ["get_time", "transfer", "endCall"].into_iter());
        for said in [
            "<tool_call>",
            "Sure. [{\"name\": \"x\"",
            "{'size': 1}",
            "\"arguments\": {",
            "<|python_tag|>",
            "[TOOL_CALLS]",
            "```json",
            "\"arguments\" -> size",
            "I will use get_time.",
            "transfer(to=1)",
            "endCall",
        ] {
            assert!(holds(said), "{said}");
        }
        for said in
            ["I will transfer you (one moment).", "You said \"large\": is that right?", "3 < 4 at 9:30", ""]
        {
            assert!(!holds(said), "{said}");
        }
    }
}
