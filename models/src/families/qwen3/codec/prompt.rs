//! The rows of a talker prefill. Each is the sum of an input from the text's track and one from the sound's.

use std::sync::Arc;

use antiphon_actors::encoder::fingerprint;
use antiphon_actors::talker::{ClonedVoice, Speaker, TalkerPrefill};
use antiphon_actors::{Failure, Payload};
use antiphon_kernels::Position;
use anyhow::{Context, Result};

use crate::error::internal;

/// What a talker prefill's payload holds.
#[derive(Clone, Default)]
pub struct Prompt {
    pub rows: Vec<Row>,
    /// A cloned voice. If it has a context, the speech continues that.
    pub sample: Option<Arc<ClonedVoice>>,
}

#[derive(Clone)]
pub struct Row {
    pub input: Input,
    pub sound: Sound,
    pub position: Position,
}

#[derive(Clone)]
pub enum Input {
    Token(u32),
    /// The thinker's hidden state at an audio or image row.
    State(Arc<[f32]>),
}

#[derive(Clone)]
pub enum Sound {
    None,
    /// A control code, or a named voice.
    Code(u32),
    /// A code of each group.
    Frame(Arc<[u32]>),
    /// A speaker embedding, which is added as it is.
    Speaker(Arc<[f32]>),
}

/// A talker prefill in the making.
#[derive(Default)]
pub(super) struct Draft {
    prompt: Prompt,
    keys: Vec<u64>,
}

impl Prompt {
    pub fn of(prefill: &TalkerPrefill) -> Result<&Self> {
        prefill.payload.get().context("a prefill for another talker")
    }

    /// The frames that come before the speech.
    pub fn preamble(&self) -> &[Vec<u32>] {
        self.sample.as_ref().and_then(|voice| voice.context.as_ref()).map_or(&[], |context| &context.codes)
    }
}

impl Sound {
    pub fn codes(&self) -> &[u32] {
        match self {
            Self::None | Self::Speaker(_) => &[],
            Self::Code(code) => std::slice::from_ref(code),
            Self::Frame(codes) => codes,
        }
    }

    /// The prefix cache's key for a row of this sound and `token`.
    fn key(&self, token: u32) -> u64 {
        match self {
            Self::None => token.into(),
            Self::Code(code) => u64::from(token) | u64::from(code + 1) << 32,
            Self::Frame(codes) => fingerprint(("frame", token, codes)),
            Self::Speaker(values) => fingerprint((
                "speaker",
                token,
                values.iter().map(|value| value.to_bits()).collect::<Vec<_>>(),
            )),
        }
    }
}

impl Draft {
    pub fn after(prefill: Option<&TalkerPrefill>) -> Result<Self, Failure> {
        let Some(prefill) = prefill else { return Ok(Self::default()) };
        Ok(Self { prompt: Prompt::of(prefill).map_err(internal)?.clone(), keys: prefill.keys.clone() })
    }

    pub fn spoken_by(mut self, speaker: &Speaker) -> Self {
        if let Speaker::Cloned(voice) = speaker {
            self.prompt.sample = Some(Arc::clone(voice));
        }
        self
    }

    pub fn rows(&self) -> usize {
        self.keys.len()
    }

    pub fn extend(&mut self, pairs: impl IntoIterator<Item = (u32, Sound)>) {
        for (token, sound) in pairs {
            // A turn ends in text, where the three axes agree.
            let position = [self.prompt.rows.last().map_or(0, |row| row.position[0] + 1); 3];
            self.keys.push(sound.key(token));
            self.prompt.rows.push(Row { input: Input::Token(token), sound, position });
        }
    }

    /// The rows from which the talker would have made the preamble's frames. Each holds the frame before, so the last
    /// frame is left for the first step of decoding.
    pub fn extend_with_sample(&mut self, start_code: u32, tokens: impl Iterator<Item = u32>) {
        let frames = self.prompt.preamble();
        let sounds = frames.iter().map(|frame| Sound::Frame(frame[..].into()));
        let sounds: Vec<_> = [Sound::Code(start_code)].into_iter().chain(sounds).take(frames.len()).collect();
        self.extend(tokens.zip(sounds));
    }

    pub fn without_first(self, rows: usize) -> TalkerPrefill {
        let Self { mut prompt, mut keys } = self;
        prompt.rows.drain(..rows);
        keys.drain(..rows);
        // The same keys at other positions are other rows.
        if prompt.rows[0].position != [0; 3] {
            keys[0] = fingerprint((keys[0], prompt.rows[0].position));
        }
        TalkerPrefill { keys, payload: Payload::new(prompt) }
    }
}
