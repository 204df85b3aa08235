//! When turns end, and what is transcribed.

use antiphon_actors::to_pcm16;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::{COMMITTED_TURN, TRANSCRIBED};
use crate::harness::{BYTES_PER_SECOND, Call, QUESTION, Server, silence, text, words};

const STOPPED: &str = "input_audio_buffer.speech_stopped";
const INTERIM: &str = "conversation.item.input_audio_transcription.delta";

fn detecting(turn_detection: Value) -> Value {
    json!({"output_modalities": ["text"], "audio": {"input": {"turn_detection": turn_detection}}})
}

#[tokio::test]
async fn semantic_vad_ends_a_question_sooner_than_silence_does_and_a_fragment_later() {
    let server = Server::usual().await;
    let end_ms = async |sentence, kind, eagerness| {
        let mut call = Call::open(
            &server,
            detecting(json!({"type": kind, "eagerness": eagerness, "create_response": false})),
        )
        .await;
        call.append(&[server.say(sentence).await, silence(9.0)].concat()).await;
        call.until(STOPPED).await.first(STOPPED)["audio_end_ms"].as_i64().unwrap()
    };
    assert_eq!(
        end_ms(QUESTION, "semantic_vad", "auto").await - end_ms(QUESTION, "server_vad", "auto").await,
        256 - 512
    );
    let fragment = "I would like to go to";
    let plain = end_ms(fragment, "server_vad", "auto").await;
    for (eagerness, wait_ms) in [("high", 1000..=1216), ("auto", 1600..=2016), ("low", 2800..=4000)] {
        let waited = end_ms(fragment, "semantic_vad", eagerness).await - plain + 512;
        assert!(wait_ms.contains(&waited), "{waited} ms at {eagerness}");
    }
}

#[tokio::test]
async fn a_transcription_session_transcribes_odd_packets_as_it_would_an_upload_and_never_answers() {
    let server = Server::usual().await;
    let passage = "The train leaves the station early in the morning and travels along the river for most of the day \
        before it climbs into the mountains where the air is cold and the snow stays on the ground until the \
        middle of the summer and the people who live there are always glad to see it";
    let audio = server.say(passage).await;
    assert!(audio.len() > 13 * BYTES_PER_SECOND);
    let mut call = Call::dial(&server, "?intent=transcription", &[]).await.unwrap();
    call.update(json!({"audio": {"input": {"turn_detection": null}}})).await;
    // A word is sent once two interim transcripts agree on it. An upload has a lower priority than those, so
    // when it is done, so are they.
    let (mut packets, mut early) =
        (audio.chunks(1921).flat_map(|pair| pair.chunks(961)).peekable(), String::new());
    while packets.peek().is_some() {
        call.append_packets(packets.by_ref().take(50)).await;
        if early.is_empty() {
            server.hear(&audio[..audio.len() / 2]).await;
        }
        early.extend(call.catch_up().await.deltas(INTERIM));
    }
    call.send(json!({"type": "input_audio_buffer.commit"})).await;
    let turn = call.until(TRANSCRIBED).await;
    assert!(early.starts_with("The train"), "{early}");

    let (uploaded, joined) = (server.hear(&audio).await, early + &turn.deltas(INTERIM).collect::<String>());
    assert_eq!(words(text(&turn.first(TRANSCRIBED)["transcript"])), words(&uploaded));
    assert!(!joined.contains(['<', '|']) && words(&joined).ends_with("see it"), "{joined}");
    call.send(json!({"type": "response.create"})).await;
    assert!(text(&call.expect("error").await["error"]["message"]).contains("transcription session"));
}

#[tokio::test]
async fn a_detected_turn_in_a_transcription_session_has_deltas_and_no_reply() {
    let server = Server::usual().await;
    let mut call = Call::open(&server, json!({"type": "transcription"})).await;
    call.append(&[server.say(QUESTION).await, silence(1.0)].concat()).await;
    let turn = call.until(TRANSCRIBED).await;
    assert_eq!(words(&turn.deltas(INTERIM).collect::<String>()), words(QUESTION));
    call.assert_idle().await;
}

#[tokio::test]
async fn zeros_hiss_and_hum_get_no_reply() {
    let (server, mut random) = (Server::usual().await, StdRng::seed_from_u64(1));
    let times = (0..120_000).map(|index| index as f32 / 24_000.0);
    let hum = times
        .clone()
        .map(|time| [50.0, 150.0].map(|hz| (time * hz * std::f32::consts::TAU).sin() * 0.1).iter().sum());
    let noises: [Vec<f32>; 3] =
        [vec![0.0; 120_000], times.map(|_| random.random_range(-0.1..0.1)).collect(), hum.collect()];
    for (noise, prompt) in noises.iter().flat_map(|noise| [(noise, ""), (noise, "A call about a booking.")]) {
        let mut call =
            Call::open(&server, json!({"audio": {"input": {"transcription": {"prompt": prompt}}}})).await;
        call.append(&[to_pcm16(noise), silence(1.0)].concat()).await;
        call.assert_idle().await;
    }
}

#[tokio::test]
async fn an_idle_timeout_commits_the_silence_and_gets_a_reply() {
    let server = Server::usual().await;
    let mut call = Call::open(&server, detecting(json!({"idle_timeout_ms": 1000}))).await;
    let events = call.until("response.done").await;
    let timeout = "input_audio_buffer.timeout_triggered";
    assert_eq!(events.order()[..6], [&[timeout], &COMMITTED_TURN[..], &["response.created"]].concat());
    assert_eq!(events.first(timeout)["item_id"], events.first(TRANSCRIBED)["item_id"]);
    assert!(!events.text().is_empty());
}

#[tokio::test]
async fn a_response_says_where_its_delay_went() {
    let server = Server::usual().await;
    let mut call = Call::open(&server, json!({})).await;
    call.append(&[server.say(QUESTION).await, silence(1.0)].concat()).await;
    let timings = call.until("response.done").await.response()["timings"].clone();
    let at = |key: &str| timings[key].as_u64().unwrap();
    assert!([at("transcription_ms"), at("first_token_ms"), at("first_audio_ms")].is_sorted(), "{timings}");
    assert!(at("pause_ms") <= at("first_audio_ms"), "{timings}");
}

#[tokio::test]
async fn a_streaming_asr_client_commits_for_itself_and_its_keywords_count() {
    let server = Server::usual().await;
    let mut call = Call::dial(&server, "?intent=transcription", &[]).await.unwrap();
    let transcription =
        json!({"model": "gpt-live-transcribe", "languages": ["en"], "keywords": ["Katheryn"]});
    call.update(json!({"audio": {"input": {"transcription": transcription}}})).await;
    call.append(&[server.say("My name is Catherine.").await, silence(0.55)].concat()).await;
    call.send(json!({"type": "input_audio_buffer.commit"})).await;
    let turn = call.until(TRANSCRIBED).await;
    assert_eq!(turn.count(STOPPED), 0);
    assert_eq!(words(text(&turn.first(TRANSCRIBED)["transcript"])), "my name is katheryn");
}
