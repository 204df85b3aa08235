//! How the registry recognises, pulls and loads Qwen3-TTS.

use std::path::PathBuf;
use std::sync::Arc;

use antiphon_actors::{TalkerModel, TalkerProcessor};
use antiphon_config::Config;
use antiphon_kernels::Backend;
use anyhow::Result;

use super::VOCODER_FOLDER;
use crate::family::{Family, FamilySpec, LoadRequest, LoadedStages, Recognition, Stage};
use crate::loading::pretrained::{Pretrained, checkpoint_files};

pub struct Qwen3Tts;

impl Family for Qwen3Tts {
    const SPEC: FamilySpec = FamilySpec {
        name: "Qwen3-TTS",
        recognition: Recognition::ModelType(&["qwen3_tts"]),
        stages: &[(
            Stage::Talker,
            &[
                "talker.slots",
                "talker.greedy",
                "talker.context",
                "talker.language",
                "talker.instructions",
                "talker.pronunciations",
                "thinker.prefill_chunk",
            ],
        )],
        files,
    };

    fn load<B: Backend>(request: &LoadRequest<B>, loaded: &mut LoadedStages) -> Result<()> {
        let (model, processor) = super::load(request.backend, request.model, request.config)?;
        loaded.models.talker = Some(TalkerModel::Codec(Box::new(model)));
        loaded.processors.talker = Some(TalkerProcessor::Codec(Arc::new(processor)));
        Ok(())
    }
}

/// The vocoder is a second checkpoint. Its config comes before any weights, as every small file must.
fn files(model: &Pretrained, config: &Config) -> Result<Vec<PathBuf>> {
    let vocoder_config = model.source.file(&format!("{VOCODER_FOLDER}config.json"))?;
    let talker = checkpoint_files(model, config)?;
    Ok([vec![vocoder_config], talker, model.weight_files(VOCODER_FOLDER, |_| true)?].concat())
}
