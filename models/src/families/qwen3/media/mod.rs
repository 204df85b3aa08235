//! Qwen's encoders of sound and pictures, whose rows go straight into a thinker's prompt.

mod audio;
mod picture;
mod tower;
mod towers;
mod transport;
mod vision;

use std::rc::Rc;
use std::sync::Arc;

use antiphon_actors::encoder::{
    Embedding, EncoderLimits, EncoderModel, EncoderProcessor, MultimodalItem, Raw,
};
use antiphon_actors::{EncoderPlacement, Failure};
use antiphon_kernels::Backend;
use anyhow::Result;

pub use self::audio::{AudioConfig, AudioEncoder, Windows};
pub use self::picture::{Patcher, Picture, image_grid};
pub use self::towers::{Towers, files};
pub use self::vision::{VisionConfig, VisionEncoder};
#[cfg(test)]
pub use self::{
    audio::Window,
    picture::{Grid, Preprocessing},
};
use crate::error::internal;
use crate::family::LoadedStages;

/// Rows in a step: half a minute of sound, or one picture of 640 x 640.
pub const STEP_ROWS: usize = 416;

pub struct Processor {
    pub max_batch: usize,
    /// The rows of the thinker's context, which no recording may pass.
    pub context: usize,
    pub row_bytes: usize,
    /// Absent for a model that only sees.
    pub windows: Option<Windows>,
    pub patcher: Patcher,
}

impl EncoderProcessor for Processor {
    fn limits(&self) -> EncoderLimits {
        EncoderLimits { max_batch: self.max_batch, step_rows: STEP_ROWS, row_bytes: self.row_bytes }
    }

    fn takes_audio(&self) -> bool {
        self.windows.is_some()
    }

    fn preprocess(&self, raw: &Raw) -> Result<Vec<MultimodalItem>, Failure> {
        match (raw, &self.windows) {
            (Raw::Audio(_), None) => Err(Failure::NoStage("model that takes audio (--omni)")),
            (Raw::Audio(samples), Some(windows)) if windows.rows(samples.len()) >= self.context => {
                Err(Failure::ContextFull { limit: self.context })
            }
            (Raw::Audio(samples), Some(windows)) => windows.cut(samples).map_err(internal),
            (Raw::Image { width, height, rgb }, _) => Ok(vec![self.patcher.cut(*width, *height, rgb)?]),
        }
    }
}

/// Makes these the server's encoder. A replica of a disaggregated encoder has only the processor.
pub fn install<B: Backend>((model, processor): (Option<Encoders<B>>, Processor), loaded: &mut LoadedStages) {
    loaded.models.encoder = model.map(|model| Box::new(model) as _);
    loaded.processors.encoder = Some(EncoderPlacement::Local(Arc::new(processor)));
}

pub struct Encoders<B: Backend> {
    pub backend: Rc<B>,
    pub audio: Option<AudioEncoder<B>>,
    pub vision: VisionEncoder<B>,
}

impl<B: Backend> EncoderModel for Encoders<B> {
    fn encode(&mut self, pieces: &[&MultimodalItem]) -> Result<Vec<Embedding>, Failure> {
        let windows: Vec<_> = pieces.iter().filter_map(|piece| piece.payload.get()).collect();
        let pictures: Vec<&Picture> = pieces.iter().filter_map(|piece| piece.payload.get()).collect();
        let grids: Vec<_> = pictures.iter().map(|picture| picture.grid).collect();
        let pixels: Vec<_> = pictures.iter().flat_map(|picture| picture.values()).collect();
        let heard = self.audio.as_mut().map(|audio| audio.encode(&self.backend, &windows));
        let mut heard = heard.transpose().map_err(internal)?.into_iter().flatten();
        let mut seen = self.vision.encode(&self.backend, &grids, &pixels).map_err(internal)?.into_iter();
        let next = |piece: &&MultimodalItem| {
            if piece.payload.get::<Picture>().is_some() { seen.next() } else { heard.next() }
        };
        pieces
            .iter()
            .map(next)
            .collect::<Option<_>>()
            .ok_or(Failure::Internal("a piece of another encoder".into()))
    }
}
