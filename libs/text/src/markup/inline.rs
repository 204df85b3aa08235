//! Markers that can stand anywhere in a line: emphasis, actions, tags, entities, brackets and emoji.

use super::directions::direction_bytes;
use super::spans::Span;
use super::{Ahead, Context, Step};
use crate::language::is_listed;

const MAX_ACTION_BYTES: usize = 80;
const ACTIONS: &str = "laugh laughs laughing chuckle chuckles chuckling giggle giggles giggling sigh sighs \
    sighing smile smiles smiling grin grins grinning wink winks winking nod nods nodding shrug shrugs \
    shrugging gasp gasps cough coughs clears pause pauses whispers yawn yawns blushes groans sniffs ahem";

const LINE_TAGS: &str = "br p div li ul ol tr table hr blockquote h1 h2 h3 h4 h5 h6";
const HIDDEN_BLOCKS: [(&str, &str); 5] = [
    ("think", "</think>"),
    ("thinking", "</thinking>"),
    ("tool_call", "</tool_call>"),
    ("script", "</script>"),
    ("style", "</style>"),
];
const ENTITIES: [(&str, char); 7] = [
    ("&amp;", '&'),
    ("&lt;", '<'),
    ("&gt;", '>'),
    ("&quot;", '"'),
    ("&apos;", '\''),
    ("&#39;", '\''),
    ("&nbsp;", ' '),
];
/// Longer forms come first, since the first match wins.
const ADDRESS_OPENERS: [&str; 5] = ["https://www.", "http://www.", "https://", "http://", "www."];

pub(super) fn step(ahead: Ahead, context: &mut Context) -> Option<Step> {
    let first = ahead.at(0)?;
    let bytes = first.len_utf8();
    if "([（".contains(first)
        && let direction @ 1.. = direction_bytes(ahead, context)?
    {
        return Some(Step::say(direction, ' '));
    }
    Some(match first {
        '*' => stars(ahead, context)?,
        '<' => angle_bracket(ahead, context)?,
        '&' => entity(ahead)?,
        '[' => opening_bracket(ahead, context)?,
        ']' if ahead.at(1)? == '(' => {
            context.span = Some(Span::LinkTarget { depth: 1 });
            Step::skip(2)
        }
        '!' if !context.follows_word() && ahead.at(1)? == '[' => Step::skip(1),
        '_' if context.follows_word() && ahead.at(1)?.is_alphanumeric() => Step::say(1, ' '),
        '~' if ahead.at(1)? == '~' => Step::skip(2),
        '\\' if ahead.at(1)?.is_alphanumeric() => Step::say(1, ' '),
        '_' | '`' | ']' | '\\' => Step::skip(1),
        '|' => Step::say(1, ','),
        'h' | 'H' | 'w' | 'W' if !context.previous.is_some_and(|c| c.is_ascii_alphanumeric()) => {
            address(ahead, context)?
        }
        '\n' => Step::say(1, '\n'),
        '’' => Step::say(bytes, '\''),
        _ if first.is_whitespace() || is_pictograph(first) => Step::say(bytes, ' '),
        _ if is_invisible(first) => Step::skip(bytes),
        _ => Step::say(bytes, first),
    })
}

/// Stars are arithmetic between two operands, and otherwise an action or emphasis.
fn stars(ahead: Ahead, context: &mut Context) -> Option<Step> {
    let (count, next) = ahead.run(0, |c| c == '*')?;
    if count > 1 {
        // An odd run closes italics along with bold.
        context.in_emphasis &= count % 2 == 0;
        let is_power = next.is_ascii_digit() && context.previous.is_some_and(|c| c.is_ascii_digit());
        return Some(if is_power { Step::say(count, '^') } else { Step::skip(count) });
    }
    let follows_operand = context.previous_visible.is_some_and(|c| c.is_alphanumeric() || ")%".contains(c));
    let is_evenly_spaced = match context.previous {
        Some(' ') => next == ' ',
        _ => !context.in_emphasis && (next.is_ascii_alphanumeric() || next == '('),
    };
    if follows_operand && is_evenly_spaced {
        return Some(Step::say(1, '×'));
    }
    if !context.in_emphasis && opens_action(ahead, context)? {
        let closer = ahead.text[1..].find(['*', '\n']).map(|offset| offset + 1);
        match closer {
            Some(end) if ahead.at(end)? == '*' => return Some(Step::say(end + 1, ' ')),
            None if !ahead.is_all && ahead.text.len() < MAX_ACTION_BYTES => return None,
            _ => {}
        }
    }
    context.in_emphasis = !context.in_emphasis && !next.is_whitespace();
    Some(Step::skip(1))
}

/// A known gesture anywhere, or between sentences any lower-case word shaped like "waves" or "softly".
fn opens_action(ahead: Ahead, context: &Context) -> Option<bool> {
    let (end, _) = ahead.run(1, |c| c.is_ascii_alphabetic())?;
    let word = &ahead.text[1..end];
    let is_verb_like = word.starts_with(char::is_lowercase)
        && word.len() > "yes".len()
        && ["s", "ing", "ly"].iter().any(|ending| word.ends_with(ending));
    Some(is_listed(ACTIONS, word) || context.is_between_sentences() && is_verb_like)
}

fn angle_bracket(ahead: Ahead, context: &mut Context) -> Option<Step> {
    let less_than = Step::say(1, '<');
    if ahead.opens_with("<!--")? {
        context.span = Some(Span::hidden_until("-->"));
        return Some(Step::skip(4));
    }
    if ahead.opens_with("<http")? {
        return Some(Step::skip(1));
    }
    let second = ahead.at(1)?;
    if second == '|' || second == '｜' {
        let (end, after) = ahead.run(1, |c| c != '>' && !c.is_whitespace())?;
        return Some(Step::say(if after == '>' { end + 1 } else { end }, ' '));
    }
    let name_start = if second == '/' { 2 } else { 1 };
    if !ahead.at(name_start)?.is_ascii_alphabetic() {
        return Some(less_than);
    }
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let (name_end, _) = ahead.run(name_start, is_name)?;
    // A tag closes or sets an attribute right after its name, which "a<b and c>d" does not.
    let (gap_end, after_gap) = ahead.run(name_end, |c| c == ' ' || c == '/')?;
    if after_gap != '>' && ahead.run(gap_end, is_name)?.1 != '=' {
        return Some(less_than);
    }
    let (end, after) = ahead.run(gap_end, |c| c != '>' && c != '\n')?;
    if after != '>' {
        return Some(less_than);
    }
    let name = &ahead.text[name_start..name_end];
    let block = HIDDEN_BLOCKS.iter().find(|(tag, _)| second != '/' && tag.eq_ignore_ascii_case(name));
    context.span = block.map(|(_, closer)| Span::hidden_until(closer));
    Some(match name {
        _ if is_listed(LINE_TAGS, name) => Step::say(end + 1, '\n'),
        "td" | "th" if second == '/' => Step::say(end + 1, ','),
        "td" | "th" => Step::say(end + 1, ' '),
        _ => Step::skip(end + 1),
    })
}

fn entity(ahead: Ahead) -> Option<Step> {
    for (name, character) in ENTITIES {
        if ahead.opens_with(name)? {
            return Some(Step::say(name.len(), character));
        }
    }
    Some(Step::say(1, '&'))
}

/// Drops a footnote mark such as `[^1]` whole, and any other bracket alone.
fn opening_bracket(ahead: Ahead, context: &Context) -> Option<Step> {
    if ahead.at(1)? == '^'
        && let (end, ']') = ahead.run(2, char::is_alphanumeric)?
    {
        return Some(Step::skip(end + 1));
    }
    Some(if context.follows_word() { Step::say(1, ' ') } else { Step::skip(1) })
}

fn address(ahead: Ahead, context: &mut Context) -> Option<Step> {
    for opener in ADDRESS_OPENERS {
        if ahead.opens_with(opener)? {
            context.span = Some(Span::Host);
            return Some(Step::skip(opener.len()));
        }
    }
    Some(Step::say(1, ahead.at(0)?))
}

/// Emoji, dingbats, box drawing and the like, which espeak would read by name.
fn is_pictograph(c: char) -> bool {
    matches!(c,
        '•' | '‼' | '⁉' | '™' | '®' | 'ℹ' | '〰' | '〽' | '㊗' | '㊙'
        | '\u{2194}'..='\u{21ff}'
        | '\u{2300}'..='\u{23ff}'
        | '\u{2500}'..='\u{27bf}'
        | '\u{2900}'..='\u{297f}'
        | '\u{2b00}'..='\u{2bff}'
        | '\u{1f000}'..='\u{1faff}')
}

/// Controls, joiners, direction marks, private characters and the modifiers that build emoji.
fn is_invisible(c: char) -> bool {
    c.is_control()
        || matches!(c,
            '\u{ad}' | '\u{200b}' | '\u{20e3}' | '\u{feff}' | '\u{fffd}'
            | '\u{200d}'..='\u{200f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}'
            | '\u{e000}'..='\u{f8ff}'
            | '\u{fe00}'..='\u{fe0f}'
            | '\u{e0000}'..='\u{e007f}')
}

#[cfg(test)]
mod tests {
    use super::super::assert_heard;

    #[test]
    fn emphasis_keeps_its_words_and_actions_lose_theirs() {
        assert_heard(&[
            ("**Bold**, *very* _nice_, ~~old~~ `code`", "Bold, very nice, old code"),
            ("*Jaws* is about *sharks*", "Jaws is about sharks"),
            ("*laughs* Oh. *adjusts his hat* Well *sighs deeply* no", "Oh. Well no"),
            ("*smiles and never closes", "smiles and never closes"),
            ("***Wow*** *laughs*", "Wow"),
            ("snake_case", "snake case"),
        ]);
    }

    #[test]
    fn arithmetic_keeps_its_meaning() {
        assert_heard(&[
            ("2 * 3 * 4", "2 × 3 × 4"),
            ("2*3 and (a+b)*c", "2×3 and (a+b)×c"),
            ("2**8", "2^8"),
            ("a<b and c>d, 1 < 2", "a<b and c>d, 1 < 2"),
        ]);
    }

    #[test]
    fn tags_tokens_and_emoji_are_silent() {
        assert_heard(&[
            ("<p class=\"x\">a<br/>b</p><|im_end|></s>", "a b"),
            ("Q&amp;A[^1] & more", "Q&A & more"),
            ("Hi👩🏽‍💻there ❤️ 🇫🇷\u{1}", "Hi there"),
        ]);
    }
}
