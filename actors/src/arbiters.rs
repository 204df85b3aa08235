//! Threads for one kind of calls' work, such as Ingest, apart from the sockets and the stages.

use std::sync::atomic::{AtomicUsize, Ordering};

use actix::{Arbiter, ArbiterHandle};

/// Hands its threads to calls round-robin. They end with the actix system.
pub struct Arbiters {
    /// At least one.
    threads: Vec<ArbiterHandle>,
    assigned: AtomicUsize,
}

impl Arbiters {
    pub fn start(name: &'static str, count: usize) -> Self {
        let start = |number| Arbiter::builder().name(move |_, _| format!("{name}-{number}")).build().handle();
        let threads = (0..count.max(1)).map(start).collect();
        Self { threads, assigned: AtomicUsize::new(0) }
    }

    /// The thread for a new call.
    pub fn assign(&self) -> &ArbiterHandle {
        &self.threads[self.assigned.fetch_add(1, Ordering::Relaxed) % self.threads.len()]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use tokio::sync::oneshot;

    use super::*;

    #[test]
    fn calls_take_the_threads_in_turn() {
        actix::System::new().block_on(async {
            let pool = Arbiters::start("test", 3);
            let mut ids = Vec::new();
            for _ in 0..6 {
                let (report, id) = oneshot::channel();
                pool.assign().spawn_fn(|| _ = report.send(std::thread::current().id()));
                ids.push(id.await.unwrap());
            }
            assert_eq!(ids[..3], ids[3..]);
            assert_eq!(ids.iter().collect::<HashSet<_>>().len(), 3);
        });
    }
}
