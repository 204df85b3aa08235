//! How many callers a large CPU would carry, as one device and as a group of cores for each stage.
//!
//! The scheduler is the real one, and the steps' costs are measured on one thread and on two. Amdahl's law takes them on to
//! more, so whatever those two shared, such as memory bandwidth, counts as serial. The host's work takes no time.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::harness::*;
use super::simulated::{self, Kind, Log, Step};
use crate::thinker::ThinkerLimits;
use crate::{Budget, ComputeDevice, Device, Devices, Models, Stages};

/// Milliseconds on one thread and on two. docs/performance.md says how they were measured.
struct Cost(f64, f64);

const TRANSCRIPT: Cost = Cost(167.0, 97.9);
const THINKER_STEP: Cost = Cost(19.2, 14.4);
const THINKER_ROW: Cost = Cost(4.37, 2.52);
const SPEAKING_A_SECOND: Cost = Cost(53.8, 34.6);

/// It takes 2.9 s to say, and its reply 12 s.
const QUESTION: &str = "what time is it what time is it what time is it what time is it to 40";
const TURN_CYCLE: Duration = Duration::from_secs(17);
const LONGEST_FIRST_AUDIO: Duration = Duration::from_secs(1);

impl Cost {
    fn on(&self, threads: usize) -> f64 {
        let Self(one, two) = self;
        (2.0 * two - one) + 2.0 * (one - two) / threads as f64
    }
}

fn cost(Step { kind, rows, tokens, .. }: Step, threads: usize) -> Duration {
    let milliseconds = match kind {
        // A clip's whole cost is charged at once, as if clips gained nothing from sharing steps.
        Kind::Admit => TRANSCRIPT.on(threads) * rows as f64,
        Kind::Decode => 0.0,
        // Bound by memory, or else by arithmetic.
        Kind::Think => THINKER_STEP.on(threads).max(THINKER_ROW.on(threads) * tokens as f64),
        Kind::Render => SPEAKING_A_SECOND.on(threads) * tokens as f64 / 100.0,
        _ => unreachable!("a cascade has no {kind:?}"),
    };
    Duration::from_secs_f64(milliseconds / 1000.0)
}

/// `groups` is all the cores, or the recogniser's, the thinker's and the talker's.
fn server(groups: &[usize]) -> Server {
    let budget = Budget::new(ComputeDevice::Cpu { threads: groups[groups.len() / 2] }, groups.iter().sum());
    let limits =
        ThinkerLimits { max_batch: 16, prefill_chunk: budget.prefill_chunk, pages: 1 << 16, ..LIMITS };
    let log = Rc::<Log>::default();
    let (mut models, processors) = simulated::stages(limits, &Default::default(), &log);
    let device = |models, threads| {
        let log = Rc::clone(&log);
        let work = move || log.steps.take().into_iter().map(|step| cost(step, threads)).sum();
        Device::simulated(models, Duration::ZERO, work)
    };
    let devices = match *groups {
        [asr, thinker, talker] => Devices {
            asr: Arc::new(device(Models { asr: models.asr.take(), ..Models::default() }, asr)),
            talker: Arc::new(device(Models { talker: models.talker.take(), ..Models::default() }, talker)),
            thinker: Arc::new(device(models, thinker)),
        },
        _ => device(models, groups[0]).into(),
    };
    Server { stages: Stages::start(devices, processors, &budget), log }
}

/// Whether this many callers, who arrive evenly and ask twice, are answered in time at p95 and with no stall.
fn carries(groups: &[usize], callers: u32) -> bool {
    let verdict = Cell::new(false);
    simulate(async {
        let server = server(groups);
        let calls = (0..callers).map(|index| {
            let mut caller = server.call(settings());
            async move {
                sleep(TURN_CYCLE * index / callers).await;
                let mut turns = Vec::new();
                for _ in 0..2 {
                    caller.stream(&[speech(QUESTION)]).await;
                    let spoke = Instant::now();
                    caller.stream(&[silence(600)]).await;
                    caller.until_reply_ends().await;
                    let reply = caller.replies().pop().unwrap();
                    turns.push((reply.audio[0].0 - spoke, reply.playback().0));
                    caller
                        .listen((spoke + TURN_CYCLE - ms(2900)).saturating_duration_since(Instant::now()))
                        .await;
                }
                turns
            }
        });
        let (mut waits, stalls): (Vec<_>, Vec<_>) = together(calls).await.concat().into_iter().unzip();
        waits.sort();
        verdict.set(
            waits[waits.len() * 95 / 100] <= LONGEST_FIRST_AUDIO && stalls.iter().all(Duration::is_zero),
        );
    });
    verdict.get()
}

/// To within a twentieth.
fn capacity(groups: &[usize]) -> u32 {
    let mut too_many = (3..).map(|power| 1 << power).find(|&callers| !carries(groups, callers)).unwrap();
    let mut carried = too_many / 2;
    while too_many - carried > (carried / 20).max(1) {
        let middle = carried.midpoint(too_many);
        *(if carries(groups, middle) { &mut carried } else { &mut too_many }) = middle;
    }
    carried
}

#[test]
fn stages_on_devices_of_their_own_run_side_by_side() {
    assert!(carries(&[2, 3, 2], 36) && !carries(&[2], 36));
}

#[test]
#[ignore = "prints a table, in a few minutes"]
fn simulated_scaling() {
    println!("2 cores: {} callers", capacity(&[2]));
    for (cores, groups) in [(8, [2, 3, 2]), (16, [4, 6, 4]), (32, [8, 12, 8]), (64, [16, 23, 17])] {
        let (shared, grouped) = (capacity(&[cores]), capacity(&groups));
        println!("{cores} cores: {shared} callers as one device, and {grouped} in groups of {groups:?}");
        assert!(cores < 32 || grouped > shared);
    }
}
