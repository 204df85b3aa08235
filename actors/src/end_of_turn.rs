//! The EndOfTurn actor: the audio before a pause in, the probability that the turn is over out.
//!
//! A caller waits on each request, so those of all calls go in one batch, the most urgent first.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::{Actor, AsyncContext, Context, Handler, Supervised};
use tokio::time::Instant;

use crate::device::{Batch, Lane, StepOutput};
use crate::request::Control;
use crate::stages::Submit;
use crate::supervision::StageOutput;
use crate::turn::one_per_row;
use crate::{Failure, Models, TurnId};

pub(crate) const NO_MODEL: Failure = Failure::NoStage("end-of-turn model (turns.model)");

/// The part that runs on the host.
pub trait EndOfTurnProcessor: Send + Sync {
    fn limits(&self) -> EndOfTurnLimits;
    /// The features of a clip that ends early in a pause.
    fn preprocess(&self, samples: &[f32]) -> Result<Vec<f32>, Failure>;
}

/// The part that runs on the device. A clip's score must not depend on its batch mates.
pub trait EndOfTurnModel {
    /// For each clip's features, the probability that its speaker has finished.
    fn score(&mut self, clips: &[&[f32]]) -> Result<Vec<f32>, Failure>;
}

#[derive(Clone, Copy, Debug)]
pub struct EndOfTurnLimits {
    pub max_batch: usize,
}

type Job = Submit<Arc<[f32]>, Result<f32, Failure>>;

pub(crate) struct EndOfTurn {
    limits: EndOfTurnLimits,
    lane: Lane,
    jobs: BTreeMap<TurnId, Job>,
}

struct Plan(Vec<(TurnId, Arc<[f32]>)>);

impl Batch for Plan {
    fn sequences(&self) -> usize {
        self.0.len()
    }
}

impl EndOfTurn {
    pub fn new(limits: EndOfTurnLimits, lane: Lane) -> Self {
        Self { limits, lane, jobs: BTreeMap::new() }
    }

    fn replan(&mut self, context: &mut Context<Self>) {
        self.lane.set_queue_depth(self.jobs.len());
        if self.lane.reclaim() {
            let (mut batch, now): (Vec<_>, _) = (self.jobs.iter().collect(), Instant::now());
            batch.sort_by_key(|(_, job)| job.scheduling.urgency().rank(now));
            let Some(urgency) = batch.first().map(|(_, job)| job.scheduling.urgency()) else {
                return self.lane.idle();
            };
            // Each clip lengthens the step, so a call that is over its share joins no other's.
            batch.retain(|(_, job)| urgency.is_background() || !job.scheduling.urgency().is_background());
            batch.truncate(self.limits.max_batch);
            let plan = Plan(batch.into_iter().map(|(&turn, job)| (turn, job.request.clone())).collect());
            self.lane.offer(urgency, plan, context.address().recipient(), step);
        }
    }
}

fn step(models: &mut Models, plan: &Plan) -> Result<Vec<f32>, Failure> {
    let clips: Vec<_> = plan.0.iter().map(|(_, features)| &**features).collect();
    one_per_row(models.end_of_turn.as_mut().ok_or(NO_MODEL)?.score(&clips)?, clips.len())
}

impl StageOutput for Result<f32, Failure> {
    fn failed(failure: Failure) -> Self {
        Err(failure)
    }

    fn is_terminal(&self) -> bool {
        true
    }
}

impl Actor for EndOfTurn {
    type Context = Context<Self>;
}

impl Supervised for EndOfTurn {
    fn restarting(&mut self, context: &mut Context<Self>) {
        self.jobs.clear();
        self.replan(context);
    }
}

impl Handler<Job> for EndOfTurn {
    type Result = ();

    fn handle(&mut self, job: Job, context: &mut Context<Self>) {
        self.jobs.insert(job.sink.turn, job);
        self.replan(context);
    }
}

impl Handler<Control> for EndOfTurn {
    type Result = ();

    fn handle(&mut self, control: Control, context: &mut Context<Self>) {
        if let Control::Cancel(turn) = control {
            self.jobs.remove(&turn);
        }
        self.replan(context);
    }
}

impl Handler<StepOutput<Plan, Vec<f32>>> for EndOfTurn {
    type Result = ();

    fn handle(&mut self, output: StepOutput<Plan, Vec<f32>>, context: &mut Context<Self>) {
        self.lane.acknowledge(&output);
        let StepOutput { urgency, plan, result, .. } = output;
        self.jobs.values_mut().for_each(|job| job.scheduling.note_step(&urgency, Instant::now()));
        for (index, (turn, _)) in plan.0.iter().enumerate() {
            if let Some(job) = self.jobs.remove(turn) {
                job.sink.send(result.as_ref().map(|scores| scores[index]).map_err(Failure::clone));
            }
        }
        self.replan(context);
    }
}
