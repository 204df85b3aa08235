//! How the registry recognises, pulls and loads Qwen3-Omni.

use std::sync::Arc;

use antiphon_actors::{TalkerModel, TalkerProcessor};
use antiphon_kernels::Backend;
use anyhow::Result;

use super::OmniModel;
use crate::family::{Family, FamilySpec, LoadRequest, LoadedStages, Recognition, Stage};
use crate::registry::families::qwen3::multimodal;

pub struct Qwen3Omni;

impl Family for Qwen3Omni {
    const SPEC: FamilySpec = FamilySpec {
        name: "Qwen3-Omni",
        recognition: Recognition::ModelType(&["qwen3_omni_moe"]),
        stages: &[
            (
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
                    "thinker.image_pixels",
                ],
            ),
            (Stage::Encoder, &["thinker.context", "thinker.image_pixels"]),
            (
                Stage::Talker,
                &["talker.slots", "talker.greedy", "talker.pronunciations", "thinker.prefill_chunk"],
            ),
        ],
        files: |model, config| multimodal::files(model, config, super::encoder_spec),
    };

    fn load<B: Backend>(request: &LoadRequest<B>, loaded: &mut LoadedStages) -> Result<()> {
        if request.stage == Stage::Encoder {
            return super::encoder_spec(request.model, request.config)?.load_disaggregated(request, loaded);
        }
        let OmniModel { encoders, thinker: (model, processor), talker } =
            super::load(request.backend, request.model, request.config)?;
        multimodal::install(encoders, loaded);
        match talker {
            Some((talker, talker_processor)) => {
                loaded.models.talker = Some(TalkerModel::Codec(Box::new(talker)));
                loaded.processors.talker = Some(TalkerProcessor::Codec(Arc::new(talker_processor)));
                processor.install(Box::new(model), loaded);
            }
            // Another family's talker takes only text, so the thinker need not build a talker prefill.
            None => processor.install(Box::new(model.llm), loaded),
        }
        Ok(())
    }
}
