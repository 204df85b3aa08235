//! How the registry recognises, pulls and loads Kokoro.

use std::path::PathBuf;
use std::sync::Arc;

use antiphon_actors::{TalkerModel, TalkerProcessor};
use antiphon_config::Config;
use antiphon_kernels::Backend;
use anyhow::Result;

use super::processor::Processor;
use super::renderer::Renderer;
use super::voices;
use super::weights::Weights;
use crate::family::{Family, FamilySpec, LoadRequest, LoadedStages, Recognition, Stage};
use crate::loading::pretrained::Pretrained;

pub(super) const TOKENIZER: &str = "tokenizer.json";
pub(super) const WEIGHTS: &str = "onnx/model.onnx";

pub struct Kokoro;

impl Family for Kokoro {
    const SPEC: FamilySpec = FamilySpec {
        name: "Kokoro",
        recognition: Recognition::ModelType(&["style_text_to_speech_2"]),
        stages: &[(Stage::Talker, &["talker.voices", "talker.pronunciations"])],
        files,
    };

    fn load<B: Backend>(request: &LoadRequest<B>, loaded: &mut LoadedStages) -> Result<()> {
        let LoadRequest { backend, model, config, budget, .. } = request;
        let processor = Processor::load(&model.source, &config.talker, config.max_batch, backend.kind())?;
        let weights = Weights::read(&model.source.file(WEIGHTS)?)?;
        let renderer = Renderer::load(backend.exact()?, &weights, config.max_batch, budget)?;
        loaded.models.talker = Some(TalkerModel::Phrase(Box::new(renderer)));
        loaded.processors.talker = Some(TalkerProcessor::Phrase(Arc::new(processor)));
        Ok(())
    }
}

fn files(Pretrained { source, .. }: &Pretrained, config: &Config) -> Result<Vec<PathBuf>> {
    let mut files = voices::files(source, &config.talker.voices)?;
    for file in ["config.json", TOKENIZER, WEIGHTS] {
        files.push(source.file(file)?);
    }
    Ok(files)
}
