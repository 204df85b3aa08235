//! `--thinker URL`: what is sent, and what becomes of each kind of answer.

mod engines;
mod providers;
pub mod script;

use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use self::script::{Answer, KEY, MODEL, Scripted, delta, finish, says};
use crate::harness::{Call, Server, assert_fails_naming, assert_refused, config_file, json_of, serve, text};

fn relaying_to(url: &str) -> Command {
    let mut command = serve(&["--asr", "none", "--talker", "none", "--thinker", url]);
    command.env("ANTIPHON_THINKER_KEY", format!("{KEY}\n"));
    command
}

async fn start(settings: &str) -> (Scripted, Server) {
    let (engine, config) = (Scripted::start(), config_file(settings));
    let server = Server::start(relaying_to(&engine.url).arg("--config").arg(config.path())).await;
    (engine, server)
}

fn hello() -> Value {
    json!({"messages": [{"role": "user", "content": "Hello."}]})
}

fn call_piece(index: Value, id: Option<&str>, name: Option<&str>, arguments: Value) -> Value {
    delta(
        json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}),
    )
}

#[tokio::test]
async fn a_request_carries_its_own_settings_and_no_others() {
    let (engine, server) = start("[thinker.remote.extra]\nreasoning_effort = \"none\"").await;
    let usage =
        json!({"prompt_tokens": 9, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 4}});
    engine.will(Answer::Events(vec![
        delta(json!({"role": "assistant", "content": null, "reasoning_content": "Not for the caller."})),
        delta(json!({"content": "Hi"})),
        delta(json!({"content": " there"})),
        finish("length"),
        json!({"choices": [], "usage": usage}),
    ]));
    let mut request = hello();
    (request["top_p"], request["max_tokens"], request["seed"]) = (0.7.into(), 5.into(), (-3).into());
    let answer = json_of(server.chat(&request).await).await;
    assert_eq!(answer["choices"][0]["message"]["content"], "Hi there");
    assert_eq!((text(&answer["choices"][0]["finish_reason"]), text(&answer["model"])), ("length", MODEL));
    assert!(usage.as_object().unwrap().iter().all(|(key, value)| answer["usage"][key] == *value), "{answer}");
    let expected = json!({
        "model": MODEL, "messages": request["messages"], "stream": true, "stream_options": {"include_usage": true},
        "max_tokens": 5, "temperature": 0, "top_p": 0.7, "seed": -3, "reasoning_effort": "none",
    });
    assert_eq!(engine.answered(), expected);
    assert_eq!(json_of(server.get("/v1/models").await).await["data"][0]["id"], MODEL);
}

#[tokio::test]
async fn calls_come_whole_however_they_are_streamed_and_return_as_one_message() {
    let (engine, server) = start("[thinker.remote]\nmodel = \"chosen\"").await;
    let interleaved = vec![
        call_piece(0.into(), Some("a"), Some("weather"), "".into()),
        call_piece(1.into(), Some("b"), Some("time"), "".into()),
        call_piece(0.into(), None, None, "{\"city\":".into()),
        delta(json!({"content": "One moment."})),
        call_piece(0.into(), None, None, "\"Oslo\"}".into()),
    ];
    let unnumbered = vec![
        delta(json!({"content": "One moment."})),
        call_piece(Value::Null, Some("a"), Some("weather"), json!({"city": "Oslo"})),
        call_piece(Value::Null, Some("b"), Some("time"), "{}".into()),
    ];
    for events in [interleaved, unnumbered] {
        let tools = ["weather", "time"].map(|name| json!({"type": "function", "name": name}));
        let mut call = Call::open(&server, json!({"instructions": "", "tools": tools})).await;
        call.write("Weather?").await;
        call.write("And time?").await;
        engine.will(Answer::Events([events, vec![finish("tool_calls")]].concat()));
        let output = call.respond(json!({})).await.response()["output"].clone();
        assert_eq!(engine.answered()["tools"][1]["function"]["name"], "time");
        let ids = [1, 2].map(|index| output[index]["call_id"].clone());
        for id in &ids {
            let item = json!({"type": "function_call_output", "call_id": id, "output": "fine"});
            call.send(json!({"type": "conversation.item.create", "item": item})).await;
        }
        let again = call_piece(0.into(), Some("c"), Some("time"), "{}".into());
        engine.will(Answer::Events(vec![again, finish("tool_calls")]));
        call.respond(json!({"tool_choice": {"type": "function", "name": "time"}})).await;
        let request = engine.answered();
        let expected = json!([
            {"role": "user", "content": "Weather?\nAnd time?"},
            {"role": "assistant", "content": "One moment.", "tool_calls": [
                {"id": ids[0], "type": "function", "function": {"name": "weather", "arguments": "{\"city\":\"Oslo\"}"}},
                {"id": ids[1], "type": "function", "function": {"name": "time", "arguments": "{}"}},
            ]},
            {"role": "tool", "tool_call_id": ids[0], "content": "fine"},
            {"role": "tool", "tool_call_id": ids[1], "content": "fine"},
        ]);
        assert_eq!((&request["messages"], text(&request["model"])), (&expected, "chosen"));
        assert_eq!(
            (request["tools"].as_array().unwrap().len(), text(&request["tool_choice"])),
            (1, "required")
        );
    }
}

#[tokio::test]
async fn markup_in_the_text_becomes_a_call_or_is_asked_for_again() {
    let (engine, server) = start("").await;
    let mut call = Call::open(&server, json!({"tools": [{"type": "function", "name": "time"}]})).await;
    call.write("Hello.").await;
    engine.will(says(r#"<tool_call>{"name": "time", "argum"#));
    engine.will(says(r#"One moment. <tool_call>{"name": "time", "arguments": {}}</tool_call>"#));
    let reply = call.respond(json!({})).await;
    assert_eq!((&*reply.text(), text(&reply.response()["output"][1]["name"])), ("One moment.", "time"));
    assert_eq!(engine.answered(), engine.answered());
}

#[tokio::test]
async fn each_failure_is_named_and_the_call_goes_on() {
    let (engine, server) = start("[thinker.remote]\ntimeout_seconds = 3").await;
    let word = || delta(json!({"content": "Well"}));
    let calling = |name, arguments: &str| {
        Answer::Events(vec![
            call_piece(0.into(), Some("a"), Some(name), arguments.into()),
            finish("tool_calls"),
        ])
    };
    let cases = [
        (
            Answer::Refusal(503, json!({"error": {"message": "Loading model"}})),
            "503 Service Unavailable: \"Loading model\"",
        ),
        (Answer::Refusal(500, json!({"message": format!("bad {KEY}")})), "bad ..."),
        (
            Answer::Refusal(401, json!({"error": "sk-of-th***ine is wrong"})),
            "does not accept this server's key",
        ),
        (Answer::Refusal(400, json!({"detail": "roles must alternate"})), "roles must alternate"),
        (Answer::Refusal(200, json!({"not": "a stream"})), "ended its stream"),
        (Answer::Events(vec![word()]), "ended its stream"),
        (Answer::Events(vec![word(), json!({"error": {"message": "out of memory"}})]), "out of memory"),
        (Answer::Events(vec![word(), json!({"x_groq": {"error": "over capacity"}})]), "over capacity"),
        (Answer::Refusal(429, json!({"error": {"code": "insufficient_quota", "message": "Pay."}})), "Pay."),
        (Answer::Refusal(400, json!([{"error": {"message": "in a list"}}])), "in a list"),
        (Answer::Events(vec![word(), finish("abort")]), "abort"),
        (Answer::Stall(vec![word()]), "silent for 3 s"),
        (calling("unknown", "{}"), "not offered"),
        (calling("time", "{\"cut"), "not a JSON object"),
    ];
    let mut call = Call::open(&server, json!({"tools": [{"type": "function", "name": "time"}]})).await;
    call.write("Hello.").await;
    for (answer, expected) in cases {
        engine.will(answer);
        let reply = call.respond(json!({})).await;
        let message = text(&reply.response()["status_details"]["error"]["message"]);
        assert_eq!(reply.response()["status"], "failed");
        assert!(
            message.contains(expected) && !message.contains("sk-") && !message.contains("127."),
            "{message}"
        );
        engine.answered();
    }
    engine.will(says("Back."));
    assert_eq!(call.respond(json!({})).await.text(), "Back.");
}

#[tokio::test]
async fn a_cancelled_reply_closes_its_stream() {
    let (engine, server) = start("[thinker.remote]\ntimeout_seconds = 3600").await;
    let mut call = Call::open(&server, json!({})).await;
    call.write("Hello.").await;
    engine.will(Answer::Stall(vec![delta(json!({"content": "Well"}))]));
    call.send(json!({"type": "response.create"})).await;
    call.until("response.output_text.delta").await;
    call.send(json!({"type": "response.cancel"})).await;
    assert_eq!(call.until("response.done").await.response()["status"], "cancelled");
    engine.answered();
}

#[tokio::test]
async fn a_prompt_that_the_engine_finds_too_long_is_halved_in_a_call_and_refused_in_chat() {
    let (engine, server) = start("").await;
    let too_long = || {
        Answer::Refusal(
            400,
            json!({"error": {"message": "it exceeds the available context size", "n_ctx": 512}}),
        )
    };
    engine.will(too_long());
    assert_refused(server.chat(&hello()).await, 400, "context_length_exceeded", "512").await;
    engine.answered();

    let mut call = Call::open(&server, json!({"instructions": "Be brief."})).await;
    call.write("An older and far longer question.").await;
    call.write("Why?").await;
    [too_long(), says("So.")].into_iter().for_each(|answer| engine.will(answer));
    assert_eq!(call.respond(json!({})).await.text(), "So.");
    engine.answered();
    let kept = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]);
    assert_eq!(engine.answered()["messages"], kept);
}

#[tokio::test]
async fn each_providers_words_for_a_long_prompt_are_known_even_inside_a_stream() {
    let (engine, server) = start("").await;
    let error = |message| json!({"error": {"message": message}});
    let sglang = "Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens).";
    for answer in [
        Answer::Refusal(400, json!({"object": "error", "message": sglang})),
        Answer::Events(vec![error(sglang)]),
        Answer::Refusal(400, error("prompt is too long: 210000 tokens > 200000 maximum")),
    ] {
        engine.will(answer);
        assert_refused(server.chat(&hello()).await, 400, "context_length_exceeded", "4096").await;
    }
}

#[tokio::test]
async fn a_reply_that_loops_is_ended_and_its_stream_closed() {
    let (engine, server) = start("[thinker.remote]\nomit = [\"temperature\"]").await;
    engine.will(Answer::Stall(vec![delta(json!({"content": "very "})); 1000]));
    let answer = json_of(server.chat(&hello()).await).await;
    assert_eq!(answer["choices"][0]["finish_reason"], "length");
    assert!(text(&answer["choices"][0]["message"]["content"]).len() < 500, "{answer}");
    assert!(engine.answered().get("temperature").is_none());
}

#[tokio::test]
async fn an_engine_that_is_down_does_not_stop_start_up() {
    let closed = format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let server = Server::start(&mut relaying_to(&closed)).await;
    let refusal = server.chat(&hello()).await;
    assert_eq!(refusal.status(), 503);
    let error = refusal.json::<Value>().await.unwrap()["error"].take();
    assert_eq!(
        (text(&error["code"]), text(&error["message"])),
        ("upstream_unavailable", "the remote thinker cannot be reached")
    );
}

#[test]
fn a_wrong_key_or_url_stops_start_up() {
    let url = Scripted::start().url;
    assert_fails_naming(relaying_to(&url).env("ANTIPHON_THINKER_KEY", "other"), "401");
    assert_fails_naming(&mut relaying_to(&format!("{url}/wrong")), "404");
    assert_fails_naming(&mut relaying_to("ws://127.0.0.1:1"), "the thinker's URL");
}
