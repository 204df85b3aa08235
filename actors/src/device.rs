//! A device's thread. It owns the models of the stages that are placed there, and runs one step at a time: the most
//! urgent that one of them offers.
//!
//! Each stage has a [`Lane`] that holds at most one offer. Until the device takes it, the stage may take it
//! back and form a better batch, so a new caller joins the very next step and a cancelled one leaves it.

use std::cell::Cell;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use actix::{Message, Recipient};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::fair_share::{Ledger, Utilization};
use crate::metrics::{Metrics, StageMetrics};
use crate::schedule::{Class, Rank, Urgency};
use crate::turn::{Failure, catch_panic};
use crate::{Models, faults};

/// How long after a step the device waits for a stage that is still planning. Without the wait, an urgent
/// stage would lose every other step to an upload whose offer was already there.
const PLANNING_GRACE: Duration = Duration::from_millis(3);

/// It bridges the host's work between the steps of one turn.
const SERVING_MEMORY: Duration = Duration::from_millis(200);

/// After a step of a turn that has yet to be heard, background work is held back for half the length of its own last
/// step, and at most this long. The turn is often on the host, on its way to the next stage, and would otherwise come
/// back to find a whole step in its way.
const LONGEST_HOLD: Duration = Duration::from_millis(100);

/// No opportunistic work starts on a device that is busier than this. It would too often be in a caller's way, since a
/// step cannot be preempted.
const QUIET_UTILIZATION: f64 = 0.25;

type Step = Box<dyn FnOnce(&mut Models) -> Report + Send>;
/// Sends a step's result to its stage. It is given the time at which the step began.
type Report = Box<dyn FnOnce(Instant)>;

enum LaneState {
    Idle,
    Planning,
    Offered(Urgency, Step),
    /// Running, or finished with its result not yet handled.
    Taken,
}

enum Running {
    Background { began: Instant },
    Awaited,
}

/// Anticipatory scheduling, as [`LONGEST_HOLD`] describes it.
#[derive(Default)]
struct Hold {
    /// The step that is out, if it bears on the hold.
    step: Option<Running>,
    length: Duration,
    until: Option<Instant>,
}

impl Hold {
    fn note_step(&mut self, urgency: &Urgency, now: Instant) {
        let background = urgency.is_background().then_some(Running::Background { began: now });
        let awaited = urgency.is_awaited().then_some(Running::Awaited);
        self.step = background.filter(|_| !urgency.is_opportunistic()).or(awaited);
    }

    /// Only between steps. The first call after one takes `now` for its end.
    fn time_left(&mut self, now: Instant) -> Option<Duration> {
        match self.step.take() {
            Some(Running::Background { began }) => self.length = ((now - began) / 2).min(LONGEST_HOLD),
            Some(Running::Awaited) => self.until = Some(now + self.length),
            None => {}
        }
        self.until.map(|until| until - now).filter(|left| !left.is_zero())
    }
}

#[derive(Default)]
struct Offers {
    lanes: Vec<LaneState>,
    /// When the step that is running began.
    busy_since: Option<Instant>,
    /// When a step that is not background work last began.
    served_call: Option<Instant>,
    /// By all but opportunistic work.
    utilization: Utilization,
    hold: Hold,
    yield_request: YieldRequest,
    closed: bool,
}

impl Offers {
    /// Only meaningful between steps, when a taken lane is one whose stage is about to plan.
    fn all_planned(&self) -> bool {
        self.lanes.iter().all(|lane| matches!(lane, LaneState::Idle | LaneState::Offered(..)))
    }

    fn take_most_urgent(&mut self, now: Instant) -> Option<Step> {
        let is_held = self.hold.time_left(now).is_some();
        let ranked = self.lanes.iter_mut().filter_map(|lane| match lane {
            LaneState::Offered(urgency, _) => Some((urgency.rank(now), lane)),
            _ => None,
        });
        // Background work that has starved ranks higher, and so is not held.
        let ranked = ranked.filter(|(rank, _)| !is_held || rank.class < Class::Background);
        match std::mem::replace(ranked.min_by_key(|(rank, _)| *rank)?.1, LaneState::Taken) {
            LaneState::Offered(urgency, step) => {
                self.served_call = (!urgency.is_background()).then_some(now).or(self.served_call);
                self.hold.note_step(&urgency, now);
                *self.yield_request.lock() = Some((urgency.rank(now), false));
                Some(step)
            }
            _ => None,
        }
    }
}

/// Asks the running step to stop early, which only some can. It is made for a caller who has heard nothing yet, and whose
/// step would run next.
#[derive(Clone, Default)]
pub(crate) struct YieldRequest(Arc<Mutex<Option<(Rank, bool)>>>);

impl YieldRequest {
    /// The rank of the step that last began, and whether it has been asked.
    fn lock(&self) -> MutexGuard<'_, Option<(Rank, bool)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_made(&self) -> bool {
        self.lock().is_some_and(|(_, is_made)| is_made)
    }

    pub fn make_for(&self, waiting: &Urgency) {
        if let Some((running, is_made)) = &mut *self.lock() {
            *is_made |= waiting.is_awaited() && waiting.rank(Instant::now()) < *running;
        }
    }
}

/// What the device thread shares with the stages.
#[derive(Default)]
struct Scheduler {
    offers: Mutex<Offers>,
    changed: Condvar,
    ledger: Mutex<Ledger>,
    metrics: Arc<Metrics>,
}

impl Scheduler {
    fn lock(&self) -> MutexGuard<'_, Offers> {
        self.offers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next_step(&self) -> Option<Step> {
        self.lock().busy_since = None;
        let planned =
            self.changed.wait_timeout_while(self.lock(), PLANNING_GRACE, |offers| !offers.all_planned());
        let mut offers = planned.unwrap_or_else(PoisonError::into_inner).0;
        while !offers.closed {
            let now = Instant::now();
            if let Some(step) = offers.take_most_urgent(now) {
                offers.busy_since = Some(now);
                return Some(step);
            }
            offers = match offers.hold.time_left(now) {
                Some(left) => {
                    self.changed.wait_timeout(offers, left).unwrap_or_else(PoisonError::into_inner).0
                }
                None => self.changed.wait(offers).unwrap_or_else(PoisonError::into_inner),
            };
        }
        None
    }
}

/// Keeps the device thread alive. It ends, and frees the models, when this and every lane are gone.
pub struct Device(Arc<Scheduler>);

impl Device {
    /// Starts the thread and runs `load` on it. What `load` returns beside the models is passed back. All of a server's devices
    /// count into the same metrics, so any after the first names one that it is `beside`.
    pub async fn start<T, E>(
        beside: Option<&Self>,
        load: impl FnOnce() -> Result<(Models, T), E> + Send + 'static,
    ) -> Result<(Self, T), E>
    where
        T: Send + 'static,
        E: From<std::io::Error> + Send + 'static,
    {
        let metrics = beside.map(|other| Arc::clone(other.metrics())).unwrap_or_default();
        let device = Self(Arc::new(Scheduler { metrics, ..Scheduler::default() }));
        let (scheduler, (report, loaded)) = (Arc::clone(&device.0), oneshot::channel());
        std::thread::Builder::new().name("device".into()).spawn(move || match load() {
            Ok((mut models, rest)) => {
                report.send(Ok(rest)).ok();
                while let Some(step) = scheduler.next_step() {
                    let began = Instant::now();
                    step(&mut models)(began);
                }
            }
            Err(error) => _ = report.send(Err(error)),
        })?;
        let rest =
            loaded.await.map_err(|_| std::io::Error::other("the device thread crashed while loading"))??;
        Ok((device, rest))
    }

    pub(crate) fn metrics(&self) -> &Arc<Metrics> {
        &self.0.metrics
    }

    /// How long the step that is running has taken so far.
    pub(crate) fn step_age(&self) -> Duration {
        self.0.lock().busy_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Whether it is at work for a call that is within its share.
    pub(crate) fn is_serving_calls(&self) -> bool {
        self.0.lock().served_call.is_some_and(|began| began.elapsed() < SERVING_MEMORY)
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.0.lock().utilization.at(Instant::now()) < QUIET_UTILIZATION
    }

    /// The same policy as a task on the caller's clock, where each step takes `step_time`, and then what `cost`
    /// makes of the work that it did.
    #[cfg(test)]
    pub(crate) fn simulated(
        mut models: Models,
        step_time: Duration,
        cost: impl Fn() -> Duration + 'static,
    ) -> Self {
        let device = Self(Arc::default());
        let scheduler = Arc::clone(&device.0);
        actix::spawn(async move {
            while !scheduler.lock().closed {
                // The virtual clock moves only once every actor is idle, so this is also the planning grace.
                tokio::time::sleep(Duration::from_millis(1)).await;
                let step = scheduler.lock().take_most_urgent(Instant::now());
                if let Some(step) = step {
                    let began = Instant::now();
                    tokio::time::sleep(step_time).await;
                    let report = step(&mut models);
                    if let Some(cost) = Some(cost()).filter(|cost| !cost.is_zero()) {
                        tokio::time::sleep(cost).await;
                    }
                    report(began);
                }
            }
        });
        device
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.0.lock().closed = true;
        self.0.changed.notify_one();
    }
}

/// The device of each stage. Any of them may be the same one.
#[derive(Clone)]
pub struct Devices {
    /// Also that of the end-of-turn model.
    pub asr: Arc<Device>,
    /// Also that of its encoders.
    pub thinker: Arc<Device>,
    pub talker: Arc<Device>,
}

impl Devices {
    pub(crate) fn each(&self) -> impl Iterator<Item = &Device> {
        [&*self.asr, &self.thinker, &self.talker].into_iter()
    }
}

impl From<Device> for Devices {
    fn from(device: Device) -> Self {
        let device = Arc::new(device);
        Self { asr: Arc::clone(&device), thinker: Arc::clone(&device), talker: device }
    }
}

/// A finished step: the plan it was made from, and what the model returned.
pub(crate) struct StepOutput<P, R> {
    pub urgency: Urgency,
    pub plan: P,
    pub result: Result<R, Failure>,
    pub took: Duration,
}

impl<P, R> Message for StepOutput<P, R> {
    type Result = ();
}

/// What a stage plans for one step.
pub(crate) trait Batch: Send + 'static {
    fn sequences(&self) -> usize;
}

/// One stage's queue to the device, which holds at most one step.
pub(crate) struct Lane {
    device: Arc<Device>,
    index: usize,
    stage: &'static str,
    metrics: StageMetrics,
    /// Since when the stage has wanted a step, however often it has changed its offer.
    waiting_since: Cell<Option<Instant>>,
}

impl Lane {
    pub fn new(device: &Arc<Device>, stage: &'static str) -> Self {
        let lanes = &mut device.0.lock().lanes;
        lanes.push(LaneState::Idle);
        let (index, metrics) = (lanes.len() - 1, device.metrics().of(stage));
        Self { device: Arc::clone(device), index, stage, metrics, waiting_since: Cell::default() }
    }

    pub fn metrics(&self) -> &Arc<Metrics> {
        self.device.metrics()
    }

    pub fn yield_request(&self) -> YieldRequest {
        self.device.0.lock().yield_request.clone()
    }

    pub fn set_queue_depth(&self, turns: usize) {
        self.metrics.turns.set(turns as i64);
    }

    /// Takes back an offer that has not started. Returns `false` while a step is out; after `true` the stage
    /// must [`offer`](Self::offer) or [`idle`](Self::idle).
    pub fn reclaim(&self) -> bool {
        let lane = &mut self.device.0.lock().lanes[self.index];
        let free = !matches!(lane, LaneState::Taken);
        if free {
            *lane = LaneState::Planning;
        }
        free
    }

    /// The stage has received its [`StepOutput`], which is now charged to the call that led it.
    pub fn acknowledge<P, R>(&self, StepOutput { urgency, took, .. }: &StepOutput<P, R>) {
        let mut ledger = self.device.0.ledger.lock().unwrap_or_else(PoisonError::into_inner);
        ledger.charge(urgency.payer.as_ref(), *took, Instant::now());
        let is_excess = urgency.is_background() && urgency.payer.is_some();
        self.metrics().excess_seconds.inc_by(if is_excess { took.as_secs_f64() } else { 0.0 });
        let mut offers = self.device.0.lock();
        offers.lanes[self.index] = LaneState::Planning;
        if !urgency.is_opportunistic() {
            offers.utilization.add(*took, Instant::now());
        }
        drop(offers);
        self.waiting_since.set(None);
        faults::reach(self.stage, "actor");
    }

    /// The offer may be dropped unrun, so making `plan` must not have advanced any turn.
    pub fn offer<P: Batch, R: Send + 'static>(
        &self,
        urgency: Urgency,
        plan: P,
        stage: Recipient<StepOutput<P, R>>,
        run: fn(&mut Models, &P) -> Result<R, Failure>,
    ) {
        let waiting_since = self.waiting_since.get().unwrap_or_else(Instant::now);
        self.waiting_since.set(Some(waiting_since));
        let (name, metrics, offered) = (self.stage, self.metrics.clone(), urgency.clone());
        let step = move |models: &mut Models| -> Report {
            let result = catch_panic(|| {
                faults::reach(name, "step");
                faults::reach(name, "hang");
                run(models, &plan)
            });
            Box::new(move |began| {
                metrics.waits.observe((began - waiting_since).as_secs_f64());
                let took = began.elapsed();
                metrics.steps.observe(took.as_secs_f64());
                metrics.batch_sizes.observe(plan.sequences() as f64);
                metrics.failures.inc_by(result.is_err().into());
                stage.do_send(StepOutput { urgency, plan, result, took });
            })
        };
        self.set(LaneState::Offered(offered, Box::new(step)));
    }

    pub fn idle(&self) {
        self.waiting_since.set(None);
        self.set(LaneState::Idle);
    }

    fn set(&self, state: LaneState) {
        let mut offers = self.device.0.lock();
        if let LaneState::Offered(urgency, _) = &state {
            offers.yield_request.make_for(urgency);
        }
        offers.lanes[self.index] = state;
        drop(offers);
        self.device.0.changed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Priority::{self, Live, Speculative, Upload};
    use crate::schedule::SchedulingState;

    /// How long an upload waits after a call's step, when its own last step took `upload_ms`.
    fn wait_ms(upload_ms: u64, call: &Urgency) -> u64 {
        let (mut offers, start) = (Offers::default(), Instant::now());
        let mut runs = |urgency: &Urgency, at_ms| {
            offers.lanes = vec![LaneState::Offered(urgency.clone(), Box::new(|_| Box::new(drop)))];
            offers.take_most_urgent(start + Duration::from_millis(at_ms)).is_some()
        };
        let upload = turn(Upload).urgency();
        assert!(runs(&upload, 0) && runs(call, upload_ms));
        (0..).find(|wait_ms| runs(&upload, upload_ms + 10 + wait_ms)).unwrap()
    }

    fn turn(priority: Priority) -> SchedulingState {
        SchedulingState::new(priority, Instant::now())
    }

    #[test]
    fn background_work_waits_while_a_turn_goes_from_one_stage_to_the_next() {
        for call in [turn(Live).urgency(), turn(Speculative).urgency()] {
            assert_eq!([20, 130, 270].map(|upload_ms| wait_ms(upload_ms, &call)), [10, 65, 100]);
        }
    }

    #[test]
    fn a_step_is_asked_to_yield_only_to_work_that_outranks_it() {
        let playing = |left_ms| turn(Live).playback_urgency(Instant::now() + Duration::from_millis(left_ms));
        let cases = [
            (playing(2000), turn(Live).urgency(), true),
            (playing(100), turn(Live).urgency(), false),
            (playing(2000), turn(Speculative).urgency(), false),
            (playing(2000), playing(100), false),
            (turn(Upload).urgency(), turn(Speculative).urgency(), true),
        ];
        for (running, waiting, expected) in cases {
            let mut offers = Offers {
                lanes: vec![LaneState::Offered(running, Box::new(|_| Box::new(drop)))],
                ..Offers::default()
            };
            assert!(offers.take_most_urgent(Instant::now()).is_some());
            offers.yield_request.make_for(&waiting);
            assert_eq!(offers.yield_request.is_made(), expected, "{waiting:?}");
        }
    }

    #[test]
    fn it_does_not_wait_after_a_turn_that_has_been_heard_or_once_it_has_starved() {
        assert_eq!(wait_ms(270, &turn(Live).bulk_urgency()), 0);
        assert_eq!(wait_ms(60_000, &turn(Live).urgency()), 0);
    }
}
