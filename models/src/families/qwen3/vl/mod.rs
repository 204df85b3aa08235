//! Qwen3-VL: Omni's thinker with dense layers, and with only its vision tower.

mod family;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use antiphon_config::Config;
use antiphon_kernels::{Backend, Storage};
use anyhow::Result;
use serde::Deserialize;

pub use self::family::Qwen3Vl;
use crate::budget::budget;
use crate::loading::checkpoint::{Checkpoint, Renames};
use crate::loading::pretrained::Pretrained;
use crate::registry::families::llm::{self, Architecture, BlockVariant, LlmModel};
use crate::registry::families::qwen3::multimodal::{self, EncoderSpec, Encoders, VisionConfig};

const RENAMES: Renames = &[
    ("thinker.model.", "model.language_model."),
    ("thinker.lm_head.", "lm_head."),
    ("thinker.visual.", "model.visual."),
    (".merger_list.", ".deepstack_merger_list."),
    (".ln_q.", ".norm."),
    (".mlp.0.", ".linear_fc1."),
    (".mlp.2.", ".linear_fc2."),
];

#[derive(Deserialize)]
struct VlConfig {
    text_config: Architecture,
    vision_config: VisionConfig,
    tie_word_embeddings: Option<bool>,
}

pub struct VlModel<B: Backend> {
    /// The model is absent where a disaggregated encoder runs it.
    pub encoders: (Option<Encoders<B>>, multimodal::Processor),
    pub thinker: (LlmModel<B>, llm::Processor),
}

pub fn encoder_spec(pretrained: &Pretrained, settings: &Config) -> Result<EncoderSpec> {
    EncoderSpec::new(pretrained, None, pretrained.config::<VlConfig>()?.vision_config, RENAMES, settings)
}

pub fn load<B: Backend>(backend: &Rc<B>, pretrained: &Pretrained, settings: &Config) -> Result<VlModel<B>> {
    let VlConfig { text_config, vision_config, tie_word_embeddings } = pretrained.config()?;
    let text_config = text_config.tied(tie_word_embeddings);
    let injection = vision_config.injection_into(&text_config)?;
    let encoder_spec = encoder_spec(pretrained, settings)?;
    let mut text = llm::Processor::load(pretrained, &text_config, settings, &budget(&**backend, settings))?
        .with_images()?;
    let processor = encoder_spec.processor(text.limits.context);

    let checkpoint = Checkpoint::open(&**backend, &pretrained.source)?.renamed(RENAMES);
    let encoders =
        settings.encoder.url.is_none().then(|| encoder_spec.load(backend, &checkpoint)).transpose()?;
    let mut weights = text_config.load(&checkpoint, "thinker.", BlockVariant::Qwen3, Storage::Quantizable)?;
    weights.injection = Some(injection);
    let model =
        LlmModel::new(backend, weights, &mut text.limits, settings)?.with_images(multimodal::image_grid);
    Ok(VlModel { encoders: (encoders, processor), thinker: (model, text) })
}
