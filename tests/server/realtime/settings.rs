//! The session object and its deep merge.

use serde_json::{Value, json};

use crate::harness::{Call, Server, serve};

fn server_vad() -> Value {
    json!({
        "type": "server_vad",
        "threshold": 0.5,
        "prefix_padding_ms": 300,
        "silence_duration_ms": 500,
        "create_response": true,
        "interrupt_response": true,
    })
}

#[tokio::test]
async fn a_new_session_speaks_pcm_under_server_vad() {
    let server = Server::usual().await;
    let browser = [("sec-websocket-protocol", "realtime, openai-insecure-api-key.unused")];
    let session = Call::dial(&server, "?voice=ash&unknown", &browser).await.unwrap().session;
    assert_eq!(json!([session["type"], session["object"]]), json!(["realtime", "realtime.session"]));
    assert_eq!(session["output_modalities"], json!(["audio"]));
    assert_eq!(session["audio"]["input"]["turn_detection"], server_vad());
    for direction in ["input", "output"] {
        assert_eq!(session["audio"][direction]["format"], json!({"type": "audio/pcm", "rate": 24000}));
    }
}

#[tokio::test]
async fn an_update_changes_only_the_keys_it_names() {
    let server = Server::usual().await;
    let mut call = Call::dial(&server, "", &[]).await.unwrap();
    let mut expected = call.session.clone();
    call.update(json!({"audio": {"input": {"turn_detection": {"silence_duration_ms": 800}}}})).await;
    call.update(json!({"audio": {"output": {"voice": {"id": "mine"}, "speed": 1.1}}})).await;
    let session = call.update(json!({"type": "realtime", "instructions": "", "temperature": 0.8})).await;

    expected["audio"]["input"]["turn_detection"]["silence_duration_ms"] = 800.into();
    expected["audio"]["output"]["voice"] = json!({"id": "mine"});
    expected["audio"]["output"]["speed"] = 1.1.into();
    (expected["instructions"], expected["temperature"]) = ("".into(), 0.8.into());
    assert_eq!(session, expected);
}

#[tokio::test]
async fn what_has_no_effect_is_accepted_and_not_echoed() {
    let server = Server::usual().await;
    let mut call = Call::dial(&server, "", &[]).await.unwrap();
    let changes = json!({
        "id": "sess_mine",
        "tracing": "auto",
        "reasoning": {"effort": "low"},
        "audio": {"input": {"noise_reduction": {"type": "mid_field"}}, "sideways": 1},
    });
    assert_eq!(call.update(changes).await, call.session);
}

#[tokio::test]
async fn noise_reduction_is_echoed_until_it_is_switched_off() {
    let server = Server::usual().await;
    let mut call = Call::dial(&server, "", &[]).await.unwrap();
    let (before, kind) = (call.session.clone(), json!({"type": "far_field"}));
    let session = call.update(json!({"input_audio_noise_reduction": kind})).await;
    assert_eq!(session["audio"]["input"]["noise_reduction"], kind);
    assert_eq!(call.update(json!({"audio": {"input": {"noise_reduction": null}}})).await, before);
}

#[tokio::test]
async fn an_update_is_applied_without_its_unknown_keys_at_any_depth() {
    let server = Server::usual().await;
    let mut call = Call::dial(&server, "", &[]).await.unwrap();
    let known = json!({
        "instructions": "Be brief.",
        "tools": [{"type": "function", "name": "time"}],
        "audio": {
            "input": {"format": {"type": "audio/pcmu"}, "transcription": {"language": "en"}, "turn_detection": {"threshold": 0.75}},
            "output": {"format": {"type": "audio/pcma"}, "speed": 1.25},
        },
    });
    let mut cluttered = known.clone();
    let input = ["", "/format", "/transcription", "/turn_detection"].map(|key| format!("/audio/input{key}"));
    for place in ["", "/tools/0", "/audio", "/audio/output", "/audio/output/format"]
        .into_iter()
        .chain(input.iter().map(|place| &**place))
    {
        cluttered.pointer_mut(place).unwrap()["novelty"] = json!({"depth": [1]});
    }
    let session = call.update(cluttered).await;
    assert!(!session.to_string().contains("novelty"), "{session}");
    assert_eq!(session["audio"]["input"]["turn_detection"]["threshold"], 0.75);
    assert_eq!(call.update(known).await, session);
}

#[tokio::test]
async fn null_switches_a_feature_off_and_elsewhere_changes_nothing() {
    let server = Server::usual().await;
    let mut call = Call::dial(&server, "", &[]).await.unwrap();
    let mut expected = call.session.clone();
    let input =
        json!({"turn_detection": null, "transcription": null, "noise_reduction": null, "format": null});
    let session = call.update(json!({"instructions": null, "audio": {"input": input, "output": null}})).await;
    expected["audio"]["input"]["turn_detection"] = Value::Null;
    expected["audio"]["input"]["transcription"] = Value::Null;
    assert_eq!(session, expected);
}

#[tokio::test]
async fn a_feature_switched_back_on_has_its_defaults_filled_in() {
    let server = Server::usual().await;
    let off = json!({"turn_detection": null, "transcription": null});
    let mut call = Call::open(&server, json!({"audio": {"input": off}})).await;
    let on = json!({"turn_detection": {"type": "semantic_vad"}, "transcription": {"model": null}});
    let input = call.update(json!({"audio": {"input": on}})).await["audio"]["input"].take();
    let mut expected = server_vad();
    (expected["type"], expected["eagerness"]) = ("semantic_vad".into(), "auto".into());
    assert_eq!(input["turn_detection"], expected);
    assert!(input["transcription"]["model"].is_string(), "{input}");
}

#[tokio::test]
async fn the_session_and_a_response_each_choose_a_voice() {
    let server = Server::start(&mut serve(&["--asr", "none", "--voices", "en_GB-cori-high"])).await;
    let voice = |name| json!({"audio": {"output": {"voice": name}}});
    let mut audios = Vec::new();
    for (session, response) in
        [(json!({}), json!({})), (voice("cori"), json!({})), (json!({}), voice("cori"))]
    {
        let mut call = Call::open(&server, session).await;
        call.update(json!({"max_output_tokens": 3})).await;
        call.write("Hello.").await;
        audios.push(call.respond(response).await.audio());
    }
    assert!(audios[0] != audios[1] && audios[1] == audios[2]);

    let mut call = Call::open(&server, json!({})).await;
    call.send(json!({"type": "session.update", "session": voice("corri")})).await;
    assert_eq!(call.expect("error").await["error"]["param"], "audio.output.voice");
}
