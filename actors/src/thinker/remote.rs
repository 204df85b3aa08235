//! The actor that stands in for the Thinker when the model is a remote thinker.
//!
//! Each reply is a task that reads that server's stream, under its own client's backpressure. Cancelling a
//! turn ends the task, and so closes the stream.

use std::collections::HashMap;
use std::sync::Arc;

use actix::{Actor, AsyncContext, Context, Handler, Supervised};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use super::prompt::{
    MAX_BYTES_PER_TOKEN, USUAL_BYTES_PER_TOKEN, bytes, check_choice, older_half, pinned, tool_bytes,
};
use super::repetition::LoopDetector;
use super::request::MAX_UNREAD_BYTES;
use super::{FinishReason, Overflow, RemoteReply, RemoteThinker, ReplyDelta, Think, ThinkerEvent};
use crate::backpressure::Backpressure;
use crate::request::Control;
use crate::stages::Submit;
use crate::{Failure, OutputSink, Priority, TurnId};

pub(crate) struct RemoteThinkerActor {
    remote: Arc<dyn RemoteThinker>,
    replies: HashMap<TurnId, Task>,
    /// Wakes the replies that backpressure has paused.
    permits_released: watch::Sender<()>,
}

struct Task {
    handle: JoinHandle<()>,
    /// Holds back a speculative turn that the remote thinker does not take, until this is dropped.
    gate: Option<oneshot::Sender<()>>,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

impl RemoteThinkerActor {
    pub fn new(remote: Arc<dyn RemoteThinker>) -> Self {
        Self { remote, replies: HashMap::new(), permits_released: watch::Sender::new(()) }
    }
}

/// Returns the reply, and how many messages were dropped for it. With no tokenizer here, a history is measured in
/// bytes, and loses its older half again if the server finds it too long all the same.
async fn start_within_context(
    remote: &dyn RemoteThinker,
    mut request: Think,
) -> Result<(Box<dyn RemoteReply>, usize), Failure> {
    check_choice(&request.tools)?;
    let (given, pinned) = (request.messages.len(), pinned(&request.messages));
    // A quarter is left for the reply.
    let max_bytes = remote.context() * 3 / 4 * USUAL_BYTES_PER_TOKEN;
    loop {
        let droppable =
            older_half(&request.messages[pinned..]).filter(|_| request.overflow == Overflow::DropOldest);
        if droppable.is_none() || tool_bytes(&request.tools) + bytes(&request.messages) <= max_bytes {
            match remote.start_reply(&request).await {
                Err(Failure::ContextFull { .. }) if droppable.is_some() => {}
                reply => return Ok((reply?, given - request.messages.len())),
            }
        }
        request.messages.drain(pinned..pinned + droppable.unwrap_or(0));
    }
}

async fn stream_reply(
    remote: &dyn RemoteThinker,
    request: Think,
    sink: &OutputSink<ThinkerEvent>,
    backpressure: Backpressure,
    mut permits_released: watch::Receiver<()>,
) -> Result<(), Failure> {
    let mut loops = LoopDetector::for_request(&request);
    let (mut reply, dropped_messages) = start_within_context(remote, request).await?;
    sink.send(ThinkerEvent::Started { dropped_messages });
    // A talker queues whatever it is given, so a model that never stops is stopped here.
    let mut bytes_left = remote.context() * MAX_BYTES_PER_TOKEN;
    loop {
        while !backpressure.has_capacity() && permits_released.changed().await.is_ok() {}
        let (ReplyDelta { text, tool_calls, finish_reason, .. }, usage) = reply.next().await?;
        bytes_left = bytes_left.saturating_sub(text.len());
        let is_endless = bytes_left == 0 || loops.as_mut().is_some_and(|loops| loops.push(&text));
        if !text.is_empty() {
            let permit = backpressure.acquire(text.len());
            sink.send_with(ThinkerEvent::Text { text, usage }, permit);
        }
        for delta in tool_calls {
            let permit = backpressure.acquire(delta.size());
            sink.send_with(ThinkerEvent::ToolCall { delta, usage }, permit);
        }
        if let Some(finish_reason) = finish_reason.or(is_endless.then_some(FinishReason::Length)) {
            sink.send(ThinkerEvent::Ended { finish_reason, usage });
            return Ok(());
        }
    }
}

impl Actor for RemoteThinkerActor {
    type Context = Context<Self>;
}

/// Each reply is a task of its own, which a panic here does not touch.
impl Supervised for RemoteThinkerActor {}

impl Handler<Submit<Think, ThinkerEvent>> for RemoteThinkerActor {
    type Result = ();

    fn handle(&mut self, message: Submit<Think, ThinkerEvent>, context: &mut Context<Self>) {
        let Submit { request, scheduling, sink } = message;
        let (turn, remote, permits_released) =
            (sink.turn, Arc::clone(&self.remote), self.permits_released.subscribe());
        let backpressure = Backpressure::new(MAX_UNREAD_BYTES, context.address().recipient());
        let (gate, opened) = oneshot::channel();
        let gate = (scheduling.priority == Priority::Speculative && !remote.speculates()).then_some(gate);
        let handle = actix::spawn(async move {
            opened.await.ok();
            if let Err(failure) = stream_reply(&*remote, request, &sink, backpressure, permits_released).await
            {
                sink.send(ThinkerEvent::Failed(failure));
            }
        });
        self.replies.insert(turn, Task { handle, gate });
    }
}

impl Handler<Control> for RemoteThinkerActor {
    type Result = ();

    fn handle(&mut self, control: Control, _: &mut Context<Self>) {
        match control {
            Control::Cancel(turn) => _ = self.replies.remove(&turn),
            Control::Confirm(turn) => _ = self.replies.entry(turn).and_modify(|task| task.gate = None),
            Control::Wake => self.permits_released.send_replace(()),
        }
    }
}
