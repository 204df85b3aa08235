//! Stand-ins for an encoder and a codec talker.
//!
//! A window of audio is a second, and its rows are the words in it. Each row of an image is its first byte. Each
//! frame of speech is a hash of its slot's rows and of all that its stream was fed.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::simulated::{BLANK_ROW, Kind, LEXICON, Log, Vocabulary, hash, words_in};
use crate::encoder::{
    Embedding, EncoderLimits, EncoderModel, EncoderProcessor, MultimodalItem, Raw, fingerprint,
};
use crate::talker::{
    ClonedVoice, CodecLimits, CodecModel, CodecProcessor, DecodeChunk, DecodedAudio, Preamble, PrefillChunk,
    Speaker, TalkerPrefill, TextFilter, TextInput, Voice, VoiceCloner, VoiceSettings,
};
use crate::thinker::PlacedItem;
use crate::{
    EncoderPlacement, Failure, Models, Payload, Processors, SPEECH_RATE, TalkerModel, TalkerProcessor,
};

pub const STEP_ROWS: usize = 40;
pub const WINDOW_ROWS: usize = 13;
pub const FIRST_FRAME_SAMPLES: usize = 1365;
pub const FRAMES_PER_WORD: usize = 4;
pub const BUDGET_PER_WORD: usize = 10;
/// An image of this byte crashes the encoder.
pub const POISON: u8 = 66;
/// With this seed, speech ends after a few frames whatever its text.
pub const CURT_SEED: u64 = 3;
/// About a thousand letters.
const LONGEST_PASSAGE: Duration = Duration::from_secs(65);
const FIRST_PIXEL: f32 = 100.0;

pub fn add(
    models: &mut Models,
    processors: &mut Processors,
    limits: CodecLimits,
    vocabulary: &Vocabulary,
    log: &Rc<Log>,
) {
    let processor = Arc::new(Processor { limits, vocabulary: vocabulary.clone() });
    let slots = vec![Slot::default(); limits.slots];
    models.encoder = Some(Box::new(Encoder(Rc::clone(log), limits.max_batch)));
    let codec = Codec { limits, vocabulary: vocabulary.clone(), log: Rc::clone(log), slots };
    models.talker = Some(TalkerModel::Codec(Box::new(codec)));
    processors.encoder = Some(EncoderPlacement::Local(processor.clone()));
    processors.talker = Some(TalkerProcessor::Codec(processor));
}

struct Processor {
    limits: CodecLimits,
    vocabulary: Vocabulary,
}

impl EncoderProcessor for Processor {
    fn limits(&self) -> EncoderLimits {
        EncoderLimits { max_batch: self.limits.max_batch, step_rows: STEP_ROWS, row_bytes: 4 }
    }

    fn preprocess(&self, raw: &Raw) -> Result<Vec<MultimodalItem>, Failure> {
        let window = |samples: &[f32]| {
            let bits: Vec<_> = samples.iter().map(|sample| sample.to_bits()).collect();
            let place = |word| LEXICON.iter().position(|known| *known == word).unwrap() as f32;
            let words: Vec<_> = words_in(samples).into_iter().map(place).collect();
            MultimodalItem::new(
                fingerprint(bits),
                (samples.len() * WINDOW_ROWS).div_ceil(SPEECH_RATE as usize),
                words,
            )
        };
        match raw {
            Raw::Audio(samples) if words_in(samples).contains(&"babble") => {
                Err(Failure::Invalid("babble".into()))
            }
            Raw::Audio(samples) => Ok(samples.chunks(SPEECH_RATE as usize).map(window).collect()),
            Raw::Image { width, height, rgb } => {
                let values = vec![FIRST_PIXEL + f32::from(rgb[0]); width * height];
                Ok(vec![MultimodalItem::new(fingerprint((width, height, rgb)), values.len(), values)])
            }
        }
    }
}

struct Encoder(Rc<Log>, usize);

impl EncoderModel for Encoder {
    fn encode(&mut self, items: &[&MultimodalItem]) -> Result<Vec<Embedding>, Failure> {
        let rows = items.iter().map(|item| item.rows).sum();
        assert!(items.len() == 1 || (items.len() <= self.1 && rows <= STEP_ROWS));
        self.0.step(Kind::Encode, items.len(), rows);
        let encode = |item: &&MultimodalItem| {
            let values = item.payload.get::<Vec<f32>>().unwrap().clone();
            assert!(!values.contains(&(FIRST_PIXEL + f32::from(POISON))), "the encoder was told to crash");
            Embedding { values, deepstack: Vec::new() }
        };
        Ok(items.iter().map(encode).collect())
    }
}

/// What the thinker reads in the row at `position`.
pub fn word_at(media: &[PlacedItem], position: usize) -> String {
    let PlacedItem { start, item } = media.iter().rfind(|placed| placed.start <= position).expect("an item");
    assert!(position < start + item.rows);
    match item.embedding().expect("an encoded item").values.get(position - start) {
        Some(&pixel) if pixel >= FIRST_PIXEL => format!("p{}", pixel - FIRST_PIXEL),
        Some(&word) => LEXICON[word as usize].into(),
        None => BLANK_ROW.into(),
    }
}

struct NoMarkup;

impl TextFilter for NoMarkup {
    fn push(&mut self, written: Option<char>) -> String {
        written.into_iter().collect()
    }
}

/// Tests make their voices themselves.
struct NoEncoder;

impl VoiceCloner for NoEncoder {
    fn sample_rate(&self) -> u32 {
        SPEECH_RATE
    }

    fn clone_voice(&self, _: &[f32], _: Option<&str>) -> Result<ClonedVoice, Failure> {
        Err(Failure::NoStage("voice encoder"))
    }
}

impl CodecProcessor for Processor {
    fn cloner(&self) -> Option<Arc<dyn VoiceCloner>> {
        Some(Arc::new(NoEncoder))
    }

    fn text_filter(&self) -> Box<dyn TextFilter> {
        Box::new(NoMarkup)
    }

    fn voices(&self) -> &[Voice] {
        static ONLY: [Voice; 1] =
            [Voice { name: String::new(), nicknames: Vec::new(), language: String::new() }];
        &ONLY
    }

    fn limits(&self) -> CodecLimits {
        self.limits
    }

    fn tokens(&self, text: &str) -> Result<Vec<u32>, Failure> {
        Ok(text.split_whitespace().map(|word| self.vocabulary.token(word)).collect())
    }

    fn open(&self, prefill: Option<&TalkerPrefill>, voice: &VoiceSettings) -> Result<TalkerPrefill, Failure> {
        if voice.speed != 1.0 {
            return Err(Failure::Invalid("one speed only".into()));
        }
        let keys = prefill.iter().flat_map(|prefill| &prefill.keys).copied().chain([1, 2]).collect();
        Ok(TalkerPrefill { keys, payload: Payload::new(()) })
    }

    fn preamble(&self, voice: &VoiceSettings) -> Result<Preamble, Failure> {
        let context = if let Speaker::Cloned(voice) = &voice.voice { voice.context.as_ref() } else { None };
        let Some(context) = context else { return Ok(Preamble::default()) };
        Ok(Preamble { tokens: self.tokens(&context.transcript)?, frames: context.codes.len() })
    }

    fn overlay(&self, prefill: &TalkerPrefill, text: &[TextInput]) -> Result<TalkerPrefill, Failure> {
        let words: Vec<_> = text.iter().map(|text| word_of(&self.vocabulary, text)).collect();
        let keys = prefill.keys.iter().copied().chain(words.iter().map(hash)).collect();
        Ok(TalkerPrefill { keys, payload: Payload::new(words) })
    }

    fn longest_passage(&self) -> Duration {
        LONGEST_PASSAGE
    }

    fn frame_budget(&self, _cue_rows: usize, tokens: usize) -> usize {
        BUDGET_PER_WORD * tokens
    }
}

fn word_of(vocabulary: &Vocabulary, text: &TextInput) -> String {
    if let TextInput::Token(token) = text { vocabulary.word(*token) } else { format!("<{text:?}>") }
}

#[derive(Clone, Default)]
struct Slot {
    rows: Vec<u64>,
    /// The frames of a preamble that its next stream would continue.
    primed: usize,
    /// Its stream's place in the log.
    stream: usize,
}

struct Codec {
    limits: CodecLimits,
    vocabulary: Vocabulary,
    log: Rc<Log>,
    slots: Vec<Slot>,
}

impl Codec {
    fn chunk(
        &mut self,
        DecodeChunk { slot, prefill, first_frame, text, temperature, seed }: &DecodeChunk,
    ) -> DecodedAudio {
        let (slot, mut streams) = (&mut self.slots[*slot], self.log.fed.borrow_mut());
        let overlaid = prefill.payload.get::<Vec<String>>().cloned().unwrap_or_default();
        if *first_frame == 0 {
            assert!(overlaid.is_empty() || std::mem::take(&mut slot.primed) == overlaid.len());
            slot.rows.truncate(prefill.keys.len());
            slot.stream = streams.len();
            streams.push(overlaid.clone());
        }
        let fed = &mut streams[slot.stream];
        assert_eq!((&slot.rows, fed.len()), (&prefill.keys, overlaid.len() + first_frame));
        let mut decoded = DecodedAudio { samples: Vec::new(), frames: 0, ended: false, failed: false };
        for text in text {
            let (words, frame) = (fed.iter().position(|word| word == "<End>"), fed.len());
            decoded.ended = words.is_some_and(|words| frame >= overlaid.len() + FRAMES_PER_WORD * words)
                && fed[0] != "endless";
            decoded.failed = fed.last().is_some_and(|word| word == "nan");
            decoded.ended |= decoded.failed || *seed == CURT_SEED && frame == 5;
            if decoded.ended {
                break;
            }
            fed.push(word_of(&self.vocabulary, text));
            assert_ne!(fed[frame], "unspeakable.", "the codec was told to crash");
            let level = (hash((&slot.rows, &fed, (*temperature != Some(0.0)).then_some(seed))) % 1000) as f32
                / 1000.0;
            decoded.samples.extend(vec![
                level;
                if frame == 0 {
                    FIRST_FRAME_SAMPLES
                } else {
                    self.limits.frame_samples
                }
            ]);
            decoded.frames += 1;
        }
        decoded
    }
}

impl CodecModel for Codec {
    fn prefill(&mut self, prefills: &[PrefillChunk]) -> Result<(), Failure> {
        let rows = prefills.iter().map(|prefill| prefill.rows.len()).sum();
        assert!(prefills.len() <= self.limits.max_batch && rows <= self.limits.prefill_chunk);
        self.log.step(Kind::Prefill, prefills.len(), rows);
        for PrefillChunk { slot, prefill, rows } in prefills {
            self.slots[*slot].rows.splice(rows.start.., prefill.keys[rows.clone()].iter().copied());
        }
        Ok(())
    }

    fn prime(&mut self, PrefillChunk { slot, rows, .. }: &PrefillChunk) -> Result<(), Failure> {
        assert!((1..=self.limits.prime_frames).contains(&rows.len()));
        assert!(rows.start == 0 || rows.start == self.slots[*slot].primed);
        self.log.step(Kind::Prime, 1, rows.len());
        self.slots[*slot].primed = rows.end;
        Ok(())
    }

    fn decode(
        &mut self,
        chunks: &[DecodeChunk],
        should_yield: &dyn Fn() -> bool,
    ) -> Result<Vec<DecodedAudio>, Failure> {
        let most = if should_yield() { 1 } else { usize::MAX };
        let cut = |chunk: &DecodeChunk| DecodeChunk {
            text: chunk.text.iter().copied().take(most).collect(),
            prefill: Arc::clone(&chunk.prefill),
            ..*chunk
        };
        let chunks: Vec<_> = chunks.iter().map(cut).collect();
        let frames: Vec<_> = chunks.iter().map(|chunk| chunk.text.len()).collect();
        assert!(
            frames.len() <= self.limits.max_batch && frames.iter().sum::<usize>() <= self.limits.step_frames
        );
        assert!(frames.iter().all(|frames| (1..=self.limits.chunk_frames).contains(frames)));
        self.log.step(Kind::Speak, frames.len(), frames.iter().sum());
        self.log.chunks.borrow_mut().push(frames);
        Ok(chunks.iter().map(|chunk| self.chunk(chunk)).collect())
    }
}
