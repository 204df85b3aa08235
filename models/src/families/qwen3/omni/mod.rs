//! Qwen3-Omni: its thinker takes audio and images as embeddings, and its talker speaks the thinker's tokens.

mod config;
mod family;
mod talker;
#[cfg(test)]
mod tests;
mod thinker;

use std::rc::Rc;

use antiphon_actors::thinker::Sampling;
use antiphon_config::Config;
use antiphon_kernels::Backend;
use anyhow::{Context, Result};

use self::config::{OmniConfig, ThinkerConfig};
pub use self::family::Qwen3Omni;
use self::thinker::Thinker;
use crate::budget::budget;
use crate::loading::checkpoint::Checkpoint;
use crate::loading::pretrained::Pretrained;
use crate::nn::injection::InjectionShape;
use crate::registry::families::llm::{self, BlockVariant, LlmModel};
use crate::registry::families::qwen3::codec::{self, CodecTalker};
use crate::registry::families::qwen3::multimodal::{self, EncoderSpec, Encoders};

pub struct OmniModel<B: Backend> {
    /// The model is absent where a disaggregated encoder runs it.
    pub encoders: (Option<Encoders<B>>, multimodal::Processor),
    pub thinker: (Thinker<B>, llm::Processor),
    pub talker: Option<(CodecTalker<B>, codec::Processor)>,
}

pub fn encoder_spec(pretrained: &Pretrained, settings: &Config) -> Result<EncoderSpec> {
    let ThinkerConfig { audio_config, vision_config, .. } = pretrained.config::<OmniConfig>()?.thinker_config;
    EncoderSpec::new(pretrained, Some(audio_config), vision_config, &[], settings)
}

/// The talker is loaded only if it is the configured one.
pub fn load<B: Backend>(backend: &Rc<B>, pretrained: &Pretrained, settings: &Config) -> Result<OmniModel<B>> {
    let config: OmniConfig = pretrained.config()?;
    config.check()?;
    // The small files come first, so that a fault in one is not found after 70 GB.
    let (generation, encoder_spec) =
        (pretrained.source.optional_json("generation_config.json")?, encoder_spec(pretrained, settings)?);
    let ThinkerConfig { vision_config, text_config, .. } = &config.thinker_config;
    let mut text = llm::Processor::load(pretrained, text_config, settings, &budget(&**backend, settings))?
        .with_recommended(
            Sampling { temperature: 0.6, top_p: 0.95, top_k: 20, ..Sampling::default() },
            settings,
        )
        .with_images()?
        .with_audio()?;
    let speaking = (settings.talker.model == settings.thinker.model).then(|| {
        let parts = config.talker_config.as_ref().zip(config.code2wav_config.as_ref());
        parts
            .filter(|_| config.enable_audio_output != Some(false))
            .context("it has no talker: add --talker none, or a Piper voice")
    });
    let speaking = speaking.transpose()?;

    let checkpoint = Checkpoint::open(&**backend, &pretrained.source)?;
    let encoders =
        settings.encoder.url.is_none().then(|| encoder_spec.load(backend, &checkpoint)).transpose()?;
    let mut weights = text_config.load(&checkpoint, "thinker.", BlockVariant::Qwen3)?;
    weights.injection = Some(InjectionShape {
        deepstack_layers: vision_config.deepstack_visual_indexes.len(),
        hidden_states_after: speaking.map(|(talker, _)| talker.accept_hidden_layer),
    });
    let talker = speaking.map(|(talker, vocoder)| {
        let parts = talker::Parts {
            talker,
            vocoder,
            generation: generation.unwrap_or_default(),
            special_tokens: config.tokens.special_tokens,
            vocabulary: text.vocabulary.clone(),
            text_embedding: Rc::clone(&weights.embedding),
            text_width: text_config.hidden_size,
            context: text.limits.context,
        };
        talker::load(backend, &checkpoint, parts, settings)
    });
    let (talker, processor) = (talker.transpose()?, encoder_spec.processor(text.limits.context));
    let llm =
        LlmModel::new(backend, weights, &mut text.limits, settings)?.with_images(multimodal::image_grid);
    Ok(OmniModel {
        encoders: (encoders, processor),
        thinker: (Thinker::new(llm, config.tokens), text),
        talker,
    })
}
