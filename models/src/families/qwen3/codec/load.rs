//! Builds a codec talker's model and processor from a family's configs and checkpoints.

use std::rc::Rc;

use antiphon_actors::WIRE_RATE;
use antiphon_actors::talker::CodecLimits;
use antiphon_config::Config;
use antiphon_kernels::{Activation, Backend, DeviceKind, Linear, SamplingParams, Storage, TokenMask};
use anyhow::Result;

use super::frames::{FrameDecoder, TalkerWeights};
use super::predictor::PredictorWeights;
use super::{
    CodecConfig, CodecTalker, Processor, SamplingRules, SpecialTokens, TalkerSpec, Vocoder, VocoderConfig,
};
use crate::budget::budget;
use crate::loading::checkpoint::{Bias, Checkpoint};
use crate::nn::block::Mlp;
use crate::registry::families::llm::{Architecture, BlockVariant};
use crate::tokenizer::vocabulary::Vocabulary;

/// A stream's step is at most 320 ms of speech.
const CHUNK_FRAMES: usize = 4;
/// A step of priming takes at most this much of a cloned voice's sample. Each slot's window must have room for it.
const PRIME_FRAMES: usize = 16;
/// Slots beyond one for each session, so that REST requests are never shut out.
const SPARE_SLOTS: usize = 2;

pub struct Parts<'a, B: Backend> {
    pub spec: TalkerSpec,
    pub vocabulary: Vocabulary,
    pub special_tokens: SpecialTokens,
    pub codes: &'a CodecConfig,
    pub talker: &'a Architecture,
    pub text_embedding: Rc<Linear<B>>,
    /// The widths of that embedding and of its projection's hidden layer.
    pub text_widths: [usize; 2],
    /// Whether the talker prefill may hold a thinker's hidden states.
    pub takes_states: bool,
    /// The sampling parameters of a frame's first code, and those of the other codes.
    pub sampling: [SamplingParams<'static>; 2],
    /// The end code is masked until a stream has this many frames.
    pub min_frames: usize,
    /// The vocoder's config, its checkpoint, and the prefix of its tensors.
    pub vocoder: (&'a VocoderConfig, &'a Checkpoint<'a, B>, &'a str),
}

pub fn load<B: Backend>(
    backend: &Rc<B>,
    checkpoint: &Checkpoint<B>,
    parts: Parts<B>,
    settings: &Config,
) -> Result<(CodecTalker<B>, Processor)> {
    let (weights, predictor) = (talker_weights(checkpoint, &parts)?, predictor_weights(checkpoint, &parts)?);
    let Parts { spec, vocabulary, special_tokens, codes, sampling, min_frames, .. } = parts;
    let greedy = |params| SamplingParams { temperature: 0.0, ..params };
    let [first_code, other_codes] = if settings.talker.greedy { sampling.map(greedy) } else { sampling };
    let (vocoder, vocoder_checkpoint, vocoder_name) = parts.vocoder;
    let is_gpu = backend.kind() == DeviceKind::Gpu;
    // A CPU could not keep more streams going than one batch holds, and a slot is hundreds of megabytes.
    let sessions = if is_gpu { settings.max_sessions } else { settings.max_sessions.min(settings.max_batch) };
    let step_frames = settings.max_batch * CHUNK_FRAMES;
    let limits = CodecLimits {
        max_batch: settings.max_batch,
        slots: settings.talker.slots.unwrap_or(sessions + SPARE_SLOTS),
        prefill_chunk: budget(&**backend, settings).prefill_chunk,
        step_frames,
        chunk_frames: CHUNK_FRAMES,
        prime_frames: if spec.cloning.is_some() { PRIME_FRAMES.min(step_frames) } else { 0 },
        sample_rate: WIRE_RATE,
        frame_samples: vocoder.frame_samples(),
    };
    let end_code = codes.codec_eos_token_id;
    let audio_codes_or = |end: bool| {
        TokenMask::new(weights.vocabulary, |code| {
            if code == end_code { end } else { (code as usize) < predictor.vocabulary }
        })
    };
    let rules = SamplingRules {
        first_code,
        other_codes,
        min_frames,
        allowed: [audio_codes_or(false), audio_codes_or(!settings.random_weights)],
        start_code: codes.codec_bos_id,
        end_code,
        special_tokens,
    };
    let processor =
        Processor::new(limits, spec, vocabulary, (special_tokens, codes), settings.random_weights)?;
    let frames = FrameDecoder::new(&**backend, weights, predictor, limits, processor.slot_rows())?;
    let exact = if settings.cuda.bf16_vocoder { Rc::clone(backend) } else { backend.exact()? };
    let vocoder = Vocoder::load(&vocoder_checkpoint.on(&exact), vocoder_name, vocoder, limits)?;
    Ok((CodecTalker::new([Rc::clone(backend), exact], frames, vocoder, rules), processor))
}

fn talker_weights<B: Backend>(checkpoint: &Checkpoint<B>, parts: &Parts<B>) -> Result<TalkerWeights<B>> {
    let (config, [text_width, inner]) = (parts.talker, parts.text_widths);
    let (stack, vocabulary) = (
        config.stack(checkpoint, "talker.model", BlockVariant::Qwen3, Storage::Sensitive)?,
        config.vocab_size,
    );
    let table = |layer| checkpoint.linear(layer, vocabulary, config.hidden_size, Storage::Compact);
    let projection = |name: &str| {
        let layers = [1, 2].map(|number| format!("talker.{name}_projection.linear_fc{number}"));
        Mlp::load(checkpoint, layers, [text_width, inner, config.hidden_size], Activation::Silu)
    };
    Ok(TalkerWeights {
        dimensions: stack.dimensions,
        vocabulary,
        text_embedding: Rc::clone(&parts.text_embedding),
        text_projection: projection("text")?,
        state_projection: parts.takes_states.then(|| projection("hidden")).transpose()?,
        takes_clones: parts.spec.cloning.is_some(),
        embedding: table("talker.model.codec_embedding")?.weight,
        blocks: stack.blocks,
        norm: stack.norm,
        head: table("talker.codec_head")?,
    })
}

fn predictor_weights<B: Backend>(
    checkpoint: &Checkpoint<B>,
    parts: &Parts<B>,
) -> Result<PredictorWeights<B>> {
    let (config, inputs) = (&parts.codes.code_predictor_config, parts.talker.hidden_size);
    let (name, width) = (|part: &str| format!("talker.code_predictor.{part}"), config.hidden_size);
    // Quantising it would save little memory, and its codes are the detail of the voice.
    let stack = config.stack(checkpoint, &name("model"), BlockVariant::Qwen3, Storage::Compact)?;
    let tables = |part: &str, width| -> Result<Vec<Linear<B>>> {
        let names = (0..parts.codes.num_code_groups - 1).map(|index| name(&format!("{part}.{index}")));
        names.map(|name| checkpoint.linear(&name, config.vocab_size, width, Storage::Compact)).collect()
    };
    let projection = || {
        checkpoint.fused(
            &[(name("small_to_mtp_projection"), width)],
            inputs,
            Storage::Compact,
            Bias::Required,
        )
    };
    Ok(PredictorWeights {
        dimensions: stack.dimensions,
        vocabulary: config.vocab_size,
        inputs,
        projection: (inputs != width).then(projection).transpose()?,
        embeddings: tables("model.codec_embedding", inputs)?.into_iter().map(|table| table.weight).collect(),
        blocks: stack.blocks,
        norm: stack.norm,
        heads: tables("lm_head", width)?,
    })
}
