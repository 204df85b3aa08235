//! A tokenizer in which users' text cannot become a control token.
//!
//! A tokenizer finds its added tokens in the raw text, and normalises only what lies between them. So
//! [`Vocabulary::escape`] breaks any that a user wrote with a noncharacter, and the normaliser is made to drop
//! it again. What the user wrote is then tokenized as the plain text it is.

use std::sync::Arc;

use antiphon_actors::thinker::Detokenizer;
use anyhow::{Context, Result, anyhow, bail};
use regex::{Regex, RegexBuilder};
use serde_json::{Value, json};
use tokenizers::Tokenizer;

use crate::loading::pretrained::Pretrained;
use crate::tokenizer;
use crate::tokenizer::stand_in::StandIn;

const BREAK: char = '\u{fdd0}';

#[derive(Clone)]
pub struct Vocabulary {
    tokenizer: Arc<Tokenizer>,
    control_tokens: Regex,
}

impl Vocabulary {
    pub fn load(model: &Pretrained, stand_in: StandIn) -> Result<Self> {
        Self::new(tokenizer::file::load(model, stand_in)?)
    }

    /// `file` is the content of a tokenizer.json.
    pub fn new(file: Value) -> Result<Self> {
        let Value::Object(mut file) = file else { bail!("tokenizer.json is not an object") };
        // Matches nothing, in case there are no control tokens.
        let mut patterns = vec![r"[^\s\S]".to_owned()];
        let added = file.get_mut("added_tokens").and_then(Value::as_array_mut);
        for token in added.into_iter().flatten().filter_map(Value::as_object_mut) {
            let content = token.get("content").and_then(Value::as_str).unwrap_or_default();
            if content.trim().chars().count() > 1 {
                patterns.push(regex::escape(content));
                token.insert("normalized".into(), false.into());
            }
        }
        let mut normalizers = vec![json!({"type": "Replace", "pattern": {"String": BREAK}, "content": ""})];
        normalizers.extend(file.remove("normalizer").filter(|normalizer| !normalizer.is_null()));
        file.insert("normalizer".into(), json!({"type": "Sequence", "normalizers": normalizers}));
        file.extend(["truncation", "padding"].map(|key| (key.into(), Value::Null)));
        let tokenizer = Tokenizer::from_bytes(serde_json::to_vec(&file)?).map_err(|error| anyhow!(error));
        Ok(Self {
            tokenizer: Arc::new(tokenizer.context("cannot understand tokenizer.json")?),
            control_tokens: RegexBuilder::new(&patterns.join("|")).size_limit(1 << 28).build()?,
        })
    }

    pub fn escape(&self, text: &str) -> String {
        let (mut escaped, mut done) = (String::with_capacity(text.len()), 0);
        while let Some(found) = self.control_tokens.find_at(text, done) {
            let inside = text.ceil_char_boundary(found.start() + 1);
            escaped.push_str(&text[done..inside]);
            escaped.push(BREAK);
            done = inside;
        }
        escaped + &text[done..]
    }

    /// Control tokens in `text` are taken as such: [`escape`](Self::escape) whatever came from a user.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode_fast(text, false).map_err(|error| anyhow!(error))?.get_ids().to_vec())
    }

    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(tokens, true).map_err(|error| anyhow!(error))
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.tokenizer.token_to_id(token)
    }

    pub fn token(&self, id: u32) -> Option<String> {
        self.tokenizer.id_to_token(id)
    }

    pub fn detokenizer(&self) -> impl Detokenizer + use<> {
        TextStream {
            tokenizer: Arc::clone(&self.tokenizer),
            recent: Vec::new(),
            prefix: String::new(),
            prefix_index: 0,
        }
    }
}

struct TextStream {
    tokenizer: Arc<Tokenizer>,
    recent: Vec<u32>,
    prefix: String,
    prefix_index: usize,
}

impl Detokenizer for TextStream {
    fn push(&mut self, token: u32) -> String {
        let Self { tokenizer, recent, prefix, prefix_index } = self;
        tokenizers::step_decode_stream(tokenizer, vec![token], true, recent, prefix, prefix_index)
            .unwrap_or_else(|_| {
                // The token changed text that is already sent. Go on from here.
                (*recent, *prefix, *prefix_index) = Default::default();
                tokenizer.decode(&[token], true).ok()
            })
            .unwrap_or_default()
    }
}
