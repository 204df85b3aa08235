//! What is particular to Qwen3-Omni's talker.

use std::rc::Rc;

use antiphon_config::Config;
use antiphon_kernels::{Backend, Linear, SamplingParams};
use anyhow::Result;

use super::config::{Generation, TalkerConfig};
use crate::loading::checkpoint::Checkpoint;
use crate::reading::pronunciations;
use crate::registry::families::qwen3::codec::{
    self, CodecTalker, Processor, SpecialTokens, TalkerSpec, VocoderConfig,
};
use crate::tokenizer::vocabulary::Vocabulary;

/// The reference implementation's sampling parameters for the code predictor, which no config holds.
const OTHER_CODES: SamplingParams =
    SamplingParams { temperature: 1.0, top_k: 50, top_p: 0.8, ..SamplingParams::GREEDY };
/// What a slot keeps for speech, however long the conversation: 82 s.
const RESERVED_FRAMES: usize = 1024;

pub struct Parts<'a, B: Backend> {
    pub talker: &'a TalkerConfig,
    pub vocoder: &'a VocoderConfig,
    pub generation: Generation,
    pub special_tokens: SpecialTokens,
    pub vocabulary: Vocabulary,
    pub text_embedding: Rc<Linear<B>>,
    pub text_width: usize,
    pub context: usize,
}

pub fn load<B: Backend>(
    backend: &Rc<B>,
    checkpoint: &Checkpoint<B>,
    parts: Parts<B>,
    settings: &Config,
) -> Result<(CodecTalker<B>, Processor)> {
    let Parts {
        talker,
        vocoder,
        generation,
        special_tokens,
        vocabulary,
        text_embedding,
        text_width,
        context,
    } = parts;
    let spec = TalkerSpec {
        name: "Qwen3-Omni",
        default_voice: "ethan",
        instructions: "Read this aloud.".into(),
        pronunciations: pronunciations(&settings.talker)?,
        slot_rows: context.max(2 * RESERVED_FRAMES),
        reserved_frames: RESERVED_FRAMES,
        max_frames: generation.talker_max_new_tokens,
        ..TalkerSpec::default()
    };
    let first_code = SamplingParams {
        repetition_penalty: generation.talker_repetition_penalty,
        temperature: generation.talker_temperature,
        top_k: generation.talker_top_k,
        top_p: generation.talker_top_p,
        ..SamplingParams::GREEDY
    };
    let parts = codec::Parts {
        spec,
        vocabulary,
        special_tokens,
        codes: &talker.codes,
        talker: &talker.text_config,
        text_embedding,
        text_widths: [text_width, talker.text_config.intermediate_size],
        takes_states: true,
        sampling: [first_code, OTHER_CODES],
        min_frames: 0,
        vocoder: (vocoder, checkpoint, "code2wav"),
    };
    codec::load(backend, checkpoint, parts, settings)
}
