//! How the registry recognises, pulls and loads Qwen3-Omni.

use std::sync::Arc;

use antiphon_actors::{TalkerModel, TalkerProcessor};
use antiphon_kernels::Backend;
use anyhow::Result;

use super::{ThinkerParts, talker};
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
        match request.stage {
            Stage::Encoder => {
                super::encoder_spec(request.model, request.config)?.load_disaggregated(request, loaded)?
            }
            Stage::Talker => {
                let (model, processor) = talker::load(request)?;
                loaded.models.talker = Some(TalkerModel::Codec(Box::new(model)));
                loaded.processors.talker = Some(TalkerProcessor::Codec(Arc::new(processor)));
            }
            Stage::Asr | Stage::Thinker => {
                let ThinkerParts { encoders, thinker: (model, processor) } = super::load_thinker(request)?;
                multimodal::install(encoders, loaded);
                // Another family's talker takes only text, so the thinker need not build a talker prefill.
                processor.install(
                    if request.config.has_own_talker() { Box::new(model) } else { Box::new(model.llm) },
                    loaded,
                );
            }
        }
        Ok(())
    }
}
