//! Who speaks: one of the model's voices, a blend of them, or a voice cloned from a recording.

use std::sync::Arc;

use super::{Voice, VoiceId};
use crate::{Failure, TalkerProcessor};

#[derive(Clone, Debug, PartialEq)]
pub enum Speaker {
    Loaded(VoiceId),
    /// The weights are positive, and sum to 1.
    Blend(Arc<[(VoiceId, f32)]>),
    Cloned(Arc<ClonedVoice>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClonedVoice {
    pub embedding: Vec<f32>,
    /// With this the model continues the recording. Without, it has only the embedding.
    pub context: Option<VoiceContext>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VoiceContext {
    pub transcript: String,
    /// Frames × codebooks.
    pub codes: Vec<Vec<u32>>,
}

/// Encodes recordings for the model that it came with.
pub trait VoiceCloner: Send + Sync {
    fn sample_rate(&self) -> u32;
    /// Blocks. The samples are mono, and last at most 30 s. With a transcript, the voice has a context.
    fn clone_voice(&self, samples: &[f32], transcript: Option<&str>) -> Result<ClonedVoice, Failure>;
}

impl Speaker {
    /// The voice that decides the language and the limits.
    pub fn id(&self) -> VoiceId {
        match self {
            Self::Loaded(id) => *id,
            Self::Blend(parts) => parts.first().map_or_else(VoiceId::default, |&(id, _)| id),
            Self::Cloned(_) => VoiceId::default(),
        }
    }

    /// For text that is still being written. In context, a model needs seconds' worth of it before its first sound.
    #[must_use]
    pub fn without_context(self) -> Self {
        match self {
            Self::Cloned(voice) if voice.context.is_some() => {
                Self::Cloned(Arc::new(ClonedVoice { embedding: voice.embedding.clone(), context: None }))
            }
            speaker => speaker,
        }
    }
}

impl Default for Speaker {
    fn default() -> Self {
        Self::Loaded(VoiceId::default())
    }
}

impl TalkerProcessor {
    pub fn voices(&self) -> &[Voice] {
        match self {
            Self::Phrase(processor) => processor.voices(),
            Self::Codec(processor) => processor.voices(),
        }
    }

    pub fn blends(&self) -> bool {
        matches!(self, Self::Phrase(processor) if processor.blends())
    }

    pub fn cloner(&self) -> Option<Arc<dyn VoiceCloner>> {
        match self {
            Self::Phrase(_) => None,
            Self::Codec(processor) => processor.cloner(),
        }
    }

    /// Refuses a kind of speaker that the model does not have, so that no processor has to.
    pub(crate) fn check_speaker(&self, speaker: &Speaker) -> Result<(), Failure> {
        let reason = match speaker {
            Speaker::Blend(_) if !self.blends() => "this talker cannot blend voices",
            Speaker::Blend(parts) if parts.iter().any(|(id, _)| id.0 >= self.voices().len()) => {
                "the blend has a voice that is not loaded"
            }
            Speaker::Cloned(_) if self.cloner().is_none() => "this talker cannot clone voices",
            _ => return Ok(()),
        };
        Err(Failure::Invalid(reason.into()))
    }
}
