//! The client of a call, and its record of what it was sent.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::harness::{PATIENCE, ms, silence};
use crate::session::{
    Command, Content, Event, Item, NewItem, Outcome, Place, Refusal, ReplyEvent, ReplyRequest, ReplySettings,
    Timings, fresh_id,
};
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
        self.try_send(command).await.unwrap();
    }

    pub async fn try_send(&self, command: Command) -> Result<(), Refusal> {
        self.call.commands().send(command).await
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
        self.until(|event| matches!(event, Event::Reply(_, ReplyEvent::Audio(_)))).await;
    }

    pub async fn until_reply_ends(&mut self) {
        self.until(|event| matches!(event, Event::Reply(_, ReplyEvent::Ended { .. }))).await;
    }

    /// Sends audio at the pace of a microphone.
    pub async fn stream(&mut self, parts: &[Vec<u8>]) {
        for packet in parts.concat().chunks(silence(20).len()) {
            self.listen(ms(20)).await;
            self.send(Command::Append(packet.to_vec())).await;
        }
    }

    pub fn request(&self) -> ReplyRequest {
        ReplyRequest { id: fresh_id("resp"), settings: self.reply.clone(), out_of_band: false, context: None }
    }

    pub async fn ask_for_reply(&self) {
        self.send(Command::Reply(Box::new(self.request()))).await;
    }

    pub async fn add(&self, content: Content) {
        self.send(Command::AddItem(new_item(&fresh_id("item"), content), Place::Last)).await;
    }

    /// Types a question and asks for its reply.
    pub async fn ask(&self, text: &str) {
        self.add(typed(text)).await;
        self.ask_for_reply().await;
    }

    /// A whole typed turn. Returns the text of its reply.
    pub async fn converse(&mut self, text: &str) -> String {
        self.ask(text).await;
        self.until_reply_ends().await;
        self.replies().pop().unwrap().text
    }

    /// The names of the events so far, with each run of a reply's items as one `Reply`.
    pub fn outline(&self) -> Vec<String> {
        let name = |(_, event): &(_, Event)| match event {
            Event::Reply(_, ReplyEvent::Started { .. }) => "ReplyStarted".to_owned(),
            Event::Reply(_, ReplyEvent::Ended { .. }) => "ReplyEnded".to_owned(),
            Event::Reply(..) => "Reply".to_owned(),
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

    /// Also checks that each ends once, and has all its text and audio inside its items, which never overlap.
    pub fn replies(&self) -> Vec<Reply> {
        let (mut replies, mut open): (Vec<Reply>, HashMap<_, (&Item, String)>) = Default::default();
        for (at, event) in &self.events {
            let Event::Reply(id, event) = event else { continue };
            if let ReplyEvent::Started { .. } = event {
                replies.push(Reply { id: id.clone(), ..Reply::default() });
            }
            let reply = replies.iter_mut().find(|reply| reply.id == *id && reply.outcome.is_none());
            match (event, reply, open.get_mut(id)) {
                (ReplyEvent::Started { .. }, Some(_), None) => {}
                (ReplyEvent::Opened { item, .. }, Some(reply), None) => {
                    reply.item = item.id.clone();
                    open.insert(id, (item, String::new()));
                }
                (ReplyEvent::Text(text), Some(reply), Some((item, written))) => {
                    *written += text;
                    reply.text.extend(matches!(item.content, Content::Message { .. }).then_some(&**text));
                }
                (ReplyEvent::Audio(samples), Some(reply), Some(_)) => {
                    reply.audio.push((*at, samples.clone()))
                }
                (ReplyEvent::Closed(item), Some(reply), Some((opened, written))) => {
                    assert_eq!((&item.id, item.text()), (&opened.id, &**written));
                    reply.items.push(item.clone());
                    open.remove(id);
                }
                (ReplyEvent::Ended { outcome, usage, timings }, Some(reply), None) => {
                    (reply.outcome, reply.usage, reply.timings) = (Some(outcome.clone()), *usage, *timings);
                }
                _ => panic!("a reply's event is out of place in {:?}", self.outline()),
            }
        }
        replies
    }

    pub fn outcomes(&self) -> Vec<Outcome> {
        self.replies().into_iter().map(|reply| reply.outcome.expect("an ended reply")).collect()
    }
}

pub fn typed(text: &str) -> Content {
    Content::Message { role: Role::User, spoken: false, text: Some(text.into()), images: 0 }
}

pub fn new_item(id: &str, content: Content) -> NewItem {
    NewItem { item: Item { id: id.into(), content, complete: true }, speech: None, parts: None }
}

#[derive(Default)]
pub struct Reply {
    pub id: String,
    /// The id of its latest item.
    pub item: String,
    /// Those that were closed.
    pub items: Vec<Item>,
    pub timings: Timings,
    pub text: String,
    pub audio: Vec<(Instant, Vec<f32>)>,
    pub outcome: Option<Outcome>,
    pub usage: Usage,
}

impl Reply {
    pub fn duration(&self) -> Duration {
        self.audio.iter().map(|(_, samples)| length_of(samples)).sum()
    }

    /// For a player that starts at the first chunk: how long it stalled, and the most it ever had buffered.
    pub fn playback(&self) -> (Duration, Duration) {
        let (mut until, mut stalled, mut most) = (self.audio[0].0, Duration::ZERO, Duration::ZERO);
        for (at, samples) in &self.audio {
            stalled += at.saturating_duration_since(until);
            until = until.max(*at) + length_of(samples);
            most = most.max(until - *at);
        }
        (stalled, most)
    }
}

fn length_of(samples: &[f32]) -> Duration {
    Duration::from_secs(samples.len() as u64) / WIRE_RATE
}
