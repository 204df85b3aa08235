//! What is particular to Qwen3-Omni's talker.

use antiphon_kernels::{Backend, SamplingParams};
use anyhow::Result;

use super::config::{Generation, OmniConfig};
use super::text_embedding;
use crate::family::LoadRequest;
use crate::loading::checkpoint::Checkpoint;
use crate::reading::pronunciations;
use crate::registry::families::llm::chat_ml_stand_in;
use crate::registry::families::qwen3::codec::{self, CodecTalker, Processor, TalkerSpec};
use crate::tokenizer::vocabulary::Vocabulary;

pub const TEXT_EMBEDDING: &str = "thinker.model.embed_tokens.weight";
/// The reference implementation's sampling parameters for the code predictor, which no config holds.
const OTHER_CODES: SamplingParams =
    SamplingParams { temperature: 1.0, top_k: 50, top_p: 0.8, ..SamplingParams::GREEDY };
/// What a slot keeps for speech, however long the conversation: 82 s.
const RESERVED_FRAMES: usize = 1024;

pub fn load<B: Backend>(request: &LoadRequest<B>) -> Result<(CodecTalker<B>, Processor)> {
    let LoadRequest { backend, model: pretrained, config: settings, .. } = *request;
    let config: OmniConfig = pretrained.config()?;
    config.check()?;
    let ((talker, vocoder), thinker) = (config.speech()?, &config.thinker_config.text_config);
    // The thinker's too, since these weights come before its own.
    pretrained.small_files()?;
    let generation: Generation =
        pretrained.source.optional_json("generation_config.json")?.unwrap_or_default();
    let vocabulary = Vocabulary::load(pretrained, chat_ml_stand_in)?;
    let context = settings.thinker.context.min(thinker.longest_context());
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
    let wanted = |name: &str| !name.starts_with("thinker.") || name == TEXT_EMBEDDING;
    let checkpoint = &Checkpoint::open_part(&**backend, &pretrained.source, "", wanted)?;
    let parts = codec::Parts {
        spec,
        vocabulary,
        special_tokens: config.tokens.special_tokens,
        codes: &talker.codes,
        talker: &talker.text_config,
        text_embedding: text_embedding(request, &config, checkpoint)?,
        text_widths: [thinker.hidden_size, talker.text_config.intermediate_size],
        takes_states: true,
        sampling: [first_code, OTHER_CODES],
        min_frames: 0,
        vocoder: (vocoder, checkpoint, "code2wav"),
    };
    codec::load(backend, checkpoint, parts, settings)
}
