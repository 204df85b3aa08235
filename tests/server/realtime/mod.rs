//! `GET /v1/realtime`

mod dialects;
mod interruptions;
mod items;
mod refusals;
mod session_files;
mod settings;
mod tools;
mod turn_detection;
mod turns;

const TRANSCRIBED: &str = "conversation.item.input_audio_transcription.completed";

const COMMITTED_TURN: [&str; 4] =
    ["input_audio_buffer.committed", "conversation.item.added", "conversation.item.done", TRANSCRIBED];

const SPOKEN_REPLY: [&str; 11] = [
    "response.created",
    "response.output_item.added",
    "conversation.item.added",
    "response.content_part.added",
    "deltas",
    "response.output_audio.done",
    "response.output_audio_transcript.done",
    "response.content_part.done",
    "conversation.item.done",
    "response.output_item.done",
    "response.done",
];
