//! Qwen3-ASR: Omni's audio encoder in front of a small Qwen3, which writes the language and then the transcript.
//!
//! A call sends its turn again and again as it grows, and little of that is computed twice. A clip takes the pages
//! of its caller's last one, with the finished windows of audio that are in them. The last transcript serves as a
//! draft, of which one step checks many tokens. Neither changes the result.

mod clip;
mod family;
mod processor;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::sync::Arc;

use antiphon_actors::asr::{Admission, AsrLimits, AsrModel, Decoded, Detail, PackedAudio};
use antiphon_actors::{Failure, SPEECH_RATE};
use antiphon_config::Config;
use antiphon_kernels::{Backend, PAGE_TOKENS, SamplingParams};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use self::clip::Clip;
pub use self::family::Qwen3Asr;
use self::processor::Processor;
use crate::budget::budget;
use crate::error::internal;
use crate::loading::checkpoint::{Checkpoint, Renames};
use crate::loading::pretrained::Pretrained;
use crate::nn::decoder::{CacheCapacity, Capacity, Decoder, Media, SequenceInput};
use crate::nn::injection::InjectionShape;
use crate::registry::families::llm::{Architecture, Flavour};
use crate::registry::families::qwen3::media::{AudioConfig, AudioEncoder, STEP_ROWS, Windows};
use crate::transcription::LIVE_SLOTS;

const LONGEST_CLIP_SAMPLES: usize = 30 * SPEECH_RATE as usize;
/// The longest clip's 390 rows, a prompt and a transcript.
const CONTEXT: usize = 1024;
const SEAT_PAGES: usize = CONTEXT / PAGE_TOKENS;

const TRANSFORMERS_LAYOUT: Renames = &[
    ("thinker.model.", "model.language_model."),
    ("thinker.lm_head.", "lm_head."),
    ("thinker.audio_tower.proj", "model.multi_modal_projector.linear_"),
    ("thinker.audio_tower.", "model.audio_tower."),
];

#[derive(Deserialize)]
struct Parts {
    audio_config: AudioConfig,
    text_config: Architecture,
    tie_word_embeddings: Option<bool>,
}

#[derive(Deserialize)]
struct OriginalLayout {
    thinker_config: Parts,
}

/// Pages, and the last clip that was in them.
struct Seat {
    pages: Vec<u32>,
    clip: Clip,
    /// Until that clip is finished.
    slot: Option<usize>,
    admitted: u64,
}

pub struct Qwen3AsrModel<B: Backend> {
    backend: Rc<B>,
    processor: Arc<Processor>,
    encoder: AudioEncoder<B>,
    decoder: Decoder<B>,
    prefill_chunk: usize,
    seats: Vec<Seat>,
    admissions: u64,
    /// The seats of the encoding in progress.
    encoding: Vec<usize>,
}

pub fn load<B: Backend>(
    backend: &Rc<B>,
    pretrained: &Pretrained,
    settings: &Config,
) -> Result<(Qwen3AsrModel<B>, Arc<Processor>)> {
    let file: Value = pretrained.config()?;
    let aligns = file["thinker_config"].get("classify_num").is_some()
        || file["architectures"][0].as_str().is_some_and(|class| class.ends_with("ForTokenClassification"));
    ensure!(!aligns, "it is a ForcedAligner, which does not transcribe: use Qwen/Qwen3-ASR-1.7B or 0.6B");
    let (Parts { audio_config, text_config, tie_word_embeddings }, renames): (_, Renames) =
        match file.get("thinker_config") {
            Some(_) => (pretrained.config::<OriginalLayout>()?.thinker_config, &[]),
            None => (pretrained.config()?, TRANSFORMERS_LAYOUT),
        };
    audio_config.check(&text_config)?;
    let (max_batch, windows) = (settings.max_batch, Windows::new(&audio_config).lengthening());
    let limits = AsrLimits {
        max_batch,
        slots: max_batch + LIVE_SLOTS,
        longest_clip_samples: LONGEST_CLIP_SAMPLES,
        encoder_rows: windows.rows(LONGEST_CLIP_SAMPLES).max(STEP_ROWS),
        finest_detail: Detail::Segments,
        translates: false,
    };
    ensure!(limits.encoder_rows <= CONTEXT / 2, "n_window is too small");
    let processor =
        Processor::load(pretrained, limits, windows, settings.asr.language.as_deref().unwrap_or_default())?;

    let checkpoint = Checkpoint::open(&**backend, &pretrained.source)?.renamed(renames);
    let encoder = AudioEncoder::load(&checkpoint, "thinker.audio_tower", &audio_config, max_batch)?;
    let mut weights = text_config.tied(tie_word_embeddings).load(&checkpoint, "thinker.", Flavour::Qwen3)?;
    weights.injection = Some(InjectionShape { deepstack_layers: 0, tapped_after: None });
    let prefill_chunk = budget(&**backend, settings).prefill_chunk;
    let own = CacheCapacity::fixed(limits.slots * SEAT_PAGES, CONTEXT);
    let seat = |index: usize| Seat {
        pages: (1 + (index * SEAT_PAGES) as u32..).take(SEAT_PAGES).collect(),
        clip: Clip::default(),
        slot: None,
        admitted: 0,
    };
    let mut model = Qwen3AsrModel {
        backend: Rc::clone(backend),
        processor: Arc::new(processor),
        encoder,
        decoder: Decoder::new(
            Rc::clone(backend),
            weights,
            Capacity { max_batch, prefill_chunk, own, memory: None },
        )?,
        prefill_chunk,
        seats: (0..limits.slots).map(seat).collect(),
        admissions: 0,
        encoding: Vec::new(),
    };
    // The encoder is not captured, so this is where a device first sees its shapes.
    model.seat(Clip::new(&model.processor, &Arc::default(), &[])?, 0)?;
    model.encode_some()?;
    let processor = Arc::clone(&model.processor);
    Ok((model, processor))
}

impl<B: Backend> Qwen3AsrModel<B> {
    /// Takes the free seat that has the most of the clip's audio, or else the one that has rested longest.
    fn seat(&mut self, mut clip: Clip, slot: usize) -> Result<()> {
        let free = self.seats.iter_mut().enumerate().filter(|(_, seat)| seat.slot.is_none());
        let best = free.max_by_key(|(_, seat)| match clip.shared_windows(&seat.clip) {
            Some(shared) => (Some(shared), seat.admitted),
            None => (None, u64::MAX - seat.admitted),
        });
        let (index, seat) = best.context("more clips than slots")?;
        clip.follow(&mut seat.clip);
        self.admissions += 1;
        (seat.clip, seat.slot, seat.admitted) = (clip, Some(slot), self.admissions);
        self.encoding.push(index);
        Ok(())
    }

    /// Encodes a step's windows, and says whether they were the last. A window always fits.
    fn encode_some(&mut self) -> Result<bool> {
        let waiting = self.encoding.iter().flat_map(|&seat| {
            let clip = &self.seats[seat].clip;
            clip.windows[clip.encoded..].iter().map(move |window| (seat, window))
        });
        let (count, mut rows) = (waiting.clone().count(), 0);
        let (seats, pieces): (Vec<_>, Vec<_>) = waiting
            .take(self.processor.limits.max_batch)
            .take_while(|(_, window)| {
                rows += window.rows;
                rows == window.rows || rows <= self.prefill_chunk.min(STEP_ROWS)
            })
            .unzip();
        let windows: Vec<_> = pieces.iter().filter_map(|piece| piece.payload.get()).collect();
        let embeddings = self.encoder.encode(&self.backend, &windows)?;
        pieces.iter().zip(embeddings).for_each(|(piece, embedding)| piece.set_embedding(embedding));
        seats.iter().for_each(|&seat| self.seats[seat].clip.encoded += 1);
        Ok(seats.len() == count)
    }

    fn decode_once(&mut self, slots: &[usize]) -> Result<Vec<Decoded>> {
        let seat_of = |&slot| self.seats.iter().position(|seat| seat.slot == Some(slot));
        let seats = slots.iter().map(seat_of).collect::<Option<Vec<_>>>().context("a slot has no clip")?;
        let (mut feeds, mut media, mut counts) = (Vec::<SequenceInput>::new(), Media::default(), Vec::new());
        let (mut prefill_room, mut draft_room) =
            (self.prefill_chunk, self.processor.limits.max_batch - slots.len());
        for Seat { pages, clip, .. } in seats.iter().map(|&seat| &self.seats[seat]) {
            let unseen = &clip.tokens[clip.cached..];
            let tokens = &unseen[..unseen.len().min(1 + prefill_room)];
            let draw = (tokens.len() == unseen.len()).then_some(SamplingParams::GREEDY);
            // Each expected token goes as a sequence of its own in the same pages, and so has a draw of its own.
            let expected = clip.expected().chunks(1).take(draw.map_or(0, |_| draft_room));
            (prefill_room, draft_room) = (prefill_room + 1 - tokens.len(), draft_room - expected.len());
            counts.push((tokens.len(), usize::from(draw.is_some()) + expected.len()));
            let first_row = feeds.iter().map(|feed| feed.tokens.len()).sum();
            media.injected.extend(clip.audio_rows(tokens.len(), first_row)?);
            let parts = [(tokens, clip.cached)].into_iter().chain(expected.zip(clip.tokens.len()..));
            feeds.extend(parts.map(|(tokens, start)| SequenceInput {
                tokens,
                start,
                pages,
                memory: None,
                draw,
            }));
        }
        let mut sampled = self.decoder.step_with(&feeds, &media)?.into_iter();
        let accept = |(seat, (fed, draws)): (usize, (usize, usize))| {
            let seat = &mut self.seats[seat];
            seat.clip.cached += fed;
            let drawn: Vec<_> = sampled.by_ref().take(draws).collect();
            let Some(drawn) = drawn.into_iter().collect::<Option<Vec<_>>>() else {
                // The caller's next clip must not take over these pages.
                (seat.clip, seat.slot) = (Clip::default(), None);
                return Ok(Decoded::Failed(Failure::not_numbers()));
            };
            let decoded = seat.clip.accept(&drawn, &self.processor)?;
            seat.slot.take_if(|_| !matches!(decoded, Decoded::Continuing));
            Ok(decoded)
        };
        seats.into_iter().zip(counts).map(accept).collect()
    }
}

impl<B: Backend> AsrModel for Qwen3AsrModel<B> {
    fn admit(&mut self, audio: &PackedAudio, admissions: &[Admission]) -> Result<(), Failure> {
        self.encoding.clear();
        // A slot that is given again was dropped.
        for seat in &mut self.seats {
            seat.slot.take_if(|slot| admissions.iter().any(|admission| admission.slot == *slot));
        }
        for (samples, Admission { slot, params, .. }) in audio.clips().zip(admissions) {
            Clip::new(&self.processor, params, samples)
                .and_then(|clip| self.seat(clip, *slot))
                .map_err(internal)?;
        }
        Ok(())
    }

    fn encode(&mut self) -> Result<bool, Failure> {
        self.encode_some().map_err(internal)
    }

    fn decode(&mut self, slots: &[usize]) -> Result<Vec<Decoded>, Failure> {
        self.decode_once(slots).map_err(internal)
    }
}
