//! How the registry recognises, pulls and loads Piper voices.

use std::path::PathBuf;
use std::sync::Arc;

use antiphon_actors::{TalkerModel, TalkerProcessor};
use antiphon_config::Config;
use antiphon_kernels::Backend;
use anyhow::Result;

use super::locate::locate;
use crate::family::{Family, FamilySpec, LoadRequest, LoadedStages, Recognition, Stage};
use crate::loading::pretrained::Pretrained;
use crate::loading::source::Source;

pub struct Piper;

impl Family for Piper {
    const SPEC: FamilySpec = FamilySpec {
        name: "Piper",
        recognition: Recognition::MarkerFile { kind: "Piper voice", locate: locate_config },
        stages: &[(Stage::Talker, &["talker.voices", "talker.pronunciations"])],
        files,
    };

    fn load<B: Backend>(request: &LoadRequest<B>, loaded: &mut LoadedStages) -> Result<()> {
        let LoadRequest { backend, config, budget, .. } = request;
        let (model, processor) = super::load(&backend.exact()?, &config.talker, config.max_batch, budget)?;
        loaded.models.talker = Some(TalkerModel::Phrase(Box::new(model)));
        loaded.processors.talker = Some(TalkerProcessor::Phrase(Arc::new(processor)));
        Ok(())
    }
}

/// A Piper voice is an ONNX file with a config of the same name, `NAME.onnx.json`, beside it.
fn locate_config(name: &str) -> Result<(Source, String)> {
    locate(name).map(|(source, file)| (source, format!("{file}.json")))
}

fn files(model: &Pretrained, _: &Config) -> Result<Vec<PathBuf>> {
    let (source, (_, file)) = (&model.source, locate(&model.name)?);
    Ok(vec![source.file(&format!("{file}.json"))?, source.file(&file)?])
}
