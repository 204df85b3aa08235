//! Markers that count only at the start of a line: headings, quotes, lists, rules, table rows and fences.

use super::{Ahead, Context, Step};

pub(super) fn step(ahead: Ahead, context: &mut Context) -> Option<Step> {
    let bytes = marker_bytes(ahead, context)?;
    context.is_mid_line = bytes == 0;
    Some(Step::skip(bytes))
}

/// The length of the marker that opens the input, or zero if there is none.
fn marker_bytes(ahead: Ahead, context: &mut Context) -> Option<usize> {
    let first = ahead.at(0)?;
    if "-=*_|:".contains(first) {
        let (end, after) = ahead.run(0, |c| "-=*_|: \r".contains(c))?;
        if after == '\n' {
            return Some(end);
        }
    }
    Some(match first {
        ' ' | '\t' | '|' | '•' | '◦' | '‣' => first.len_utf8(),
        '>' => usize::from(!ahead.at(1)?.is_ascii_digit()),
        // Bold may wrap a list number, so the line has not begun yet.
        '*' if ahead.at(1)? == '*' => 2,
        '-' | '*' | '+' => usize::from(ahead.at(1)? == ' '),
        '#' => {
            let (end, after) = ahead.run(0, |c| c == '#')?;
            if after.is_whitespace() { end } else { 0 }
        }
        '[' if ahead.opens_with("[ ] ")? || ahead.opens_with("[x] ")? => 4,
        '`' | '~' if ahead.opens_with("```")? || ahead.opens_with("~~~")? => {
            let (end, after) = ahead.run(3, |c| c.is_ascii_alphanumeric() || "+-#_".contains(c))?;
            let names_a_language = after == '\n' || after == '\r';
            if names_a_language { end } else { 3 }
        }
        '0'..='9' => list_number_bytes(ahead, context)?,
        _ => 0,
    })
}

/// A number marks a list item only if it continues a count and text follows: "42. That is all." is an answer.
fn list_number_bytes(ahead: Ahead, context: &mut Context) -> Option<usize> {
    let (end, after) = ahead.run(0, |c| c.is_ascii_digit())?;
    let number = ahead.text[..end].parse().unwrap_or(u32::MAX);
    let is_item = (1..=context.highest_list_number + 1).contains(&number)
        && matches!(after, '.' | ')')
        && ahead.at(end + 1)? == ' '
        && ahead.run(end + 1, |c| c == ' ')?.1 != '\n';
    if !is_item {
        return Some(0);
    }
    context.highest_list_number = context.highest_list_number.max(number);
    Some(end + 1)
}

#[cfg(test)]
mod tests {
    use super::super::assert_heard;

    #[test]
    fn block_markers_are_silent() {
        assert_heard(&[
            ("## Title\n> > quoted", "Title quoted"),
            ("- a\n  * b\n+ c\n• d\n- [x] e", "a b c d e"),
            ("1. a\n2) b\n   1. c\n3. d", "a b c d"),
            ("**1. Mix**\n**2. Bake**", "Mix Bake"),
            ("a\n---\n* * *\n===\r\nb", "a b"),
            ("```python\nprint\n```\nDone", "print Done"),
        ]);
    }

    #[test]
    fn text_that_only_resembles_a_marker_is_kept() {
        assert_heard(&[
            ("42. That is all", "42. That is all"),
            ("1.5 m", "1.5 m"),
            ("-5", "-5"),
            ("#1", "#1"),
        ]);
    }
}
