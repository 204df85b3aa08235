//! Qwen3-Omni: sound and pictures go into its thinker as rows, and its talker speaks the thinker's tokens.

mod config;
mod talker;
#[cfg(test)]
mod tests;
mod thinker;

use std::rc::Rc;

use antiphon_kernels::Backend;
use anyhow::{Context, Result};

use self::config::{OmniConfig, ThinkerConfig};
use self::thinker::Thinker;
use crate::budget::budget;
use crate::families::llm::{self, Flavour, Llm};
use crate::families::qwen3::codec::{self, Codec};
use crate::families::qwen3::media::{self, Encoders, Towers};
use crate::loading::checkpoint::Checkpoint;
use crate::loading::source::Source;
use crate::nn::injection::InjectionShape;
use antiphon_config::Config;

pub const FAMILY: &str = "qwen3_omni_moe";

pub struct Omni<B: Backend> {
    /// Without its model where an encoder tier has that.
    pub encoders: (Option<Encoders<B>>, media::Processor),
    pub thinker: (Thinker<B>, llm::Processor),
    pub talker: Option<(Codec<B>, codec::Processor)>,
}

pub fn towers(source: &Source, settings: &Config) -> Result<Towers> {
    let ThinkerConfig { audio_config, vision_config, .. } =
        source.json::<OmniConfig>("config.json")?.thinker_config;
    Towers::new(source, Some(audio_config), vision_config, &[], settings)
}

/// The talker is loaded only if it is the configured one.
pub fn load<B: Backend>(backend: &Rc<B>, source: &Source, settings: &Config) -> Result<Omni<B>> {
    let config: OmniConfig = source.json("config.json")?;
    config.check()?;
    // The small files come first, so that a fault in one is not found after 70 GB.
    let (generation, towers) = (source.optional_json("generation_config.json")?, towers(source, settings)?);
    let ThinkerConfig { vision_config, text_config, .. } = &config.thinker_config;
    let mut text = llm::Processor::load(source, text_config, settings, &budget(&**backend, settings))?
        .with_pictures()?
        .with_recordings()?;
    let speaking = (settings.talker.model == settings.thinker.model).then(|| {
        let parts = config.talker_config.as_ref().zip(config.code2wav_config.as_ref());
        parts
            .filter(|_| config.enable_audio_output != Some(false))
            .context("it has no talker: add --talker none, or a Piper voice")
    });
    let speaking = speaking.transpose()?;

    let checkpoint = Checkpoint::open(&**backend, source)?;
    let encoders = settings.encoder.url.is_none().then(|| towers.load(backend, &checkpoint)).transpose()?;
    let mut weights = text_config.load(&checkpoint, "thinker.", Flavour::Qwen3)?;
    weights.injection = Some(InjectionShape {
        deepstack_layers: vision_config.deepstack_visual_indexes.len(),
        tapped_after: speaking.map(|(talker, _)| talker.accept_hidden_layer),
    });
    let talker = speaking.map(|(talker, vocoder)| {
        let parts = talker::Parts {
            talker,
            vocoder,
            generation: generation.unwrap_or_default(),
            marks: config.tokens.marks,
            vocabulary: text.vocabulary.clone(),
            text_embedding: Rc::clone(&weights.embedding),
            text_width: text_config.hidden_size,
            context: text.limits.context,
        };
        talker::load(backend, &checkpoint, parts, settings)
    });
    let (talker, processor) = (talker.transpose()?, towers.processor(text.limits.context));
    let llm = Llm::new(backend, weights, &mut text.limits, settings)?;
    Ok(Omni { encoders: (encoders, processor), thinker: (Thinker::new(llm, config.tokens), text), talker })
}
