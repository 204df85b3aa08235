//! Qwen3-VL: Omni's thinker with dense layers, and with only its vision tower.

use std::rc::Rc;

use antiphon_kernels::Backend;
use anyhow::Result;
use serde::Deserialize;

use crate::budget::budget;
use crate::families::llm::{self, Architecture, Flavour, Llm};
use crate::families::qwen3::media::{self, Encoders, Towers, VisionConfig};
use crate::loading::checkpoint::{Checkpoint, Renames};
use crate::loading::source::Source;
use antiphon_config::Config;

pub const FAMILY: &str = "qwen3_vl";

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

pub struct Vl<B: Backend> {
    /// Without its model where an encoder tier has that.
    pub encoders: (Option<Encoders<B>>, media::Processor),
    pub thinker: (Llm<B>, llm::Processor),
}

pub fn towers(source: &Source, settings: &Config) -> Result<Towers> {
    Towers::new(source, None, source.json::<VlConfig>("config.json")?.vision_config, RENAMES, settings)
}

pub fn load<B: Backend>(backend: &Rc<B>, source: &Source, settings: &Config) -> Result<Vl<B>> {
    let VlConfig { text_config, vision_config, tie_word_embeddings } = source.json("config.json")?;
    let text_config = text_config.tied(tie_word_embeddings);
    let injection = vision_config.injection_into(&text_config)?;
    let towers = towers(source, settings)?;
    let mut text = llm::Processor::load(source, &text_config, settings, &budget(&**backend, settings))?
        .with_pictures()?;
    let processor = towers.processor(text.limits.context);

    let checkpoint = Checkpoint::open(&**backend, source)?.renamed(RENAMES);
    let encoders = settings.encoder.url.is_none().then(|| towers.load(backend, &checkpoint)).transpose()?;
    let mut weights = text_config.load(&checkpoint, "thinker.", Flavour::Qwen3)?;
    weights.injection = Some(injection);
    let model = Llm::new(backend, weights, &mut text.limits, settings)?;
    Ok(Vl { encoders: (encoders, processor), thinker: (model, text) })
}
