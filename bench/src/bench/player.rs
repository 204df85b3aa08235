//! A listener's player, which tells whether a reply would have been heard without a gap.

use std::time::Duration;

use antiphon_pcm::WIRE_RATE;
use tokio::time::Instant;

/// How long after the first audio a player starts.
pub const JITTER_BUFFER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Player {
    pub first_audio: Instant,
    /// When it will have played all that it was given.
    pub until: Instant,
    pub received: Duration,
    pub stalls: u32,
    pub stalled_for: Duration,
}

impl Player {
    /// Queues `bytes` of the wire's audio, on a new player if they are the first.
    pub fn feed(player: &mut Option<Self>, bytes: usize, now: Instant) {
        if bytes == 0 {
            return;
        }
        let player = player.get_or_insert(Self {
            first_audio: now,
            until: now + JITTER_BUFFER,
            received: Duration::ZERO,
            stalls: 0,
            stalled_for: Duration::ZERO,
        });
        if player.until < now {
            player.stalls += 1;
            player.stalled_for += now - player.until;
        }
        let length = Duration::from_secs_f64(bytes as f64 / f64::from(2 * WIRE_RATE));
        player.until = player.until.max(now) + length;
        player.received += length;
    }

    /// Counts what a server played on a track for want of audio, beyond what a WebSocket's player would have hidden.
    pub fn note_silence(&mut self, silence: Duration) {
        self.stalls += u32::from(silence > JITTER_BUFFER);
        self.stalled_for += silence.saturating_sub(JITTER_BUFFER);
    }

    pub fn played(&self, now: Instant) -> Duration {
        self.received.saturating_sub(self.until - now)
    }
}
