//! The threads that Ingest actors run on, apart from the sockets and the stages.

use std::sync::atomic::{AtomicUsize, Ordering};

use actix::{Arbiter, ArbiterHandle};

use crate::Budget;

/// Hands its threads to calls round-robin. They end with the actix system.
pub struct IngestThreads {
    /// At least one.
    threads: Vec<ArbiterHandle>,
    assigned: AtomicUsize,
}

impl IngestThreads {
    pub fn start(budget: &Budget) -> Self {
        let start = |number| Arbiter::builder().name(move |_, _| format!("ingest-{number}")).build().handle();
        let threads = (0..budget.ingest_threads.max(1)).map(start).collect();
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
    use crate::ComputeDevice;

    #[test]
    fn calls_take_the_threads_in_turn() {
        actix::System::new().block_on(async {
            let pool =
                IngestThreads::start(&Budget { ingest_threads: 3, ..Budget::new(ComputeDevice::Gpu, 1) });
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
