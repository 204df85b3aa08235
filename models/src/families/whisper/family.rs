//! How the registry recognises, pulls and loads Whisper.

use antiphon_kernels::Backend;
use anyhow::Result;

use crate::family::{Family, FamilySpec, LoadRequest, LoadedStages, Recognition, Stage};
use crate::loading::pretrained::checkpoint_files;

pub struct Whisper;

impl Family for Whisper {
    const SPEC: FamilySpec = FamilySpec {
        name: "Whisper",
        recognition: Recognition::ModelType(&["whisper"]),
        stages: &[(Stage::Asr, &["asr.language", "asr.likely_language", "asr.short_window"])],
        files: checkpoint_files,
    };

    fn load<B: Backend>(request: &LoadRequest<B>, loaded: &mut LoadedStages) -> Result<()> {
        let LoadRequest { backend, model, config, budget, .. } = request;
        let (model, processor) = super::load(backend, model, &config.asr, config.max_batch, budget)?;
        loaded.models.asr = Some(Box::new(model));
        loaded.processors.asr = Some(processor);
        Ok(())
    }
}
