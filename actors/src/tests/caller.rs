//! The client of a call, and its record of what it was sent.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::harness::{PATIENCE, ms, silence};
use crate::session::{Command, Event, Outcome, Place, ReplySettings};
use crate::thinker::{Role, Usage};
use crate::{Call, Failure, WIRE_RATE};

/// It reads events only inside its own methods, so a test that sleeps is a client that has stopped reading.
pub struct Caller {
    pub call: Call,
    pub reply: ReplySettings,
    pub events: Vec<(Instant, Event)>,
}

impl Caller {
    pub async fn send(&self, command: Command) {
        self.call.send(command).await.unwrap();
    }

    async fn read(&mut self, deadline: Instant) -> Option<&Event> {
        let (event, _) = timeout_at(deadline, self.call.next_event()).await.ok()?.expect("a live session");
        self.events.push((Instant::now(), event));
        self.events.last().map(|(_, event)| event)
    }

    pub async fn listen(&mut self, duration: Duration) {
        let deadline = Instant::now() + duration;
        while self.read(deadline).await.is_some() {}
    }

    pub async fn until(&mut self, wanted: impl Fn(&Event) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !wanted(self.read(deadline).await.expect("the event in time")) {}
    }

    pub async fn until_audio(&mut self) {
        self.until(|event| matches!(event, Event::ReplyAudio(_))).await;
    }

    pub async fn until_reply_ends(&mut self) {
        self.until(|event| matches!(event, Event::ReplyEnded { .. })).await;
    }

    /// Sends audio at the pace of a microphone.
    pub async fn stream(&mut self, parts: &[Vec<u8>]) {
        for packet in parts.concat().chunks(silence(20).len()) {
            self.listen(ms(20)).await;
            self.send(Command::Append(packet.to_vec())).await;
        }
    }

    pub async fn ask_for_reply(&self) {
        self.send(Command::Reply(Box::new(self.reply.clone()))).await;
    }

    /// Types a question and asks for its reply.
    pub async fn ask(&self, text: &str) {
        self.send(Command::AddItem { id: None, role: Role::User, text: text.into(), place: Place::Last })
            .await;
        self.ask_for_reply().await;
    }

    /// A whole typed turn. Returns the text of its reply.
    pub async fn converse(&mut self, text: &str) -> String {
        self.ask(text).await;
        self.until_reply_ends().await;
        self.replies().pop().unwrap().text
    }

    /// The names of the events so far, with each run of a reply's text and audio as one `Reply`.
    pub fn outline(&self) -> Vec<String> {
        let name = |(_, event): &(_, Event)| match event {
            Event::ReplyText(_) | Event::ReplyAudio(_) => "Reply".to_owned(),
            event => format!("{event:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
        };
        let mut names: Vec<_> = self.events.iter().map(name).collect();
        names.dedup_by(|a, b| a == b && a == "Reply");
        names
    }

    pub fn time_of(&self, wanted: impl Fn(&Event) -> bool) -> Instant {
        self.events.iter().find(|(_, event)| wanted(event)).expect("the event").0
    }

    pub fn transcripts(&self) -> Vec<Result<&str, &Failure>> {
        let transcripts = self.events.iter().filter_map(|(_, event)| match event {
            Event::Transcribed { text, .. } => Some(text.as_deref()),
            _ => None,
        });
        transcripts.collect()
    }

    /// Also checks that replies never overlap, end once, and have all their text and audio inside them.
    pub fn replies(&self) -> Vec<Reply> {
        let mut replies: Vec<Reply> = Vec::new();
        for (at, event) in &self.events {
            match (event, replies.last_mut().filter(|reply| reply.outcome.is_none())) {
                (Event::ReplyStarted { item, .. }, None) => {
                    replies.push(Reply { item: item.id.clone(), ..Reply::default() })
                }
                (Event::ReplyText(text), Some(reply)) => reply.text += text,
                (Event::ReplyAudio(samples), Some(reply)) => reply.audio.push((*at, samples.clone())),
                (Event::ReplyEnded { item, outcome, usage }, Some(reply)) => {
                    assert_eq!((&item.id, item.text.as_ref()), (&reply.item, Some(&reply.text)));
                    (reply.outcome, reply.usage) = (Some(outcome.clone()), *usage);
                }
                (
                    Event::ReplyStarted { .. }
                    | Event::ReplyText(_)
                    | Event::ReplyAudio(_)
                    | Event::ReplyEnded { .. },
                    _,
                ) => {
                    panic!("a reply's event is out of place in {:?}", self.outline())
                }
                _ => {}
            }
        }
        replies
    }

    pub fn outcomes(&self) -> Vec<Outcome> {
        self.replies().into_iter().map(|reply| reply.outcome.expect("an ended reply")).collect()
    }
}

#[derive(Default)]
pub struct Reply {
    pub item: String,
    pub text: String,
    pub audio: Vec<(Instant, Vec<f32>)>,
    pub outcome: Option<Outcome>,
    pub usage: Usage,
}

impl Reply {
    pub fn duration(&self) -> Duration {
        self.audio.iter().map(|(_, samples)| length_of(samples)).sum()
    }

    /// For a player that starts at the first chunk: how long it stood dry, and the most it ever had in hand.
    pub fn playback(&self) -> (Duration, Duration) {
        let (mut until, mut dry, mut most) = (self.audio[0].0, Duration::ZERO, Duration::ZERO);
        for (at, samples) in &self.audio {
            dry += at.saturating_duration_since(until);
            until = until.max(*at) + length_of(samples);
            most = most.max(until - *at);
        }
        (dry, most)
    }
}

fn length_of(samples: &[f32]) -> Duration {
    Duration::from_secs(samples.len() as u64) / WIRE_RATE
}
