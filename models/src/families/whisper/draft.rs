//! Speculative decoding, with an earlier transcript of the same turn as the draft.
//!
//! The draft's next tokens go into a step beside the last real one, each as a sequence of its own in the same pages. A
//! row's token is taken only if all before it were the model's own choices, so the text is that of plain greedy decoding.

use std::cmp::Reverse;

/// What follows `text` in `draft`: the rest after their longest common run that ends `text`, nearest the same place.
pub fn continuation<'a>(draft: &'a [u32], text: &[u32]) -> &'a [u32] {
    let run =
        |end: usize| draft[..end].iter().rev().zip(text.iter().rev()).take_while(|(a, b)| a == b).count();
    let ends = (0..=draft.len()).filter(|&end| text.is_empty() || run(end) > 0);
    ends.max_by_key(|&end| (run(end), Reverse(end.abs_diff(text.len())))).map_or(&[], |end| &draft[end..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draft_is_taken_up_again_after_a_difference() {
        let cases: [(&[u32], &[u32]); 6] = [
            (&[], &[1, 2, 3, 2, 5]),
            (&[1, 2], &[3, 2, 5]),
            (&[1, 9], &[]),
            (&[1, 9, 9, 3], &[2, 5]),
            (&[3, 2], &[5]),
            (&[1, 2, 3, 2, 5], &[]),
        ];
        for (text, expected) in cases {
            assert_eq!(continuation(&[1, 2, 3, 2, 5], text), expected, "{text:?}");
        }
    }
}
