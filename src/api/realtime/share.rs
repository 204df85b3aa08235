//! Charging a client's events to its call's share of the host.

use std::future::poll_fn;
use std::pin::pin;
use std::time::{Duration, Instant};

use antiphon_actors::InputShare;

/// What a message costs on other threads, where a large one is read and parsed.
const NANOS_PER_BYTE: u64 = 4;

/// `was_waiting` is as for [`InputShare::note_message`].
pub fn charge_message(share: &InputShare, json: &[u8], was_waiting: bool) {
    share.note_message(was_waiting);
    share.charge(Duration::from_nanos(json.len() as u64 * NANOS_PER_BYTE));
}

/// Charges the time that `work` spends on this thread.
pub async fn charged_to<T>(share: &InputShare, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| {
        let began = Instant::now();
        let poll = work.as_mut().poll(context);
        share.charge(began.elapsed());
        poll
    })
    .await
}
