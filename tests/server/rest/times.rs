//! Segments, words, subtitles and streamed parts of a transcription.

use std::ops::Range;

use reqwest::multipart::Form;
use serde_json::Value;

use super::events_of;
use crate::harness::{BYTES_PER_SECOND, Server, json_of, silence, text, upload, wav, words};

/// Each with the silence before it. The longest silence divides the recording into two clips.
const SENTENCES: [(f64, &str); 4] = [
    (1.5, "The children walked to school in the morning."),
    (1.2, "My brother is reading a book about the ocean."),
    (1.0, "Please close the window before you leave."),
    (4.0, "We will meet again after lunch."),
];

/// A form with the recording, and when each sentence is heard in it.
async fn recording(server: &Server) -> (impl Fn(&'static str) -> Form + use<>, Vec<Range<f64>>) {
    let (mut audio, mut times) = (Vec::new(), Vec::new());
    for (pause, sentence) in SENTENCES {
        audio.extend(silence(pause));
        let sound = server.say(sentence).await;
        let samples = sound.as_chunks().0.iter().map(|&bytes| i16::from_le_bytes(bytes));
        let mut loud = samples.enumerate().filter(|(_, sample)| sample.unsigned_abs() > 500);
        let seconds = |(at, _): (usize, i16)| (audio.len() + 2 * at) as f64 / BYTES_PER_SECOND as f64;
        times.push(seconds(loud.next().unwrap())..seconds(loud.next_back().unwrap()));
        audio.extend(sound);
    }
    (move |format| upload(wav(&audio)).percent_encode_noop().text("response_format", format), times)
}

fn seconds(timed: &Value) -> Range<f64> {
    timed["start"].as_f64().unwrap()..timed["end"].as_f64().unwrap()
}

fn assert_in_order(timed: &[Value], duration: &Value) {
    let times = timed.iter().map(seconds).flat_map(|times| [times.start, times.end]);
    assert!([0.0].into_iter().chain(times).chain(duration.as_f64()).is_sorted(), "{timed:?}");
}

#[tokio::test]
async fn each_sentence_is_a_segment_at_its_time() {
    let server = Server::usual().await;
    let (form, times) = recording(&server).await;
    let verbose = json_of(server.transcription(form("verbose_json")).await).await;
    assert_eq!(verbose["text"], json_of(server.transcription(form("json")).await).await["text"]);
    assert!(verbose.get("words").is_none());
    let segments = verbose["segments"].as_array().unwrap();
    assert_in_order(segments, &verbose["duration"]);
    assert_eq!(segments.len(), SENTENCES.len(), "{verbose}");
    for (id, (segment, (said, (_, sentence)))) in segments.iter().zip(times.iter().zip(SENTENCES)).enumerate()
    {
        assert_eq!(words(text(&segment["text"])), words(sentence));
        // Whisper may give the pause between two sentences to either.
        let Range { start, end } = seconds(segment);
        assert!(
            (-1.5..0.4).contains(&(start - said.start)) && (-0.4..1.5).contains(&(end - said.end)),
            "{segment} for {said:?}"
        );
        let number = |key: &str| segment[key].as_f64().unwrap();
        assert!((-1.0..0.0).contains(&number("avg_logprob")) && number("no_speech_prob") < 0.5, "{segment}");
        assert!(
            (0.5..1.5).contains(&number("compression_ratio")) && number("seek") <= start * 100.0 + 1.0,
            "{segment}"
        );
        assert_eq!(segment["id"], id);
    }
}

#[tokio::test]
async fn words_lie_where_they_were_said() {
    let server = Server::usual().await;
    let (form, times) = recording(&server).await;
    let form = || form("verbose_json").text("timestamp_granularities[]", "word");
    let verbose = json_of(server.transcription(form()).await).await;
    assert!(verbose.get("segments").is_none());
    let mut timed = &verbose["words"].as_array().unwrap()[..];
    assert_in_order(timed, &verbose["duration"]);

    let both = json_of(server.transcription(form().text("timestamp_granularities[]", "segment")).await).await;
    assert_eq!(both["words"], verbose["words"]);
    for (index, (said, (_, sentence))) in times.iter().zip(SENTENCES).enumerate() {
        let own = timed.split_off(..sentence.split(' ').count()).unwrap();
        let spelled: Vec<_> = own.iter().map(|word| text(&word["word"]).to_lowercase()).collect();
        assert_eq!(spelled.join(" "), words(sentence));
        let heard = seconds(&own[0]).start..seconds(&own[own.len() - 1]).end;
        assert!(
            (heard.start - said.start).abs() < 0.25 && (heard.end - said.end).abs() < 0.25,
            "{heard:?} for {said:?}"
        );
        assert!(own.iter().map(seconds).all(|word| word.end - word.start < 0.9), "{own:?}");
        assert_eq!(seconds(&both["segments"][index]), heard);
    }
}

#[tokio::test]
async fn subtitles_have_a_cue_for_each_short_segment() {
    let server = Server::usual().await;
    let (form, _) = recording(&server).await;
    let both = ["word", "segment"]
        .into_iter()
        .fold(form("verbose_json"), |form, name| form.text("timestamp_granularities[]", name));
    let verbose = json_of(server.transcription(both.text("language", "english")).await).await;
    assert_eq!(verbose["language"], "en");
    let (mut srt, mut vtt) = (String::new(), "WEBVTT\n\n".to_owned());
    for (segment, number) in verbose["segments"].as_array().unwrap().iter().zip(1..) {
        let (Range { start, end }, line) = (seconds(segment), text(&segment["text"]).trim());
        let times = format!("00:00:{start:06.3} --> 00:00:{end:06.3}");
        srt += &format!("{number}\n{}\n{line}\n\n", times.replace('.', ","));
        vtt += &format!("{times}\n{line}\n\n");
    }
    for (format, expected) in [("srt", srt), ("vtt", vtt)] {
        let subtitles = server.transcription(form(format)).await.text().await.unwrap();
        assert_eq!(subtitles.replace('\n', " "), expected.replace('\n', " "));
        assert!(subtitles.lines().all(|line| line.len() <= 42), "{subtitles}");
    }
}

#[tokio::test]
async fn streamed_parts_add_up_to_the_plain_transcript() {
    let server = Server::usual().await;
    let (form, _) = recording(&server).await;
    let form = || form("json").text("include[]", "logprobs");
    let plain = json_of(server.transcription(form()).await).await;
    let mut events = events_of(server.transcription(form().text("stream", "true")).await).await;
    let done = events.pop().unwrap();
    assert_eq!(
        [&done["type"], &done["text"], &done["logprobs"]],
        [&"transcript.text.done".into(), &plain["text"], &plain["logprobs"]]
    );
    assert!(events.len() == 2 && events.iter().all(|event| event["type"] == "transcript.text.delta"));
    assert_eq!(events.iter().map(|event| text(&event["delta"])).collect::<String>(), plain["text"]);
    let tokens = plain["logprobs"].as_array().unwrap();
    assert_eq!(tokens.iter().map(|token| text(&token["token"])).collect::<String>().trim(), plain["text"]);

    let nothing =
        events_of(server.transcription(upload(wav(&silence(1.0))).text("stream", "true")).await).await;
    assert_eq!(nothing, [serde_json::json!({"type": "transcript.text.done", "text": ""})]);
}
