//! Word errors: the edits that turn what a server heard into what was said, whatever the case and punctuation.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use regex::Regex;
use serde_json::json;
use tokio::time::{Instant, sleep};
use unicode_normalization::UnicodeNormalization;

use super::manifest::Clip;
use super::options::Options;
use super::progress::Progress;
use super::report::ScoredClip;
use super::routes::{Route, Server, Upload};
use super::run::{retry_after, within};
use crate::endpoint::{Rejection, Transport};
use crate::socket::{append, message};
use crate::{read_question, seconds_of};
use antiphon_pcm::WIRE_RATE;
use antiphon_text::read_english;

/// Scripts that are written without spaces count by the character.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    let unspaced = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}";
    Regex::new(&format!(r"[{unspaced}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{unspaced}]]+")).expect("a constant")
});
/// For a clip's share of the timeout. It is that of speech at 8 kbit/s, so no real file is longer.
const FEWEST_BYTES_PER_SECOND: f64 = 1000.0;
/// Around a clip on a track, so that the commit, which takes another path, cannot overtake its last words.
const PADDING_SAMPLES: usize = WIRE_RATE as usize / 2;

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
        let heard = match server.endpoint.dialling.transport {
            Transport::WebSocket => server.transcribe(Route::Transcriptions, &upload).await,
            Transport::WebRtc | Transport::Sip => transcribe_in_call(server, clip, options).await,
        };
        match heard.as_ref().err().and_then(Rejection::refusal_in) {
            Some(refusal) if began.elapsed() < options.timeout => sleep(retry_after(refusal, options)).await,
            _ => return heard,
        }
    }
}

/// Speaks the clip on a call's track, as one turn.
async fn transcribe_in_call(server: &Server<'_>, clip: &Clip, options: &Options) -> Result<String> {
    let (content, silence) = (&options.content, [0.0; PADDING_SAMPLES]);
    let samples = [&silence[..], &read_question(&clip.path)?, &silence].concat();
    let model = content.transcription_model.as_deref().unwrap_or("whisper-1");
    let input =
        json!({"turn_detection": null, "transcription": {"model": model, "language": content.language}});
    let transcribe = async {
        let session = json!({"type": "realtime", "audio": {"input": input}});
        let (mut socket, _) = server.endpoint.call(Some(&server.model), session).await?;
        socket.send(append(&samples)).await?;
        socket.send(message(&json!({"type": "input_audio_buffer.commit"}))).await?;
        loop {
            let event = socket.receive().await?;
            if event["type"] == "conversation.item.input_audio_transcription.completed" {
                socket.close().await;
                return Ok(event["transcript"].as_str().unwrap_or_default().into());
            }
        }
    };
    within(server.patience(2.0 * seconds_of(&samples)), transcribe).await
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
