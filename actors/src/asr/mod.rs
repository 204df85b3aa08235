//! The Asr actor: speech in, transcripts out.
//!
//! Speech is cut into clips at its pauses, and preprocessed on the host. Clips of any length and any caller are packed into one encoding,
//! then decoded together, a token a step.

mod contract;
mod queue;
mod transcript;

use std::sync::Arc;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Supervised, WrapFuture};
use tokio::time::Instant;

pub use self::contract::{
    Admission, AsrLimits, AsrModel, AsrParams, AsrProcessor, Attempt, Decoded, PackedAudio, Preprocessed,
    Task,
};
use self::queue::{Clip, Job, Plan, Queue, StepResult, Work};
pub use self::transcript::{AsrEvent, Detail, Segment, Token, Transcript, Word};
use crate::device::{Batch, Lane, StepOutput};
use crate::ingest::Speech;
use crate::request::Control;
use crate::stages::Submit;
use crate::supervision::StageOutput;
use crate::turn::{on_host, one_per_row};
use crate::{Failure, Models, Priority};

pub struct Transcribe {
    pub speech: Speech,
    pub params: Arc<AsrParams>,
    /// A transcript of its start, or else empty. It can make decoding faster, and the model still chooses every token.
    pub draft: Arc<str>,
}

impl Transcribe {
    pub fn new(speech: Speech, params: Arc<AsrParams>) -> Self {
        Self { speech, params, draft: Arc::default() }
    }
}

pub(crate) struct Asr {
    processor: Arc<dyn AsrProcessor>,
    lane: Lane,
    queue: Queue,
}

impl Asr {
    pub fn new(processor: Arc<dyn AsrProcessor>, lane: Lane) -> Self {
        Self { processor, lane, queue: Queue::default() }
    }

    fn replan(&mut self, context: &mut Context<Self>) {
        self.queue.deliver_finished();
        self.lane.set_queue_depth(self.queue.jobs.len());
        for (id, samples, attempt) in self.queue.start_preprocessing(self.processor.limits(), Instant::now())
        {
            let processor = Arc::clone(&self.processor);
            let work = on_host(move || processor.preprocess(&samples, attempt));
            context.spawn(work.into_actor(self).map(move |result, asr, context| {
                asr.queue.finish_preprocessing(id, result);
                asr.replan(context);
            }));
        }
        if self.lane.reclaim() {
            match self.queue.plan(&*self.processor, Instant::now()) {
                Some((urgency, plan)) => self.lane.offer(urgency, plan, context.address().recipient(), step),
                None => self.lane.idle(),
            }
        }
    }
}

impl Batch for Plan {
    fn sequences(&self) -> usize {
        self.clips.len()
    }
}

impl StageOutput for Result<AsrEvent, Failure> {
    fn failed(failure: Failure) -> Self {
        Err(failure)
    }

    fn is_terminal(&self) -> bool {
        !matches!(self, Ok(AsrEvent::Delta(_)))
    }
}

fn step(models: &mut Models, plan: &Plan) -> Result<StepResult, Failure> {
    let model = models.asr.as_mut().ok_or(Failure::NoStage("speech recogniser"))?;
    match &plan.work {
        Work::Admit(audio, admissions) => model.admit(audio, admissions)?,
        Work::Encode => {}
        Work::Decode => {
            return one_per_row(model.decode(&plan.slots)?, plan.slots.len()).map(StepResult::Decoded);
        }
    }
    Ok(StepResult::Encoded { finished: model.encode()? })
}

impl Actor for Asr {
    type Context = Context<Self>;
}

impl Supervised for Asr {
    fn restarting(&mut self, context: &mut Context<Self>) {
        self.queue = Queue::default();
        self.replan(context);
    }
}

impl Handler<Submit<Transcribe, Result<AsrEvent, Failure>>> for Asr {
    type Result = ();

    fn handle(
        &mut self,
        message: Submit<Transcribe, Result<AsrEvent, Failure>>,
        context: &mut Context<Self>,
    ) {
        let Submit { request: Transcribe { speech, params, draft }, scheduling, sink } = message;
        let pauses = speech.pauses();
        let clips = speech
            .clips(self.processor.limits().longest_clip_samples)
            .map(|(start, samples)| Clip::new(start, samples, &pauses))
            .collect();
        self.queue.jobs.insert(sink.turn, Job { sink, scheduling, params, draft, clips, parts: Vec::new() });
        self.replan(context);
    }
}

impl Handler<Control> for Asr {
    type Result = ();

    fn handle(&mut self, control: Control, context: &mut Context<Self>) {
        match control {
            Control::Cancel(turn) => _ = self.queue.jobs.remove(&turn),
            Control::Confirm(turn) => {
                self.queue.jobs.entry(turn).and_modify(|job| job.scheduling.priority = Priority::Live);
            }
            Control::Wake => {}
        }
        self.replan(context);
    }
}

impl Handler<StepOutput<Plan, StepResult>> for Asr {
    type Result = ();

    fn handle(&mut self, output: StepOutput<Plan, StepResult>, context: &mut Context<Self>) {
        self.lane.acknowledge(&output);
        let StepOutput { urgency, plan, result, .. } = output;
        self.queue.jobs.values_mut().for_each(|job| job.scheduling.note_step(&urgency, Instant::now()));
        if matches!(plan.work, Work::Admit(..)) {
            self.queue.abandon(&plan.slots);
        }
        match result {
            Ok(result) => self.queue.advance(&plan, result, Instant::now()),
            Err(failure) => {
                for job in plan.clips.iter().filter_map(|(turn, _)| self.queue.jobs.remove(turn)) {
                    job.sink.send(Err(failure.clone()));
                }
            }
        }
        self.replan(context);
    }
}
