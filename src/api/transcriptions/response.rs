//! A transcript in OpenAI's shapes, whole or as a stream of events.

use actix_web::HttpResponse;
use antiphon_actors::asr::{self, AsrEvent, Task, Transcript};
use schemars::JsonSchema;
use serde::Serialize;

use super::request::{Format, OutputOptions};
use super::subtitles;
use crate::api::openapi::Content;
use crate::api::openapi::schema::literal;

/// zlib's default, with which Whisper's thresholds were chosen.
const COMPRESSION_LEVEL: u8 = 6;

literal!(DurationType = "duration");

/// The fields from `task` on belong to `verbose_json`.
#[derive(Serialize, JsonSchema)]
struct Transcription {
    text: String,
    usage: Usage,
    #[serde(skip_serializing_if = "Option::is_none")]
    logprobs: Option<TokenProbabilities>,
    #[serde(flatten)]
    verbose: Option<Verbose>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Usage {
    r#type: DurationType,
    seconds: u64,
}

#[derive(Serialize, JsonSchema)]
struct Verbose {
    task: WireTask,
    /// The ISO 639-1 code of the text. Empty if nothing was said.
    language: String,
    /// In seconds, as are all times.
    duration: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    segments: Option<Vec<Segment>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    words: Option<Vec<Word>>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum WireTask {
    Transcribe,
    Translate,
}

#[derive(Serialize, JsonSchema)]
struct Segment {
    id: usize,
    /// Where its clip starts, in hundredths of a second.
    seek: u64,
    start: f64,
    end: f64,
    text: String,
    tokens: Vec<u32>,
    /// Always 0.
    temperature: f64,
    avg_logprob: f64,
    compression_ratio: f64,
    /// Of its whole clip.
    no_speech_prob: f64,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Word {
    word: String,
    start: f64,
    end: f64,
}

#[derive(Serialize, JsonSchema)]
pub struct TokenProbabilities(Vec<TokenProbability>);

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct TokenProbability {
    /// The characters that the token completes.
    token: String,
    logprob: f64,
    bytes: Vec<u8>,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type")]
pub enum TranscriptionEvent {
    #[serde(rename = "transcript.text.delta")]
    Delta {
        delta: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        logprobs: Option<TokenProbabilities>,
    },
    #[serde(rename = "transcript.text.done")]
    Done {
        text: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        logprobs: Option<TokenProbabilities>,
    },
}

/// What a response may be, for the OpenAPI description.
pub fn contents() -> [Content; 4] {
    /// `text` or `srt`.
    #[derive(JsonSchema)]
    #[schemars(inline, with = "String")]
    struct PlainText;

    [
        Content::json::<Transcription>(),
        Content::of::<PlainText>("text/plain"),
        Content::of::<String>("text/vtt"),
        Content::events::<TranscriptionEvent>(),
    ]
}

/// `seconds` is the length of the audio.
pub fn whole(options: &OutputOptions, transcript: &Transcript, seconds: f64) -> HttpResponse {
    let plain = |kind: &str, body: String| {
        HttpResponse::Ok().content_type(format!("text/{kind}; charset=utf-8")).body(body)
    };
    let (logprobs, verbose) = match options.format {
        Format::Text => return plain("plain", format!("{}\n", transcript.text)),
        Format::Srt => return plain("plain", subtitles::srt(&transcript.segments)),
        Format::Vtt => return plain("vtt", subtitles::vtt(&transcript.segments)),
        Format::Json => (logprobs(options, transcript), None),
        Format::VerboseJson => (None, Some(verbose(options, transcript, seconds))),
    };
    let usage = Usage { r#type: DurationType, seconds: seconds.ceil() as u64 };
    HttpResponse::Ok().json(Transcription { text: transcript.text.clone(), usage, logprobs, verbose })
}

pub fn event(options: &OutputOptions, result: AsrEvent) -> Option<TranscriptionEvent> {
    match result {
        AsrEvent::Delta(part) if part.text.is_empty() => None,
        AsrEvent::Delta(part) => {
            Some(TranscriptionEvent::Delta { logprobs: logprobs(options, &part), delta: part.text })
        }
        AsrEvent::Done(whole) => {
            Some(TranscriptionEvent::Done { logprobs: logprobs(options, &whole), text: whole.text })
        }
    }
}

fn verbose(options: &OutputOptions, transcript: &Transcript, duration: f64) -> Verbose {
    let (task, language) = match options.task {
        Task::Transcribe => (WireTask::Transcribe, transcript.language.as_deref().unwrap_or_default()),
        Task::Translate => (WireTask::Translate, "en"),
    };
    let words = transcript.segments.iter().flat_map(|segment| &segment.words).map(|word| Word {
        word: word.text.clone(),
        start: rounded(word.seconds.start),
        end: rounded(word.seconds.end),
    });
    Verbose {
        task,
        language: language.into(),
        duration,
        segments: options.segments.then(|| transcript.segments.iter().enumerate().map(segment).collect()),
        words: options.words.then(|| words.collect()),
    }
}

fn logprobs(options: &OutputOptions, transcript: &Transcript) -> Option<TokenProbabilities> {
    let tokens =
        transcript.segments.iter().flat_map(|segment| &segment.tokens).map(|token| TokenProbability {
            token: token.text.clone(),
            logprob: token.log_probability.into(),
            bytes: token.text.as_bytes().into(),
        });
    options.logprobs.then(|| TokenProbabilities(tokens.collect()))
}

fn segment((id, segment): (usize, &asr::Segment)) -> Segment {
    let (text, tokens) = (segment.text(), &segment.tokens);
    let compressed = miniz_oxide::deflate::compress_to_vec_zlib(text.as_bytes(), COMPRESSION_LEVEL);
    let total_logprob: f32 = tokens.iter().map(|token| token.log_probability).sum();
    Segment {
        id,
        seek: (segment.clip_start_seconds * 100.0).round() as u64,
        start: rounded(segment.seconds.start),
        end: rounded(segment.seconds.end),
        tokens: tokens.iter().map(|token| token.id).collect(),
        temperature: 0.0,
        avg_logprob: (total_logprob / tokens.len().max(1) as f32).into(),
        compression_ratio: text.len() as f64 / compressed.len() as f64,
        no_speech_prob: segment.no_speech_probability.into(),
        text,
    }
}

/// Down to the millisecond, so that no time lies past the end of the audio.
fn rounded(seconds: f64) -> f64 {
    subtitles::milliseconds(seconds) as f64 / 1000.0
}
