//! Codes, pronunciations and unreadable scripts, on every route that speaks. The rules are tested in libs/text.

use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::harness::{Call, Server, assert_fails_naming, assert_refused, config_file, json_of, serve, text};
use crate::remote_thinker::script::{Answer, KEY, Scripted, delta, finish};

const JAPANESE: &str = "今日はいい天気ですね。";

fn a_character_at_a_time(reply: &str) -> Answer {
    let tokens = reply.chars().map(|token| delta(json!({"content": token})));
    Answer::Events(tokens.chain([finish("stop")]).collect())
}

fn talker_with(thinker: &str) -> Command {
    let mut command = serve(&["--asr", "none", "--thinker", thinker]);
    command.env("ANTIPHON_THINKER_KEY", KEY);
    command
}

#[tokio::test]
async fn a_listener_can_write_down_what_is_read_back() {
    let server = Server::usual().await;
    for input in ["Your code is 482913.", "Call 638 555 1719.", "The card number is 4831-1234-5678-9012."] {
        let heard = server.hear(&server.say(input).await).await;
        // Whisper may write the first digit of "is four eight" as the word that sounds the same.
        let digits = |text: &str| text.replace(" for ", "4").replace(|c: char| !c.is_ascii_digit(), "");
        assert_eq!(digits(&heard), digits(input), "{heard}");
    }
}

#[tokio::test]
async fn calls_chat_and_speech_say_the_same_and_keep_the_written_text() {
    let engine = Scripted::start();
    let config = config_file("[talker.pronunciations]\n\"lead weight\" = \"led weight\"");
    let server = Server::start(talker_with(&engine.url).arg("--config").arg(config.path())).await;
    let say = async |input: &str| server.say_with(input, json!({"temperature": 0})).await;
    let mut call = Call::open(&server, json!({"temperature": 0})).await;
    let chat = json!({
        "messages": [{"role": "user", "content": "Go on."}], "temperature": 0,
        "modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "pcm16"},
    });
    let foreign = format!("{JAPANESE} Goodbye.");
    let cases = [
        ("Your PIN is 7305.", "Your pin is seven three zero five."),
        (JAPANESE, "..."),
        (&foreign, "Goodbye."),
        ("A lead weight.", "A led weight."),
    ];
    for (written, spoken) in cases {
        let expected = say(spoken).await;
        assert!(!written.is_ascii() || say(written).await == expected, "speech: {written}");

        engine.will(a_character_at_a_time(written));
        call.write("Go on.").await;
        let reply = call.respond(json!({})).await;
        assert_eq!((text(&reply.response()["status"]), &*reply.transcript()), ("completed", written));
        assert!(reply.audio() == expected, "call: {written}");

        engine.will(a_character_at_a_time(written));
        let audio = json_of(server.chat(&chat).await).await["choices"][0]["message"]["audio"].take();
        assert_eq!(audio["transcript"], written);
        assert!(STANDARD.decode(text(&audio["data"])).unwrap() == expected, "chat: {written}");
    }
}

#[tokio::test]
async fn the_speech_route_refuses_a_script_that_the_voice_cannot_read() {
    let server = Server::usual().await;
    for (input, script) in [(JAPANESE, "Japanese script"), ("Hello. Добро пожаловать!", "Cyrillic script")]
    {
        for stream_format in ["audio", "sse"] {
            let request = json!({"input": input, "stream_format": stream_format});
            assert_refused(server.speech(&request).await, 400, "invalid_value", script).await;
        }
    }
    assert!(server.say("Ask 山田 today.").await == server.say("Ask today.").await);
}

#[test]
fn a_bad_pronunciation_stops_start_up_by_name() {
    for (entry, culprit) in [
        ("pipe = \"\"", "talker.pronunciations: \"pipe\" is given no word to say"),
        ("pipe = 7", "talker.pronunciations.pipe"),
    ] {
        let config = config_file(&format!("[talker.pronunciations]\n{entry}"));
        assert_fails_naming(talker_with("none").arg("--config").arg(config.path()), culprit);
    }
}
