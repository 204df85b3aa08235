//! One step of the batch: its run on the device, and what each sequence does with its result.

use actix::{ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use tokio::time::Instant;

use super::batch::{Batcher, Plan};
use super::guided_decoding::MATCHER_GRACE;
use super::sequence::Next;
use super::{SampledToken, ScheduledSequence, Thinker, ThinkerEvent};
use crate::device::StepOutput;
use crate::talker::TalkerPrefill;
use crate::turn::{catch_panic, on_host, one_per_row};
use crate::{Failure, Models, TurnId};

pub struct StepResult {
    /// One for each sequence that sampled.
    tokens: Vec<Option<SampledToken>>,
    /// One for each sequence.
    talker_prefills: Vec<Result<Option<TalkerPrefill>, Failure>>,
}

/// Runs on the device thread.
pub fn run(models: &mut Models, plan: &Plan) -> Result<StepResult, Failure> {
    let model = models.thinker.as_mut().ok_or(Failure::NoStage("language model"))?;
    let sampling = plan.scheduled.iter().filter(|scheduled| scheduled.choice.is_some()).count();
    let tokens = one_per_row(model.step(&plan.scheduled)?, sampling)?;
    let talker_prefill = |(scheduled, prompt): (&ScheduledSequence, &Option<Vec<u32>>)| {
        let Some(prompt) = prompt else { return Ok(None) };
        catch_panic(|| model.talker_prefill(prompt, &scheduled.media, &scheduled.pages))
    };
    let talker_prefills = plan.scheduled.iter().zip(&plan.talker_prompts).map(talker_prefill).collect();
    Ok(StepResult { tokens, talker_prefills })
}

impl Handler<StepOutput<Plan, StepResult>> for Thinker {
    type Result = ();

    fn handle(&mut self, output: StepOutput<Plan, StepResult>, context: &mut Context<Self>) {
        self.lane.acknowledge(&output);
        let StepOutput { urgency, plan, result, took } = output;
        if plan.scheduled.iter().all(|scheduled| scheduled.tokens.len() == 1) {
            self.batcher.pace.note_decoding(took);
        }
        self.awaited_matchers.clear();
        self.grace_ends = Instant::now() + MATCHER_GRACE;
        for sequence in self.batcher.sequences.values_mut() {
            sequence.scheduling.note_step(&urgency, Instant::now());
        }
        let mut result = result.map(|result| (result.tokens.into_iter(), result.talker_prefills.into_iter()));
        for (turn, scheduled) in plan.turns.into_iter().zip(&plan.scheduled) {
            let output = result.as_mut().map_err(|failure| failure.clone()).map(|(tokens, prefills)| {
                (scheduled.choice.as_ref().and_then(|_| tokens.next()), prefills.next().unwrap_or(Ok(None)))
            });
            let Some(sequence) = self.batcher.sequences.get_mut(&turn) else { continue };
            let next = output.and_then(|(chosen, prefill)| {
                let prefill = prefill?;
                // The detokenizer is model code too.
                catch_panic(|| {
                    let chosen = chosen.map(|token| token.ok_or_else(Failure::not_numbers)).transpose()?;
                    if let Some(prefill) = prefill {
                        sequence.accept_talker_prefill(prefill, &*self.processor);
                    }
                    Ok(sequence.advance(scheduled, chosen, &*self.processor, Instant::now()))
                })
            });
            self.handle_next(turn, next, context);
        }
        self.replan(context);
    }
}

impl Thinker {
    /// Does what a sequence needs after a token.
    fn handle_next(&mut self, turn: TurnId, next: Result<Next, Failure>, context: &mut Context<Self>) {
        match next {
            Ok(Next::Step) => {}
            Ok(Next::RunMatcher(job)) => {
                self.awaited_matchers.insert(turn);
                let output = on_host(move || job.run()).into_actor(self);
                context.spawn(output.map(move |output, thinker, context| {
                    thinker.awaited_matchers.remove(&turn);
                    let limits = thinker.processor.limits();
                    let Batcher { sequences, cache, .. } = &mut thinker.batcher;
                    if let Some(sequence) = sequences.get_mut(&turn) {
                        let next =
                            output.map(|(guided, delta)| sequence.resume(guided, delta, cache, limits));
                        thinker.handle_next(turn, next, context);
                    }
                    thinker.replan(context);
                }));
            }
            Ok(Next::Retire) => self.batcher.retire(turn),
            Err(failure) => {
                if let Some(sequence) = self.batcher.sequences.get_mut(&turn) {
                    // Whatever went wrong may be in its pages, where the call's next turn would find it.
                    sequence.table.release();
                    sequence.sink.send(ThinkerEvent::Failed(failure));
                }
                self.batcher.retire(turn);
            }
        }
    }
}
