//! A small Qwen3-Omni, whose seeded weights transformers has run too: see tests/reference/make_omni.py.

mod invariants;
mod parity;
mod plan;

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use antiphon_actors::SPEECH_RATE;
use antiphon_actors::encoder::{EncoderModel, Media, Raw};
use antiphon_actors::talker::{
    CodecModel, CodecProcessor, DecodeChunk, PrefillChunk, Speaker, TalkerPrefill, TextInput, VoiceId,
    VoiceSettings,
};
use antiphon_actors::thinker::{
    Message, Part, PlacedItem, Role, Sampling, SamplingInput, ScheduledSequence, ThinkerModel,
    ThinkerProcessor, Tools, is_media_row,
};
use antiphon_kernels::cpu::Cpu;
use antiphon_kernels::{Position, Precision};
use serde::Deserialize;
use serde_json::Value;

use super::*;
use crate::budget::budget;
use crate::family::Stage;
use crate::registry::families::qwen3::codec::{self, CodecTalker};
use crate::registry::families::qwen3::testing::{Waveform, furthest};
use crate::testing::{Logits, padded_cpu, reference, reference_path, seeded_model};

/// What f32 may lose. Every choice in the reference leads by more than this.
const TOLERANCE: f32 = 1e-4;

static EXPECTED: LazyLock<Expected> = LazyLock::new(|| reference("omni/expected.json"));

#[derive(Deserialize)]
struct Expected {
    cases: Vec<Case>,
    clips: Vec<Value>,
    image: Value,
    two_frames: Value,
    resized: Vec<Value>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    voice: String,
    messages: Vec<Value>,
    prompt: Vec<u32>,
    positions: Option<Vec<Position>>,
    logits: Logits,
    reply: Vec<u32>,
    talker_positions: Option<Vec<Position>>,
    codes: Vec<Vec<u32>>,
    ends_itself: bool,
    waveform: Waveform,
}

struct OmniModel<B: Backend> {
    encoders: (Option<Encoders<B>>, multimodal::Processor),
    thinker: (Thinker<B>, llm::Processor),
    talker: Option<(CodecTalker<B>, codec::Processor)>,
}

/// Both stages on one backend. The talker is loaded only if it is the configured one.
fn load<B: Backend>(backend: &Rc<B>, model: &Pretrained, config: &Config) -> Result<OmniModel<B>> {
    let (budget, text_embedding) = (&budget(&**backend, config), &OnceCell::new());
    let request = |stage| LoadRequest { backend, stage, model, config, budget, text_embedding };
    let talker = config.has_own_talker().then(|| talker::load(&request(Stage::Talker))).transpose()?;
    let ThinkerParts { encoders, thinker } = load_thinker(&request(Stage::Thinker))?;
    Ok(OmniModel { encoders, thinker, talker })
}

fn case(name: &str) -> &'static Case {
    EXPECTED.cases.iter().find(|case| case.name == name).unwrap()
}

fn read_raw(file: &Value) -> Raw {
    let path = reference_path("omni").join(file.as_str().unwrap());
    if path.extension().unwrap() == "wav" {
        return Raw::Audio(antiphon_audio::decode(std::fs::read(path).unwrap(), SPEECH_RATE, 60).unwrap());
    }
    let image = image::open(path).unwrap().into_rgb8();
    Raw::Image { width: image.width() as usize, height: image.height() as usize, rgb: image.into_raw() }
}

/// It pads to buckets with NaN and checks every replay.
fn small_model(settings: &str, edit: impl FnOnce(&mut Value)) -> OmniModel<Cpu> {
    let folder = tempfile::tempdir().unwrap();
    for entry in std::fs::read_dir(reference_path("omni")).unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let mut config: Value = reference("omni/config.json");
    edit(&mut config);
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let settings = Config::layered("qwen3-omni", &format!("max_sessions = 1\n{settings}")).unwrap();
    let pretrained = seeded_model(folder.path());
    load(&padded_cpu(Precision::F32), &pretrained, &settings).unwrap()
}

fn usual_model(max_batch: usize) -> OmniModel<Cpu> {
    let thinker = "[thinker]\nprefill_chunk = 300\ncache_tokens = 4096\nimage_pixels = 65536";
    small_model(&format!("max_batch = {max_batch}\n{thinker}"), |_| ())
}

/// A conversation on its way through the thinker.
struct Prompt {
    tokens: Vec<u32>,
    media: Arc<[PlacedItem]>,
    pages: Vec<u32>,
}

impl Prompt {
    fn run(&self, indices: Range<usize>) -> ScheduledSequence {
        let choice = SamplingInput {
            sampling: Sampling::default(),
            uniform: 0.0,
            penalties: Vec::new(),
            allowed: None,
        };
        ScheduledSequence {
            tokens: self.tokens[indices.clone()].to_vec(),
            start: indices.start,
            pages: self.pages.clone(),
            media: Arc::clone(&self.media),
            choice: (indices.end == self.tokens.len()).then_some(choice),
        }
    }
}

impl OmniModel<Cpu> {
    /// Renders a case, with its media not yet encoded. Each `caller` has pages of its own.
    fn render(&self, case: &Case, caller: u32) -> Prompt {
        let mut all_media = Vec::new();
        let mut part = |part: &Value| match part["type"].as_str().unwrap() {
            "text" => Part::Text(part["text"].as_str().unwrap().into()),
            kind => {
                let media = Media::new(read_raw(&part[kind]));
                media.preprocess(&self.encoders.1).unwrap();
                all_media.push(Arc::clone(&media));
                Part::Media(media)
            }
        };
        let message = |message: &Value| {
            let roles = [("system", Role::System), ("user", Role::User), ("assistant", Role::Assistant)];
            let role = roles.into_iter().find(|(name, _)| message["role"] == *name).unwrap().1;
            match &message["content"] {
                Value::Array(parts) => Message { role, parts: parts.iter().map(&mut part).collect() },
                text => Message::text(role, text.as_str().unwrap()),
            }
        };
        let messages: Vec<_> = case.messages.iter().map(message).collect();
        let tokens = self.thinker.1.encode(&messages, &Tools::default()).unwrap();
        let mut indices = (0..tokens.len()).filter(|&index| is_media_row(tokens[index]));
        let placed = all_media.iter().flat_map(|media| media.items()).map(|item| {
            let start = indices.by_ref().take(item.rows).min().unwrap();
            PlacedItem { start, item: Arc::clone(item) }
        });
        Prompt { media: placed.collect(), pages: (1 + 20 * caller..).take(20).collect(), tokens }
    }

    fn prepare(&mut self, case: &Case, caller: u32) -> Prompt {
        let prompt = self.render(case, caller);
        for PlacedItem { item, .. } in prompt.media.iter() {
            item.set_embedding(self.encoders.0.as_mut().unwrap().encode(&[item]).unwrap().remove(0));
        }
        prompt
    }

    /// Prefills from `start` on in chunks, and returns the last logits.
    fn prefill(&mut self, prompt: &Prompt, start: usize, chunk: usize) -> Vec<f32> {
        for first in (start..prompt.tokens.len()).step_by(chunk) {
            self.thinker.0.step(&[prompt.run(first..prompt.tokens.len().min(first + chunk))]).unwrap();
        }
        self.thinker.0.llm.decoder.logits(1)
    }

    /// Runs the talker prefill of a prefilled prompt into `slot`, in uneven chunks.
    fn open(&mut self, case: &Case, prompt: &Prompt, slot: usize) -> Arc<TalkerPrefill> {
        let prefill = self.thinker.0.talker_prefill(&prompt.tokens, &prompt.media, &prompt.pages).unwrap();
        let (codec, processor) = self.talker.as_mut().unwrap();
        let voice = processor.voices().iter().position(|voice| voice.name == case.voice).unwrap();
        let voice = Speaker::Loaded(VoiceId(voice));
        let prefill = Arc::new(
            processor.open(prefill.as_ref(), &VoiceSettings { voice, ..VoiceSettings::default() }).unwrap(),
        );
        for first in (0..prefill.keys.len()).step_by(37) {
            codec
                .prefill(&[PrefillChunk {
                    slot,
                    prefill: Arc::clone(&prefill),
                    rows: first..prefill.keys.len().min(first + 37),
                }])
                .unwrap();
        }
        prefill
    }

    /// Greedy speech for the cases together, in chunks of changing lengths: each one's codes and samples.
    fn speak(&mut self, cases: &[(&Case, Arc<TalkerPrefill>)]) -> Vec<(Vec<u32>, Vec<f32>)> {
        let (codec, processor) = self.talker.as_mut().unwrap();
        let mut spoken = vec![(Vec::new(), Vec::new()); cases.len()];
        let mut budgets: Vec<_> = cases
            .iter()
            .map(|(case, prefill)| processor.frame_budget(prefill.keys.len(), case.reply.len()))
            .collect();
        for step in 0.. {
            let chunk = |(slot, (case, prefill)): (usize, &(&Case, Arc<TalkerPrefill>))| {
                let first_frame = spoken[slot].0.len() / 16;
                let text = case.reply.iter().map(|&token| TextInput::Token(token)).chain([TextInput::End]);
                let text =
                    text.chain(std::iter::repeat(TextInput::Pad)).take(budgets[slot]).skip(first_frame);
                let text: Vec<_> = text.take(1 + (step + slot) % 4).collect();
                (!text.is_empty()).then(|| DecodeChunk {
                    slot,
                    prefill: Arc::clone(prefill),
                    first_frame,
                    text,
                    temperature: Some(0.0),
                    seed: 0,
                })
            };
            let chunks: Vec<_> = cases.iter().enumerate().filter_map(chunk).collect();
            if chunks.is_empty() {
                break;
            }
            let codes = codec.sample_codes(&chunks, &|| false).unwrap();
            for ((chunk, audio), codes) in
                chunks.iter().zip(codec.vocode(&chunks, &codes).unwrap()).zip(codes)
            {
                budgets[chunk.slot] *= usize::from(!audio.ended);
                spoken[chunk.slot].0.extend(codes);
                spoken[chunk.slot].1.extend(audio.samples);
            }
        }
        spoken
    }
}

impl Case {
    fn assert_spoken(&self, (codes, samples): &(Vec<u32>, Vec<f32>)) {
        assert!(*codes == self.codes.concat(), "{}: other codes", self.name);
        self.waveform.assert_matches(samples, TOLERANCE, &self.name);
    }
}
