//! What a cloned voice must be for a talker to take it. One may come from a request, or from another model's folder.

use antiphon_actors::Failure;
use antiphon_actors::talker::{ClonedVoice, Preamble, VoiceContext};

use crate::error::internal;
use crate::tokenizer::vocabulary::Vocabulary;

/// Far above what a speaker encoder gives, and far below what would overflow in the talker.
const LARGEST_VALUE: f32 = 1e4;
/// A context may take one part in this many of a slot, which leaves as much for the text and for its frames.
const CONTEXT_SHARE: usize = 3;
/// No speech has this many bytes to a token, so a longer transcript is refused before it is tokenized.
const TOKEN_BYTES: usize = 16;

#[derive(Clone)]
pub struct VoiceRules {
    pub width: usize,
    pub groups: usize,
    pub codebook_size: usize,
    pub slot_rows: usize,
    pub vocabulary: Vocabulary,
}

impl VoiceRules {
    /// Checks all of a voice.
    pub fn preamble(&self, ClonedVoice { embedding, context }: &ClonedVoice) -> Result<Preamble, Failure> {
        let Self { width, groups, codebook_size, .. } = *self;
        let refuse = |reason: String| Err(Failure::Invalid(reason));
        if embedding.len() != width {
            let given = embedding.len();
            return refuse(format!(
                "the speaker embedding has {given} values, and this talker takes {width}"
            ));
        }
        if !embedding.iter().all(|value| value.abs() <= LARGEST_VALUE) {
            return refuse(format!("the speaker embedding must hold numbers within ±{LARGEST_VALUE}"));
        }
        let Some(VoiceContext { transcript, codes }) = context else { return Ok(Preamble::default()) };
        if codes.is_empty() || codes.iter().any(|frame| frame.len() != groups) {
            return refuse(format!("the voice's sample must have frames of {groups} codes each"));
        }
        if let Some(code) = codes.iter().flatten().find(|&&code| code as usize >= codebook_size) {
            return refuse(format!(
                "the voice's sample has the code {code}, and a codebook has {codebook_size}"
            ));
        }
        self.fit(transcript, codes.len())
    }

    /// The preamble of a sample of so many frames, if a slot has room for it.
    pub fn fit(&self, transcript: &str, frames: usize) -> Result<Preamble, Failure> {
        let (transcript, limit) = (transcript.trim(), self.slot_rows / CONTEXT_SHARE);
        if transcript.is_empty() {
            return Err(Failure::Invalid("the voice's transcript is empty".into()));
        }
        let too_long = |size: String| {
            Failure::Invalid(format!(
                "the voice's sample has {frames} frames and its transcript {size}, and the limit is {limit} frames \
                 and tokens together, a third of talker.context"
            ))
        };
        if transcript.len() > limit * TOKEN_BYTES {
            return Err(too_long(format!("{} bytes", transcript.len())));
        }
        let tokens = self.vocabulary.encode(&self.vocabulary.escape(transcript)).map_err(internal)?;
        if frames + tokens.len() > limit {
            return Err(too_long(format!("{} tokens", tokens.len())));
        }
        Ok(Preamble { tokens, frames })
    }
}
