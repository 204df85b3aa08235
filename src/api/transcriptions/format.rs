//! The forms in which a transcript is sent, and the fields that choose among them.

use actix_web::HttpResponse;
use antiphon_actors::asr::{AsrEvent, Detail, Segment, Task, Transcript, Word};
use serde_json::{Value, json};

use super::subtitles;
use crate::api::error::ApiError;
use crate::api::upload::Form;

const DIARIZATION: &str = "speaker diarization";
/// zlib's default, with which Whisper's thresholds were chosen.
const COMPRESSION_LEVEL: u8 = 6;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Json,
    Verbose,
    Text,
    Srt,
    Vtt,
    Events,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub format: Format,
    task: Task,
    segments: bool,
    words: bool,
    log_probabilities: bool,
}

impl Shape {
    pub fn of(form: &Form, task: Task) -> Result<Self, ApiError> {
        let mut speakers = ["known_speaker_names", "known_speaker_references"].into_iter();
        if let Some(param) = speakers.find(|param| form.text(param).is_some()) {
            return Err(ApiError::unsupported(param, DIARIZATION));
        }
        let streamed = form.text("stream").is_some_and(|stream| stream.eq_ignore_ascii_case("true"));
        let format = match &*form.text("response_format").unwrap_or("json".into()) {
            "json" | "text" if streamed => Format::Events,
            "json" => Format::Json,
            "text" => Format::Text,
            "verbose_json" => Format::Verbose,
            "srt" => Format::Srt,
            "vtt" => Format::Vtt,
            "diarized_json" => return Err(ApiError::unsupported("response_format", DIARIZATION)),
            other => {
                let what = format!("{other:?}: use json, text, verbose_json, srt or vtt");
                return Err(ApiError::unsupported("response_format", what));
            }
        };
        if streamed && format != Format::Events {
            return Err(ApiError::invalid("stream", "it needs the response_format json or text"));
        }

        let (param, times) = ("timestamp_granularities", form.list("timestamp_granularities"));
        if let Some(other) = times.iter().find(|&unit| unit != "word" && unit != "segment") {
            return Err(ApiError::invalid(param, format_args!("{other:?} is neither word nor segment")));
        }
        let words = times.iter().any(|unit| unit == "word");
        if words && !matches!(format, Format::Verbose | Format::Srt | Format::Vtt) {
            return Err(ApiError::invalid(param, "word times need the response_format verbose_json"));
        }
        Ok(Self {
            format,
            task,
            segments: !words || times.iter().any(|unit| unit == "segment"),
            words,
            log_probabilities: form.list("include").iter().any(|extra| extra == "logprobs"),
        })
    }

    pub fn detail(&self) -> Detail {
        match self.format {
            _ if self.words => Detail::Words,
            Format::Verbose | Format::Srt | Format::Vtt => Detail::Segments,
            _ if self.log_probabilities => Detail::Tokens,
            _ => Detail::Text,
        }
    }

    /// `seconds` is the length of the audio.
    pub fn response(&self, transcript: &Transcript, seconds: f64) -> HttpResponse {
        let plain = |kind: &str, body: String| {
            HttpResponse::Ok().content_type(format!("text/{kind}; charset=utf-8")).body(body)
        };
        let mut body = match self.format {
            Format::Text => return plain("plain", format!("{}\n", transcript.text)),
            Format::Srt => return plain("plain", subtitles::srt(&transcript.segments)),
            Format::Vtt => return plain("vtt", subtitles::vtt(&transcript.segments)),
            Format::Json | Format::Events => {
                self.with_log_probabilities(json!({"text": transcript.text}), transcript)
            }
            Format::Verbose => self.verbose(transcript, seconds),
        };
        body["usage"] = json!({"type": "duration", "seconds": seconds.ceil() as u64});
        HttpResponse::Ok().json(body)
    }

    pub fn event(&self, heard: &AsrEvent) -> Option<Value> {
        let (event, transcript) = match heard {
            AsrEvent::Delta(part) if part.text.is_empty() => return None,
            AsrEvent::Delta(part) => (json!({"type": "transcript.text.delta", "delta": part.text}), part),
            AsrEvent::Done(whole) => (json!({"type": "transcript.text.done", "text": whole.text}), whole),
        };
        Some(self.with_log_probabilities(event, transcript))
    }

    fn verbose(&self, transcript: &Transcript, seconds: f64) -> Value {
        let (task, language) = match self.task {
            Task::Transcribe => ("transcribe", transcript.language.as_deref().unwrap_or_default()),
            Task::Translate => ("translate", "en"),
        };
        let mut body =
            json!({"task": task, "language": language, "duration": seconds, "text": transcript.text});
        if self.segments {
            body["segments"] = transcript.segments.iter().enumerate().map(segment).collect();
        }
        if self.words {
            let word = |Word { text, seconds }: &Word| json!({"word": text, "start": rounded(seconds.start), "end": rounded(seconds.end)});
            body["words"] = transcript.segments.iter().flat_map(|segment| &segment.words).map(word).collect();
        }
        body
    }

    fn with_log_probabilities(&self, mut body: Value, transcript: &Transcript) -> Value {
        if self.log_probabilities {
            let tokens = transcript.segments.iter().flat_map(|segment| &segment.tokens);
            body["logprobs"] = tokens
                .map(|token| json!({"token": token.text, "logprob": token.log_probability, "bytes": token.text.as_bytes()}))
                .collect();
        }
        body
    }
}

fn segment((id, segment): (usize, &Segment)) -> Value {
    let (text, tokens) = (segment.text(), &segment.tokens);
    let compressed = miniz_oxide::deflate::compress_to_vec_zlib(text.as_bytes(), COMPRESSION_LEVEL);
    json!({
        "id": id,
        // In the spectrogram's hundredths of a second.
        "seek": (segment.clip_start_seconds * 100.0).round() as u64,
        "start": rounded(segment.seconds.start),
        "end": rounded(segment.seconds.end),
        "text": text,
        "tokens": tokens.iter().map(|token| token.id).collect::<Value>(),
        "temperature": 0.0,
        "avg_logprob": tokens.iter().map(|token| token.log_probability).sum::<f32>() / tokens.len().max(1) as f32,
        "compression_ratio": text.len() as f64 / compressed.len() as f64,
        "no_speech_prob": segment.no_speech_probability,
    })
}

/// Down to the millisecond, so that no time lies past the end of the audio.
fn rounded(seconds: f64) -> f64 {
    subtitles::milliseconds(seconds) as f64 / 1000.0
}
