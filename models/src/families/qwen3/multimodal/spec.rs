//! The spec of a checkpoint's encoders, kept apart from its thinker so that either can be loaded without the
//! other.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use antiphon_config::Config;
use antiphon_kernels::Backend;
use anyhow::Result;

use super::transport::SafetensorsTransport;
use super::{
    AudioConfig, AudioEncoder, AudioProcessor, Encoders, ImageProcessor, Processor, STEP_ROWS, VisionConfig,
    VisionEncoder, install,
};
use crate::disaggregated::fingerprint;
use crate::family::{LoadRequest, LoadedStages};
use crate::loading::checkpoint::{Checkpoint, Renames, name_on_disk};
use crate::loading::pretrained::Pretrained;

const AUDIO_PREFIX: &str = "thinker.audio_tower";
const VISION_PREFIX: &str = "thinker.visual";

pub struct EncoderSpec {
    /// Absent for a vision-only model.
    pub audio: Option<AudioConfig>,
    pub vision: VisionConfig,
    /// Maps Qwen3-Omni's tensor names to this checkpoint's.
    renames: Renames,
    pub image_processor: ImageProcessor,
    max_batch: usize,
}

impl EncoderSpec {
    pub fn new(
        pretrained: &Pretrained,
        audio: Option<AudioConfig>,
        vision: VisionConfig,
        renames: Renames,
        settings: &Config,
    ) -> Result<Self> {
        let preprocessing = pretrained.source.optional_json("preprocessor_config.json")?.unwrap_or_default();
        let image_processor = ImageProcessor::new(&vision, preprocessing, settings.thinker.image_pixels)?;
        Ok(Self { audio, vision, renames, image_processor, max_batch: settings.max_batch })
    }

    /// Whether a tensor, named as it is on disk, belongs to the encoders.
    fn owns(&self, tensor: &str) -> bool {
        let stored = |prefix| name_on_disk(self.renames, &format!("{prefix}."));
        [AUDIO_PREFIX, VISION_PREFIX].into_iter().any(|prefix| tensor.starts_with(&stored(prefix)))
    }

    pub fn processor(&self, context: usize) -> Processor {
        Processor {
            max_batch: self.max_batch,
            context,
            row_bytes: self.vision.row_bytes(),
            windows: self.audio.as_ref().map(AudioProcessor::new),
            image_processor: self.image_processor,
        }
    }

    pub fn load<B: Backend>(&self, backend: &Rc<B>, checkpoint: &Checkpoint<B>) -> Result<Encoders<B>> {
        let (Self { audio, vision, max_batch, .. }, image_rows) =
            (self, self.image_processor.max_rows().max(STEP_ROWS));
        let load_audio = |config| AudioEncoder::load(checkpoint, AUDIO_PREFIX, config, *max_batch);
        Ok(Encoders {
            backend: Rc::clone(backend),
            audio: audio.as_ref().map(load_audio).transpose()?,
            vision: VisionEncoder::load(checkpoint, VISION_PREFIX, vision, image_rows, *max_batch)?,
        })
    }

    /// Loads one side of a disaggregated encoder. Both sides get the transport, and only the side that serves
    /// it gets the encoders.
    pub fn load_disaggregated<B: Backend>(
        &self,
        request: &LoadRequest<B>,
        loaded: &mut LoadedStages,
    ) -> Result<()> {
        let LoadRequest { backend, model, config, .. } = *request;
        model.small_files()?;
        let checkpoint = Checkpoint::open_part(&**backend, &model.source, "", |tensor| self.owns(tensor))?;
        let checkpoint = checkpoint.renamed(self.renames);
        loaded.transport = Some(Arc::new(SafetensorsTransport::new(self, fingerprint(model, &checkpoint)?)));
        if config.encoder.only {
            install((Some(self.load(backend, &checkpoint)?), self.processor(config.thinker.context)), loaded);
        }
        Ok(())
    }
}

/// The `files` of a family with encoders. Under `--encoder-only`, only the shards that hold those are fetched.
pub fn files(
    pretrained: &Pretrained,
    config: &Config,
    encoder_spec: fn(&Pretrained, &Config) -> Result<EncoderSpec>,
) -> Result<Vec<PathBuf>> {
    let small_files = pretrained.small_files()?;
    let only = config.encoder.only.then(|| encoder_spec(pretrained, config)).transpose()?;
    let weights = pretrained.weight_files("", |tensor| only.as_ref().is_none_or(|only| only.owns(tensor)))?;
    Ok([small_files, weights].concat())
}
