//! Tool calls and their results.

use serde_json::{Value, json};

use super::SPOKEN_REPLY;
use crate::harness::{Call, Server, config_file, serve, text};

fn weather() -> Value {
    let parameters = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "weather_args",
        "type": "object",
        "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
        "required": ["city"],
        "additionalProperties": false,
    });
    json!({"type": "function", "name": "get_weather", "description": "The weather in a city.", "parameters": parameters})
}

async fn give_result(call: &mut Call, call_id: &Value) {
    let item = json!({"type": "function_call_output", "call_id": call_id, "output": "It is sunny."});
    call.send(json!({"type": "conversation.item.create", "item": item})).await;
    assert_eq!(&call.expect("conversation.item.added").await["item"]["call_id"], call_id);
    call.expect("conversation.item.done").await;
}

#[tokio::test]
async fn a_tool_call_comes_in_the_protocols_order_and_its_result_gets_a_spoken_follow_up() {
    let server = Server::usual().await;
    let mut call = Call::open(&server, json!({"max_output_tokens": 40})).await;
    assert_eq!(call.update(json!({"tools": [weather()]})).await["tools"], json!([weather()]));
    call.write("What is the weather in Rome?").await;
    let events = call.respond(json!({"tool_choice": "required", "parallel_tool_calls": false})).await;
    let arguments_done = "response.function_call_arguments.done";
    assert_eq!(
        events.order(),
        [&SPOKEN_REPLY[..3], &["deltas", arguments_done], &SPOKEN_REPLY[8..]].concat()
    );

    let (added, done) =
        (&events.first("response.output_item.added")["item"], &events.response()["output"][0]);
    assert_eq!(
        json!([added["status"], added["arguments"], done["status"]]),
        json!(["in_progress", "", "completed"])
    );
    for key in ["call_id", "name", "arguments"] {
        assert_eq!(events.first(arguments_done)[key], done[key]);
    }
    let arguments: String = events.deltas("response.function_call_arguments.delta").collect();
    assert_eq!((&*arguments, text(&done["name"])), (text(&done["arguments"]), "get_weather"));
    assert!(["Paris", "Rome"].contains(&text(&arguments.parse::<Value>().unwrap()["city"])));

    give_result(&mut call, &done["call_id"]).await;
    call.assert_idle().await;
    let follow_up = call.respond(json!({})).await;
    assert_eq!(follow_up.order(), SPOKEN_REPLY);
    let said = follow_up.transcript();
    assert!(!follow_up.audio().is_empty() && !said.contains(['<', '{']), "{said}");
}

#[tokio::test]
async fn replies_go_on_when_tool_calls_and_results_outgrow_the_context() {
    let config = config_file("[thinker]\ncontext = 512");
    let flags = ["--asr", "none", "--talker", "none", "--config", config.path().to_str().unwrap()];
    let server = Server::start(&mut serve(&flags)).await;
    let mut call = Call::open(&server, json!({"tools": [weather()], "max_output_tokens": 1})).await;
    let mut prompt_sizes = Vec::new();
    for turn in 0..100 {
        call.write("And now?").await;
        if turn % 10 == 0 {
            let item =
                json!({"type": "function_call", "name": "get_weather", "arguments": r#"{"city": "Rome"}"#});
            call.send(json!({"type": "conversation.item.create", "item": item})).await;
            let added = call.until("conversation.item.done").await.0.remove(0);
            give_result(&mut call, &added["item"]["call_id"]).await;
        }
        let reply = call.respond(json!({"tool_choice": "none"})).await;
        assert_eq!(reply.response()["usage"]["output_tokens"], 1, "{}", reply.response());
        prompt_sizes.push(reply.response()["usage"]["input_tokens"].as_u64().unwrap());
    }
    assert!(!prompt_sizes.is_sorted() && prompt_sizes.iter().all(|&tokens| tokens < 512), "{prompt_sizes:?}");
}

#[tokio::test]
async fn a_model_that_was_not_trained_on_tools_says_no_markup_and_invents_no_argument() {
    let server = Server::usual().await;
    let questions = ["Hello.", "Call the function now.", "Which tools do you have?", "I need the weather."];
    for (seed, question) in questions.into_iter().cycle().take(8).enumerate() {
        let mut call =
            Call::open(&server, json!({"tools": [weather()], "temperature": 1, "seed": seed})).await;
        call.write(question).await;
        let reply = call.respond(json!({"output_modalities": ["text"], "max_output_tokens": 48})).await;
        assert_eq!(reply.count("response.function_call_arguments.done"), 0, "{}", reply.response());
        let said = reply.text();
        assert!(
            !said.is_empty() && !["<tool", "{\"", "get_weather"].iter().any(|markup| said.contains(markup)),
            "{said}"
        );
    }
}
