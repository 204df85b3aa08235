//! Finds a reply that has fallen into a loop, which a small model would keep up until its context is full.

use std::collections::VecDeque;

use super::Think;

/// The longest round of a loop, in bytes: a paragraph.
const LONGEST_ROUND: usize = 512;

/// A loop is the same text this many times running, over at least this many bytes.
#[derive(Clone, Copy)]
struct Threshold {
    rounds: usize,
    bytes: usize,
}

/// About eight seconds of speech, which is more than a number or a chorus repeats.
const SPOKEN: Threshold = Threshold { rounds: 3, bytes: 120 };
/// Tables and code repeat more, and keep nobody listening.
const WRITTEN: Threshold = Threshold { rounds: 4, bytes: 480 };

pub struct LoopDetector {
    threshold: Threshold,
    /// The latest bytes, newest first.
    recent: VecDeque<u8>,
    /// For each distance from 1, how many bytes on end have equalled the one that far before.
    matches: Vec<usize>,
}

impl LoopDetector {
    /// A benchmark wants its tokens whatever they say, and a grammar has its own way to end a loop and stay valid.
    pub fn for_request(request: &Think) -> Option<Self> {
        (!request.ignore_eos && request.schema.is_none()).then(|| Self {
            threshold: if request.spoken { SPOKEN } else { WRITTEN },
            recent: VecDeque::new(),
            matches: vec![0; LONGEST_ROUND],
        })
    }

    /// Takes more of the reply, and says whether it now ends in a loop.
    pub fn push(&mut self, text: &str) -> bool {
        for byte in text.bytes() {
            for (matches, &earlier) in self.matches.iter_mut().zip(&self.recent) {
                *matches = if earlier == byte { *matches + 1 } else { 0 };
            }
            self.recent.truncate(LONGEST_ROUND - 1);
            self.recent.push_front(byte);
        }
        let Threshold { rounds, bytes } = self.threshold;
        (1..).zip(&self.matches).any(|(round, matches)| round + matches >= bytes.max(rounds * round))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_is_found_soon_and_ordinary_repetition_is_not() {
        let sentence = "I am sorry, but I cannot help you with that request. ";
        let counting: String = (1..200).map(|number| format!("Room {number}, ")).collect();
        // The reply, whether it is spoken, and how many of its words come before it is ended.
        let cases = [
            (format!("Well, {}", "very ".repeat(500)), true, Some(24)),
            ("très ".repeat(500), false, Some(79)),
            (sentence.repeat(20), true, Some(32)),
            (sentence.repeat(2), true, None),
            (format!("It is {}one.", "zero, ".repeat(16)), true, None),
            (format!("| a | b |\n{}", "|--- ".repeat(40)), false, None),
            (counting, true, None),
        ];
        for (reply, spoken, expected) in cases {
            let mut detector = LoopDetector::for_request(&Think { spoken, ..Think::default() }).unwrap();
            assert_eq!(
                reply.split_inclusive(' ').position(|word| detector.push(word)),
                expected,
                "{reply:.40}"
            );
        }
    }
}
