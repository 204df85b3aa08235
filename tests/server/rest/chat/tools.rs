//! Tool calls and structured output.

use serde_json::{Value, json};

use super::{ask, chunks, complete, content, deltas};
use crate::harness::{QUESTION, Server, assert_refused, text};

pub const WEATHER: &str = "What is the weather in Paris?";

fn function(name: &str, description: &str, properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().unwrap().keys().collect();
    let parameters = json!({"type": "object", "properties": properties, "required": required});
    json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}})
}

pub fn with_tools(choice: Value) -> Value {
    let place = json!({"city": {"type": "string"}, "unit": {"enum": ["celsius", "fahrenheit"]}});
    let minutes = json!({"minutes": {"type": "integer", "minimum": 1, "maximum": 90}});
    let tools = [
        function("get_weather", "The weather in a city", place),
        function("set_timer", "Starts a timer", minutes),
    ];
    json!({"tools": tools, "tool_choice": choice, "max_tokens": 60})
}

fn named(name: &str) -> Value {
    json!({"type": "function", "function": {"name": name}})
}

/// The name and the arguments of each call, checked against the tools of `with_tools`.
fn calls(completion: &Value) -> Vec<(&str, Value)> {
    assert_eq!(completion["choices"][0]["finish_reason"], "tool_calls", "{completion}");
    let mut calls = Vec::new();
    for call in completion["choices"][0]["message"]["tool_calls"].as_array().unwrap() {
        assert!(text(&call["id"]).starts_with("call_") && call["type"] == "function", "{call}");
        let (name, arguments) = (text(&call["function"]["name"]), text(&call["function"]["arguments"]));
        let arguments: Value = arguments.parse().unwrap();
        let fits = match name {
            "get_weather" => {
                arguments["city"].is_string() && ["celsius", "fahrenheit"].contains(&text(&arguments["unit"]))
            }
            _ => name == "set_timer" && (1..=90).contains(&arguments["minutes"].as_i64().unwrap()),
        };
        assert!(fits, "{call}");
        calls.push((name, arguments));
    }
    calls
}

#[tokio::test]
async fn a_required_call_fits_its_schema_and_its_result_is_read() {
    let server = Server::usual().await;
    let completion = complete(&server, WEATHER, with_tools(json!("required"))).await;
    let (name, arguments) = calls(&completion).remove(0);
    assert_eq!((name, text(&arguments["city"])), ("get_weather", "Paris"));
    let message = &completion["choices"][0]["message"];
    assert_eq!(message["content"], Value::Null);

    let result = json!({"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Sunny, 31 degrees"});
    for choice in ["auto", "none"] {
        let mut request = with_tools(json!(choice));
        request["messages"] = json!([{"role": "user", "content": WEATHER}, message, result]);
        let answer = complete(&server, "", request).await;
        // Which of the result's two facts so small a model repeats, and with what unit, depends on the processor.
        let said = content(&answer).to_lowercase();
        assert!(said.contains("sunny") || said.contains("31"), "{answer}");
        assert!(answer["choices"][0]["message"].get("tool_calls").is_none(), "{answer}");
    }
}

#[tokio::test]
async fn a_named_tool_is_called_once_whatever_the_question_and_the_temperature() {
    let server = Server::usual().await;
    for (seed, name) in (0..4).zip(["set_timer", "get_weather"].into_iter().cycle()) {
        let mut request = with_tools(named(name));
        (request["temperature"], request["seed"], request["max_tokens"]) = (json!(2), json!(seed), json!(30));
        let completion = complete(&server, "Tell me a long story.", request).await;
        assert_eq!(calls(&completion).iter().map(|call| call.0).collect::<Vec<_>>(), [name]);
        assert!(completion["usage"]["completion_tokens"].as_u64().unwrap() <= 30);
    }
}

#[tokio::test]
async fn a_streamed_call_adds_up_to_the_whole_one() {
    let server = Server::usual().await;
    let mut request = with_tools(json!("required"));
    request["parallel_tool_calls"] = false.into();
    let whole = complete(&server, WEATHER, request.clone()).await;
    let chunks = chunks(&server, WEATHER, request).await;

    let pieces = deltas(&chunks, "/tool_calls/0");
    assert!(pieces.len() > 2 && pieces.iter().all(|piece| piece["index"] == 0));
    assert!(pieces[0]["id"].is_string() && pieces[1..].iter().all(|piece| piece.get("id").is_none()));
    let arguments: String = pieces.iter().map(|piece| text(&piece["function"]["arguments"])).collect();
    assert_eq!([(text(&pieces[0]["function"]["name"]), arguments.parse().unwrap())], calls(&whole)[..]);
    assert_eq!(deltas(&chunks, "/content"), [""]);
    assert_eq!(chunks.last().unwrap()["choices"][0]["finish_reason"], "tool_calls");
}

#[tokio::test]
async fn with_auto_a_question_that_needs_no_tool_is_answered_in_words() {
    let server = Server::usual().await;
    let completion = complete(&server, QUESTION, with_tools(json!("auto"))).await;
    assert!(content(&completion).contains("Paris"), "{completion}");
}

#[tokio::test]
async fn structured_output_is_json_that_fits_even_when_cut_short() {
    let server = Server::usual().await;
    let properties = json!({"capital": {"type": "string"}, "is_large": {"type": "boolean"}});
    let schema = json!({"type": "object", "properties": properties, "required": ["capital", "is_large"]});
    let format = json!({"type": "json_schema", "json_schema": {"name": "city", "schema": schema}});
    for (max_tokens, reason) in [(60, "stop"), (4, "length")] {
        let completion =
            complete(&server, QUESTION, json!({"response_format": format, "max_tokens": max_tokens})).await;
        let city: Value = content(&completion).parse().unwrap();
        assert!(city["capital"].is_string() && city["is_large"].is_boolean(), "{city}");
        assert_eq!(completion["choices"][0]["finish_reason"], reason);
    }
    let completion = complete(&server, QUESTION, json!({"response_format": {"type": "json_object"}})).await;
    assert!(content(&completion).parse::<Value>().unwrap().is_object());
}

#[tokio::test]
async fn tools_that_cannot_be_used_are_refused_by_name_even_when_streamed() {
    let server = Server::usual().await;
    let plain = |name: &str| function(name, "", json!({}));
    let set = json!({"tags": {"type": "array", "uniqueItems": true}});
    let negation = json!({"type": "json_schema", "json_schema": {"schema": {"not": {}}}});
    let cases = [
        (json!({"tools": [{"type": "function", "function": {}}]}), "invalid_value", "tools[0].function"),
        (json!({"tools": [{"type": "custom"}]}), "unsupported_value", "custom"),
        (json!({"tools": [plain("a\"b")]}), "invalid_value", "tools[0].function.name"),
        (json!({"tools": [plain("a"), plain("a")]}), "invalid_value", "two tools"),
        (json!({"tools": vec![plain("a"); 129]}), "invalid_value", "128"),
        (json!({"tools": [function("tag", "", set)]}), "invalid_value", "uniqueItems"),
        (
            json!({"tools": [function("a", &"word ".repeat(50_000), json!({}))]}),
            "context_length_exceeded",
            "4096",
        ),
        (json!({"tool_choice": "required"}), "invalid_value", "no tools"),
        (with_tools(json!("any")), "invalid_value", "tool_choice"),
        (with_tools(named("absent")), "invalid_value", "absent"),
        (
            json!({"messages": [{"role": "tool", "content": "1"}]}),
            "missing_required_parameter",
            "tool_call_id",
        ),
        (json!({"response_format": {"type": "yaml"}}), "invalid_value", "response_format"),
        (json!({"response_format": negation}), "invalid_value", "\"not\""),
    ];
    for (mut changes, code, culprit) in cases {
        changes["stream"] = true.into();
        assert_refused(server.chat(&ask(QUESTION, changes)).await, 400, code, culprit).await;
    }
}
