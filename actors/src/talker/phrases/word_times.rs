//! From the times of the words that were spoken to those of the words that were written.

use crate::talker::Phrase;

/// Cuts the written text into words, as `(end in bytes, end in samples)`, given where each spoken word ends.
///
/// Words that were read as others, such as figures, stay together until the two texts agree again.
pub fn written_word_ends(Phrase { written, spoken }: &Phrase, spoken_ends: &[usize]) -> Vec<(usize, usize)> {
    let (mut words, mut end) = (Vec::new(), 0);
    for run in written.split_inclusive(char::is_whitespace) {
        words.push((letters(run), end + run.trim_end().len()));
        end += run.len();
    }
    words.retain(|(letters, _)| !letters.is_empty());
    let spoken: Vec<_> = spoken.split_whitespace().map(letters).take(spoken_ends.len()).collect();

    // The length of the longest common subsequence of what is left of each, from any pair of words on.
    let mut common = vec![vec![0_u16; spoken.len() + 1]; words.len() + 1];
    for (i, j) in (0..words.len()).rev().flat_map(|i| (0..spoken.len()).rev().map(move |j| (i, j))) {
        let skipping = common[i + 1][j].max(common[i][j + 1]);
        common[i][j] = if words[i].0 == spoken[j] { common[i + 1][j + 1] + 1 } else { skipping };
    }
    let (mut ends, mut i, mut j) = (Vec::new(), 0, 0);
    while i < words.len() && j < spoken.len() {
        if words[i].0 == spoken[j] {
            if i > 0 && j > 0 && ends.last().is_none_or(|&(end, _)| end < words[i - 1].1) {
                ends.push((words[i - 1].1, spoken_ends[j - 1]));
            }
            ends.push((words[i].1, spoken_ends[j]));
            (i, j) = (i + 1, j + 1);
        } else if common[i + 1][j] >= common[i][j + 1] {
            i += 1;
        } else {
            j += 1;
        }
    }
    ends.pop_if(|(end, _)| words.last().is_some_and(|last| last.1 == *end));
    ends.push((written.len(), spoken_ends.last().copied().unwrap_or(0)));
    ends
}

fn letters(word: &str) -> String {
    word.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_written_word_ends_with_the_last_word_that_was_said_for_it() {
        let cases = [
            ("Hello, world. ", "Hello, world.", "Hello,=1| world. =2"),
            (" It is $3.50 now", "It is three dollars and fifty cents now", " It=1| is=2| $3.50=7| now=8"),
            ("12 and 101 and so", "twelve and one hundred one and so", "12=1| and=2| 101=5| and=6| so=7"),
            ("**Café** - 7", "Café, seven", "**Café**=1| - 7=2"),
            ("<think>a b</think> Yes", "Yes", "<think>a b</think> Yes=1"),
            ("", "", "=0"),
        ];
        for (written, spoken, expected) in cases {
            let spoken_ends: Vec<_> = (1..=spoken.split_whitespace().count()).collect();
            let phrase = Phrase { written: written.into(), spoken: spoken.into() };
            let mut start = 0;
            let show = |(end, time)| format!("{}={time}", &written[std::mem::replace(&mut start, end)..end]);
            let found: Vec<_> = written_word_ends(&phrase, &spoken_ends).into_iter().map(show).collect();
            assert_eq!(found.join("|"), expected);
        }
    }
}
