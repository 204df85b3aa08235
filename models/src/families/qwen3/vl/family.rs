//! How the registry recognises, pulls and loads Qwen3-VL.

use antiphon_kernels::Backend;
use anyhow::Result;

use super::VlModel;
use crate::family::{Family, FamilySpec, LoadRequest, LoadedStages, Recognition, Stage};
use crate::registry::families::qwen3::multimodal;

pub struct Qwen3Vl;

impl Family for Qwen3Vl {
    const SPEC: FamilySpec = FamilySpec {
        name: "Qwen3-VL",
        recognition: Recognition::ModelType(&["qwen3_vl"]),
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
        ],
        files: |model, config| multimodal::files(model, config, super::encoder_spec),
    };

    fn load<B: Backend>(request: &LoadRequest<B>, loaded: &mut LoadedStages) -> Result<()> {
        if request.stage == Stage::Encoder {
            return super::encoder_spec(request.model, request.config)?.load_disaggregated(request, loaded);
        }
        let VlModel { encoders, thinker: (model, processor) } =
            super::load(request.backend, request.model, request.config)?;
        multimodal::install(encoders, loaded);
        processor.install(Box::new(model), loaded);
        Ok(())
    }
}
