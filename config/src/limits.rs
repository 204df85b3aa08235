//! The `[limits]` table, which bounds what one request or session may cost. docs/operations.md says what
//! happens when each is passed.

use std::ops::RangeInclusive;
use std::time::Duration;

use antiphon_pcm::SPEECH_RATE;
use serde::Deserialize;

const GIB: usize = 1 << 30;
const DAY: usize = 24 * 3600;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub message_bytes: usize,
    pub body_bytes: usize,
    pub upload_bytes: usize,
    pub held_bytes: usize,
    pub json_depth: usize,
    pub json_values: usize,
    pub audio_seconds: u32,
    pub image_pixels: u64,
    pub text_bytes: usize,
    pub speech_characters: usize,
    pub items: usize,
    pub history_bytes: usize,
    pub tools: usize,
    pub schema_bytes: usize,
    pub turn_seconds: u32,
    stall_seconds: u32,
    idle_seconds: u32,
    step_seconds: u32,
}

impl Limits {
    /// The key, value and allowed range of each limit.
    pub fn ranges(&self) -> [(&'static str, usize, RangeInclusive<usize>); 18] {
        // A lower `held_bytes` would refuse the largest request even on an idle server.
        let decoded = self.audio_seconds as usize * SPEECH_RATE as usize * size_of::<f32>();
        let largest_request = self.upload_bytes.max(self.body_bytes).saturating_add(decoded);
        [
            ("limits.message_bytes", self.message_bytes, 1024..=GIB),
            ("limits.body_bytes", self.body_bytes, 1024..=GIB),
            ("limits.upload_bytes", self.upload_bytes, 1024..=2 * GIB),
            ("limits.audio_seconds", self.audio_seconds as usize, 1..=DAY),
            ("limits.held_bytes", self.held_bytes, largest_request..=1024 * GIB),
            // serde_json goes no deeper.
            ("limits.json_depth", self.json_depth, 8..=127),
            ("limits.json_values", self.json_values, 100..=100_000_000),
            ("limits.image_pixels", self.image_pixels as usize, 1..=120_000_000),
            ("limits.text_bytes", self.text_bytes, 1..=GIB),
            ("limits.speech_characters", self.speech_characters, 1..=100_000),
            ("limits.items", self.items, 2..=100_000),
            ("limits.history_bytes", self.history_bytes, self.text_bytes..=GIB),
            ("limits.tools", self.tools, 0..=4096),
            // The stack of the grammar compiler is sized for this maximum.
            ("limits.schema_bytes", self.schema_bytes, 64..=128 << 10),
            ("limits.turn_seconds", self.turn_seconds as usize, 1..=3600),
            ("limits.stall_seconds", self.stall_seconds as usize, 1..=DAY),
            ("limits.idle_seconds", self.idle_seconds as usize, 1..=365 * DAY),
            ("limits.step_seconds", self.step_seconds as usize, 1..=DAY),
        ]
    }

    /// How long a client may leave its output unread, or its request unfinished with nothing arriving.
    pub fn stall(&self) -> Duration {
        Duration::from_secs(self.stall_seconds.into())
    }

    /// How long a caller may send no event.
    pub fn idle(&self) -> Duration {
        Duration::from_secs(self.idle_seconds.into())
    }

    /// A device that takes longer over one step is stuck.
    pub fn step(&self) -> Duration {
        Duration::from_secs(self.step_seconds.into())
    }
}
