//! A result does not depend on what shares its batch, on the batch's limit, or on padding.

use std::collections::HashSet;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::harness::{Server, config_file, json_of, serve};

/// Spoken, they are the clips; written, they are the prompts.
const SENTENCES: [&str; 8] = [
    "Hello there.",
    "Name three colours.",
    "Why is the sky blue?",
    "Count from one up to five.",
    "Tell me how to boil an egg quickly.",
    "Which is bigger, the sun or the moon?",
    "Write a short poem about the rain in the city at night.",
    "I lost my keys on the way home from work. What should I do now, and who can help?",
];

struct Results {
    sounds: Vec<Vec<u8>>,
    transcripts: Vec<String>,
    answers: Vec<Value>,
}

async fn speak(server: &Server, index: usize) -> Vec<u8> {
    server.say_with(SENTENCES[index], json!({"seed": index})).await
}

/// Every other answer is sampled, and they end at different steps.
async fn answer(server: &Server, index: usize) -> Value {
    let messages = json!([{"role": "user", "content": SENTENCES[index]}]);
    let request =
        json!({"messages": messages, "max_tokens": 6 + index, "temperature": index % 2, "seed": index});
    json_of(server.chat(&request).await).await["choices"].take()
}

async fn one_at_a_time() -> Results {
    let server = Server::usual().await;
    let mut results = Results { sounds: Vec::new(), transcripts: Vec::new(), answers: Vec::new() };
    for index in 0..SENTENCES.len() {
        results.sounds.push(speak(&server, index).await);
        results.transcripts.push(server.hear(&results.sounds[index]).await);
        results.answers.push(answer(&server, index).await);
    }
    assert_eq!(results.sounds.iter().map(Vec::len).collect::<HashSet<_>>().len(), SENTENCES.len());
    assert_eq!(results.transcripts.iter().collect::<HashSet<_>>().len(), SENTENCES.len());
    results
}

async fn assert_together_as_alone(max_batch: &str, padded: bool) {
    static ALONE: OnceCell<Results> = OnceCell::const_new();
    let alone = ALONE.get_or_init(one_at_a_time).await;
    let config = config_file(&format!("[cpu]\npadded = {padded}"));
    let server = Server::start(serve(&["--max-batch", max_batch, "--config"]).arg(config.path())).await;

    let (sounds, transcripts, answers) = tokio::join!(
        join_all((0..SENTENCES.len()).map(|index| speak(&server, index))),
        join_all(alone.sounds.iter().map(|clip| server.hear(clip))),
        join_all((0..SENTENCES.len()).map(|index| answer(&server, index))),
    );
    assert_eq!(transcripts, alone.transcripts);
    assert_eq!(answers, alone.answers);
    for ((together, alone), sentence) in sounds.iter().zip(&alone.sounds).zip(SENTENCES) {
        assert!(together == alone, "{sentence:?} sounds different");
    }
}

#[tokio::test]
async fn a_batch_limit_of_one_changes_no_result() {
    assert_together_as_alone("1", false).await;
}

#[tokio::test]
async fn a_batch_limit_of_two_changes_no_result() {
    assert_together_as_alone("2", false).await;
}

#[tokio::test]
async fn padded_batches_of_three_change_no_result() {
    assert_together_as_alone("3", true).await;
}

#[tokio::test]
async fn padded_batches_of_eight_change_no_result() {
    assert_together_as_alone("8", true).await;
}
