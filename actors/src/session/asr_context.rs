//! What the recogniser is told of a call: its vocabulary, and the question that the caller is answering.

use std::sync::Arc;

use super::Settings;
use crate::Failure;
use crate::asr::{AsrParams, AsrProcessor};
use crate::turn_taking::Purpose;

/// A longer question is left out, since its answer will not depend on its wording.
const LONGEST_QUESTION_BYTES: usize = 160;
/// The context for a short sound over a reply. Without it, Whisper writes "uh-huh" as "bye-bye".
const SOUNDS_OVER_A_REPLY: &str = "Uh-huh. Stop. Mm-hmm. Wait. Yeah.";

/// The parameters last made. They are kept while they hold, since a model knows a caller by their allocation.
#[derive(Default)]
pub struct AsrContext(Arc<AsrParams>);

impl AsrContext {
    /// `reply` is what the caller last heard, if they have not answered it yet.
    pub fn params(
        &mut self,
        settings: &Settings,
        reply: &str,
        purpose: Purpose,
        recogniser: &dyn AsrProcessor,
    ) -> Result<Arc<AsrParams>, Failure> {
        let context = match &settings.vocabulary {
            _ if purpose == Purpose::BargeIn && settings.hints.prompt.is_empty() => {
                SOUNDS_OVER_A_REPLY.into()
            }
            Some(vocabulary) => context(vocabulary, reply),
            None => return Ok(Arc::clone(&settings.hints)),
        };
        let prompt = recogniser.params(None, &context)?.prompt;
        let params = AsrParams { prompt, is_context: true, ..AsrParams::clone(&settings.hints) };
        if *self.0 != params {
            self.0 = Arc::new(params);
        }
        Ok(Arc::clone(&self.0))
    }
}

/// The question comes last, as the text that the caller's words follow.
fn context(vocabulary: &str, reply: &str) -> String {
    let is_question = |sentence: &&str| sentence.ends_with(['?', '？', '؟']);
    let question =
        sentences(reply).filter(is_question).last().filter(|text| text.len() <= LONGEST_QUESTION_BYTES);
    let stop = if vocabulary.is_empty() { "" } else { ". " };
    format!("{vocabulary}{stop}{}", question.unwrap_or_default().trim_start())
}

fn sentences(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(['.', '!', '?', '\n', '。', '！', '？', '؟'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_question_follows_the_vocabulary() {
        let long = format!("{}?", "very ".repeat(40));
        let cases = [
            (
                "van, lorry",
                "Hello! Ready? What do you drive? Take your time.",
                "van, lorry. What do you drive?",
            ),
            ("van, lorry", "That is booked.", "van, lorry. "),
            ("van", &long, "van. "),
            ("", "好的。哪一天？", "哪一天？"),
        ];
        for (vocabulary, reply, expected) in cases {
            assert_eq!(context(vocabulary, reply), expected);
        }
    }
}
