//! A model's own chat template, rendered as transformers renders it.

use antiphon_actors::thinker::{Message, Role};
use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::{Map, Value, json};

use crate::models::source::{Source, read_json, read_text};
use crate::models::vocabulary::Vocabulary;

const NAME: &str = "chat template";
const REASONING_END: &str = "</think>";

pub struct Template {
    environment: Environment<'static>,
    /// `bos_token`, `eos_token` and their like.
    named_tokens: Map<String, Value>,
    /// Whether it would cut the reasoning out of earlier replies. It cannot once they are escaped.
    drops_reasoning: bool,
}

impl Template {
    pub fn load(source: &Source) -> Result<Self> {
        let config: Map<String, Value> = source.json("tokenizer_config.json")?;
        let text = match config.get("chat_template").and_then(default_template) {
            Some(text) if source.local("chat_template.jinja").is_none() => text,
            _ => {
                let found = source.any_of(&["chat_template.jinja", "chat_template.json"]);
                match found.context("the model has no chat template: use an instruction-tuned one")? {
                    ("chat_template.jinja", path) => read_text(&path)?,
                    (_, path) => default_template(&read_json::<Value>(&path)?["chat_template"])
                        .context("chat_template.json holds no template")?,
                }
            }
        };
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        let refusal = |cause: String| minijinja::Error::new(ErrorKind::InvalidOperation, cause);
        environment.add_function("raise_exception", move |cause: String| Err::<String, _>(refusal(cause)));
        environment.add_function("strftime_now", move |format: &str| {
            jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now())
                .map_err(|error| refusal(error.to_string()))
        });
        environment.add_template_owned(NAME, text.replace("\r\n", "\n"))?;

        let named_tokens = config
            .into_iter()
            .filter(|(key, _)| key.ends_with("_token"))
            .filter_map(|(key, token)| Some((key, token.get("content").unwrap_or(&token).as_str()?.into())));
        Ok(Self {
            environment,
            named_tokens: named_tokens.collect(),
            drops_reasoning: text.contains(&format!("split('{REASONING_END}')")),
        })
    }

    pub fn end_token(&self) -> Option<&str> {
        self.named_tokens.get("eos_token")?.as_str()
    }

    pub fn render(&self, messages: &[Message], vocabulary: &Vocabulary) -> Result<String, minijinja::Error> {
        let message = |Message { role, text }: &Message| {
            let answer =
                text.rsplit_once(REASONING_END).filter(|_| self.drops_reasoning && *role == Role::Assistant);
            let text = answer.map_or(&text[..], |(_, answer)| answer.trim_start_matches('\n'));
            let role = match role {
                Role::System => "system",
                Role::User => "user",
                Role::Assistant => "assistant",
            };
            json!({"role": role, "content": vocabulary.escape(text)})
        };
        let mut variables = self.named_tokens.clone();
        variables.insert("messages".into(), messages.iter().map(message).collect());
        variables.insert("add_generation_prompt".into(), true.into());
        // A caller cannot wait in silence while a model reasons.
        variables.insert("enable_thinking".into(), false.into());
        self.environment.get_template(NAME)?.render(Serde(&variables))
    }
}

/// A template is stored as a string, or in a list of named ones.
fn default_template(stored: &Value) -> Option<String> {
    let named = stored.as_array().and_then(|list| list.iter().find(|entry| entry["name"] == "default"));
    named.map_or(stored, |entry| &entry["template"]).as_str().map(str::to_owned)
}
