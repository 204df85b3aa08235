//! How the registry recognises, pulls and loads Qwen3-ASR.

use antiphon_kernels::Backend;
use anyhow::Result;

use crate::family::{Family, FamilySpec, LoadRequest, LoadedStages, Recognition, Stage};
use crate::loading::pretrained::checkpoint_files;

pub struct Qwen3Asr;

impl Family for Qwen3Asr {
    const SPEC: FamilySpec = FamilySpec {
        name: "Qwen3-ASR",
        recognition: Recognition::ModelType(&["qwen3_asr"]),
        stages: &[(Stage::Asr, &["asr.language", "thinker.prefill_chunk"])],
        files: checkpoint_files,
    };

    fn load<B: Backend>(request: &LoadRequest<B>, loaded: &mut LoadedStages) -> Result<()> {
        let (model, processor) = super::load(request.backend, request.model, request.config)?;
        loaded.models.asr = Some(Box::new(model));
        loaded.processors.asr = Some(processor);
        Ok(())
    }
}
