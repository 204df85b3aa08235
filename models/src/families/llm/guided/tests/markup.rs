//! Markup that is malformed, or that names a tool in passing, never reaches the text.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;

const ROME: &str = r#"{"city": "Rome"}"#;

fn reply(guidance: &Guidance, choice: ToolChoice) -> ReplyMatcher {
    let parameters = json!({"properties": {"city": {"enum": ["Rome"]}}, "required": ["city"]});
    let tools = Tools { offered: [tool("get_weather", &parameters)].into(), choice, single_tool_call: true };
    ReplyMatcher::new(guidance, &[Message::text(Role::User, "Is it warm in Rome?")], &tools, None).unwrap()
}

#[test]
fn a_malformed_call_becomes_a_valid_one() {
    let cases = [
        r#"{"city": "Rome"}"#,
        r#"{'name': 'get_weather', 'arguments': {'city': 'Rome'}}"#,
        r#"{name: get_weather, arguments: {city: Rome}}"#,
        r#"[{"name": "no_such_tool", "arguments": {"#,
        "```json\n{\"name\": \"get_weather\", \"arguments\": {\"city\": \"Rome\"}}\n```",
        r#"get_weather(city="Rome")"#,
        r#"<function=get_weather>{"city": "Rome"}</function>"#,
    ];
    for format in [ToolFormat::Tagged, ToolFormat::Bare, ToolFormat::Listed] {
        let guidance = guidance(format, false);
        // After a tag, a list may yet be empty, and a script cannot choose.
        let cases = cases.iter().filter(|markup| format != ToolFormat::Listed || !markup.starts_with('<'));
        for (markup, words) in cases.flat_map(|markup| [(markup, ""), (markup, "One moment.")]) {
            let model = script(&guidance, format!("{words} {markup}").trim_start(), 40);
            let written = generate(reply(&guidance, ToolChoice::Auto), 400, model).0;
            let calls: Vec<_> =
                written.calls.iter().map(|(name, arguments)| (&**name, &**arguments)).collect();
            assert_eq!(
                (&*written.text, &calls[..]),
                (words, &[("get_weather", ROME)][..]),
                "{format:?}: {markup}"
            );
        }
    }
}

#[test]
fn a_tools_name_is_taken_back_and_the_sentence_goes_on() {
    let guidance = guidance(ToolFormat::Tagged, false);
    for name in ["get_weather", "`get_weather`", "\"get_weather\""] {
        let model = script(&guidance, &format!("I will ask {name} for you."), 40).then(" the forecast.");
        assert_eq!(
            generate(reply(&guidance, ToolChoice::Auto), 400, model).0,
            stopped("I will ask the forecast.", &[])
        );
    }
}

#[test]
fn no_jumble_of_words_and_markup_puts_markup_in_the_text() {
    let pieces = [
        "Sure. ",
        "It is ",
        "\n",
        "<tool_call>",
        "</tool_call>",
        "[",
        "]",
        "{\"",
        "{'",
        "name\": \"",
        "get_weather",
        "(",
        "\"}",
        "```json\n{\"",
        "<function=",
        "<tool_response>",
    ];
    for format in [ToolFormat::Tagged, ToolFormat::Listed] {
        let guidance = guidance(format, false);
        for seed in 0..60 {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut jumble = || (0..8).map(|_| *pieces.choose(&mut rng).unwrap()).collect::<String>();
            let (first, second) = (jumble(), jumble());
            let model = script(&guidance, &first, rng.random_range(1..8)).then(&second);
            let choice = if seed % 2 == 0 { ToolChoice::Auto } else { ToolChoice::None };
            let text = generate(reply(&guidance, choice), 200, model).0.text;
            let leaked = ["<tool", "</tool_call", "{\"", "{'", "<function", " get_weather"]
                .map(|markup| text.contains(markup));
            assert!(!leaked.contains(&true), "seed {seed}: {text:?} from {first:?} and {second:?}");
        }
    }
}

#[test]
fn a_reply_is_never_left_empty_by_its_markup() {
    let guidance = guidance(ToolFormat::Tagged, false);
    let model = script(&guidance, "get_weather", 40).then("It is warm.");
    assert_eq!(generate(reply(&guidance, ToolChoice::Auto), 400, model).0, stopped("It is warm.", &[]));
}
