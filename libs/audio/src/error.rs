//! The reasons an upload cannot be decoded, worded for the person who sent it.

use antiphon_pcm::RateError;
use symphonia::core::errors::Error as SymphoniaError;

const ADVICE: &str = "send WAV, MP3, FLAC, Ogg, WebM or m4a (AAC-LC)";

/// Why a file gave no audio. Each message is fit to show to the client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the file is empty")]
    Empty,
    #[error("the file is not in a known audio format; {ADVICE}")]
    UnknownFormat,
    #[error("the file is cut short before its audio begins")]
    CutHeader,
    #[error("the MP4 file has no index: it is cut short, or its recording was never finished")]
    NoIndex,
    #[error("the file has no audio track in a known codec; {ADVICE}")]
    NoAudioTrack,
    #[error("{0} is not supported; {ADVICE}")]
    Unsupported(String),
    #[error("the file is damaged ({0})")]
    Damaged(String),
    #[error("the audio has samples that are NaN or infinite")]
    NotFinite,
    #[error("the audio is longer than the limit of {max_seconds} s")]
    TooLong { max_seconds: u32 },
    #[error(transparent)]
    Rate(#[from] RateError),
}

impl DecodeError {
    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }
}

impl From<SymphoniaError> for DecodeError {
    fn from(error: SymphoniaError) -> Self {
        match error {
            // The source is in memory, so reading fails only by running out of bytes.
            SymphoniaError::IoError(_) | SymphoniaError::SeekError(_) => Self::CutHeader,
            // symphonia tells this cause apart only by its wording.
            SymphoniaError::Unsupported(what) if what.contains("aac too complex") => {
                Self::Unsupported("AAC other than mono or stereo AAC-LC".into())
            }
            SymphoniaError::Unsupported(what) => Self::Unsupported(format!("a feature of the file ({what})")),
            other => Self::Damaged(other.to_string()),
        }
    }
}
