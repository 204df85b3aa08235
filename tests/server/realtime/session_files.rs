//! The sessions that the operator names in the settings.

use serde_json::{Value, json};

use crate::harness::{Call, Server, assert_fails_naming, config_file, serve};

fn session(trade: &str) -> Value {
    let parameters = json!({"properties": {"day": {"enum": ["monday", "friday"]}}, "required": ["day"]});
    json!({
        "instructions": format!("You book visits for a {trade}. {}", "Be brief and be kind. ".repeat(30)),
        "tools": [{"type": "function", "name": "book_visit", "parameters": parameters}],
    })
}

/// How many tokens of a first turn's prompt had to be computed.
async fn prefilled(server: &Server, session: Value) -> u64 {
    let mut call = Call::open(server, session).await;
    call.write("Hello.").await;
    let usage = call.respond(json!({"max_output_tokens": 1})).await.response()["usage"].clone();
    call.hang_up().await;
    usage["input_tokens"].as_u64().unwrap() - usage["input_token_details"]["cached_tokens"].as_u64().unwrap()
}

#[tokio::test]
async fn calls_start_from_the_session_and_its_prompt_stays_cached() {
    // As Notepad saves it.
    let default = config_file(&format!("\u{feff}{:#}", session("plumber")).replace('\n', "\r\n"));
    let warm = config_file(&session("roofer").to_string());
    let config = config_file(&format!(
        "warm_sessions = [{:?}]\n[thinker]\ncontext = 512\ncache_tokens = 1600",
        warm.path()
    ));
    let mut command = serve(&["--asr", "none", "--talker", "none"]);
    let server =
        Server::start(command.arg("--session").arg(default.path()).arg("--config").arg(config.path())).await;
    let call = Call::open(&server, json!({})).await;
    assert_eq!(call.session["instructions"], session("plumber")["instructions"]);
    assert_eq!(call.session["tools"][0]["name"], "book_visit");

    // Enough other prompts to fill the cache.
    for trade in ["glazier", "joiner", "painter", "locksmith", "tiler", "sweep", "mason", "gardener"] {
        assert!(prefilled(&server, session(trade)).await > 150);
    }
    assert!(prefilled(&server, json!({})).await < 32);
    assert!(prefilled(&server, session("roofer")).await < 32);
}

#[tokio::test]
async fn a_bad_session_file_stops_start_up_and_is_named() {
    let _turn = Server::usual().await;
    for (content, cause) in
        [("{\"instructions\": ", "is not JSON"), (r#"{"tools": [{"type": "function"}]}"#, "tools[0]")]
    {
        let file = config_file(content);
        assert_fails_naming(
            serve(&["--asr", "none", "--talker", "none", "--session"]).arg(file.path()),
            cause,
        );
    }
    assert_fails_naming(&mut serve(&["--session", "absent.json"]), "absent.json");
}
