//! Qwen's audio and vision encoders, whose embeddings go straight into a thinker's prompt.

mod audio;
mod audio_encoder;
mod audio_stem;
mod image_processor;
mod spec;
mod tower;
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

pub use self::audio::{AudioConfig, AudioProcessor};
pub use self::audio_encoder::AudioEncoder;
pub use self::image_processor::{ImagePatches, ImageProcessor, image_grid};
pub use self::spec::{EncoderSpec, files};
pub use self::vision::{VisionConfig, VisionEncoder};
#[cfg(test)]
pub use self::{
    audio::AudioWindow,
    image_processor::{Grid, Preprocessing},
};
use crate::error::internal;
use crate::family::LoadedStages;

/// The rows in one step: half a minute of audio, or one image of 640 x 640.
pub const STEP_ROWS: usize = 416;

pub struct Processor {
    pub max_batch: usize,
    /// The rows of the thinker's context, which no recording may pass.
    pub context: usize,
    pub row_bytes: usize,
    /// Absent for a vision-only model.
    pub windows: Option<AudioProcessor>,
    pub image_processor: ImageProcessor,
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
            (Raw::Audio(samples), Some(windows)) => windows.preprocess(samples).map_err(internal),
            (Raw::Image { width, height, rgb }, _) => {
                Ok(vec![self.image_processor.preprocess(*width, *height, rgb)?])
            }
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
    fn encode(&mut self, items: &[&MultimodalItem]) -> Result<Vec<Embedding>, Failure> {
        let windows: Vec<_> = items.iter().filter_map(|item| item.payload.get()).collect();
        let images: Vec<&ImagePatches> = items.iter().filter_map(|item| item.payload.get()).collect();
        let grids: Vec<_> = images.iter().map(|image| image.grid).collect();
        let pixels: Vec<_> = images.iter().flat_map(|image| image.values()).collect();
        let of_audio = self.audio.as_mut().map(|audio| audio.encode(&self.backend, &windows));
        let mut of_audio = of_audio.transpose().map_err(internal)?.into_iter().flatten();
        let mut of_images = self.vision.encode(&self.backend, &grids, &pixels).map_err(internal)?.into_iter();
        let next = |item: &&MultimodalItem| {
            if item.payload.get::<ImagePatches>().is_some() { of_images.next() } else { of_audio.next() }
        };
        items
            .iter()
            .map(next)
            .collect::<Option<_>>()
            .ok_or(Failure::Internal("an item of another encoder".into()))
    }
}
