//! Word errors: the edits that turn what a server heard into what was said, whatever the case and punctuation.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use regex::Regex;
use tokio::time::{Instant, sleep};
use unicode_normalization::UnicodeNormalization;

use super::manifest::Clip;
use super::options::Options;
use super::progress::Progress;
use super::report::ScoredClip;
use super::routes::{Route, Server, Upload};
use super::run::retry_after;
use crate::endpoint::Rejection;
use antiphon_text::read_english;

/// Scripts that are written without spaces count by the character.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    let unspaced = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}";
    Regex::new(&format!(r"[{unspaced}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{unspaced}]]+")).expect("a constant")
});
/// For a clip's share of the timeout. It is that of speech at 8 kbit/s, so no real file is longer.
const FEWEST_BYTES_PER_SECOND: f64 = 1000.0;

/// Fails if any clip does, since a score over the others could not be compared with another server's.
pub async fn score(
    server: &Server<'_>,
    clips: &[Clip],
    options: &Options,
    progress: &Progress,
) -> Result<Vec<ScoredClip>> {
    let score = async |clip: &Clip| {
        let heard = transcribe(server, clip, options).await.with_context(|| clip.name.clone())?;
        let language = Some(clip.language.as_str()).filter(|language| !language.is_empty());
        let (words, errors) =
            compare(&clip.transcript, &heard, language.or(options.content.language.as_deref()));
        progress.count("clips", 1);
        let (file, language, said) = (clip.name.clone(), clip.language.clone(), clip.transcript.clone());
        Ok(ScoredClip { file, language, said, heard: heard.trim().into(), words, errors })
    };
    stream::iter(clips).map(score).buffered(options.load.concurrency[0] as usize).try_collect().await
}

async fn transcribe(server: &Server<'_>, clip: &Clip, options: &Options) -> Result<String> {
    let (bytes, began) = (std::fs::read(&clip.path)?, Instant::now());
    let name = clip.path.file_name().unwrap_or_default().to_string_lossy().into();
    let upload = Upload { name, seconds: bytes.len() as f64 / FEWEST_BYTES_PER_SECOND, bytes: bytes.into() };
    loop {
        let heard = server.transcribe(Route::Transcriptions, &upload).await;
        match heard.as_ref().err().and_then(Rejection::refusal_in) {
            Some(refusal) if began.elapsed() < options.timeout => sleep(retry_after(refusal, options)).await,
            _ => return heard,
        }
    }
}

/// The words that were said, and the errors in hearing them.
fn compare(said: &str, heard: &str, language: Option<&str>) -> (usize, usize) {
    let english = language
        .is_some_and(|language| matches!(language.split(['-', '_']).next(), Some("en" | "eng" | "english")));
    let [said, heard] = [said, heard].map(|text| {
        let text = text.nfkc().collect::<String>().to_lowercase();
        // So that "25" and "twenty-five" agree.
        let text = if english { read_english(&text).to_lowercase() } else { text };
        let text = text.replace(['\'', '’'], "");
        WORD.find_iter(&text).map(|word| word.as_str().to_owned()).collect::<Vec<_>>()
    });
    (said.len(), strsim::generic_levenshtein(&said, &heard))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_count() {
        for (said, heard, language, expected) in [
            ("IT'S A WELL KNOWN CAFÉ", "It’s a well-known cafe\u{301}!", None, (5, 0)),
            ("one two three four", "one too four five six", None, (4, 4)),
            ("twenty five percent", "25%", Some("en-us"), (3, 0)),
            ("twenty five", "25", Some("de"), (2, 2)),
            ("桥下净空 15 米", "桥上净空１５米。", Some("zh"), (6, 1)),
            ("नमस्ते दुनिया", "नमस्ते", None, (2, 1)),
            ("", "thank you", None, (0, 2)),
        ] {
            assert_eq!(compare(said, heard, language), expected, "{said}");
        }
    }
}
