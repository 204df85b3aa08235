//! A client's end of a WebRTC or SIP call, made to look like a WebSocket's: audio that is sent goes out on the track,
//! and audio from the track comes back as `response.output_audio.delta`.

mod line;
mod replies;
mod uplink;

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use self::line::Arrival;
pub use self::line::Line;
use self::replies::Replies;
pub use self::uplink::Impairment;
use self::uplink::Uplink;
use crate::socket::{Closed, Outgoing};

const HANG_UP_TIMEOUT: Duration = Duration::from_secs(2);

/// The call runs in a task of its own, since it must be kept up between reads. Dropping this hangs it up.
pub struct TrackCall {
    outgoing: mpsc::UnboundedSender<Outgoing>,
    events: mpsc::UnboundedReceiver<Result<Value>>,
}

impl TrackCall {
    /// Unless it `decodes`, replies come as silence of their length.
    pub fn start(line: Line, impairment: Impairment, decodes: bool) -> Result<Self> {
        let ((outgoing, inbox), (outbox, events)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (uplink, replies) =
            (Uplink::new(line.codec(), impairment, Instant::now())?, Replies::new(line.codec(), decodes)?);
        let mut task = Task { line, uplink, replies, inbox, outbox, unsent: VecDeque::new() };
        tokio::spawn(async move {
            if let Err(error) = task.run().await {
                task.outbox.send(Err(error)).ok();
            }
            timeout(HANG_UP_TIMEOUT, task.line.hang_up()).await.ok();
        });
        Ok(Self { outgoing, events })
    }

    /// Returns whether the call is still up. Audio leaves no faster than it would be spoken.
    pub fn send(&self, outgoing: Outgoing) -> bool {
        self.outgoing.send(outgoing).is_ok()
    }

    pub async fn receive(&mut self) -> Result<Value> {
        self.events.recv().await.unwrap_or_else(|| Err(hung_up()))
    }

    pub async fn close(self) {
        let Self { outgoing, mut events } = self;
        drop(outgoing);
        while events.recv().await.is_some() {}
    }
}

fn hung_up() -> anyhow::Error {
    Closed("hung up".into()).into()
}

struct Task {
    line: Line,
    uplink: Uplink,
    replies: Replies,
    inbox: mpsc::UnboundedReceiver<Outgoing>,
    outbox: mpsc::UnboundedSender<Result<Value>>,
    /// What waits behind audio that is still being spoken.
    unsent: VecDeque<Outgoing>,
}

impl Task {
    async fn run(&mut self) -> Result<()> {
        loop {
            self.send().await?;
            let deadline = self.uplink.deadline().unwrap_or_else(|| Instant::now() + Duration::from_secs(60));
            tokio::select! {
                outgoing = self.inbox.recv() => match outgoing {
                    Some(outgoing) => self.unsent.push_back(outgoing),
                    None => return Ok(()),
                },
                arrival = self.line.receive() => {
                    let events = match arrival? {
                        Arrival::Audio(packet) => self.replies.hear_audio(packet),
                        Arrival::Event(event) => self.replies.hear_event(event),
                    };
                    events.into_iter().for_each(|event| _ = self.outbox.send(Ok(event)));
                }
                () = sleep_until(deadline) => {}
            }
        }
    }

    async fn send(&mut self) -> Result<()> {
        loop {
            let now = Instant::now();
            while let Some((frame, payload)) = self.uplink.next_frame(now) {
                for datagram in self.line.packetize(frame, &payload) {
                    self.uplink.launch(datagram, now);
                }
            }
            while let Some(datagram) = self.uplink.next_arrival(now) {
                self.line.transmit(&datagram);
            }
            match self
                .unsent
                .pop_front_if(|outgoing| outgoing.samples.is_some() || !self.uplink.is_speaking())
            {
                Some(Outgoing { samples: Some(samples), opus, .. }) => {
                    self.uplink.queue(&samples, opus, now)?
                }
                Some(event) => self.line.send_event(event).await?,
                None => return Ok(()),
            }
        }
    }
}
