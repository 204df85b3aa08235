//! The Encoder actor: multimodal items in, embeddings for rows of a prompt out.
//!
//! The Thinker submits the items of each prompt, and those of all callers are packed into one step. Items
//! with the same content are encoded once, and the latest embeddings are cached.
//!
//! With a disaggregated encoder, it sends the items to a [`RemoteEncoder`] in place of the device, the most
//! urgent first.

mod cache;
mod contract;
mod media;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Supervised, WrapFuture};
use tokio::time::Instant;

use self::cache::EncoderCache;
pub use self::contract::{EncoderLimits, EncoderModel, EncoderProcessor, RemoteEncoder};
pub use self::media::{Embedding, Media, MultimodalItem, Raw, fingerprint};
use crate::device::{Batch, Lane, StepOutput};
use crate::request::Control;
use crate::schedule::{BULK_ROWS, Urgency};
use crate::stages::Submit;
use crate::supervision::StageOutput;
use crate::turn::one_per_row;
use crate::{Failure, Models, Priority, TurnId};

const CACHE_BYTES: usize = 256 << 20;
/// How many items may be at a disaggregated encoder at once. Uploads leave most of that limit to calls.
const MAX_IN_FLIGHT: usize = 32;
const MAX_IN_FLIGHT_FOR_UPLOADS: usize = 8;

pub(crate) const NO_ENCODER: Failure = Failure::NoStage("model that takes audio and images (--omni)");

/// A request for the embeddings of these items. Its one event comes when they all have theirs.
pub(crate) type Job = Submit<Vec<Arc<MultimodalItem>>, Result<(), Failure>>;

pub(crate) struct Encoder {
    limits: EncoderLimits,
    lane: Lane,
    remote: Option<Arc<dyn RemoteEncoder>>,
    /// The fingerprints of the items that the disaggregated encoder has yet to answer.
    in_flight: HashSet<u64>,
    /// Each holds only the items that it still waits for.
    jobs: BTreeMap<TurnId, Job>,
    cache: EncoderCache,
}

impl Encoder {
    pub fn new(limits: EncoderLimits, lane: Lane, remote: Option<Arc<dyn RemoteEncoder>>) -> Self {
        Self {
            limits,
            lane,
            remote,
            in_flight: HashSet::new(),
            jobs: BTreeMap::new(),
            cache: EncoderCache::new(CACHE_BYTES),
        }
    }

    fn replan(&mut self, context: &mut Context<Self>) {
        self.jobs.retain(|_, job| {
            job.request.retain(|item| item.embedding().is_none());
            if job.request.is_empty() {
                job.sink.send(Ok(()));
            }
            !job.request.is_empty()
        });
        self.lane.set_queue_depth(self.jobs.len());
        if let Some(remote) = self.remote.clone() {
            self.send_to(&remote, context);
        } else if self.lane.reclaim() {
            match self.plan(Instant::now()) {
                Some((urgency, plan)) => self.lane.offer(urgency, plan, context.address().recipient(), step),
                None => self.lane.idle(),
            }
        }
    }

    fn by_urgency(&self, now: Instant) -> Vec<(Urgency, &Job)> {
        let mut jobs: Vec<_> = self.jobs.values().map(|job| (urgency(job), job)).collect();
        jobs.sort_by_key(|(urgency, _)| urgency.rank(now));
        jobs
    }

    fn next_to_send(&self) -> Option<(Urgency, Priority, Arc<MultimodalItem>)> {
        self.by_urgency(Instant::now()).into_iter().find_map(|(urgency, job)| {
            let priority = job.scheduling.priority;
            let limit = if priority == Priority::Upload { MAX_IN_FLIGHT_FOR_UPLOADS } else { MAX_IN_FLIGHT };
            let item = job.request.iter().find(|item| !self.in_flight.contains(&item.fingerprint))?;
            (self.in_flight.len() < limit).then(|| (urgency, priority, Arc::clone(item)))
        })
    }

    fn send_to(&mut self, remote: &Arc<dyn RemoteEncoder>, context: &mut Context<Self>) {
        while let Some((urgency, priority, item)) = self.next_to_send() {
            self.in_flight.insert(item.fingerprint);
            let remote = Arc::clone(remote);
            let answer = async move { (remote.encode(Arc::clone(&item), priority).await, item) };
            context.spawn(answer.into_actor(self).map(move |(result, item), encoder, context| {
                encoder.in_flight.remove(&item.fingerprint);
                let result = result.map(|embedding| vec![Arc::new(embedding)]);
                encoder.distribute(&urgency, &Plan(vec![item]), result);
                encoder.replan(context);
            }));
        }
    }

    /// A row costs as much in a batch as alone, so a step has the rows of one priority class only.
    fn plan(&self, now: Instant) -> Option<(Urgency, Plan)> {
        let jobs = self.by_urgency(now);
        let lead = jobs.first()?.0.clone();
        let mates = jobs.iter().take_while(|(urgency, _)| urgency.rank(now).class == lead.rank(now).class);
        let (mut plan, mut rows) = (Plan(Vec::new()), 0);
        for item in mates.flat_map(|(_, job)| &job.request) {
            if plan.index_of(item).is_some() {
                continue;
            }
            rows += item.rows;
            if plan.0.len() == self.limits.max_batch || (rows > self.limits.step_rows && !plan.0.is_empty()) {
                break;
            }
            plan.0.push(Arc::clone(item));
        }
        Some((lead, plan))
    }

    /// Gives a result to every job that waits for it.
    fn distribute(&mut self, urgency: &Urgency, plan: &Plan, result: Result<Vec<Arc<Embedding>>, Failure>) {
        let now = Instant::now();
        self.jobs.retain(|_, job| {
            job.scheduling.note_step(urgency, now);
            for (item, index) in job.request.iter().filter_map(|item| Some((item, plan.index_of(item)?))) {
                match &result {
                    Ok(embeddings) => item.set_embedding(Arc::clone(&embeddings[index])),
                    Err(failure) => {
                        job.sink.send(Err(failure.clone()));
                        return false;
                    }
                }
                job.scheduling.last_served = now;
            }
            true
        });
        // Cached even if a speculative turn was dropped meanwhile: the next one starts with the same windows.
        for (item, embedding) in plan.0.iter().zip(result.unwrap_or_default()) {
            self.cache.insert(item.fingerprint, embedding);
        }
    }
}

fn urgency(job: &Job) -> Urgency {
    let rows: usize = job.request.iter().map(|item| item.rows).sum();
    if rows > BULK_ROWS { job.scheduling.bulk_urgency() } else { job.scheduling.urgency() }
}

struct Plan(Vec<Arc<MultimodalItem>>);

impl Plan {
    fn index_of(&self, item: &MultimodalItem) -> Option<usize> {
        self.0.iter().position(|planned| planned.fingerprint == item.fingerprint)
    }
}

impl Batch for Plan {
    fn sequences(&self) -> usize {
        self.0.len()
    }
}

impl StageOutput for Result<(), Failure> {
    fn failed(failure: Failure) -> Self {
        Err(failure)
    }

    fn is_terminal(&self) -> bool {
        true
    }
}

fn step(models: &mut Models, plan: &Plan) -> Result<Vec<Arc<Embedding>>, Failure> {
    let items: Vec<_> = plan.0.iter().map(|item| &**item).collect();
    let embeddings = models.encoder.as_mut().ok_or(NO_ENCODER)?.encode(&items)?;
    one_per_row(embeddings.into_iter().map(Arc::new).collect(), items.len())
}

impl Actor for Encoder {
    type Context = Context<Self>;
}

impl Supervised for Encoder {
    fn restarting(&mut self, context: &mut Context<Self>) {
        (self.jobs, self.cache) = (BTreeMap::new(), EncoderCache::new(CACHE_BYTES));
        self.in_flight.clear();
        self.replan(context);
    }
}

impl Handler<Job> for Encoder {
    type Result = ();

    fn handle(&mut self, job: Job, context: &mut Context<Self>) {
        for item in &job.request {
            self.cache.get(item.fingerprint).into_iter().for_each(|known| item.set_embedding(known));
        }
        self.jobs.insert(job.sink.turn, job);
        self.replan(context);
    }
}

impl Handler<Control> for Encoder {
    type Result = ();

    fn handle(&mut self, control: Control, context: &mut Context<Self>) {
        match control {
            Control::Cancel(turn) => _ = self.jobs.remove(&turn),
            Control::Confirm(turn) => {
                self.jobs.entry(turn).and_modify(|job| job.scheduling.priority = Priority::Live);
            }
            Control::Wake => {}
        }
        self.replan(context);
    }
}

impl Handler<StepOutput<Plan, Vec<Arc<Embedding>>>> for Encoder {
    type Result = ();

    fn handle(&mut self, stepped: StepOutput<Plan, Vec<Arc<Embedding>>>, context: &mut Context<Self>) {
        self.lane.acknowledge(&stepped);
        self.distribute(&stepped.urgency, &stepped.plan, stepped.result);
        self.replan(context);
    }
}
