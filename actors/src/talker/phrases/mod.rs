//! Speech phrase by phrase.
//!
//! Text is cut into phrases, each phrase is prepared on the host, and its audio is rendered on the device in
//! chunks or whole, beside those of other callers.

mod stream;
mod word_times;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use tokio::time::Instant;

use self::stream::PhraseStream;
use super::{
    Chunk, OutputSpec, PhraseLimits, PhraseProcessor, Playback, PreparedPhrase, Rendered, Strategy, Stream,
    Streams, Talker, VoiceId, VoiceSettings,
};
use crate::device::Batch;
use crate::schedule::Urgency;
use crate::turn::{on_host, one_per_row};
use crate::{Failure, Models, TalkerModel, TurnId};

pub struct Phrases {
    processor: Arc<dyn PhraseProcessor>,
    /// The streams that have a phrase in preparation, and whether that is background work. Each has at most one,
    /// which keeps its phrases in order.
    preparing: HashMap<TurnId, bool>,
    /// Bounds the cores that preparation takes. The other phrases wait here, where they can go by urgency. A phrase
    /// cannot be preempted, so background work never counts against a call's.
    max_preparing: usize,
}

impl Phrases {
    pub fn new(processor: Arc<dyn PhraseProcessor>, max_preparing: usize) -> Self {
        Self { processor, preparing: HashMap::new(), max_preparing }
    }

    fn has_room(&self, is_background: bool) -> bool {
        self.preparing.values().filter(|&&other| is_background || !other).count() < self.max_preparing
    }
}

impl Talker<Phrases> {
    /// Starts to prepare the most urgent phrase that waits, and says whether there was one.
    fn prepare_next(&mut self, now: Instant, context: &mut Context<Self>) -> bool {
        let idle = self.streams.iter().filter(|(turn, _)| !self.strategy.preparing.contains_key(turn));
        let waiting = idle.filter_map(|(&turn, stream)| Some((turn, stream, stream.phrase_to_prepare()?)));
        let most_urgent = waiting
            .map(|phrase| (phrase.1.playback.urgency(), phrase))
            .filter(|(urgency, _)| self.strategy.has_room(urgency.is_background()))
            .min_by_key(|(urgency, _)| urgency.rank(now));
        let Some((urgency, (turn, stream, (text, seed)))) = most_urgent else { return false };
        let (voice, max_frames) = (stream.voice.clone(), stream.budget_frames(&text));
        let processor = Arc::clone(&self.strategy.processor);
        self.strategy.preparing.insert(turn, urgency.is_background());
        let prepared = on_host(move || processor.prepare(&text, &voice, seed));
        context.spawn(prepared.into_actor(self).map(move |prepared, talker, context| {
            talker.strategy.preparing.remove(&turn);
            match prepared {
                Ok(phrase) => {
                    talker.count_overrun(phrase.frames > max_frames);
                    let phrase = PreparedPhrase { frames: phrase.frames.min(max_frames), ..phrase };
                    talker.update(turn, |stream| stream.accept_prepared(Some(phrase)));
                }
                Err(failure) => talker.fail(turn, failure),
            }
            talker.replan(context);
        }));
        true
    }
}

#[derive(Default)]
pub struct Plan {
    turns: Vec<TurnId>,
    chunks: Vec<Chunk>,
}

impl Batch for Plan {
    fn sequences(&self) -> usize {
        self.turns.len()
    }
}

impl Strategy for Phrases {
    type Stream = PhraseStream;
    type Plan = Plan;
    type StepResult = Vec<Rendered>;

    fn output(&self, voice: VoiceId) -> Option<OutputSpec> {
        self.processor.voices().get(voice.0)?;
        let PhraseLimits { sample_rate, head_start, .. } = self.processor.limits(voice);
        Some(OutputSpec { sample_rate, speculative_audio: Duration::ZERO, head_start })
    }

    fn open(&self, voice: VoiceSettings, playback: Playback) -> PhraseStream {
        PhraseStream::new(voice, playback, &*self.processor)
    }

    fn clear(&mut self) {
        self.preparing.clear();
    }

    fn before_plan(
        talker: &mut Talker<Self>,
        now: Instant,
        context: &mut Context<Talker<Self>>,
    ) -> Option<Instant> {
        while talker.prepare_next(now, context) {}
        None
    }

    /// A frame costs as much in a batch as alone, so only streams of the most urgent class share a step.
    fn plan(&self, streams: &Streams<Self>, now: Instant) -> Option<(Urgency, Plan)> {
        let rank = |stream: &PhraseStream| stream.playback.urgency().rank(now);
        let mut due: Vec<_> =
            streams.values().filter(|stream| stream.due(now).is_some_and(|at| at <= now)).collect();
        due.sort_by_key(|stream| rank(stream));
        let (urgency, limits) = (due.first()?.playback.urgency(), due.first()?.limits);
        let (mut plan, mut frames) = (Plan::default(), 0);
        for stream in due.into_iter().take(limits.max_batch) {
            let Some(chunk) = stream.chunk() else { continue };
            frames += chunk.frames.len();
            if frames > limits.step_frames || rank(stream).class != urgency.rank(now).class {
                break;
            }
            plan.turns.push(stream.playback.sink.turn);
            plan.chunks.push(chunk);
        }
        Some((urgency, plan))
    }

    fn step(models: &mut Models, plan: &Plan) -> Result<Self::StepResult, Failure> {
        let Some(TalkerModel::Phrase(model)) = &mut models.talker else {
            return Err(Failure::NoStage("voice"));
        };
        one_per_row(model.render(&plan.chunks)?, plan.chunks.len())
    }

    fn accept(talker: &mut Talker<Self>, plan: Plan, result: Result<Self::StepResult, Failure>) {
        for (index, (&turn, chunk)) in plan.turns.iter().zip(&plan.chunks).enumerate() {
            match &result {
                Ok(rendered) => talker.update(turn, |stream| match &rendered[index] {
                    Rendered::Chunk(samples) => stream.accept_chunk(chunk, samples, Instant::now()),
                    Rendered::Unfinished => {}
                    Rendered::Phrase(audio) => stream.accept_phrase(audio, Instant::now()),
                }),
                Err(failure) => talker.fail(turn, failure.clone()),
            }
        }
    }
}
