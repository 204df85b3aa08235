//! A checkpoint's encoders, described apart from its thinker so that either half can be made without the other.

use std::rc::Rc;

use antiphon_kernels::Backend;
use anyhow::Result;

use super::{
    AudioConfig, AudioEncoder, Encoders, Patcher, Processor, STEP_ROWS, VisionConfig, VisionEncoder, Windows,
};
use crate::loading::checkpoint::{Checkpoint, Renames, name_on_disk};
use crate::loading::source::Source;
use antiphon_config::Config;

const AUDIO_PREFIX: &str = "thinker.audio_tower";
const VISION_PREFIX: &str = "thinker.visual";

pub struct Towers {
    /// Absent for a model that only sees.
    pub audio: Option<AudioConfig>,
    pub vision: VisionConfig,
    /// From Qwen3-Omni's names to this checkpoint's.
    pub renames: Renames,
    pub patcher: Patcher,
    max_batch: usize,
}

impl Towers {
    pub fn new(
        source: &Source,
        audio: Option<AudioConfig>,
        vision: VisionConfig,
        renames: Renames,
        settings: &Config,
    ) -> Result<Self> {
        let preprocessing = source.optional_json("preprocessor_config.json")?.unwrap_or_default();
        let patcher = Patcher::new(&vision, preprocessing, settings.thinker.image_pixels)?;
        Ok(Self { audio, vision, renames, patcher, max_batch: settings.max_batch })
    }

    /// Takes a name as it is stored.
    pub fn owns(&self, tensor: &str) -> bool {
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
}
