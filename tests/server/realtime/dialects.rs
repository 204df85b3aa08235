//! The beta dialect, and the audio formats of both.

use antiphon_actors::{AudioFormat, Resampler, from_pcm16, to_pcm16};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::TRANSCRIBED;
use crate::harness::{Call, QUESTION, Server, silence, text, words};

const BETA: (&str, &str) = ("openai-beta", "realtime=v1");

fn resampled(samples: &[f32], from_hz: u32, to_hz: u32) -> Vec<f32> {
    let mut resampler = Resampler::new(from_hz, to_hz).unwrap();
    [resampler.push(samples), resampler.finish()].concat()
}

#[tokio::test]
async fn a_beta_client_gets_flat_keys_and_the_old_event_names() {
    let server = Server::usual().await;
    for header in [BETA, ("sec-websocket-protocol", "realtime, openai-beta.realtime-v1")] {
        let mut call = Call::dial(&server, "", &[header]).await.unwrap();
        let changes = json!({"voice": "ash", "max_response_output_tokens": 16, "turn_detection": null, "temperature": 0});
        let session = call.update(changes.clone()).await;
        changes
            .as_object()
            .unwrap()
            .iter()
            .filter(|(key, _)| *key != "temperature")
            .for_each(|(key, value)| assert_eq!(session.get(key), Some(value)));
        assert_eq!(
            json!([session["modalities"], session["output_audio_format"]]),
            json!([["text", "audio"], "pcm16"])
        );
        assert!(session.get("audio").is_none() && session.get("type").is_none(), "{session}");

        let item =
            json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": QUESTION}]});
        call.send(json!({"type": "conversation.item.create", "item": item})).await;
        let reply = call.respond(json!({})).await;
        let order = [
            "conversation.item.created",
            "response.created",
            "response.output_item.added",
            "conversation.item.created",
            "response.content_part.added",
            "deltas",
            "response.audio.done",
            "response.audio_transcript.done",
            "response.content_part.done",
            "response.output_item.done",
            "response.done",
        ];
        assert_eq!(reply.order(), order);
        let transcript: String = reply.deltas("response.audio_transcript.delta").collect();
        assert_eq!(
            reply.response()["output"][0]["content"],
            json!([{"type": "audio", "transcript": transcript}])
        );
        assert!(call.respond(json!({"modalities": ["text"]})).await.count("response.text.done") == 1);
    }
}

#[tokio::test]
async fn a_beta_transcription_session_has_events_of_its_own() {
    let server = Server::usual().await;
    let mut call = Call::dial(&server, "?intent=transcription", &[BETA]).await.unwrap();
    let session = json!({"input_audio_transcription": {"model": "gpt-4o-transcribe", "language": "en"}});
    call.send(json!({"type": "transcription_session.update", "session": session})).await;
    let updated = call.expect("transcription_session.updated").await;
    assert_eq!(updated["session"]["input_audio_transcription"]["language"], "en");
}

#[tokio::test]
async fn each_format_is_transcribed_and_spoken_at_its_own_rate_in_either_dialect() {
    let server = Server::usual().await;
    let question = from_pcm16(&[server.say(QUESTION).await, silence(1.0)].concat());
    let ga = |format| json!({"audio": {"input": {"format": format}, "output": {"format": format}}});
    let flat = |name| json!({"input_audio_format": name, "output_audio_format": name});
    let cases = [
        (AudioFormat::default(), None, json!({})),
        (AudioFormat::MuLaw, None, ga(json!({"type": "audio/pcmu"}))),
        (AudioFormat::ALaw, None, ga(json!({"type": "audio/pcma"}))),
        (AudioFormat::MuLaw, Some(BETA), flat("g711_ulaw")),
        (AudioFormat::ALaw, None, flat("g711_alaw")),
        (AudioFormat::Pcm16 { rate: 16_000 }, None, ga(json!({"type": "audio/pcm", "rate": 16_000}))),
    ];
    let mut length_ms = None;
    for (format, header, mut session) in cases {
        let mut call = Call::dial(&server, "", header.as_slice()).await.unwrap();
        (session["max_response_output_tokens"], session["seed"]) = (16.into(), 1.into());
        session["turn_detection"] = json!({"create_response": false});
        call.update(session).await;
        call.append_packets(format.encode(&resampled(&question, 24_000, format.rate())).chunks(160)).await;
        let turn = call.until(TRANSCRIBED).await;
        let asked = words(text(&turn.first(TRANSCRIBED)["transcript"]));
        assert!(asked.ends_with("the capital of france"), "{format:?}: {asked}");

        // Typed, so that each format gets the same reply.
        let events = call.respond(json!({"input": [{"role": "user", "content": QUESTION}]})).await;
        let deltas =
            events.deltas("response.output_audio.delta").chain(events.deltas("response.audio.delta"));
        let bytes: Vec<u8> = deltas.flat_map(|delta| STANDARD.decode(delta).unwrap()).collect();
        let played_ms = bytes.len() / format.sample_bytes() * 1000 / format.rate() as usize;
        assert!(played_ms.abs_diff(*length_ms.get_or_insert(played_ms)) <= 1, "{format:?}: {played_ms} ms");
        let heard = server.hear(&to_pcm16(&resampled(&format.decode(&bytes), format.rate(), 24_000))).await;
        assert!(heard.contains("Paris"), "{format:?}: {heard}");
    }
}

#[tokio::test]
async fn a_response_may_have_its_own_format_and_speed() {
    let server = Server::usual().await;
    let mut sizes = Vec::new();
    for output in [json!({}), json!({"format": {"type": "audio/pcmu"}}), json!({"speed": 1.5})] {
        let mut call = Call::open(&server, json!({})).await;
        call.write(QUESTION).await;
        let reply = call.respond(json!({"audio": {"output": output}})).await;
        sizes.push(
            reply
                .deltas("response.output_audio.delta")
                .map(|delta| STANDARD.decode(delta).unwrap().len())
                .sum::<usize>(),
        );
    }
    assert!((sizes[0] / 6).abs_diff(sizes[1]) <= 1 && sizes[2] < sizes[0] * 9 / 10, "{sizes:?}");
}
