//! Keeps an actor's panic to the turns that it held. actix's own `Supervisor` does not catch panics.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::Poll;

use actix::dev::channel;
use actix::{Addr, ArbiterHandle, Context, Supervised};

use crate::{Delivery, Failure, OutputSink};

const MAILBOX_CAPACITY: usize = 16;

/// Starts an actor on the current arbiter. After a panic it is told that it is `restarting`, and keeps its
/// address and its mail. So that no panic can repeat for ever, it must do nothing in `started`.
pub(crate) fn supervise<A>(create: impl FnOnce(&mut Context<A>) -> A) -> Addr<A>
where
    A: Supervised<Context = Context<A>>,
{
    supervise_with(|context| (create(context), ())).0
}

/// Also passes back what `create` returns beside the actor.
pub(crate) fn supervise_with<A, T>(create: impl FnOnce(&mut Context<A>) -> (A, T)) -> (Addr<A>, T)
where
    A: Supervised<Context = Context<A>>,
{
    let mut context = Context::new();
    let (actor, rest) = create(&mut context);
    (run(context, actor), rest)
}

pub(crate) fn supervise_on<A>(arbiter: &ArbiterHandle, actor: A) -> Addr<A>
where
    A: Supervised<Context = Context<A>> + Send,
{
    let (sender, receiver) = channel::channel(MAILBOX_CAPACITY);
    arbiter.spawn_fn(|| _ = run(Context::with_receiver(receiver), actor));
    Addr::new(sender)
}

fn run<A: Supervised<Context = Context<A>>>(context: Context<A>, actor: A) -> Addr<A> {
    let mut life = context.into_future(actor);
    let address = life.address();
    actix::spawn(poll_fn(move |task| {
        loop {
            if let Ok(poll) = catch_unwind(AssertUnwindSafe(|| Pin::new(&mut life).poll(task))) {
                return poll;
            }
            tracing::error!(actor = std::any::type_name::<A>(), "an actor crashed, and fails its turns");
            if !catch_unwind(AssertUnwindSafe(|| life.restart())).unwrap_or(false) {
                return Poll::Ready(());
            }
        }
    }));
    address
}

/// A stage's event for one turn. Exactly one of a turn's events is terminal.
pub(crate) trait StageOutput: Send + 'static {
    fn failed(failure: Failure) -> Self;
    fn is_terminal(&self) -> bool;
}

/// Wraps a sink so that it fails its turn if it is dropped before the terminal event. A stage can then never
/// leave a client waiting.
pub(crate) fn fail_on_drop<E: StageOutput>(sink: OutputSink<E>) -> OutputSink<E> {
    let guard = FailOnDrop { sink, is_finished: Cell::new(false) };
    OutputSink::new(guard.sink.turn, move |delivery| guard.pass_on(delivery))
}

struct FailOnDrop<E: StageOutput> {
    sink: OutputSink<E>,
    is_finished: Cell<bool>,
}

impl<E: StageOutput> FailOnDrop<E> {
    fn pass_on(&self, Delivery { event, permit, .. }: Delivery<E>) {
        self.is_finished.update(|finished| finished || event.is_terminal());
        self.sink.send_with(event, permit);
    }
}

impl<E: StageOutput> Drop for FailOnDrop<E> {
    /// A cancelled turn gets this too, and nobody is listening.
    fn drop(&mut self) {
        if !self.is_finished.get() {
            self.sink.send(E::failed(Failure::Internal("a stage crashed during this request".into())));
        }
    }
}
