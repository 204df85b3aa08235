//! A checkpoint's encoders, described apart from its thinker so that either half can be made without the other.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use antiphon_config::Config;
use antiphon_kernels::Backend;
use anyhow::Result;

use super::transport::SafetensorsTransport;
use super::{
    AudioConfig, AudioEncoder, Encoders, Patcher, Processor, STEP_ROWS, VisionConfig, VisionEncoder, Windows,
    install,
};
use crate::disaggregated::fingerprint;
use crate::family::{LoadRequest, LoadedStages};
use crate::loading::checkpoint::{Checkpoint, Renames, name_on_disk};
use crate::loading::pretrained::Pretrained;

const AUDIO_PREFIX: &str = "thinker.audio_tower";
const VISION_PREFIX: &str = "thinker.visual";

pub struct Towers {
    /// Absent for a model that only sees.
    pub audio: Option<AudioConfig>,
    pub vision: VisionConfig,
    /// From Qwen3-Omni's names to this checkpoint's.
    renames: Renames,
    pub patcher: Patcher,
    max_batch: usize,
}

impl Towers {
    pub fn new(
        pretrained: &Pretrained,
        audio: Option<AudioConfig>,
        vision: VisionConfig,
        renames: Renames,
        settings: &Config,
    ) -> Result<Self> {
        let preprocessing = pretrained.source.optional_json("preprocessor_config.json")?.unwrap_or_default();
        let patcher = Patcher::new(&vision, preprocessing, settings.thinker.image_pixels)?;
        Ok(Self { audio, vision, renames, patcher, max_batch: settings.max_batch })
    }

    /// Takes a name as it is stored.
    fn owns(&self, tensor: &str) -> bool {
        let stored = |prefix| name_on_disk(self.renames, &format!("{prefix}."));
        [AUDIO_PREFIX, VISION_PREFIX].into_iter().any(|prefix| tensor.starts_with(&stored(prefix)))
    }

    pub fn processor(&self, context: usize) -> Processor {
        Processor {
            max_batch: self.max_batch,
            context,
            row_bytes: self.vision.row_bytes(),
            windows: self.audio.as_ref().map(Windows::new),
            patcher: self.patcher,
        }
    }

    pub fn load<B: Backend>(&self, backend: &Rc<B>, checkpoint: &Checkpoint<B>) -> Result<Encoders<B>> {
        let (Self { audio, vision, max_batch, .. }, picture_rows) =
            (self, self.patcher.most_rows().max(STEP_ROWS));
        let hearing = |config| AudioEncoder::load(checkpoint, AUDIO_PREFIX, config, *max_batch);
        Ok(Encoders {
            backend: Rc::clone(backend),
            audio: audio.as_ref().map(hearing).transpose()?,
            vision: VisionEncoder::load(checkpoint, VISION_PREFIX, vision, picture_rows, *max_batch)?,
        })
    }

    /// Loads one side of a disaggregated encoder. Both sides get the transport, and only the side that serves it gets
    /// the encoders.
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
    towers: fn(&Pretrained, &Config) -> Result<Towers>,
) -> Result<Vec<PathBuf>> {
    let small_files = pretrained.small_files()?;
    let only = config.encoder.only.then(|| towers(pretrained, config)).transpose()?;
    let weights = pretrained.weight_files("", |tensor| only.as_ref().is_none_or(|only| only.owns(tensor)))?;
    Ok([small_files, weights].concat())
}
