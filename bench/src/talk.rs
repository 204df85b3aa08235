//! `antiphon talk`: one spoken turn. The whole file is the turn, whatever pauses it has.

use std::path::PathBuf;
use std::time::Instant;

use antiphon_pcm::WIRE_RATE;
use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::socket::{append, audio_of, message};
use super::{Endpoint, seconds_of};
use antiphon_audio::{Container, encode_file};

#[derive(clap::Args)]
pub struct Options {
    /// A recording of the question: WAV, MP3, FLAC, m4a or Ogg Vorbis
    pub question: PathBuf,
    /// Save the spoken reply as a WAV file
    #[arg(short, long, value_name = "REPLY.wav")]
    output: Option<PathBuf>,
}

pub async fn run(options: &Options, question: &[f32], endpoint: &Endpoint) -> Result<()> {
    let input = json!({"turn_detection": null, "transcription": {"model": "whisper-1"}});
    let (mut socket, session) =
        endpoint.call(None, json!({"type": "realtime", "audio": {"input": input}})).await?;
    for second in question.chunks(WIRE_RATE as usize) {
        socket.send(append(second)).await?;
    }
    socket.send(message(&json!({"type": "input_audio_buffer.commit"}))).await?;
    // A model that hears for itself may have no recogniser beside it.
    if session["audio"]["input"]["transcription"].is_null() {
        socket.send(message(&json!({"type": "response.create"}))).await?;
    }

    let (mut committed, mut transcribed, mut first_audio) = (Instant::now(), None, None);
    let (mut said, mut calls, mut reply) = (String::new(), Vec::new(), Vec::new());
    loop {
        let event = socket.receive().await?;
        match event["type"].as_str().unwrap_or_default() {
            "input_audio_buffer.committed" => committed = Instant::now(),
            "conversation.item.input_audio_transcription.completed" => {
                transcribed = Some(committed.elapsed());
                let heard = event["transcript"].as_str().unwrap_or_default();
                ensure!(!heard.is_empty(), "no speech was heard in {}", options.question.display());
                socket.send(message(&json!({"type": "response.create"}))).await?;
                println!("Heard: {heard}");
            }
            "response.output_audio_transcript.delta" | "response.output_text.delta" => {
                said += event["delta"].as_str().unwrap_or_default()
            }
            "response.output_audio.delta" => {
                first_audio.get_or_insert(committed.elapsed());
                reply.extend(audio_of(&event)?);
            }
            "response.function_call_arguments.done" => {
                let [name, arguments] =
                    ["name", "arguments"].map(|key| event[key].as_str().unwrap_or_default());
                calls.push(format!("{name} {arguments}"));
            }
            "response.done" => break,
            _ => {}
        }
    }
    if calls.is_empty() || !said.is_empty() {
        println!("Said:  {}", said.trim());
    }
    calls.iter().for_each(|call| println!("Call:  {call}"));
    println!("\nFrom the end of the question ({:.1} s long):", seconds_of(question));
    for (what, elapsed) in [
        ("transcript", transcribed),
        ("first audio", first_audio),
        ("whole reply", Some(committed.elapsed())),
    ] {
        elapsed.inspect(|elapsed| println!("  {what:<12}{:>6} ms", elapsed.as_millis()));
    }
    if let Some(path) = &options.output {
        std::fs::write(path, encode_file(Container::Wav, &reply, WIRE_RATE)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
        println!("Wrote {:.1} s of speech to {}", seconds_of(&reply), path.display());
    }
    Ok(())
}
