//! Compiles JSON schemas into llguidance's grammar matchers for one model's vocabulary, and caches them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use antiphon_actors::Failure;
use antiphon_actors::thinker::Tool;
use anyhow::{Result, anyhow, ensure};
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use serde_json::Value;

use super::schema;
use crate::registry::families::llm::tool_format::{BEFORE_NAME, ToolFormat};

/// The limit for a request's tools together, and again for the schema of its text.
const LARGEST_SCHEMA_BYTES: usize = 128 << 10;
/// The compiler recurses along `$ref`s, and this holds any chain that fits the limit above. Only what is
/// used is ever mapped.
const COMPILER_STACK_BYTES: usize = 256 << 20;
/// A session offers the same tools on every turn, and a server's sessions tend to share them.
const CACHED_GRAMMARS: usize = 32;

pub struct GrammarCompiler {
    pub format: ToolFormat,
    factory: ParserFactory,
    /// Compiled grammars by their source, the most recently used first.
    cache: Mutex<VecDeque<(String, Matcher)>>,
}

impl GrammarCompiler {
    /// `tokenizer` is tokenizer.json. The model's `vocabulary` may be padded beyond it.
    pub fn new(tokenizer: &Value, vocabulary: usize, end_tokens: &[u32], format: ToolFormat) -> Result<Self> {
        let mut token_bytes = llguidance::token_bytes_from_tokenizer_json(tokenizer)?;
        token_bytes.resize(vocabulary, Vec::new());
        // A tag is to be read as its text, whether or not it is a control token.
        let tags = [format.opening_tag()].into_iter().chain(format.closing_tag());
        for tag in tags.map(str::as_bytes) {
            let is_tag =
                |bytes: &&mut Vec<u8>| bytes.strip_prefix(&[TokTrie::SPECIAL_TOKEN_MARKER]) == Some(tag);
            token_bytes.iter_mut().filter(is_tag).for_each(|bytes| *bytes = tag.into());
        }
        ensure!(
            end_tokens.iter().all(|&token| (token as usize) < vocabulary),
            "an end token is out of range"
        );
        // An end token must never pass for text, whatever the tokenizer calls it.
        for &token in end_tokens {
            token_bytes[token as usize].insert(0, TokTrie::SPECIAL_TOKEN_MARKER);
        }
        let info = TokRxInfo::new(vocabulary.try_into()?, end_tokens[0]);
        let trie = TokTrie::from(&info, &token_bytes).with_eos_tokens(end_tokens);
        let mut factory = ParserFactory::new_simple(&(Arc::new(ApproximateTokEnv::new(trie)) as TokEnv))?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self { format, factory, cache: Mutex::default() })
    }

    pub fn tokens(&self) -> TokEnv {
        Arc::clone(self.factory.tok_env())
    }

    /// Matches one call to any of `tools`, from its opening tag to the end of its JSON.
    pub fn call(&self, tools: &[Tool]) -> Result<Matcher, Failure> {
        let refusal = |what: &str, cause| unenforceable(&format!("the parameters of {what}"), &cause);
        check_size(tools.iter().map(|tool| tool.parameters.len()).sum())
            .map_err(|cause| refusal("the tools", cause))?;
        self.any_call(tools).map_err(|cause| {
            let fault =
                |tool: &Tool| Some(refusal(&tool.name, self.any_call(std::slice::from_ref(tool)).err()?));
            tools.iter().find_map(fault).unwrap_or_else(|| refusal("the tools together", cause))
        })
    }

    /// Matches text that fits `schema`.
    pub fn text(&self, schema: &str) -> Result<Matcher, Failure> {
        check_size(schema.len())
            .and_then(|()| self.compile(format!("start: %json {}", schema::for_text(schema)?)))
            .map_err(|cause| unenforceable("the schema of the reply", &cause))
    }

    fn any_call(&self, tools: &[Tool]) -> Result<Matcher> {
        let literal = |text: &str| Value::from(text).to_string();
        let mut rules = String::new();
        for (index, Tool { name, parameters, .. }) in tools.iter().enumerate() {
            let head = literal(&format!("{name}{}", self.format.after_name()));
            let schema = schema::for_arguments(parameters)?;
            rules += &format!("call{index}: {head} arguments{index}\narguments{index}: %json {schema}\n");
        }
        let calls: Vec<_> = (0..tools.len()).map(|index| format!("call{index}")).collect();
        let (tag, before_name) = (literal(self.format.opening_tag()), literal(BEFORE_NAME));
        let call = format!("{before_name} ({}) \"}}\"", calls.join(" | "));
        // What follows a call's last brace is there for the tokens that end in it.
        let start = match self.format {
            ToolFormat::Listed => format!("{tag} \"[]\" | ({tag} \"[\")? {call} (\"]\" | \",\")?"),
            _ => format!("{tag}? \"\\n\"? {call} \"\\n\"?"),
        };
        self.compile(format!("start: {start}\n{rules}"))
    }

    fn compile(&self, source: String) -> Result<Matcher> {
        let found = {
            let mut cache = self.cache();
            cache.iter().position(|(known, _)| *known == source).and_then(|index| cache.remove(index)).map(
                |entry| {
                    let matcher = entry.1.deep_clone();
                    cache.push_front(entry);
                    matcher
                },
            )
        };
        if let Some(matcher) = found {
            return Ok(matcher);
        }
        let compile = || self.factory.create_parser(TopLevelGrammar::from_lark(source.clone()));
        let parser = std::thread::scope(|scope| {
            let compiler =
                std::thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, compile)?;
            compiler.join().map_err(|_| anyhow!("the grammar compiler failed on it"))?
        })?;
        let matcher = Matcher::new(Ok(parser));
        let entry = (source, matcher.deep_clone());
        let mut cache = self.cache();
        cache.push_front(entry);
        cache.truncate(CACHED_GRAMMARS);
        Ok(matcher)
    }

    fn cache(&self) -> MutexGuard<'_, VecDeque<(String, Matcher)>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn check_size(bytes: usize) -> Result<()> {
    ensure!(bytes <= LARGEST_SCHEMA_BYTES, "{bytes} bytes is over the limit of {LARGEST_SCHEMA_BYTES}");
    Ok(())
}

/// The compiler's message goes on to quote the grammar, which the client never saw.
fn unenforceable(what: &str, cause: &anyhow::Error) -> Failure {
    let cause = cause.to_string();
    let is_quote =
        |line: &&str| line.trim_start().trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(" | ");
    let lines = cause.lines().take_while(|line| !is_quote(line)).map(|line| line.trim_matches([' ', '^']));
    let cause = lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
    let cause = cause.split_once("failed to compile JSON schema: ").map_or(&*cause, |(_, cause)| cause);
    Failure::Invalid(format!("{what} cannot be enforced: {cause}"))
}
