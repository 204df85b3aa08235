//! How the registry recognises, pulls and loads the text-only language models.

use antiphon_kernels::Backend;
use anyhow::Result;

use crate::family::{Family, FamilySpec, LoadRequest, LoadedStages, Recognition, Stage};
use crate::loading::pretrained::checkpoint_files;

pub struct Llm;

impl Family for Llm {
    const SPEC: FamilySpec = FamilySpec {
        name: "a text-only LLM",
        recognition: Recognition::ModelType(&["llama", "qwen2", "qwen3", "qwen3_moe"]),
        stages: &[(
            Stage::Thinker,
            &[
                "thinker.temperature",
                "thinker.top_p",
                "thinker.top_k",
                "thinker.tool_format",
                "thinker.ground_arguments",
                "thinker.context",
                "thinker.cache_tokens",
                "thinker.prefill_chunk",
            ],
        )],
        files: checkpoint_files,
    };

    fn load<B: Backend>(request: &LoadRequest<B>, loaded: &mut LoadedStages) -> Result<()> {
        let (model, processor) = super::load(request.backend, request.model, request.config)?;
        processor.install(Box::new(model), loaded);
        Ok(())
    }
}
