//! What a session on a media track does in place of its client: it plays responses, stops them at a barge-in, and
//! truncates their items to what was played.

use std::time::Duration;

use antiphon_actors::session::{Event, Outcome, ReplyEvent};

use super::output_buffer::{OutputBuffer, Spoken};
use super::{Input, Output, Session};
use crate::engine::{EngineClient, Pipeline};
use crate::{ClientEvent, Error, ServerEvent};

/// Each response is held back by backpressure, but a client could ask for any number of them.
const MOST_UNPLAYED: Duration = Duration::from_secs(60);

impl<E: EngineClient, P: Pipeline> Session<E, P> {
    /// Fills the track's next frame. The transport calls it in real time.
    pub fn play(&mut self, frame: &mut [f32]) {
        let events = self.output_buffer.as_mut().map(|buffer| buffer.play(frame));
        events.into_iter().flatten().for_each(|event| self.emit(Output::Event(event)));
    }

    /// Whether any response has begun its audio, and has been neither played to its end nor cleared.
    pub fn is_playing(&self) -> bool {
        self.output_buffer.as_ref().is_some_and(|buffer| !buffer.is_empty())
    }

    /// Drops all audio that has not been played, and cancels the responses that are making more.
    pub fn clear_output(&mut self) {
        self.clear_and_truncate(|_| true);
    }

    /// What the event means for playback. It is carried out after the event's own outputs.
    pub(super) fn playback_change(&self, event: &Event) -> Option<PlaybackChange> {
        self.output_buffer.as_ref()?;
        match event {
            Event::SpeechStarted { .. } if self.object.is_interruptible() => Some(PlaybackChange::BargeIn),
            Event::Reply(id, ReplyEvent::Ended { outcome, .. }) => Some(PlaybackChange::Ended {
                response_id: id.clone(),
                is_cut: !matches!(outcome, Outcome::Completed | Outcome::OutOfTokens),
            }),
            _ => None,
        }
    }

    pub(super) fn change_playback(&mut self, change: PlaybackChange) {
        match change {
            PlaybackChange::BargeIn => self.clear_output(),
            PlaybackChange::Ended { response_id, is_cut } => {
                self.clear_and_truncate(|spoken| is_cut && spoken.response_id == response_id);
                self.output_buffer.iter_mut().for_each(|buffer| buffer.finish(&response_id));
            }
        }
    }

    /// Carries out the part of a client's event that is the track's. Returns the event if there is more to do.
    pub(super) fn apply_to_track(&mut self, event: ClientEvent) -> Result<Option<ClientEvent>, Error> {
        let Some(unplayed) = self.output_buffer.as_ref().map(OutputBuffer::unplayed) else {
            return Ok(Some(event));
        };
        match &event {
            ClientEvent::OutputAudioClear => {
                self.clear_output();
                return Ok(None);
            }
            ClientEvent::InputAudioAppend { .. } => {
                return Err(Error::unsupported("type", "appended audio in a call that has an audio track"));
            }
            ClientEvent::ResponseCreate { .. } if unplayed > MOST_UNPLAYED => {
                let message =
                    format!("the output audio buffer is at its limit of {} s", MOST_UNPLAYED.as_secs());
                return Err(Error::bad_request("output_audio_buffer_full", message));
            }
            _ => {}
        }
        Ok(Some(event))
    }

    /// Returns the items that were cut, with how much of each was played.
    pub(super) fn clear(&mut self, is_chosen: impl Fn(&Spoken) -> bool) -> Vec<(String, Duration)> {
        let removed = self.output_buffer.as_mut().map(|buffer| buffer.clear(is_chosen)).unwrap_or_default();
        let announce = |(Spoken { response_id, item_id, .. }, played)| {
            self.emit(Output::Event(ServerEvent::OutputAudioCleared { response_id }));
            (item_id, played)
        };
        removed.into_iter().map(announce).collect()
    }

    /// The truncations go ahead of any input that waits, which may ask for a reply to the history.
    fn clear_and_truncate(&mut self, is_chosen: impl Fn(&Spoken) -> bool) {
        for (item_id, played) in self.clear(is_chosen).into_iter().rev() {
            self.inputs.push_front(Input::Truncate { item_id, played });
        }
    }
}

pub enum PlaybackChange {
    BargeIn,
    Ended { response_id: String, is_cut: bool },
}
