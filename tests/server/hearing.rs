//! Speech that Whisper alone gets wrong, in the server's own voice. tests/acceptance/hearing.py has real people's.

use serde_json::{Value, json};

use crate::harness::{Call, Server, config_file, samples_of, serve, silence, text, words};

fn pcm(samples: impl Iterator<Item = f32>) -> Vec<u8> {
    samples.flat_map(|sample| (sample as i16).to_le_bytes()).collect()
}

fn as_turn(speech: &[u8]) -> Vec<u8> {
    [&silence(0.5), speech, &silence(0.5)].concat()
}

async fn hear_in_call(server: &Server, mut session: Value, speech: &[u8]) -> String {
    session["audio"]["input"]["turn_detection"] = Value::Null;
    let mut call = Call::open(server, session).await;
    call.append(&as_turn(speech)).await;
    call.send(json!({"type": "input_audio_buffer.commit"})).await;
    let done = "conversation.item.input_audio_transcription.completed";
    words(text(&call.until(done).await.first(done)["transcript"]))
}

#[tokio::test]
async fn a_single_word_is_heard_once() {
    let server = Server::usual().await;
    for word in ["Six.", "Eight.", "Nope.", "Tuesday.", "Yes."] {
        let heard = words(&server.hear(&as_turn(&server.say(word).await)).await);
        assert!(heard.split(' ').count() == 1 && !heard.is_empty(), "{word} was heard as {heard}");
    }
}

#[tokio::test]
async fn a_much_quieter_sentence_is_not_lost() {
    let server = Server::usual().await;
    let loud = server.say("The train leaves at noon.").await;
    let quiet = samples_of(&server.say("Please bring your ticket with you.").await);
    let quiet = pcm(quiet.into_iter().map(|sample| f32::from(sample) / 56.0));
    for parts in [[loud.clone(), silence(0.5), quiet.clone()], [quiet, silence(0.5), loud]] {
        let heard = words(&server.hear(&parts.concat()).await);
        assert!(heard.contains("at noon") && heard.contains("your ticket"), "{heard}");
    }
}

#[tokio::test]
async fn speech_is_heard_under_rumble() {
    let server = Server::usual().await;
    let speech = samples_of(&as_turn(&server.say("Please bring your ticket with you.").await));
    let rumble = |index: usize| {
        let phase = std::f32::consts::TAU * index as f32 / 24_000.0;
        [31.0, 47.0, 73.0, 109.0].map(|hertz: f32| 7000.0 * (hertz * phase).sin()).iter().sum::<f32>()
    };
    let covered =
        pcm(speech.iter().enumerate().map(|(index, &sample)| f32::from(sample) / 8.0 + rumble(index)));
    assert_eq!(words(&server.hear(&covered).await), "please bring your ticket with you");
}

#[tokio::test]
async fn a_calls_enums_settle_a_spelling_and_stay_out_of_other_speech() {
    let parameters = json!({"properties": {"driver": {"enum": ["Katharine", "Geoffrey"]}}});
    let session = json!({"tools": [{"type": "function", "name": "send_driver", "parameters": parameters}]});
    let server = Server::usual().await;
    let (named, other) =
        (server.say("Please send Geoffrey to the station.").await, server.say("What time is it?").await);
    assert_eq!(hear_in_call(&server, session.clone(), &named).await, "please send geoffrey to the station");
    assert_eq!(hear_in_call(&server, session.clone(), &other).await, "what time is it");
    assert_eq!(hear_in_call(&server, session.clone(), &silence(1.0)).await, "");

    let mut prompted = session.clone();
    prompted["audio"]["input"]["transcription"]["prompt"] = "A call to a taxi firm.".into();
    assert!(!hear_in_call(&server, prompted, &named).await.contains("geoffrey"));
    drop(server);
    let config = config_file("[asr]\ncall_context = false");
    let server = Server::start(serve(&["--config"]).arg(config.path())).await;
    assert!(!hear_in_call(&server, session, &named).await.contains("geoffrey"));
}
