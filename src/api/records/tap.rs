//! Fills a record from what passes between a session and its actors, which is the same for every transport.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use antiphon_actors::session::{Command, Event, Outcome, Refusal, ReplyEvent, Settings};
use antiphon_actors::{AudioFormat, Call, Permit, WIRE_RATE};
use antiphon_protocol::engine::Pipeline;
use futures_util::future::LocalBoxFuture;

use super::{Line, Record, Sound};

pub struct Tap {
    call: Call,
    /// Absent if no record is kept.
    notes: Option<RefCell<Notes>>,
}

struct Notes {
    record: Record,
    format: AudioFormat,
    is_interruptible: bool,
    /// The latest item that a response opened.
    item: String,
    /// The response and the item whose audio was sent last, and when a player will have finished that.
    playing: Option<(String, String, Instant)>,
}

impl Tap {
    /// `call` was opened with `settings`.
    pub fn new(call: Call, record: &Record, settings: &Settings) -> Self {
        let notes = || Notes {
            record: record.clone(),
            format: settings.input.format,
            is_interruptible: settings.interruptible,
            item: String::new(),
            playing: None,
        };
        Self { call, notes: record.is_kept().then(notes).map(RefCell::new) }
    }
}

impl Pipeline for Tap {
    fn send(&self, command: Command) -> LocalBoxFuture<'static, Result<(), Refusal>> {
        self.notes.iter().for_each(|notes| notes.borrow_mut().command(&command));
        self.call.send(command)
    }

    async fn recv(&mut self) -> Option<(Event, Permit)> {
        let (event, permit) = self.call.recv().await?;
        self.notes.iter_mut().for_each(|notes| notes.get_mut().event(&event));
        Some((event, permit))
    }
}

impl Notes {
    fn command(&mut self, command: &Command) {
        match command {
            Command::Configure(settings) => {
                (self.format, self.is_interruptible) = (settings.input.format, settings.interruptible);
            }
            Command::Append(bytes) => self.record.sound(|| Sound::Caller(bytes.clone(), self.format)),
            _ => {}
        }
    }

    fn event(&mut self, event: &Event) {
        match event {
            Event::SpeechStarted { .. } if self.is_interruptible => {
                self.stop(|_, _| true)
                    .iter()
                    .for_each(|item_id| self.record.write(Line::Interruption { item_id }));
            }
            Event::Transcribed { item, text, .. } => {
                self.record.write(Line::Turn {
                    item_id: item,
                    role: "user",
                    text: text.as_deref().ok(),
                    spoken: true,
                });
            }
            Event::ItemAdded { item, .. } | Event::Reply(_, ReplyEvent::Closed(item)) => {
                Line::of_item(item).into_iter().for_each(|line| self.record.write(line));
            }
            Event::ItemTruncated { id, played } => {
                self.stop(|_, item| item == id);
                self.record.write(Line::Truncation { item_id: id, played_ms: played.as_millis() });
            }
            Event::Reply(_, ReplyEvent::Opened { item, .. }) => self.item.clone_from(&item.id),
            Event::Reply(response, ReplyEvent::Audio(samples)) => {
                let start =
                    self.playing.take().map_or(Instant::now(), |(.., until)| until.max(Instant::now()));
                let until = start + Duration::from_secs(samples.len() as u64) / WIRE_RATE;
                self.playing = Some((response.clone(), self.item.clone(), until));
                self.record.sound(|| Sound::Assistant(samples.clone()));
            }
            Event::Reply(id, ReplyEvent::Ended { outcome, .. })
                if !matches!(outcome, Outcome::Completed | Outcome::OutOfTokens) =>
            {
                self.stop(|response, _| response == id);
            }
            _ => {}
        }
    }

    /// Stops what is playing if `is_chosen` takes its response and its item, and returns that item.
    fn stop(&mut self, is_chosen: impl Fn(&str, &str) -> bool) -> Option<String> {
        let (_, item, _) = self
            .playing
            .take_if(|(response, item, until)| *until > Instant::now() && is_chosen(response, item))?;
        self.record.sound(|| Sound::Stopped);
        Some(item)
    }
}
