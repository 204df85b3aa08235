//! Each call's share of the host's time for its input, and how late that input is.
//!
//! Audio at the pace of a microphone is free. Events, and audio that comes faster, are charged to a leaky bucket. A
//! call whose bucket is full is paused between messages, and between the slices of a long append, so that all such
//! calls together take only a part of one thread.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::load::{InputLoad, LoadMeter};
use crate::{Device, Devices};

/// The bucket's size, and the inverse of the share of a thread at which it leaks.
const BURST: Duration = Duration::from_millis(250);
const LEAK_DIVISOR: u32 = 50;
/// Likewise the share of a thread for the excess of all calls. It is smaller while the device is serving a call,
/// since a step on the CPU waits for whichever of its threads was held up.
const EXCESS_DIVISOR: u32 = 4;
const EXCESS_DIVISOR_BESIDE_CALLS: u32 = 25;
/// Audio that a network has held up for this long still counts as coming at the pace of a microphone.
const LONGEST_CATCH_UP: Duration = Duration::from_secs(10);
/// A timer cannot keep a shorter pause, so those add up until they reach this.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);

/// What all calls' input has in common.
pub struct InputPool {
    devices: Devices,
    /// When the excess so far will have been paid for.
    free_at: Mutex<Instant>,
    load: Mutex<LoadMeter>,
}

impl InputPool {
    pub(crate) fn new(devices: Devices, ingest_threads: usize) -> Self {
        let now = Instant::now();
        Self { devices, free_at: Mutex::new(now), load: Mutex::new(LoadMeter::new(ingest_threads, now)) }
    }

    pub fn load(&self) -> InputLoad {
        lock(&self.load).read(Instant::now())
    }

    /// Returns when the call whose excess this is may go on. However many others are over their share, it gets its
    /// `own_turn`, and then takes nothing from the pool.
    fn queue_excess(&self, excess: Duration, own_turn: Instant, now: Instant) -> Instant {
        let divisor = if self.devices.each().any(Device::is_serving_calls) {
            EXCESS_DIVISOR_BESIDE_CALLS
        } else {
            EXCESS_DIVISOR
        };
        let mut free_at = lock(&self.free_at);
        let pools_turn = (*free_at).max(now) + excess * divisor;
        if pools_turn <= own_turn {
            *free_at = pools_turn;
        }
        pools_turn.min(own_turn)
    }
}

/// One call's. Its transport and its Ingest both charge it.
#[derive(Clone)]
pub struct InputShare {
    pool: Arc<InputPool>,
    state: Arc<Mutex<State>>,
}

struct State {
    /// When the bucket will be empty.
    drained_at: Instant,
    paused_until: Instant,
    /// When a microphone would have finished sending the free audio so far.
    audio_due: Instant,
    /// When audio last came faster than that.
    was_ahead: Option<Instant>,
    /// When the message in hand reached this machine, and how much of its audio has been processed.
    message: Option<(Instant, Duration)>,
}

impl State {
    fn is_ahead(&self) -> bool {
        self.was_ahead.is_some_and(|at| at.elapsed() < LONGEST_CATCH_UP)
    }

    /// How far the host has fallen behind a microphone. A wait that the call brought on itself does not count.
    fn lateness(&self, now: Instant) -> Duration {
        let message = self.message.filter(|&(arrived, _)| !self.is_ahead() && self.paused_until <= arrived);
        message.map_or(Duration::ZERO, |(arrived, processed)| now - (arrived + processed))
    }
}

impl InputShare {
    pub(crate) fn new(pool: Arc<InputPool>) -> Self {
        let now = Instant::now();
        let state =
            State { drained_at: now, paused_until: now, audio_due: now, was_ahead: None, message: None };
        Self { pool, state: Arc::new(Mutex::new(state)) }
    }

    /// Takes work that the call has caused on a thread that it shares.
    pub fn charge(&self, cost: Duration) {
        let (mut state, now) = (lock(&self.state), Instant::now());
        let (filled_until, full_until) =
            (state.drained_at.max(now) + cost * LEAK_DIVISOR, now + BURST * LEAK_DIVISOR);
        state.drained_at = filled_until.min(full_until);
        if filled_until > full_until {
            let own_pause = filled_until - full_until;
            let own_turn = state.paused_until.max(now) + own_pause;
            state.paused_until = self.pool.queue_excess(own_pause / LEAK_DIVISOR, own_turn, now);
        }
    }

    /// Until when its input is to be left unread.
    pub fn paused_until(&self) -> Option<Instant> {
        Some(lock(&self.state).paused_until).filter(|&until| until > Instant::now() + SHORTEST_PAUSE)
    }

    /// The transport has read a message. One that `was_waiting` in the socket has no time of arrival, so it is taken
    /// to have followed the one before at the pace of a microphone.
    pub fn note_message(&self, was_waiting: bool) {
        let (mut state, now) = (lock(&self.state), Instant::now());
        let paced = state.message.filter(|_| was_waiting).map(|(arrived, audio)| arrived + audio);
        state.message = Some((paced.map_or(now, |paced| paced.min(now)), Duration::ZERO));
    }

    /// How long ago the message in hand arrived.
    pub(crate) fn delay(&self) -> Duration {
        lock(&self.state).message.map_or(Duration::ZERO, |(arrived, _)| arrived.elapsed())
    }

    /// Whether its audio has lately come faster than a microphone's.
    pub(crate) fn is_ahead(&self) -> bool {
        lock(&self.state).is_ahead()
    }

    /// Ingest has processed this much `audio` of the message in hand, at this cost.
    pub(crate) fn note_audio(&self, audio: Duration, cost: Duration) {
        let (mut state, now) = (lock(&self.state), Instant::now());
        let lateness = state.lateness(now);
        state.message.iter_mut().for_each(|(_, processed)| *processed += audio);
        let due = state.audio_due.max(now) + audio;
        if due > now + LONGEST_CATCH_UP {
            state.was_ahead = Some(now);
            drop(state);
            return self.charge(cost);
        }
        state.audio_due = due;
        lock(&self.pool.load).add(audio, cost, lateness, now);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_late_only_for_a_wait_that_it_did_not_cause() {
        let (arrived, ms) = (Instant::now(), Duration::from_millis);
        let lateness = |processed, paused, is_ahead: bool| {
            let state = State {
                drained_at: arrived,
                paused_until: arrived + ms(paused),
                audio_due: arrived,
                was_ahead: is_ahead.then_some(arrived),
                message: Some((arrived, ms(processed))),
            };
            state.lateness(arrived + ms(300))
        };
        assert_eq!(lateness(0, 0, false), ms(300));
        assert_eq!(lateness(100, 0, false), ms(200));
        // Deep in a long append, after a pause for its excess, and with audio that comes faster than speech.
        assert_eq!([lateness(5000, 0, false), lateness(0, 280, false), lateness(0, 0, true)], [ms(0); 3]);
    }
}
