//! What the assistant has just asked for.

use super::is_in;
use crate::turn_taking::words::{count_words, normalize, words_of};

/// After one of these, the caller has a story to tell, and a few words are likely to be only its start.
const OPEN_ENDED: &str = "help why describe explain happened problem issue else";
const REQUESTS: &str = "please tell give spell read say provide need";
const LONGEST_SHORT_ANSWER: usize = 3;

/// The words of a reply's last question or request. There are none if it has neither.
pub struct Question(pub Vec<String>);

impl Question {
    pub fn in_reply(reply: &str) -> Self {
        let sentences = reply.split_inclusive(['.', '!', '?', '\n', '。', '！', '？']).rev();
        let asked =
            sentences.map(|sentence| (sentence.ends_with(['?', '？']), words_of(sentence).map(normalize)));
        let mut asked = asked.map(|(is_question, words)| (is_question, Self(words.collect())));
        let last = asked.find(|(is_question, words)| *is_question || words.mentions(REQUESTS));
        last.map_or(Self(Vec::new()), |(_, words)| words)
    }

    pub fn mentions(&self, list: &str) -> bool {
        self.0.iter().any(|word| is_in(list, word))
    }

    pub fn is_answered_briefly_by(&self, answer: &str) -> bool {
        !self.0.is_empty()
            && !self.mentions(OPEN_ENDED)
            && count_words(words_of(answer)) <= LONGEST_SHORT_ANSWER
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_words_answer_a_closed_question_or_a_request() {
        let cases = [
            ("Hello! Which day suits you? We are open all week.", "Tuesday.", true),
            ("Please tell me your name.", "Ada Lovelace.", true),
            ("Which day suits you?", "I was thinking of Tuesday.", false),
            ("How can I help?", "Yes, hello.", false),
            ("That is booked.", "Great.", false),
        ];
        for (reply, answer, expected) in cases {
            assert_eq!(
                Question::in_reply(reply).is_answered_briefly_by(answer),
                expected,
                "{reply} {answer}"
            );
        }
    }
}
