//! Measures where a server ends turns. Times are read from its events, in audio, so its speed plays no part.

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::options::Options;
use super::progress::Progress;
use super::questions::{PACKET_SAMPLES, Question};
use super::report::{Endpointing, TurnScore};
use super::routes::Server;
use super::run::within;
use crate::socket::{append, message};

const EAGERNESS: [&str; 3] = ["high", "medium", "low"];
/// The silence at which `server_vad` is made to part a recording, to find its pauses. It is whole frames of any usual
/// voice detector.
const SHORTEST_PAUSE_MS: u64 = 160;
/// Beyond the longest wait that OpenAI's API allows.
const TRAILING_SECONDS: usize = 9;

pub async fn score(
    server: &Server<'_>,
    questions: &[Question],
    options: &Options,
    progress: &Progress,
) -> Result<Vec<TurnScore>> {
    let measure = async |question: &Question| {
        let turns = endpointings(server, question, options).await.with_context(|| question.name.clone())?;
        progress.count("turns", 1);
        anyhow::Ok(turns)
    };
    let all: Vec<_> = stream::iter(questions)
        .map(measure)
        .buffered(options.load.concurrency[0] as usize)
        .try_collect()
        .await?;
    let mut scores = EAGERNESS.map(|eagerness| TurnScore { eagerness: eagerness.into(), turns: Vec::new() });
    for turns in all {
        scores.iter_mut().zip(turns).for_each(|(score, turn)| score.turns.push(turn));
    }
    Ok(scores.into())
}

/// One for each eagerness.
async fn endpointings(
    server: &Server<'_>,
    question: &Question,
    options: &Options,
) -> Result<Vec<Endpointing>> {
    const UNHEARD: &str = "the server found no speech in it";
    let detect = |detection| within(options.timeout + question.length(), turns(server, question, detection));
    let parts = detect(
        json!({"type": "server_vad", "silence_duration_ms": SHORTEST_PAUSE_MS, "prefix_padding_ms": 0}),
    )
    .await?;
    let end = parts.last().context(UNHEARD)?.1.saturating_sub(SHORTEST_PAUSE_MS);
    let pauses = parts.windows(2).map(|pair| (pair[1].0 + SHORTEST_PAUSE_MS).saturating_sub(pair[0].1));
    let longest_pause_ms = pauses.max().unwrap_or(0) as f64;
    let mut each = Vec::new();
    for eagerness in EAGERNESS {
        let turns = detect(json!({"type": "semantic_vad", "eagerness": eagerness})).await?;
        let wait_ms = turns.last().context(UNHEARD)?.1.saturating_sub(end) as f64;
        each.push(Endpointing {
            question: question.name.clone(),
            longest_pause_ms,
            is_cut: turns.len() > 1,
            wait_ms,
        });
    }
    Ok(each)
}

/// Where the server starts and ends each turn in a recording, in milliseconds.
async fn turns(server: &Server<'_>, question: &Question, mut detection: Value) -> Result<Vec<(u64, u64)>> {
    detection["create_response"] = false.into();
    let session = json!({"type": "realtime", "audio": {"input": {"turn_detection": detection}}});
    let (mut socket, _) = server.endpoint.call(Some(&server.model), session).await?;
    let second = append(&[0.0; 50 * PACKET_SAMPLES]);
    let speech = question.spoken.chunks(50 * PACKET_SAMPLES).map(append);
    // The clear is answered once all the audio before it has been judged.
    let clear = message(&json!({"type": "input_audio_buffer.clear"}));
    for sent in speech.chain(vec![second; TRAILING_SECONDS]).chain([clear]) {
        socket.send(sent).await?;
    }
    let (mut turns, mut start) = (Vec::new(), 0);
    loop {
        let event = socket.receive().await?;
        match event["type"].as_str().unwrap_or_default() {
            "input_audio_buffer.speech_started" => start = event["audio_start_ms"].as_u64().unwrap_or(0),
            "input_audio_buffer.speech_stopped" => {
                turns.push((start, event["audio_end_ms"].as_u64().context("an event has no audio_end_ms")?))
            }
            "input_audio_buffer.cleared" => break,
            _ => {}
        }
    }
    socket.close().await;
    Ok(turns)
}
