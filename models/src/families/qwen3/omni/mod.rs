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
use antiphon_kernels::{Backend, Linear, Storage};
use anyhow::Result;

use self::config::{OmniConfig, ThinkerConfig};
pub use self::family::Qwen3Omni;
use self::thinker::Thinker;
use crate::family::LoadRequest;
use crate::loading::checkpoint::Checkpoint;
use crate::loading::pretrained::Pretrained;
use crate::nn::injection::InjectionShape;
use crate::registry::families::llm::{self, BlockVariant, LlmModel};
use crate::registry::families::qwen3::multimodal::{self, EncoderSpec, Encoders};

pub struct ThinkerParts<B: Backend> {
    /// The model is absent where a disaggregated encoder runs it.
    pub encoders: (Option<Encoders<B>>, multimodal::Processor),
    pub thinker: (Thinker<B>, llm::Processor),
}

pub fn encoder_spec(pretrained: &Pretrained, settings: &Config) -> Result<EncoderSpec> {
    let ThinkerConfig { audio_config, vision_config, .. } = pretrained.config::<OmniConfig>()?.thinker_config;
    EncoderSpec::new(pretrained, Some(audio_config), vision_config, &[], settings)
}

/// The thinker's table, which the talker reads too. Each device that has one of the two holds it once.
fn text_embedding<B: Backend>(
    request: &LoadRequest<B>,
    config: &OmniConfig,
    checkpoint: &Checkpoint<B>,
) -> Result<Rc<Linear<B>>> {
    let embedding = match request.text_embedding.get() {
        Some(loaded) => Rc::clone(loaded),
        None => config.thinker_config.text_config.embedding(checkpoint, "thinker.")?,
    };
    Ok(Rc::clone(request.text_embedding.get_or_init(|| embedding)))
}

pub fn load_thinker<B: Backend>(request: &LoadRequest<B>) -> Result<ThinkerParts<B>> {
    let LoadRequest { backend, model: pretrained, config: settings, budget, .. } = *request;
    let config: OmniConfig = pretrained.config()?;
    config.check()?;
    // The small files come first, so that a fault in one is not found after 60 GB.
    let encoder_spec = encoder_spec(pretrained, settings)?;
    let ThinkerConfig { vision_config, text_config, .. } = &config.thinker_config;
    let mut text = llm::Processor::load(pretrained, text_config, settings, budget)?
        .with_recommended(
            Sampling { temperature: 0.6, top_p: 0.95, top_k: 20, ..Sampling::default() },
            settings,
        )
        .with_images()?
        .with_audio()?;
    let speaking = settings.has_own_talker().then(|| config.speech()).transpose()?;

    let is_loaded = |name: &str| name == talker::TEXT_EMBEDDING && request.text_embedding.get().is_some();
    let wanted = |name: &str| name.starts_with("thinker.") && !is_loaded(name);
    let checkpoint = Checkpoint::open_part(&**backend, &pretrained.source, "", wanted)?;
    let encoders =
        settings.encoder.url.is_none().then(|| encoder_spec.load(backend, &checkpoint)).transpose()?;
    let embedding = text_embedding(request, &config, &checkpoint)?;
    let mut weights = text_config.load_around(
        embedding,
        &checkpoint,
        "thinker.",
        BlockVariant::Qwen3,
        Storage::Quantizable,
    )?;
    weights.injection = Some(InjectionShape {
        deepstack_layers: vision_config.deepstack_visual_indexes.len(),
        hidden_states_after: speaking.map(|(talker, _)| talker.accept_hidden_layer),
    });
    let processor = encoder_spec.processor(text.limits.context);
    let llm =
        LlmModel::new(backend, weights, &mut text.limits, settings)?.with_images(multimodal::image_grid);
    Ok(ThinkerParts { encoders: (encoders, processor), thinker: (Thinker::new(llm, config.tokens), text) })
}
