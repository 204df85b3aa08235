//! A model's own chat template, rendered as transformers renders it.

use antiphon_actors::thinker::{Message, Role, Tool, ToolCall, ToolResult, Tools};
use antiphon_config::read_text;
use antiphon_hub::Absent;
use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, ErrorKind};
use regex::Regex;
use serde_json::{Map, Value};

use super::messages::{MessageWriter, REASONING_END, REASONING_START, TemplateSpec};
use super::python_json::dumps;
use super::tool_format::ToolFormat;
use crate::loading::source::{Source, read_json};
use crate::tokenizer::vocabulary::Vocabulary;

const NAME: &str = "chat template";
/// The template for random weights that come with none.
const CHAT_ML: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n\
                       {% endfor %}<|im_start|>assistant{{ '\n' }}";

pub struct Template {
    environment: Environment<'static>,
    /// `bos_token`, `eos_token` and their like.
    named_tokens: Map<String, Value>,
    spec: TemplateSpec,
}

impl Template {
    pub fn load(source: &Source) -> Result<Self> {
        match Self::read(source) {
            Err(_) if source.is_random() => Self::chat_ml(),
            read => read,
        }
    }

    /// For a model that is known to take ChatML.
    pub fn load_or_chat_ml(source: &Source) -> Result<Self> {
        match Self::load(source) {
            Err(missing) if missing.is::<Absent>() => {
                tracing::warn!(
                    "the model has no chat template, so it gets plain ChatML: for tools as it was trained on them, \
                     copy chat_template.json from the original"
                );
                Self::chat_ml()
            }
            loaded => loaded,
        }
    }

    fn chat_ml() -> Result<Self> {
        Self::new(CHAT_ML, [("eos_token".into(), "<|im_end|>".into())].into_iter().collect())
    }

    fn read(source: &Source) -> Result<Self> {
        let config: Map<String, Value> = source.json("tokenizer_config.json")?;
        let text = match config.get("chat_template").and_then(default_template) {
            Some(text) if !source.has_local("chat_template.jinja") => text,
            _ => {
                let found = source.any_of(&["chat_template.jinja", "chat_template.json"]);
                match found.context("the model has no chat template: use an instruction-tuned one")? {
                    ("chat_template.jinja", path) => read_text(&path)?,
                    (_, path) => default_template(&read_json::<Value>(&path)?["chat_template"])
                        .context("chat_template.json holds no template")?,
                }
            }
        };
        Self::new(&text, config)
    }

    fn new(text: &str, config: Map<String, Value>) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        let refusal = |cause: String| minijinja::Error::new(ErrorKind::InvalidOperation, cause);
        environment.add_function("raise_exception", move |cause: String| Err::<String, _>(refusal(cause)));
        environment.add_function("strftime_now", move |format: &str| {
            jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now())
                .map_err(|error| refusal(error.to_string()))
        });
        environment.add_filter("tojson", to_json);
        // transformers' `generation` tag only marks text for training.
        let generation = Regex::new(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})")?;
        environment
            .add_template_owned(NAME, generation.replace_all(text, "${1}with$2").replace("\r\n", "\n"))?;

        let named_tokens = config
            .into_iter()
            .filter(|(key, _)| key.ends_with("_token"))
            .filter_map(|(key, token)| Some((key, token.get("content").unwrap_or(&token).as_str()?.into())));
        let drops_reasoning = text.contains(&format!("split('{REASONING_END}')"));
        let spec = TemplateSpec {
            format: None,
            prompted_format: ToolFormat::Tagged,
            has_system_role: true,
            shows_later_system: true,
            drops_reasoning,
            takes_media: false,
        };
        let mut template = Self { environment, named_tokens: named_tokens.collect(), spec };
        let (brief, hi) = ("The trial's instructions", Message::text(Role::User, "Hi"));
        let reminded =
            [hi.clone(), Message::text(Role::Assistant, "Hello"), Message::text(Role::System, brief), hi];
        let shows_brief = |messages| template.trial(messages).is_some_and(|text| text.contains(brief));
        template.spec = TemplateSpec {
            format: [ToolFormat::Tagged, ToolFormat::Bare]
                .into_iter()
                .find(|&format| template.uses_format(format)),
            has_system_role: shows_brief(&reminded[2..]),
            shows_later_system: shows_brief(&reminded),
            ..spec
        };
        Ok(template)
    }

    /// Whether the template shows a trial tool and its result, and writes the call in `format`.
    fn uses_format(&self, format: ToolFormat) -> bool {
        let (id, name, arguments) = ("trial0001", "trial", r#"{"n": 1}"#);
        let (description, output) = ("What the trial is for", "What the trial gave");
        let parameters = r#"{"type": "object", "properties": {"n": {"type": "integer", "description": ""}}}"#;
        let tool = Tool { name: name.into(), description: description.into(), parameters: parameters.into() };
        let call = ToolCall { id: id.into(), name: name.into(), arguments: arguments.into() };
        let messages = [
            Message::text(Role::User, "Hi"),
            Message::tool_call(call),
            Message::tool_result(ToolResult { call_id: id.into(), output: output.into() }),
        ];
        let writer = MessageWriter {
            spec: TemplateSpec { format: Some(format), ..self.spec },
            escape: &str::to_owned,
        };
        self.fill(&writer, &messages, &[tool]).is_ok_and(|text| {
            [description, &format.call(name, arguments), output].iter().all(|shown| text.contains(shown))
        })
    }

    pub fn knows_tools(&self) -> bool {
        self.spec.format.is_some()
    }

    /// A model with no tool call format of its own is prompted to use the commonest.
    pub fn format(&self) -> ToolFormat {
        self.spec.format.unwrap_or(self.spec.prompted_format)
    }

    /// Explains the tools in the instructions and asks for calls in `format`, whatever the template could do.
    pub fn prompt_for(&mut self, format: ToolFormat) {
        (self.spec.format, self.spec.prompted_format) = (None, format);
    }

    /// Whether the instructions that it writes for messages with none have this word.
    pub fn introduces_itself_as(&self, name: &str) -> bool {
        self.trial(&[Message::text(Role::User, "Hi")]).is_some_and(|text| text.contains(name))
    }

    /// What it writes between an assistant's message and the user's next, and between that and the reply.
    pub fn user_turn(&self) -> Option<(String, String)> {
        let [reply, next] = ["The trial's reply", "The trial's next"];
        let turns = [(Role::User, "Hi"), (Role::Assistant, reply), (Role::User, next)];
        let text = self.trial(&turns.map(|(role, text)| Message::text(role, text)))?;
        let (before, after) = text.split_once(reply)?.1.split_once(next)?;
        Some((before.into(), after.into()))
    }

    fn trial(&self, messages: &[Message]) -> Option<String> {
        self.fill(&MessageWriter { spec: self.spec, escape: &str::to_owned }, messages, &[]).ok()
    }

    pub fn take_media(&mut self) {
        self.spec.takes_media = true;
    }

    pub fn end_token(&self) -> Option<&str> {
        self.named_tokens.get("eos_token")?.as_str()
    }

    pub fn render(
        &self,
        messages: &[Message],
        tools: &Tools,
        vocabulary: &Vocabulary,
    ) -> Result<String, minijinja::Error> {
        let writer = MessageWriter { spec: self.spec, escape: &|text| vocabulary.escape(text) };
        let forced = self.format().forced_start(tools).unwrap_or_default();
        Ok(self.fill(&writer, messages, tools.shown())? + &forced)
    }

    fn fill(
        &self,
        writer: &MessageWriter,
        messages: &[Message],
        tools: &[Tool],
    ) -> Result<String, minijinja::Error> {
        let ((messages, tools), mut variables) = (writer.write(messages, tools), self.named_tokens.clone());
        variables.insert("messages".into(), messages.into());
        variables.extend(tools.map(|tools| ("tools".into(), tools)));
        // Llama's would otherwise go in the user's first message, which a greeting does not have.
        variables.insert("tools_in_user_message".into(), false.into());
        variables.insert("add_generation_prompt".into(), true.into());
        // A caller cannot wait in silence while a model reasons. A multimodal template would answer this flag
        // with an empty think block, which its talker has never seen.
        variables.extend((!self.spec.takes_media).then(|| ("enable_thinking".into(), false.into())));
        let mut text = self.environment.get_template(NAME)?.render(Serde(&variables))?;
        // A template with no such flag opens the reasoning itself, and the reply would be spoken from inside it.
        if text.trim_end().ends_with(REASONING_START) {
            text = format!("{}\n\n{REASONING_END}\n\n", text.trim_end());
        }
        Ok(text)
    }
}

/// transformers replaces Jinja's filter, which escapes for HTML, with Python's `json.dumps`.
fn to_json(value: &minijinja::Value, options: Kwargs) -> Result<String, minijinja::Error> {
    let value = serde_json::to_value(value)
        .map_err(|error| minijinja::Error::new(ErrorKind::BadSerialization, error.to_string()))?;
    Ok(dumps(&value, options.get("indent")?))
}

/// A template is stored as a string, or in a list of named ones.
fn default_template(stored: &Value) -> Option<String> {
    let named = stored.as_array().and_then(|list| list.iter().find(|entry| entry["name"] == "default"));
    named.map_or(stored, |entry| &entry["template"]).as_str().map(str::to_owned)
}
