//! Each stage alone on an idle server, timed over its sockets.

use std::cmp::min_by_key;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::questions::Question;
use super::report::{Decoding, Stage, StageTiming, ms};
use super::routes::{Route, Server};

/// Repeats of a sentence that make a prompt of at least 128 tokens.
const PROMPT_REPEATS: usize = 8;
const DECODED_TOKENS: u32 = 64;
const DECODING_RUNS: usize = 3;
const STAGE_RUNS: usize = 7;
const PREFILL_TOKENS: usize = 128;
/// Each is one token in every common vocabulary, so that a prompt can be cut to length.
const FILLER: [&str; 10] = ["we", "walk", "by", "the", "old", "house", "and", "look", "at", "it"];

/// The best of a few runs. Each stream has its own prompt, of which a cache may keep much or little, so the time
/// of a one-token reply is taken off.
pub async fn decoding(server: &Server<'_>, streams: u32) -> Result<Decoding> {
    let complete = async |stream: u32, tokens: u32| {
        let story = "We spent every summer by the lake, fishing and reading. ".repeat(PROMPT_REPEATS);
        let messages = json!([{"role": "user", "content": format!("Story {stream}. {story}")}]);
        count(&server.complete(messages, tokens).await?["completion_tokens"])
    };
    let round = async |tokens: u32| {
        let start = Instant::now();
        let written = try_join_all((0..streams).map(|stream| complete(stream, tokens))).await?;
        anyhow::Ok((written.iter().sum::<f64>(), start.elapsed()))
    };
    round(1).await?;
    let (mut first, mut whole) = ((0.0, Duration::MAX), (0.0, Duration::MAX));
    for _ in 0..DECODING_RUNS {
        first = min_by_key(first, round(1).await?, |&(_, time)| time);
        whole = min_by_key(whole, round(1 + DECODED_TOKENS).await?, |&(_, time)| time);
    }
    // A server that is too quick to tell the two apart gets the whole time.
    let time = whole.1.checked_sub(first.1).filter(|time| !time.is_zero()).unwrap_or(whole.1);
    Ok(Decoding { streams, tokens_per_s: (whole.0 - first.0) / time.as_secs_f64() })
}

pub async fn time(server: &Server<'_>, stage: Stage, questions: &[Question]) -> Result<StageTiming> {
    match stage {
        Stage::Transcription => {
            let upload = questions[0].upload()?;
            let transcribe = async || {
                let text = server.transcribe(Route::Transcriptions, &upload).await?;
                ensure!(!text.trim().is_empty(), "nothing was heard in {}", questions[0].name);
                Ok(upload.seconds)
            };
            repeat(stage, transcribe).await
        }
        Stage::Prefill => {
            // The template adds tokens of its own, of which a first request leaves a few in the cache.
            prefill(server, 0).await?;
            let words = PREFILL_TOKENS.saturating_sub(prefill(server, 0).await? as usize);
            repeat(stage, async || prefill(server, words).await).await
        }
        Stage::Speech => repeat(stage, async || Ok(server.speak().await?.work)).await,
    }
}

/// Times `work`, which says how much it did, after a run to warm up.
async fn repeat(stage: Stage, work: impl AsyncFn() -> Result<f64>) -> Result<StageTiming> {
    work().await?;
    let mut runs = Vec::new();
    for _ in 0..STAGE_RUNS {
        let (start, amount) = (Instant::now(), work().await?);
        runs.push((start.elapsed(), amount));
    }
    runs.sort_by_key(|&(elapsed, _)| elapsed);
    let ((best, work), (median, _)) = (runs[0], runs[STAGE_RUNS / 2]);
    Ok(StageTiming {
        stage,
        work,
        best_ms: ms(best),
        median_ms: ms(median),
        per_s: work / best.as_secs_f64(),
    })
}

/// Asks for one token after a prompt that is new from its first word on. Gives the tokens that no cache had.
async fn prefill(server: &Server<'_>, words: usize) -> Result<f64> {
    let filler: Vec<_> = FILLER.into_iter().cycle().take(words).collect();
    let system = format!("{} {}", rand::random_range(100_000_000..1_000_000_000), filler.join(" "));
    let messages =
        json!([{"role": "system", "content": system.trim_end()}, {"role": "user", "content": "Go on."}]);
    let usage = server.complete(messages, 1).await?;
    Ok(count(&usage["prompt_tokens"])?
        - usage["prompt_tokens_details"]["cached_tokens"].as_f64().unwrap_or(0.0))
}

fn count(tokens: &Value) -> Result<f64> {
    tokens.as_f64().context("the server reports no usage")
}
