//! A language model's processor: its tokenizer, its chat template and its grammar compiler.

use std::sync::Arc;

use antiphon_actors::thinker::{
    Detokenizer, GrammarMatcher, MEDIA_ROW, Message, Part, Sampling, ThinkerLimits, ThinkerModel,
    ThinkerProcessor, ToolChoice, Tools,
};
use antiphon_actors::{Budget, Failure, ThinkerPlacement};
use antiphon_config::Config;
use antiphon_kernels::PAGE_TOKENS;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::architecture::Architecture;
use super::guided::{self, GrammarCompiler};
use super::messages::{AUDIO_MARKUP, IMAGE_MARKUP};
use super::stand_in::chat_ml_stand_in;
use super::template::Template;
use crate::error::internal;
use crate::family::LoadedStages;
use crate::loading::pretrained::Pretrained;
use crate::tokenizer;
use crate::tokenizer::vocabulary::Vocabulary;

/// Random weights never end a reply. This is a sentence or two.
const RANDOM_REPLY_TOKENS: usize = 32;

pub struct Processor {
    /// `limits.pages` is known only once the model is loaded.
    pub limits: ThinkerLimits,
    pub vocabulary: Vocabulary,
    template: Template,
    end_tokens: Vec<u32>,
    /// The placeholder tokens. Each stands for all the rows of one recording or image.
    media_tokens: Vec<u32>,
    is_random: bool,
    /// A tokenizer that grammars cannot read still serves plain replies.
    grammars: Result<GrammarCompiler>,
    /// The defaults for the sampling parameters that a request does not set.
    sampling: Sampling,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Generation {
    do_sample: bool,
    temperature: Option<f32>,
    top_k: Option<u32>,
    top_p: Option<f32>,
    repetition_penalty: Option<f32>,
}

impl Processor {
    pub fn load(
        pretrained: &Pretrained,
        architecture: &Architecture,
        settings: &Config,
        budget: &Budget,
    ) -> Result<Self> {
        let (config, tokenizer) = (&settings.thinker, tokenizer::file::load(pretrained, chat_ml_stand_in)?);
        let (vocabulary, template) =
            (Vocabulary::new(tokenizer.clone())?, Template::load(&pretrained.source)?);
        let generation: Generation = pretrained.generation_config()?;
        let mut end_tokens = pretrained.end_tokens()?;
        end_tokens.extend(template.end_token().and_then(|token| vocabulary.id(token)));
        ensure!(!end_tokens.is_empty(), "the model names no token that ends a reply");
        let own_temperature = if generation.do_sample { generation.temperature.unwrap_or(1.0) } else { 0.0 };
        let sampling = Sampling {
            temperature: config.temperature.unwrap_or(own_temperature),
            top_k: generation.top_k.unwrap_or(0),
            top_p: generation.top_p.unwrap_or(1.0),
            repetition_penalty: generation.repetition_penalty.unwrap_or(1.0),
            ..Sampling::default()
        };

        let limits = ThinkerLimits {
            max_batch: settings.max_batch,
            prefill_chunk: budget.prefill_chunk,
            context: config.context.min(architecture.longest_context()),
            page_tokens: PAGE_TOKENS,
            pages: 0,
            default_max_tokens: pretrained.source.is_random().then_some(RANDOM_REPLY_TOKENS),
        };
        let grammars =
            GrammarCompiler::new(&tokenizer, architecture.vocab_size, &end_tokens, template.format());
        let (media_tokens, is_random) = (Vec::new(), pretrained.source.is_random());
        Ok(Self { limits, vocabulary, template, end_tokens, media_tokens, is_random, grammars, sampling })
    }

    /// Makes this processor and its `model` the server's thinker.
    pub fn install(self, model: Box<dyn ThinkerModel>, loaded: &mut LoadedStages) {
        loaded.models.thinker = Some(model);
        loaded.sampling = self.sampling;
        loaded.processors.thinker = Some(ThinkerPlacement::Local(Arc::new(self)));
    }

    pub fn with_images(self) -> Result<Self> {
        self.with_media(IMAGE_MARKUP)
    }

    pub fn with_audio(self) -> Result<Self> {
        self.with_media(AUDIO_MARKUP)
    }

    fn with_media(mut self, [_, token, _]: [&str; 3]) -> Result<Self> {
        let id = self.vocabulary.id(token).with_context(|| format!("the tokenizer has no {token}"))?;
        self.media_tokens.push(id);
        self.template.take_media();
        Ok(self)
    }

    /// Expands the placeholder token of each recording or image to one token for each of its rows.
    fn expand(&self, tokens: Vec<u32>, messages: &[Message]) -> Vec<u32> {
        let parts = messages.iter().flat_map(|message| &message.parts);
        let mut rows =
            parts.filter_map(|part| if let Part::Media(media) = part { Some(media.rows()) } else { None });
        let repeated = |token| match self.media_tokens.contains(&token) {
            true => std::iter::repeat_n(MEDIA_ROW, rows.next().unwrap_or(0)),
            false => std::iter::repeat_n(token, 1),
        };
        tokens.into_iter().flat_map(repeated).collect()
    }
}

impl ThinkerProcessor for Processor {
    fn limits(&self) -> ThinkerLimits {
        self.limits
    }

    fn encode(&self, messages: &[Message], tools: &Tools) -> Result<Vec<u32>, Failure> {
        let refused =
            |error| Failure::Invalid(format!("the model's chat template refuses these messages: {error}"));
        let text = self.template.render(messages, tools, &self.vocabulary).map_err(refused)?;
        Ok(self.expand(self.vocabulary.encode(&text).map_err(internal)?, messages))
    }

    fn matcher(
        &self,
        messages: &[Message],
        tools: &Tools,
        schema: Option<&str>,
    ) -> Result<Option<Box<dyn GrammarMatcher>>, Failure> {
        if !guided::is_needed(messages, tools, schema) {
            return Ok(None);
        }
        let grammars = self.grammars.as_ref().map_err(|cause| {
            Failure::Invalid(format!("this model's tokenizer does not allow tools or schemas: {cause}"))
        })?;
        // A model that was not trained on tools tends to answer a result with the same call, for ever.
        let follows_result = messages.last().is_some_and(|last| last.tool_results().next().is_some());
        let must_answer = follows_result && tools.choice == ToolChoice::Auto && !self.template.knows_tools();
        let tools = Tools {
            choice: if must_answer { ToolChoice::None } else { tools.choice.clone() },
            ..tools.clone()
        };
        Ok(Some(Box::new(guided::ReplyMatcher::new(grammars, messages, &tools, schema)?)))
    }

    fn is_eos(&self, token: u32) -> bool {
        !self.is_random && self.end_tokens.contains(&token)
    }

    fn detokenizer(&self) -> Box<dyn Detokenizer> {
        Box::new(self.vocabulary.detokenizer())
    }
}
