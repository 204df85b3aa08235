//! A language model's processor: its tokenizer, its chat template and its grammar compiler.

use std::sync::Arc;

use antiphon_actors::thinker::{
    Detokenizer, GrammarMatcher, MEDIA_ROW, Message, Part, Role, Sampling, ThinkerLimits, ThinkerModel,
    ThinkerProcessor, ToolChoice, Tools, common_prefix,
};
use antiphon_actors::{Budget, Failure, ThinkerPlacement};
use antiphon_config::{Config, ToolFormatChoice};
use antiphon_kernels::PAGE_TOKENS;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::architecture::Architecture;
use super::guided::{self, GrammarCompiler, Guidance};
use super::messages::{AUDIO_MARKUP, IMAGE_MARKUP};
use super::stand_in::chat_ml_stand_in;
use super::template::Template;
use super::tool_format::ToolFormat;
use super::tool_prompt;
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
    /// SmolLM2 can call or chat, but not both from one prompt.
    has_two_prompts: bool,
    /// A tokenizer that grammars cannot read still serves plain replies.
    guidance: Result<Guidance>,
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
        let load = if architecture.is_omni() { Template::load_or_chat_ml } else { Template::load };
        let (vocabulary, mut template) = (Vocabulary::new(tokenizer.clone())?, load(&pretrained.source)?);
        let is_smollm2 =
            architecture.is_small() && !template.knows_tools() && template.introduces_itself_as("SmolLM");
        // Of that family only the 1.7B was trained on tools, and nothing in its files says so.
        let is_trained_smollm2 = is_smollm2 && architecture.is_smollm2_1_7b();
        match config.tool_format {
            ToolFormatChoice::Auto if !is_trained_smollm2 => {}
            ToolFormatChoice::Auto | ToolFormatChoice::Smollm2 => template.prompt_for(ToolFormat::Listed),
            ToolFormatChoice::Prompted => template.prompt_for(ToolFormat::Tagged),
        }
        let generation: Generation = pretrained.generation_config()?;
        let mut end_tokens = pretrained.end_tokens()?;
        end_tokens.extend(template.end_token().and_then(|token| vocabulary.id(token)));
        ensure!(!end_tokens.is_empty(), "the model names no token that ends a reply");
        let own_temperature = if generation.do_sample { generation.temperature.unwrap_or(1.0) } else { 0.0 };
        let sampling = Sampling {
            temperature: config.temperature.unwrap_or(own_temperature),
            top_k: config.top_k.or(generation.top_k).unwrap_or(0),
            top_p: config.top_p.or(generation.top_p).unwrap_or(1.0),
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
        let guidance = grammars.map(|grammars| Guidance {
            grammars,
            vocabulary: vocabulary.clone(),
            user_turn: template.user_turn(),
            is_prompted: !template.knows_tools(),
            grounds_arguments: config.ground_arguments.unwrap_or(architecture.is_small()),
        });
        let (media_tokens, is_random) = (Vec::new(), pretrained.source.is_random());
        let has_two_prompts = is_smollm2 && config.tool_format == ToolFormatChoice::Auto
            || template.format() == ToolFormat::Listed;
        Ok(Self {
            limits,
            vocabulary,
            template,
            end_tokens,
            media_tokens,
            is_random,
            has_two_prompts,
            guidance,
            sampling,
        })
    }

    /// Makes this processor and its `model` the server's thinker.
    pub fn install(self, model: Box<dyn ThinkerModel>, loaded: &mut LoadedStages) {
        loaded.models.thinker = Some(model);
        loaded.sampling = self.sampling;
        loaded.processors.thinker = Some(ThinkerPlacement::Local(Arc::new(self)));
    }

    /// For a model whose makers recommend sampling that its files do not give. Only the user's own settings go
    /// before it, since a profile's were chosen for another model.
    pub fn with_recommended(mut self, recommended: Sampling, settings: &Config) -> Self {
        let config = &settings.thinker;
        let temperature = config.temperature.filter(|_| settings.user_keys.contains("thinker.temperature"));
        self.sampling.temperature = temperature.unwrap_or(recommended.temperature);
        self.sampling.top_p = config.top_p.unwrap_or(recommended.top_p);
        self.sampling.top_k = config.top_k.unwrap_or(recommended.top_k);
        self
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

    fn tokenize(&self, messages: &[Message], tools: &Tools) -> Result<Vec<u32>, Failure> {
        let refused =
            |error| Failure::Invalid(format!("the model's chat template refuses these messages: {error}"));
        let text = self.template.render(messages, tools, &self.vocabulary).map_err(refused)?;
        Ok(self.expand(self.vocabulary.encode(&text).map_err(internal)?, messages))
    }

    /// A model whose template knows no tools tends to answer a result with the same call, for ever.
    fn must_answer(&self, messages: &[Message], tools: &Tools) -> bool {
        let follows_result = messages.last().is_some_and(|last| last.tool_results().next().is_some());
        follows_result && tools.choice == ToolChoice::Auto && !self.template.knows_tools()
    }

    fn has_plain_prompt(&self, tools: &Tools) -> bool {
        self.has_two_prompts && tools.choice == ToolChoice::Auto && !tools.offered.is_empty()
    }

    fn plain_prompt(&self, messages: &[Message], tools: &Tools) -> Result<Vec<u32>, Failure> {
        let (own, history) = match messages {
            [Message { role: Role::System, parts }, history @ ..] => (&parts[..], history),
            history => (&[][..], history),
        };
        let own: Vec<_> = own
            .iter()
            .filter_map(|part| if let Part::Text(text) = part { Some(&**text) } else { None })
            .collect();
        let instructions =
            Message::text(Role::System, tool_prompt::plain_instructions(&own.join("\n"), &tools.offered));
        self.tokenize(&[&[instructions], history].concat(), &Tools::default())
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
        if self.has_plain_prompt(tools) && self.must_answer(messages, tools) {
            return self.plain_prompt(messages, tools);
        }
        self.tokenize(messages, tools)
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
        let guidance = self.guidance.as_ref().map_err(|cause| {
            Failure::Invalid(format!("this model's tokenizer does not allow tools or schemas: {cause}"))
        })?;
        let choice = if self.must_answer(messages, tools) { ToolChoice::None } else { tools.choice.clone() };
        let tools = Tools { choice, ..tools.clone() };
        let matcher = guided::ReplyMatcher::new(guidance, messages, &tools, schema)?;
        if !self.has_plain_prompt(&tools) || messages.is_empty() {
            return Ok(Some(Box::new(matcher)));
        }
        let instructions = messages.first().filter(|first| first.role == Role::System).cloned();
        let bare: Vec<_> = instructions.into_iter().chain([Message::text(Role::User, "")]).collect();
        let (bare, prompt) = (self.plain_prompt(&bare, &tools)?, self.plain_prompt(messages, &tools)?);
        let instructions = common_prefix(&bare, &prompt);
        Ok(Some(Box::new(matcher.with_plain_prompt(prompt, instructions))))
    }

    fn is_eos(&self, token: u32) -> bool {
        !self.is_random && self.end_tokens.contains(&token)
    }

    fn detokenizer(&self) -> Box<dyn Detokenizer> {
        Box::new(self.vocabulary.detokenizer())
    }
}
