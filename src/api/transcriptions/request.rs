//! The form of a transcription or a translation, and the output that its fields ask for.

use antiphon_actors::asr::{Detail, Task};
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::api::error::ApiError;
use crate::api::form::Form;
use crate::api::openapi::schema::variant;

const DIARIZATION: &str = "speaker diarization";

#[derive(Deserialize, JsonSchema)]
pub struct TranscriptionRequest {
    /// Up to 128 MiB and an hour. Its format is decided from its bytes.
    #[serde(skip)]
    #[schemars(!skip, with = "String", extend("format" = "binary"))]
    pub file: Vec<u8>,
    /// Any name means the loaded model.
    #[serde(rename = "model")]
    #[schemars(with = "Option<String>")]
    _model: Option<IgnoredAny>,
    /// The ISO 639-1 code or the English name of the speech. Without it, it is detected.
    pub language: Option<String>,
    /// One stands for `language`; several leave it to detection.
    #[serde(rename = "languages[]")]
    #[schemars(with = "Option<Vec<String>>")]
    pub languages: Vec<String>,
    /// The text before the recording, for its spelling and style.
    pub prompt: Option<String>,
    /// Added to the prompt.
    #[serde(rename = "keywords[]")]
    #[schemars(with = "Option<Vec<String>>")]
    pub keywords: Vec<String>,
    #[schemars(with = "Option<Format>", extend("default" = Format::default()))]
    response_format: Option<String>,
    /// `word` needs `verbose_json`.
    #[serde(rename = "timestamp_granularities[]")]
    #[schemars(with = "Option<Vec<Granularity>>", extend("default" = ["segment"]))]
    timestamp_granularities: Vec<String>,
    /// For `json`, whole or streamed.
    #[serde(rename = "include[]")]
    #[schemars(with = "Option<Vec<Include>>")]
    include: Vec<String>,
    /// Needs `json` or `text`.
    #[schemars(with = "Option<bool>", extend("default" = false))]
    stream: Option<String>,
    #[schemars(skip)]
    known_speaker_names: Option<IgnoredAny>,
    #[schemars(skip)]
    known_speaker_references: Option<IgnoredAny>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Format {
    #[default]
    Json,
    Text,
    VerboseJson,
    Srt,
    Vtt,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Granularity {
    Segment,
    Word,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Include {
    Logprobs,
}

/// How the transcript is to be sent, and what with.
#[derive(Clone, Copy)]
pub struct OutputOptions {
    pub format: Format,
    pub streamed: bool,
    pub task: Task,
    pub segments: bool,
    pub words: bool,
    pub logprobs: bool,
}

impl TranscriptionRequest {
    pub fn from_form(mut form: Form) -> Result<Self, ApiError> {
        let file = form.take("file").ok_or_else(|| ApiError::missing("file"))?;
        Ok(Self { file, ..Self::deserialize(form).map_err(ApiError::internal)? })
    }

    pub fn output_options(&self, task: Task) -> Result<OutputOptions, ApiError> {
        if self.known_speaker_names.is_some() {
            return Err(ApiError::unsupported("known_speaker_names", DIARIZATION));
        }
        if self.known_speaker_references.is_some() {
            return Err(ApiError::unsupported("known_speaker_references", DIARIZATION));
        }
        let format = match self.response_format.as_deref() {
            None => Format::default(),
            Some("diarized_json") => return Err(ApiError::unsupported("response_format", DIARIZATION)),
            Some(name) => variant(name).ok_or_else(|| {
                let what = format!("{name:?}: use json, text, verbose_json, srt or vtt");
                ApiError::unsupported("response_format", what)
            })?,
        };
        let has_times = !matches!(format, Format::Json | Format::Text);
        let streamed = self.stream.as_ref().is_some_and(|stream| stream.eq_ignore_ascii_case("true"));
        if streamed && has_times {
            return Err(ApiError::invalid("stream", "it needs the response_format json or text"));
        }

        let param = "timestamp_granularities";
        let granularity = |name: &String| {
            variant(name)
                .ok_or_else(|| ApiError::invalid(param, format_args!("{name:?} is neither word nor segment")))
        };
        let granularities: Vec<Granularity> =
            self.timestamp_granularities.iter().map(granularity).collect::<Result<_, _>>()?;
        let words = granularities.contains(&Granularity::Word);
        if words && !has_times {
            return Err(ApiError::invalid(param, "word times need the response_format verbose_json"));
        }
        let segments = !words || granularities.contains(&Granularity::Segment);
        let logprobs = self.include.iter().any(|name| matches!(variant(name), Some(Include::Logprobs)));
        Ok(OutputOptions { format, streamed, task, segments, words, logprobs })
    }
}

impl OutputOptions {
    pub fn is_subtitles(&self) -> bool {
        matches!(self.format, Format::Srt | Format::Vtt)
    }

    /// What the recogniser must find out for this output.
    pub fn detail(&self) -> Detail {
        match self.format {
            _ if self.words => Detail::Words,
            Format::VerboseJson | Format::Srt | Format::Vtt => Detail::Segments,
            _ if self.logprobs => Detail::Tokens,
            _ => Detail::Text,
        }
    }
}
