//! Stand-ins for the models. They are trivial, but their results depend on everything the actors give them.
//!
//! A spoken word is a stretch of constant level. A token is a word. The thinker keeps tokens only in its pages,
//! and each word of a reply is a hash of the whole context read back from them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::asr::{
    Admission, AsrLimits, AsrModel, AsrParams, AsrProcessor, Attempt, Decoded, Detail, PackedAudio,
    Preprocessed, Transcript,
};
use crate::end_of_turn::{EndOfTurnLimits, EndOfTurnModel, EndOfTurnProcessor};
use crate::ingest::{FRAME, VoiceDetector};
use crate::talker::{
    self, Chunk, Phrase, PhraseAudio, PhraseLimits, PhraseModel, PhraseProcessor, Phraser, PreparedPhrase,
    Rendered, TalkerPrefill, VoiceId, VoiceSettings,
};
use crate::thinker::{
    Detokenizer, GrammarMatcher, MEDIA_ROW, Message, Part, PlacedItem, SampledToken, ScheduledSequence,
    ThinkerLimits, ThinkerModel, ThinkerProcessor, Tools, is_media_row,
};
use crate::{
    Failure, Models, Payload, Processors, SPEECH_RATE, TalkerModel, TalkerProcessor, ThinkerPlacement,
    WIRE_RATE,
};

/// What can be said. A cough is voiced but has no text, a mumble needs one retry, and babble always asks for one.
pub const LEXICON: [&str; 16] = [
    "cough", "what", "time", "is", "it", "stop", "40", "mumble", "babble", "crash", "mute", "mhmm", "yes",
    "it?", "to", "nan",
];
/// The length of a word in the talker's voice.
pub const WORD_MS: u64 = 300;
pub const PHRASE_WORDS: usize = 4;
/// A row of audio that holds no word, which the thinker overlooks.
pub const BLANK_ROW: &str = "<_>";
pub const END: &str = "<end>";

pub fn level_of(word: &str) -> f32 {
    0.1 + 0.05 * LEXICON.iter().position(|known| *known == word).expect("a word of the lexicon") as f32
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub struct Loudness;

impl VoiceDetector for Loudness {
    fn speech_probability(&mut self, frame: &[f32; FRAME]) -> f32 {
        f32::from(frame[FRAME / 2].abs() > 0.05)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Admit,
    ScorePause,
    Decode,
    Think,
    Render,
    Encode,
    Prefill,
    Prime,
    Speak,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub kind: Kind,
    pub at: Instant,
    pub rows: usize,
    pub tokens: usize,
}

#[derive(Default)]
pub struct Log {
    pub steps: RefCell<Vec<Step>>,
    pub attempts: RefCell<Vec<Attempt>>,
    /// Each reply's prompt, as the thinker read it from its pages.
    pub prompts: RefCell<Vec<String>>,
    /// What each stream of the codec was fed, a word for each frame.
    pub fed: RefCell<Vec<Vec<String>>>,
    /// The frames of each stream in each of its steps.
    pub chunks: RefCell<Vec<Vec<usize>>>,
}

impl Log {
    pub fn step(&self, kind: Kind, rows: usize, tokens: usize) {
        self.steps.borrow_mut().push(Step { kind, at: Instant::now(), rows, tokens });
    }
}

/// All three stages. The recogniser and the talker take their `max_batch` from the thinker's limits.
pub fn stages(limits: ThinkerLimits, vocabulary: &Vocabulary, log: &Rc<Log>) -> (Models, Processors) {
    let processor = Arc::new(Processor { limits, vocabulary: vocabulary.clone() });
    let cache = vec![vec![u32::MAX; limits.page_tokens]; limits.pages as usize];
    let models = Models {
        asr: Some(Box::new(Recogniser {
            log: Rc::clone(log),
            encoding: Vec::new(),
            layers_left: 0,
            slots: HashMap::new(),
        })),
        end_of_turn: Some(Box::new(ByLength(Rc::clone(log)))),
        thinker: Some(Box::new(Writer {
            log: Rc::clone(log),
            vocabulary: processor.vocabulary.clone(),
            cache,
        })),
        talker: Some(TalkerModel::Phrase(Box::new(Voice(Rc::clone(log))))),
        ..Models::default()
    };
    (
        models,
        Processors {
            asr: Some(processor.clone()),
            thinker: Some(ThinkerPlacement::Local(processor.clone())),
            talker: Some(TalkerProcessor::Phrase(processor)),
            ..Processors::default()
        },
    )
}

struct Processor {
    limits: ThinkerLimits,
    vocabulary: Vocabulary,
}

impl AsrProcessor for Processor {
    fn limits(&self) -> AsrLimits {
        let (max_batch, longest) = (self.limits.max_batch, 30 * SPEECH_RATE as usize);
        AsrLimits {
            finest_detail: Detail::Text,
            translates: false,
            max_batch,
            slots: max_batch + 2,
            longest_clip_samples: longest,
            encoder_rows: longest,
        }
    }

    fn preprocess(&self, samples: &[f32], attempt: Attempt) -> Result<Preprocessed, Failure> {
        Ok(Preprocessed {
            samples: samples.to_vec(),
            features: crate::Payload::new((samples.len(), attempt)),
        })
    }

    fn encoder_rows(&self, samples: usize, _: Attempt) -> usize {
        samples
    }

    fn params(&self, _: Option<&str>, _: &str) -> Result<AsrParams, Failure> {
        Ok(AsrParams::default())
    }
}

struct Slot {
    words: Vec<&'static str>,
    decoded: usize,
    attempt: Attempt,
}

struct Recogniser {
    log: Rc<Log>,
    encoding: Vec<(usize, Slot)>,
    layers_left: usize,
    slots: HashMap<usize, Slot>,
}

pub fn words_in(clip: &[f32]) -> Vec<&'static str> {
    let word_of = |block: &[f32]| {
        LEXICON.into_iter().find(|word| {
            let level = level_of(word);
            block.iter().all(|sample| (sample - level).abs() < 0.01)
        })
    };
    let mut words: Vec<_> = clip.chunks_exact(FRAME).filter_map(word_of).collect();
    words.dedup();
    words.retain(|&word| word != "cough");
    words
}

impl AsrModel for Recogniser {
    fn admit(&mut self, audio: &PackedAudio, admissions: &[Admission]) -> Result<(), Failure> {
        self.log.step(Kind::Admit, admissions.len(), audio.clips().map(<[f32]>::len).sum());
        (self.encoding, self.layers_left) = (Vec::new(), 2);
        for (clip, &Admission { slot, attempt, ref features, .. }) in audio.clips().zip(admissions) {
            assert_eq!(features.get(), Some(&(clip.len(), attempt)));
            self.log.attempts.borrow_mut().push(attempt);
            self.slots.remove(&slot);
            self.encoding.push((slot, Slot { words: words_in(clip), decoded: 0, attempt }));
        }
        Ok(())
    }

    fn encode(&mut self) -> Result<bool, Failure> {
        self.layers_left -= 1;
        if self.layers_left == 0 {
            self.slots.extend(self.encoding.drain(..));
        }
        Ok(self.layers_left == 0)
    }

    fn decode(&mut self, slots: &[usize]) -> Result<Vec<Decoded>, Failure> {
        self.log.step(Kind::Decode, slots.len(), 0);
        let decode = |slot| {
            let Slot { words, decoded, attempt } = self.slots.get_mut(slot).expect("an encoded slot");
            *decoded += 1;
            Some(match words.get(*decoded - 1).copied() {
                Some("crash") => panic!("the recogniser was told to crash"),
                Some("mute") => return None,
                Some("nan") => Decoded::Failed(Failure::not_numbers()),
                Some("babble") => Decoded::NeedsRetry,
                Some("mumble") if *attempt == Attempt::First => Decoded::NeedsRetry,
                Some(_) => Decoded::Continuing,
                None => Decoded::Finished(Transcript {
                    text: format!(" {}", words.join(" ")),
                    ..Transcript::default()
                }),
            })
        };
        Ok(slots.iter().filter_map(decode).collect())
    }
}

#[derive(Clone, Default)]
pub struct Vocabulary(Arc<Mutex<Vec<String>>>);

impl Vocabulary {
    pub fn token(&self, word: &str) -> u32 {
        let mut words = self.0.lock().unwrap();
        words.iter().position(|known| known == word).unwrap_or_else(|| {
            words.push(word.to_owned());
            words.len() - 1
        }) as u32
    }

    pub fn word(&self, token: u32) -> String {
        self.0.lock().unwrap().get(token as usize).cloned().unwrap_or_else(|| "<unwritten>".into())
    }
}

impl Detokenizer for Vocabulary {
    fn push(&mut self, token: u32) -> String {
        let word = self.word(token);
        assert_ne!(word, "<garbled>", "the detokenizer was told to crash");
        word + " "
    }
}

impl ThinkerProcessor for Processor {
    fn limits(&self) -> ThinkerLimits {
        self.limits
    }

    fn encode(&self, messages: &[Message], tools: &Tools) -> Result<Vec<u32>, Failure> {
        let part = |part: &Part| match part {
            Part::Text(text) => format!("{text} "),
            Part::Media(media) => "<Row> ".repeat(media.rows()),
            Part::ToolCall(call) => format!("<Call> {} {} ", call.name, call.arguments),
            Part::ToolResult(result) => format!("<Result> {} ", result.output),
        };
        let message = |Message { role, parts }: &Message| {
            format!("<{role:?}> {}", parts.iter().map(part).collect::<String>())
        };
        let shown = tools.shown().iter().map(|tool| format!("<Tool> {} ", tool.name));
        let text: String = shown.chain(messages.iter().map(message)).collect();
        Ok(text
            .split_whitespace()
            .chain(["<Assistant>"])
            .map(|word| if word == "<Row>" { MEDIA_ROW } else { self.vocabulary.token(word) })
            .collect())
    }

    fn matcher(
        &self,
        messages: &[Message],
        tools: &Tools,
        _schema: Option<&str>,
    ) -> Result<Option<Box<dyn GrammarMatcher>>, Failure> {
        super::simulated_matcher::matcher(&self.vocabulary, messages, tools)
    }

    fn is_eos(&self, token: u32) -> bool {
        self.vocabulary.word(token) == END
    }

    fn detokenizer(&self) -> Box<dyn Detokenizer> {
        Box::new(self.vocabulary.clone())
    }
}

/// A reply has as many words as a number in its question asks for, or else eight.
fn next_word(context: &[String], random: u32) -> Option<String> {
    let opening = context.iter().rposition(|word| word == "<Assistant>").expect("the opening of a reply");
    let question = context[..opening].rsplit(|word| word == "<User>").next().unwrap_or_default();
    let asks = |wanted| question.iter().any(|word| word == wanted);
    let written = context.len() - opening - 1;
    assert!(!asks("crash"), "the thinker was told to crash");
    Some(match question.iter().find_map(|word| word.parse().ok()).unwrap_or(8) {
        _ if asks("mute") => return None,
        _ if asks("nan") && written == 2 => "<NaN>".into(),
        _ if asks("garble") => "<garbled>".into(),
        _ if asks("unspeakable") => "unspeakable.".into(),
        _ if asks("quiz") && written == 7 => "ready?".into(),
        _ if asks("curtly") && written == 0 => "No.".into(),
        length if written >= length => END.into(),
        _ => format!(
            "w{}{}",
            10 + hash((context, random)) % 90,
            if (written + 1).is_multiple_of(PHRASE_WORDS) { "." } else { "" }
        ),
    })
}

/// The greedy reply to a prompt, worked out with no actors and no pages.
pub fn reply_to(prompt: &str) -> String {
    let (mut context, mut reply): (Vec<_>, _) =
        (prompt.split_whitespace().map(String::from).collect(), String::new());
    while let Some(word) = next_word(&context, 0).filter(|word| word != END) {
        reply += &format!("{word} ");
        context.push(word);
    }
    reply
}

struct Writer {
    log: Rc<Log>,
    vocabulary: Vocabulary,
    cache: Vec<Vec<u32>>,
}

impl Writer {
    fn cell(&mut self, sequence: &ScheduledSequence, position: usize) -> &mut u32 {
        let page_tokens = self.cache[0].len();
        &mut self.cache[sequence.pages[position / page_tokens] as usize - 1][position % page_tokens]
    }
}

impl ThinkerModel for Writer {
    fn step(&mut self, batch: &[ScheduledSequence]) -> Result<Vec<Option<SampledToken>>, Failure> {
        self.log.step(Kind::Think, batch.len(), batch.iter().map(|sequence| sequence.tokens.len()).sum());
        // All rows write before any reads, as in a real layer, so two rows on one page spoil each other.
        for sequence in batch {
            for (position, &token) in (sequence.start..).zip(&sequence.tokens) {
                let row =
                    is_media_row(token).then(|| super::simulated_omni::word_at(&sequence.media, position));
                *self.cell(sequence, position) = row.map_or(token, |word| self.vocabulary.token(&word));
            }
        }
        let choose = |sequence: &ScheduledSequence| {
            let choice = sequence.choice.as_ref()?;
            let tokens: Vec<_> = (0..sequence.start + sequence.tokens.len())
                .map(|position| *self.cell(sequence, position))
                .collect();
            let context: Vec<_> = tokens
                .into_iter()
                .map(|token| self.vocabulary.word(token))
                .filter(|word| word != BLANK_ROW)
                .collect();
            if context.last().is_some_and(|last| last == "<Assistant>") {
                self.log.prompts.borrow_mut().push(context.join(" "));
            }
            if let Some(allowed) = &choice.allowed {
                return (0..).find(|&token| allowed[token as usize / 32] >> (token % 32) & 1 == 1);
            }
            let random = if choice.sampling.temperature > 0.0 { choice.uniform.to_bits() } else { 0 };
            Some(self.vocabulary.token(&next_word(&context, random)?))
        };
        let chosen: Vec<_> = batch.iter().filter_map(choose).collect();
        let is_a_number = |&token: &u32| self.vocabulary.word(token) != "<NaN>";
        Ok(chosen
            .into_iter()
            .map(|token| Some(token).filter(is_a_number).map(|id| SampledToken { id, log_probability: 0.0 }))
            .collect())
    }

    fn talker_prefill(
        &mut self,
        prompt: &[u32],
        _: &[PlacedItem],
        pages: &[u32],
    ) -> Result<Option<TalkerPrefill>, Failure> {
        let cached = pages.iter().flat_map(|&page| &self.cache[page as usize - 1]).take(prompt.len());
        let words: Vec<_> = cached.map(|&token| self.vocabulary.word(token)).collect();
        assert!(!words.iter().any(|word| word == "unprefillable"), "the talker prefill was told to crash");
        let prefill = TalkerPrefill { keys: words.iter().map(hash).collect(), payload: Payload::new(()) };
        // With this word it is a thinker from another model, whose plain text the talker reads.
        Ok(Some(prefill).filter(|_| !words.iter().any(|word| word == "cascade")))
    }
}

/// Ten milliseconds.
const FRAME_SAMPLES: usize = WIRE_RATE as usize / 100;

impl PhraseProcessor for Processor {
    fn voices(&self) -> &[talker::Voice] {
        static ONLY: [talker::Voice; 1] =
            [talker::Voice { name: String::new(), nicknames: Vec::new(), language: String::new() }];
        &ONLY
    }

    fn limits(&self, _: VoiceId) -> PhraseLimits {
        let max_batch = self.limits.max_batch;
        PhraseLimits {
            max_batch,
            sample_rate: WIRE_RATE,
            frame_samples: FRAME_SAMPLES,
            step_frames: 400,
            head_start: Duration::ZERO,
        }
    }

    fn phraser(&self, _: &VoiceSettings) -> Box<dyn Phraser> {
        Box::new(Sentences(String::new()))
    }

    fn prepare(&self, spoken: &str, voice: &VoiceSettings, seed: u64) -> Result<PreparedPhrase, Failure> {
        let frames = spoken.split_whitespace().count() * WORD_MS as usize / 10;
        let frames = if spoken.contains("endless") { usize::MAX } else { frames };
        if spoken.contains("whole") {
            return Ok(PreparedPhrase { frames, payload: Payload::new(StepsLeft(AtomicUsize::new(2))) });
        }
        let notes =
            (!spoken.contains("unspeakable")).then(|| hash((spoken, (!voice.repeatable).then_some(seed))));
        Ok(PreparedPhrase { frames, payload: Payload::new(notes) })
    }
}

/// The payload of a phrase that says "whole", which is rendered so. It ends in a pause as long as a word.
struct StepsLeft(AtomicUsize);

struct Sentences(String);

impl Sentences {
    fn cut(&mut self, end: usize) -> Phrase {
        let written: String = self.0.drain(..end).collect();
        Phrase { spoken: written.trim().to_owned(), written }
    }
}

impl Phraser for Sentences {
    fn push(&mut self, text: &str) -> Vec<Phrase> {
        self.0 += text;
        std::iter::from_fn(|| self.0.find(". ").map(|stop| self.cut(stop + 2))).collect()
    }

    fn hurry(&mut self) -> Vec<Phrase> {
        self.finish()
    }

    fn finish(&mut self) -> Vec<Phrase> {
        (!self.0.is_empty()).then(|| self.cut(self.0.len())).into_iter().collect()
    }
}

struct Voice(Rc<Log>);

impl PhraseModel for Voice {
    fn render(&mut self, chunks: &[Chunk]) -> Result<Vec<Rendered>, Failure> {
        self.0.step(Kind::Render, chunks.len(), chunks.iter().map(|chunk| chunk.frames.len()).sum());
        let render = |Chunk { phrase, frames }: &Chunk| {
            if let Some(StepsLeft(steps)) = phrase.payload.get() {
                if steps.fetch_sub(1, Ordering::Relaxed) > 0 {
                    return Rendered::Unfinished;
                }
                let (word, speech) = (WORD_MS as usize / 10 * FRAME_SAMPLES, phrase.frames * FRAME_SAMPLES);
                let word_ends = (word..=speech).step_by(word).collect();
                return Rendered::Phrase(PhraseAudio { samples: vec![0.5; speech + word], word_ends });
            }
            let notes = phrase.payload.get::<Option<u64>>().unwrap().expect("the talker was told to crash");
            let frame = |frame| [(hash((notes, frame)) % 1000) as f32 / 1000.0; FRAME_SAMPLES];
            Rendered::Chunk(frames.clone().map(frame).collect::<Vec<_>>().into_flattened())
        };
        Ok(chunks.iter().map(render).collect())
    }
}

/// An end-of-turn model that takes a turn of under half a second for unfinished.
struct ByLength(Rc<Log>);

/// Its features are the samples.
pub struct Unprocessed;

impl EndOfTurnProcessor for Unprocessed {
    fn limits(&self) -> EndOfTurnLimits {
        EndOfTurnLimits { max_batch: 4 }
    }

    fn preprocess(&self, samples: &[f32]) -> Result<Vec<f32>, Failure> {
        Ok(samples.to_vec())
    }
}

impl EndOfTurnModel for ByLength {
    fn score(&mut self, clips: &[&[f32]]) -> Result<Vec<f32>, Failure> {
        self.0.step(Kind::ScorePause, clips.len(), clips.len());
        Ok(clips.iter().map(|clip| f32::from(2 * clip.len() >= SPEECH_RATE as usize)).collect())
    }
}
