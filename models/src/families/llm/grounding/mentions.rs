//! Where a message names the values of a tool's enums, and whether it asks for them or turns them down.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use super::words::{Word, words};

pub const NEGATIONS: &str = "no not without dont doesnt cant cannot wont never except hold skip minus instead than \
                         sin sans pas ohne kein keine keinen nicht sem não senza non";
/// What may stand between a negation and its object, as in "don't want any".
const FILLERS: &str = "a an the any of on for do want need like add put de";
const CORRECTIONS: &str = "no actually sorry mean meant wait rather instead scratch change make";
/// The most words between a value and the one that corrects it.
const MAX_CORRECTION_WORDS: usize = 8;
/// Besides a negation, these may turn down what follows them in a sentence.
const REFUSALS: &str = "allergic allergy avoid hate intolerant leave less lose remove off nothing neither";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// One word of several, or a word that only resembles it. It supports the model's choice, and never makes one.
    Partial,
    Whole,
}

#[derive(Clone, Debug)]
pub struct Mention<'a> {
    pub value: &'a str,
    pub words: Range<usize>,
    pub likeness: Likeness,
    pub is_negated: bool,
}

/// In the order of the message. A longer value takes the words of a shorter one, so "medium roast" is no mention
/// of "medium".
pub fn find<'a>(message: &[Word], values: &[&'a str]) -> Vec<Mention<'a>> {
    let distinct: BTreeSet<_> = values.iter().collect();
    let mut found: Vec<_> = distinct.into_iter().flat_map(|value| occurrences(message, value)).collect();
    found.sort_by_key(|(mention, is_exact)| Reverse((mention.likeness, mention.words.len(), *is_exact)));
    // The best claim on each word. Values that tie for the same words are all kept.
    let (mut claims, mut mentions) = (vec![None; message.len()], Vec::new());
    for (mention, is_exact) in found {
        let claim = Some((mention.words.start, mention.words.end, mention.likeness, is_exact));
        if claims[mention.words.clone()].iter().all(|other| other.is_none() || *other == claim) {
            claims[mention.words.clone()].fill(claim);
            mentions.push(mention);
        }
    }
    mentions.sort_by_key(|mention| mention.words.start);
    for index in 0..mentions.len() {
        let before = &message[..mentions[index].words.start];
        let continues_negation = mentions[..index].last().is_some_and(|last| {
            last.is_negated
                && matches!(before.get(last.words.end..), Some([joint]) if joint.is_in("or nor ni"))
        });
        mentions[index].is_negated = continues_negation || is_negated(message, before.len());
    }
    mentions
}

/// Each place that may be `value`, and whether it is so word for word.
fn occurrences<'a>(message: &[Word], value: &'a str) -> Vec<(Mention<'a>, bool)> {
    let wanted = words(value);
    let joined: String = wanted.iter().map(|word| &*word.text).collect();
    let mention = |words, likeness| Mention { value, words, likeness, is_negated: false };
    let (mut found, parts) = (Vec::new(), wanted.iter().filter(|part| is_distinct(part)).collect::<Vec<_>>());
    for (start, first) in message.iter().enumerate().filter(|_| !wanted.is_empty()) {
        let rest = &message[start..];
        let pairs = || wanted.iter().zip(rest);
        let same = pairs().filter(|(wanted, said)| wanted.is(said)).count();
        let is_alike = rest.len() >= wanted.len() && pairs().all(|(wanted, said)| wanted.resembles(said));
        if same == wanted.len() || is_alike && same > 0 {
            found.push((mention(start..start + wanted.len(), Likeness::Whole), same == wanted.len()));
        } else if let Some(count) = spells(rest, &joined) {
            found.push((mention(start..start + count, Likeness::Whole), true));
        } else if let Some(part) = parts.iter().find(|part| part.resembles(first)) {
            found.push((mention(start..start + 1, Likeness::Partial), part.is(first)));
        }
    }
    found
}

fn is_distinct(word: &Word) -> bool {
    (word.text.len() > 2 || word.number().is_some()) && !word.is_in(super::evidence::FUNCTION_WORDS)
}

/// How many of `words` make `text` when they are run together, as "check up" makes "checkup".
pub fn spells(words: &[Word], mut text: &str) -> Option<usize> {
    for (count, word) in (1..).zip(words) {
        text = text.strip_prefix(&word.text)?;
        if text.is_empty() {
            return Some(count);
        }
    }
    None
}

/// Whether the clause negates the word at `position`.
fn is_negated(message: &[Word], position: usize) -> bool {
    let within_clause = (0..position).rev().take_while(|&index| !message[index + 1].starts_clause);
    within_clause
        .map(|index| &message[index])
        .find(|word| !word.is_in(FILLERS))
        .is_some_and(|word| word.is_in(NEGATIONS))
}

/// Whether anything earlier in its sentence could be turning down the word at `position`.
pub fn may_be_refused(message: &[Word], position: usize) -> bool {
    let earlier = (0..position).rev().take_while(|&index| !message[index + 1].starts_sentence);
    earlier.map(|index| &message[index]).any(|word| word.is_in(NEGATIONS) || word.is_in(REFUSALS))
}

/// Whether the speaker took back the `earlier` value for the `later`, as in "small, sorry, large".
pub fn is_corrected(message: &[Word], earlier: &Mention, later: &Mention) -> bool {
    let between = message.get(earlier.words.end..later.words.start).unwrap_or_default();
    // "No" corrects only where it stands alone, and not in "with no ice".
    let corrects = |(index, word): (usize, &Word)| {
        let stands_alone = between.get(index + 1).is_none_or(|next| next.starts_clause);
        word.is_in(CORRECTIONS) && (word.text != "no" || stands_alone)
    };
    !later.is_negated && between.len() <= MAX_CORRECTION_WORDS && between.iter().enumerate().any(corrects)
}
