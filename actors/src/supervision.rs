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
    let mut context = Context::new();
    let actor = create(&mut context);
    run(context, actor)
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

/// An event of a turn in a stage, of which one is the last.
pub(crate) trait Answer: Send + 'static {
    fn failed(failure: Failure) -> Self;
    fn is_last(&self) -> bool;
}

/// An outlet that fails its turn if it is dropped before the last event, so a stage cannot leave a client waiting.
pub(crate) fn always_answered<E: Answer>(sink: OutputSink<E>) -> OutputSink<E> {
    let owed = Owed { sink, is_settled: Cell::new(false) };
    OutputSink::new(owed.sink.turn, move |delivery| owed.pass_on(delivery))
}

struct Owed<E: Answer> {
    sink: OutputSink<E>,
    is_settled: Cell<bool>,
}

impl<E: Answer> Owed<E> {
    fn pass_on(&self, Delivery { event, permit, .. }: Delivery<E>) {
        self.is_settled.update(|settled| settled || event.is_last());
        self.sink.send_with(event, permit);
    }
}

impl<E: Answer> Drop for Owed<E> {
    /// A cancelled turn gets this too, where it finds no taker.
    fn drop(&mut self) {
        if !self.is_settled.get() {
            self.sink.send(E::failed(Failure::Internal("a stage crashed during this request".into())));
        }
    }
}
