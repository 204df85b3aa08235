//! Stand-ins for hosted providers and Ollama, each of which enforces its documented rules.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::script::{Answer, delta, finish, says};
use super::{hello, relaying_to};
use crate::harness::{Call, PATIENCE, Request, Server, json_of, mock, text};

const SIGNATURE: &str = "c2lnbmVk";

/// A server whose model is owned by `owner`. `reply` gets each chat request with its body.
async fn provider(owner: &'static str, reply: impl Fn(&Request, Value) + Send + Sync + 'static) -> Server {
    let url = mock(move |request| match serde_json::from_slice(&request.body) {
        Ok(body) => reply(&request, body),
        Err(_) => Answer::Refusal(200, json!({"data": [{"id": "chat", "owned_by": owner}]})).send(&request),
    });
    Server::start(&mut relaying_to(&url)).await
}

fn refusal(message: &str, param: Option<&str>) -> Answer {
    Answer::Refusal(400, json!({"error": {"message": message, "param": param}}))
}

fn messages(body: &Value) -> &[Value] {
    body["messages"].as_array().unwrap()
}

fn calls(message: &Value) -> impl Iterator<Item = &Value> {
    message["tool_calls"].as_array().into_iter().flatten()
}

/// OpenAI's and Anthropic's rules for the order of messages.
fn breaks_order(body: &Value) -> bool {
    let mut owed = HashSet::new();
    let is_in_place = |message: &Value| match text(&message["role"]) {
        "tool" => owed.remove(text(&message["tool_call_id"])),
        _ => {
            let ids = calls(message).map(|call| text(&call["id"]).to_owned()).collect();
            std::mem::replace(&mut owed, ids).is_empty() && message["content"] != ""
        }
    };
    !messages(body).iter().all(is_in_place)
        || !owed.is_empty()
        || messages(body).last().unwrap()["role"] == "assistant"
}

/// It calls its tool when asked for the time, and otherwise says what it knows of the result.
fn clock_reader(body: &Value) -> Answer {
    if messages(body).last().unwrap()["content"] == "Time?" {
        let signed = json!({"google": {"thought_signature": SIGNATURE}});
        let call =
            json!({"id": "own", "function": {"name": "time", "arguments": "{}"}, "extra_content": signed});
        return Answer::Events(vec![delta(json!({"tool_calls": [call]})), finish("tool_calls")]);
    }
    let has_result =
        messages(body).iter().any(|message| message["role"] == "tool" && message["content"] == "noon");
    says(if has_result { "It is noon." } else { "One moment." })
}

async fn asking_the_time(server: &Server) -> (Call, Value) {
    let mut call = Call::open(server, json!({"tools": [{"type": "function", "name": "time"}]})).await;
    call.write("Time?").await;
    let item = call.respond(json!({})).await.response()["output"][0].clone();
    (call, item)
}

async fn give_result(call: &mut Call, item: &Value) {
    let result = json!({"type": "function_call_output", "call_id": item["call_id"], "output": "noon"});
    call.send(json!({"type": "conversation.item.create", "item": result})).await;
}

#[tokio::test]
async fn a_caller_may_speak_while_a_tool_is_pending() {
    let server = provider("openai", |request, body| {
        let answer = if breaks_order(&body) { refusal("out of order", None) } else { clock_reader(&body) };
        answer.send(request);
    })
    .await;
    let (mut call, item) = asking_the_time(&server).await;
    call.write("Are you there?").await;
    assert_eq!(call.respond(json!({})).await.text(), "One moment.");
    give_result(&mut call, &item).await;
    assert_eq!(call.respond(json!({})).await.text(), "It is noon.");
    call.send(json!({"type": "conversation.item.delete", "item_id": item["id"]})).await;
    call.catch_up().await;
    call.write("Thanks.").await;
    assert_eq!(call.respond(json!({})).await.response()["status"], "completed");
}

#[tokio::test]
async fn a_thought_signature_returns_with_its_call_and_a_replayed_call_has_a_stand_in() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let server = provider("google", move |request, body| {
        let signatures = messages(&body)
            .iter()
            .flat_map(calls)
            .map(|call| call["extra_content"]["google"]["thought_signature"].clone());
        let signatures: Vec<_> = signatures.collect();
        let is_signed = signatures.iter().all(Value::is_string);
        log.lock().unwrap().extend(signatures);
        if is_signed { clock_reader(&body) } else { refusal("a call lacks its thought_signature", None) }
            .send(request);
    })
    .await;
    let (mut call, mut item) = asking_the_time(&server).await;
    give_result(&mut call, &item).await;
    assert_eq!(call.respond(json!({})).await.text(), "It is noon.");

    let mut replay = Call::open(&server, json!({})).await;
    item["call_id"] = "from_another_replica".into();
    replay.send(json!({"type": "conversation.item.create", "item": item})).await;
    give_result(&mut replay, &item).await;
    assert_eq!(replay.respond(json!({})).await.text(), "It is noon.");
    assert_eq!(*seen.lock().unwrap(), [SIGNATURE, "skip_thought_signature_validator"]);
}

#[tokio::test]
async fn fields_that_a_reasoning_model_refuses_are_left_out_from_then_on() {
    let requests = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&requests);
    let server = provider("openai", move |request, body| {
        count.fetch_add(1, SeqCst);
        let answer = match ["max_tokens", "temperature"].into_iter().find(|field| body.get(field).is_some()) {
            Some(field) => refusal(
                &format!("Unsupported parameter: '{field}' is not supported with this model."),
                Some(field),
            ),
            None if body["top_p"] == 0.5 => refusal("top_p is out of range", Some("top_p")),
            None => says(&format!("{} {}", body["max_completion_tokens"], body["top_p"])),
        };
        answer.send(request);
    })
    .await;
    // A value that one caller got wrong teaches nothing.
    for (top_p, expected, total) in [(0.7, Some("9 0.7"), 3), (0.5, None, 4), (0.7, Some("9 0.7"), 5)] {
        let mut request = hello();
        (request["max_tokens"], request["top_p"]) = (9.into(), top_p.into());
        let answer: Value = server.chat(&request).await.json().await.unwrap();
        assert_eq!(
            (answer["choices"][0]["message"]["content"].as_str(), requests.load(SeqCst)),
            (expected, total)
        );
    }
}

#[tokio::test]
async fn a_rate_limit_is_waited_out_unless_the_wait_is_long() {
    let waits = Mutex::new(vec!["retry-after: 60", "", "retry-after-ms: 20", "x-nothing: 0"]);
    let server = provider("openai", move |request, _| match waits.lock().unwrap().pop() {
        Some("") | None => says("Here.").send(request),
        Some(header) => request.answer(429, &[header.into()], b"{}"),
    })
    .await;
    assert_eq!(json_of(server.chat(&hello()).await).await["choices"][0]["message"]["content"], "Here.");
    assert_eq!(server.chat(&hello()).await.status(), 503);
}

#[tokio::test]
async fn a_server_that_ignores_tool_choice_still_makes_a_required_call() {
    // Only the first is known for Ollama from its list.
    for owner in ["library", "someone"] {
        let server =
            provider(owner, move |request, body| {
                let name = &body["response_format"]["json_schema"]["schema"]["anyOf"][0]["properties"]["name"]
                    ["enum"][0];
                let answer = match name {
                    _ if owner == "library" && body["reasoning_effort"] != "none" => {
                        says("I thought for a minute.")
                    }
                    Value::Null => says("I would rather chat."),
                    name => says(&json!({"name": name, "arguments": {"zone": "UTC"}}).to_string()),
                };
                answer.send(request);
            })
            .await;
        let tools = ["weather", "time"].map(|name| json!({"type": "function", "name": name}));
        let mut call = Call::open(&server, json!({"tools": tools})).await;
        call.write("Hello.").await;
        let reply = call.respond(json!({"tool_choice": {"type": "function", "name": "time"}})).await;
        let output = &reply.response()["output"][0];
        assert_eq!(
            [&*reply.text(), text(&output["name"]), text(&output["arguments"])],
            ["", "time", r#"{"zone":"UTC"}"#]
        );
        assert_eq!(call.respond(json!({})).await.text(), "I would rather chat.");
    }
}

#[tokio::test]
async fn one_callers_failed_request_changes_nothing_for_the_next() {
    let server = provider("openai", |request, body| {
        let answer = match text(&messages(&body)[0]["content"]) {
            "Filtered." => Answer::Events(vec![finish("content_filter")]),
            "Declined." => Answer::Events(vec![delta(json!({"refusal": "No."})), finish("stop")]),
            "Endless." if body.get("tools").is_some() => {
                Answer::Stall(vec![delta(json!({"content": "and on ".repeat(100)})); 9])
            }
            "Endless." | "Stubborn." => says("I would rather chat."),
            "Quoted." => refusal("unsupported content: 'temperature'", None),
            _ if body["tool_choice"] == "required" && body["temperature"].is_number() => clock_reader(&body),
            _ => refusal("the request was changed", None),
        };
        answer.send(request);
    })
    .await;
    let ask = async |words| {
        let tools = [json!({"type": "function", "function": {"name": "time"}})];
        let messages = [json!({"role": "user", "content": words})];
        server.chat(&json!({"messages": messages, "tools": tools, "tool_choice": "required"})).await
    };
    let cases =
        [("Filtered.", 200), ("Declined.", 200), ("Stubborn.", 500), ("Endless.", 500), ("Quoted.", 400)];
    for (words, status) in cases {
        assert_eq!(ask(words).await.status(), status, "{words}");
        let next = json_of(ask("Time?").await).await;
        assert_eq!(next["choices"][0]["message"]["tool_calls"][0]["function"]["name"], "time", "{words}");
    }
}

#[tokio::test]
async fn an_ollama_that_comes_up_late_is_recognised_and_may_refuse_to_stop_reasoning() {
    let efforts = Arc::new(Mutex::new(Vec::new()));
    let (is_up, log) = (Arc::new(AtomicBool::new(false)), Arc::clone(&efforts));
    let switch = Arc::clone(&is_up);
    let url = mock(move |request| {
        let answer = match serde_json::from_slice::<Value>(&request.body) {
            _ if !is_up.load(SeqCst) => Answer::Refusal(503, json!({})),
            Err(_) => Answer::Refusal(200, json!({"data": [{"id": "chat", "owned_by": "library"}]})),
            Ok(body) => {
                log.lock().unwrap().push(body["reasoning_effort"].clone());
                match body.get("reasoning_effort") {
                    Some(_) => refusal(r#"invalid think value: "none""#, None),
                    None => says("Here."),
                }
            }
        };
        answer.send(&request);
    });
    let server = Server::start(relaying_to(&url).args(["--thinker-model", "chat"])).await;
    switch.store(true, SeqCst);
    for _ in 0..2 {
        assert_eq!(json_of(server.chat(&hello()).await).await["choices"][0]["message"]["content"], "Here.");
    }
    assert_eq!(*efforts.lock().unwrap(), [json!("none"), Value::Null, Value::Null]);
}

#[tokio::test]
async fn a_cancelled_turn_leaves_a_model_to_finish_loading() {
    let (report, reports) = channel();
    let server = provider("library", move |request, _| {
        report.send("loading").unwrap();
        request.socket.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
        report.send(if request.socket.peek(&mut [0]).is_ok() { "abandoned" } else { "loaded" }).unwrap();
        Answer::Stall(Vec::new()).send(request);
        report.send("closed").unwrap();
    })
    .await;
    let mut call = Call::open(&server, json!({})).await;
    call.write("Hello.").await;
    call.send(json!({"type": "response.create"})).await;
    assert_eq!(reports.recv_timeout(PATIENCE), Ok("loading"));
    call.send(json!({"type": "response.cancel"})).await;
    assert_eq!(call.until("response.done").await.response()["status"], "cancelled");
    assert_eq!([(); 2].map(|()| reports.recv_timeout(PATIENCE).unwrap()), ["loaded", "closed"]);
}
