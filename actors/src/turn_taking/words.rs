//! Splitting a transcript into words that can be compared.

pub const QUESTION_MARKS: [char; 3] = ['?', '？', '؟'];

/// The words of `text` as they were written. An apostrophe stays inside its word.
pub(super) fn words_of(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !matches!(c, '\'' | '’'));
    words.map(|word| word.trim_matches(['\'', '’'])).filter(|word| !word.is_empty())
}

/// In lower case, with one kind of apostrophe.
pub(super) fn normalize(word: &str) -> String {
    word.to_lowercase().replace('’', "'")
}

/// Chinese and Japanese have no spaces, so their characters count as words.
pub(super) fn is_unspaced(c: char) -> bool {
    ('\u{3040}'..='\u{9fff}').contains(&c)
}

pub(super) fn count_words<'a>(words: impl IntoIterator<Item = &'a str>) -> usize {
    words.into_iter().map(|word| word.chars().filter(|&c| is_unspaced(c)).count().max(1)).sum()
}
