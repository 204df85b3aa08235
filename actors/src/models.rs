//! What a server has loaded for each stage.
//!
//! A model comes in two parts. The model proper stays on the device thread, in [`Models`]. Its processor (limits,
//! tokenizer, chat template, phonemes) runs on the host and is shared between threads, in [`Processors`].

use std::sync::Arc;

use crate::asr::{AsrModel, AsrProcessor};
use crate::encoder::{EncoderModel, EncoderProcessor, RemoteEncoder};
use crate::end_of_turn::{EndOfTurnModel, EndOfTurnProcessor};
use crate::talker::{CodecModel, CodecProcessor, PhraseModel, PhraseProcessor, Voice};
use crate::thinker::{RemoteThinker, ThinkerModel, ThinkerProcessor};

/// The models need not be `Send`: they are made on the device thread and stay there.
#[derive(Default)]
pub struct Models {
    pub asr: Option<Box<dyn AsrModel>>,
    pub end_of_turn: Option<Box<dyn EndOfTurnModel>>,
    pub encoder: Option<Box<dyn EncoderModel>>,
    pub thinker: Option<Box<dyn ThinkerModel>>,
    pub talker: Option<TalkerModel>,
}

pub enum TalkerModel {
    Phrase(Box<dyn PhraseModel>),
    Codec(Box<dyn CodecModel>),
}

/// A stage that is absent here is not started.
#[derive(Clone, Default)]
pub struct Processors {
    pub asr: Option<Arc<dyn AsrProcessor>>,
    pub end_of_turn: Option<Arc<dyn EndOfTurnProcessor>>,
    pub encoder: Option<EncoderPlacement>,
    pub thinker: Option<ThinkerPlacement>,
    pub talker: Option<TalkerProcessor>,
}

/// Where audio and images are encoded. They are preprocessed on this host either way.
#[derive(Clone)]
pub enum EncoderPlacement {
    Local(Arc<dyn EncoderProcessor>),
    Disaggregated { processor: Arc<dyn EncoderProcessor>, remote: Arc<dyn RemoteEncoder> },
}

/// Where replies are generated. A remote thinker does its own templating and tokenizing.
#[derive(Clone)]
pub enum ThinkerPlacement {
    Local(Arc<dyn ThinkerProcessor>),
    Remote(Arc<dyn RemoteThinker>),
}

/// Of the same kind as the [`TalkerModel`].
#[derive(Clone)]
pub enum TalkerProcessor {
    Phrase(Arc<dyn PhraseProcessor>),
    Codec(Arc<dyn CodecProcessor>),
}

impl EncoderPlacement {
    pub fn processor(&self) -> &Arc<dyn EncoderProcessor> {
        let (Self::Local(processor) | Self::Disaggregated { processor, .. }) = self;
        processor
    }

    pub(crate) fn remote(&self) -> Option<&Arc<dyn RemoteEncoder>> {
        match self {
            Self::Local(_) => None,
            Self::Disaggregated { remote, .. } => Some(remote),
        }
    }
}

impl Processors {
    /// Sends the encoder's work to another server, if there is an encoder.
    pub fn disaggregate_encoder(&mut self, remote: Arc<dyn RemoteEncoder>) {
        if let Some(encoder) = &mut self.encoder {
            *encoder = EncoderPlacement::Disaggregated { processor: Arc::clone(encoder.processor()), remote };
        }
    }

    pub fn local_thinker(&self) -> Option<&Arc<dyn ThinkerProcessor>> {
        match self.thinker.as_ref()? {
            ThinkerPlacement::Local(processor) => Some(processor),
            ThinkerPlacement::Remote(_) => None,
        }
    }

    pub fn voices(&self) -> &[Voice] {
        self.talker.as_ref().map_or(&[], TalkerProcessor::voices)
    }

    /// Whether the thinker takes speech itself, and not its transcript.
    pub fn takes_audio(&self) -> bool {
        self.encoder.as_ref().is_some_and(|encoder| encoder.processor().takes_audio())
    }

    pub fn can_speak(&self) -> bool {
        !self.voices().is_empty()
    }
}
