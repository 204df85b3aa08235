//! Splitting a transcript into words that can be compared.

/// The words of `text` as they were written. An apostrophe stays inside its word.
pub(super) fn words_of(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !matches!(c, '\'' | '’'));
    words.map(|word| word.trim_matches(['\'', '’'])).filter(|word| !word.is_empty())
}

/// In lower case, with one kind of apostrophe.
pub(super) fn normalize(word: &str) -> String {
    word.to_lowercase().replace('’', "'")
}
