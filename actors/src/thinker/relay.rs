//! The Relay actor, which stands in for the Thinker when the model is on another server.
//!
//! Each reply is a task that reads that server's stream, for as long as its own client has credit. Cancelling a
//! turn ends the task, and so closes the stream.

use std::collections::HashMap;
use std::sync::Arc;

use actix::{Actor, AsyncContext, Context, Handler, Supervised};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use super::prompt::{
    MOST_BYTES_PER_TOKEN, USUAL_BYTES_PER_TOKEN, bytes, check_choice, older_half, pinned, tool_bytes,
};
use super::{
    FinishReason, Overflow, RemoteReply, RemoteThinker, ReplyDelta, Think, ThinkerEvent, UNREAD_BYTES,
};
use crate::flow::{Backpressure, Control};
use crate::stages::Submit;
use crate::{Failure, OutputSink, Priority, TurnId};

pub(crate) struct RemoteThinkerActor {
    remote: Arc<dyn RemoteThinker>,
    replies: HashMap<TurnId, Task>,
    /// Tells the replies that are out of credit to look again.
    credit_returned: watch::Sender<()>,
}

struct Task {
    handle: JoinHandle<()>,
    /// Holds back a guess that the remote thinker does not take, until it is dropped.
    gate: Option<oneshot::Sender<()>>,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

impl RemoteThinkerActor {
    pub fn new(remote: Arc<dyn RemoteThinker>) -> Self {
        Self { remote, replies: HashMap::new(), credit_returned: watch::Sender::new(()) }
    }
}

/// Returns the reply, and how many messages were dropped for it. With no tokenizer here, a history is measured in
/// bytes, and loses its older half again if the server finds it too long all the same.
async fn ask(
    remote: &dyn RemoteThinker,
    mut request: Think,
) -> Result<(Box<dyn RemoteReply>, usize), Failure> {
    check_choice(&request.tools)?;
    let (given, pinned) = (request.messages.len(), pinned(&request.messages));
    // A quarter is left for the reply.
    let most_bytes = remote.context() * 3 / 4 * USUAL_BYTES_PER_TOKEN;
    loop {
        let droppable =
            older_half(&request.messages[pinned..]).filter(|_| request.overflow == Overflow::DropOldest);
        if droppable.is_none() || tool_bytes(&request.tools) + bytes(&request.messages) <= most_bytes {
            match remote.start_reply(&request).await {
                Err(Failure::ContextFull { .. }) if droppable.is_some() => {}
                reply => return Ok((reply?, given - request.messages.len())),
            }
        }
        request.messages.drain(pinned..pinned + droppable.unwrap_or(0));
    }
}

async fn relay(
    remote: &dyn RemoteThinker,
    request: Think,
    sink: &OutputSink<ThinkerEvent>,
    backpressure: Backpressure,
    mut credit_returned: watch::Receiver<()>,
) -> Result<(), Failure> {
    let (mut reply, dropped_messages) = ask(remote, request).await?;
    sink.send(ThinkerEvent::Started { dropped_messages });
    // A talker queues whatever it is given, so a model that never stops is stopped here.
    let mut room = remote.context() * MOST_BYTES_PER_TOKEN;
    loop {
        while !backpressure.is_open() && credit_returned.changed().await.is_ok() {}
        let (ReplyDelta { text, tool_calls, finish_reason }, usage) = reply.next().await?;
        room = room.saturating_sub(text.len());
        if !text.is_empty() {
            let permit = backpressure.spend(text.len());
            sink.send_with(ThinkerEvent::Text { text, usage }, permit);
        }
        for delta in tool_calls {
            let permit = backpressure.spend(delta.size());
            sink.send_with(ThinkerEvent::ToolCall { delta, usage }, permit);
        }
        if let Some(finish_reason) = finish_reason.or((room == 0).then_some(FinishReason::Length)) {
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
        let (turn, remote, credit_returned) =
            (sink.turn, Arc::clone(&self.remote), self.credit_returned.subscribe());
        let backpressure = Backpressure::new(UNREAD_BYTES, context.address().recipient());
        let (gate, opened) = oneshot::channel();
        let gate = (scheduling.priority == Priority::Speculative && !remote.speculates()).then_some(gate);
        let handle = actix::spawn(async move {
            opened.await.ok();
            if let Err(failure) = relay(&*remote, request, &sink, backpressure, credit_returned).await {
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
            Control::Wake => self.credit_returned.send_replace(()),
        }
    }
}
