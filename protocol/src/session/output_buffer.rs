//! The output audio buffer of a session on a media track. There the server is the player, so it knows what was played.
//!
//! Responses are played whole, one after another, even if their audio was made side by side.

use std::collections::VecDeque;
use std::time::Duration;

use antiphon_actors::Permit;

use super::AudioChunk;
use crate::ServerEvent;

pub struct OutputBuffer {
    rate: u32,
    queue: VecDeque<Spoken>,
    /// The responses that were cleared and are not done. Audio that was already on its way is dropped.
    cleared: Vec<String>,
}

/// The audio of one response.
pub struct Spoken {
    pub response_id: String,
    pub item_id: String,
    /// Each is held with its permit, so a talker cannot run far ahead of the track.
    chunks: VecDeque<(std::vec::IntoIter<f32>, Permit)>,
    played_samples: usize,
    /// The silence within what was played, and that since, which is a stall only if more audio follows.
    stalled_samples: usize,
    starved_samples: usize,
    is_done: bool,
}

impl OutputBuffer {
    pub fn new(rate: u32) -> Self {
        Self { rate, queue: VecDeque::new(), cleared: Vec::new() }
    }

    pub fn push(&mut self, AudioChunk { position, samples, .. }: AudioChunk, permit: Permit) {
        let (response_id, item_id, chunk) =
            (position.response_id, position.item_id, (samples.into_iter(), permit));
        if let Some(spoken) = self.queue.iter_mut().find(|spoken| spoken.response_id == response_id) {
            spoken.chunks.push_back(chunk);
        } else if !self.cleared.contains(&response_id) {
            let chunks = [chunk].into();
            self.queue.push_back(Spoken {
                response_id,
                item_id,
                chunks,
                played_samples: 0,
                stalled_samples: 0,
                starved_samples: 0,
                is_done: false,
            });
        }
    }

    /// No more of this response's audio will come.
    pub fn finish(&mut self, response_id: &str) {
        self.cleared.retain(|id| id != response_id);
        self.queue.iter_mut().for_each(|spoken| spoken.is_done |= spoken.response_id == response_id);
    }

    /// Fills the frame, with silence where there is no audio, and tells of each response that starts or stops in it.
    pub fn play(&mut self, frame: &mut [f32]) -> Vec<ServerEvent> {
        let (mut rest, mut events) = (frame, Vec::new());
        while let Some(spoken) = self.queue.front_mut() {
            let response_id = || spoken.response_id.clone();
            match spoken.chunks.front_mut() {
                Some(_) if rest.is_empty() => break,
                Some((samples, _)) => {
                    if spoken.played_samples == 0 {
                        events.push(ServerEvent::OutputAudioStarted { response_id: response_id() });
                    }
                    let filled;
                    (filled, rest) = rest.split_at_mut(samples.len().min(rest.len()));
                    filled.iter_mut().zip(samples).for_each(|(out, sample)| *out = sample);
                    spoken.played_samples += filled.len();
                    spoken.stalled_samples += std::mem::take(&mut spoken.starved_samples);
                    spoken.chunks.pop_front_if(|(samples, _)| samples.len() == 0);
                }
                None if spoken.is_done => {
                    let stalled_ms = spoken.stalled_samples as u64 * 1000 / u64::from(self.rate);
                    events.push(ServerEvent::OutputAudioStopped { response_id: response_id(), stalled_ms });
                    self.queue.pop_front();
                }
                None => {
                    spoken.starved_samples += rest.len();
                    break;
                }
            }
        }
        rest.fill(0.0);
        events
    }

    /// Removes the chosen responses, and returns each with how much of it was played.
    pub fn clear(&mut self, is_chosen: impl Fn(&Spoken) -> bool) -> Vec<(Spoken, Duration)> {
        let removed: VecDeque<_>;
        (removed, self.queue) = self.queue.drain(..).partition(is_chosen);
        self.cleared
            .extend(removed.iter().filter(|spoken| !spoken.is_done).map(|spoken| spoken.response_id.clone()));
        let with_played = |spoken: Spoken| {
            let played = self.duration_of(spoken.played_samples);
            (spoken, played)
        };
        removed.into_iter().map(with_played).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn unplayed(&self) -> Duration {
        let chunks = self.queue.iter().flat_map(|spoken| &spoken.chunks);
        self.duration_of(chunks.map(|(samples, _)| samples.len()).sum())
    }

    fn duration_of(&self, samples: usize) -> Duration {
        Duration::from_secs(samples as u64) / self.rate
    }
}
