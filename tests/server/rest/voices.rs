//! `GET /v1/audio/voices`, and choosing among them.

use serde_json::{Value, json};

use crate::harness::{QUESTION, Server, assert_refused, json_of, serve, words};

#[tokio::test]
async fn with_one_voice_any_name_means_it() {
    let server = Server::usual().await;
    let list = json_of(server.get("/v1/audio/voices").await).await;
    assert_eq!(list["voices"], json!(["en_US-ljspeech-medium"]));
    let plain = server.say("Hello.").await;
    for voice in [json!("marin"), json!("nobody"), json!({"id": "voice_1234"})] {
        assert!(server.say_with("Hello.", json!({"seed": 1, "voice": voice})).await == plain, "{voice}");
    }
}

#[tokio::test]
async fn each_listed_name_and_alias_speaks_in_its_own_voice() {
    let server = Server::start(&mut serve(&["--thinker", "none", "--voices", "en_GB-cori-high"])).await;
    let list = json_of(server.get("/v1/audio/voices").await).await;
    assert_eq!(list["voices"], json!(["en_US-ljspeech-medium", "en_GB-cori-high"]));
    assert_eq!([&list["default"], &list["data"][1]["language"]], ["en_US-ljspeech-medium", "en-GB"]);

    let say = async |voice: &Value| server.say_with(QUESTION, json!({"seed": 1, "voice": voice})).await;
    let mut sounds = Vec::new();
    for voice in list["data"].as_array().unwrap() {
        let sound = say(&voice["name"]).await;
        assert!(say(&json!({"id": voice["aliases"][0]})).await == sound, "{voice}");
        assert_eq!(words(&server.hear(&sound).await), words(QUESTION), "{voice}");
        sounds.push(sound);
    }
    assert!(sounds[0] != sounds[1] && say(&Value::Null).await == sounds[0]);
    let misspelt = server.speech(&json!({"input": "Hi", "voice": "corri"})).await;
    assert_refused(misspelt, 400, "invalid_value", "en_GB-cori-high").await;
}

#[tokio::test]
async fn cloning_is_off_until_it_is_switched_on() {
    let server = Server::usual().await;
    for path in ["/v1/audio/voices", "/v1/audio/voice_consents"] {
        assert_refused(server.post(path).send().await.unwrap(), 400, "unsupported_value", "--cloned-voices")
            .await;
    }
}
