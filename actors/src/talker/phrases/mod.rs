//! Speech phrase by phrase.
//!
//! Text is cut into phrases, each phrase is prepared on the host, and its audio is rendered on the device in
//! chunks, beside those of other callers.

mod stream;

use std::sync::Arc;
use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use tokio::time::Instant;

use self::stream::PhraseStream;
use super::{
    Chunk, Output, PhraseProcessor, Playback, PreparedPhrase, Strategy, Stream, Streams, Talker, VoiceId,
    VoiceSettings,
};
use crate::device::Batch;
use crate::schedule::Urgency;
use crate::turn::{on_host, one_each};
use crate::{Failure, Models, TurnId};

pub struct Phrases {
    processor: Arc<dyn PhraseProcessor>,
    /// One phrase is prepared at a time, so that host work takes one core at most, and goes by urgency.
    preparing: bool,
}

impl Phrases {
    pub fn new(processor: Arc<dyn PhraseProcessor>) -> Self {
        Self { processor, preparing: false }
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
    type Done = Vec<Vec<f32>>;

    fn output(&self, voice: VoiceId) -> Option<Output> {
        self.processor.voices().get(voice.0)?;
        Some(Output { sample_rate: self.processor.limits(voice).sample_rate, guessed: Duration::ZERO })
    }

    fn open(&self, voice: VoiceSettings, playback: Playback) -> PhraseStream {
        PhraseStream::new(voice, playback, &*self.processor)
    }

    fn clear(&mut self) {
        self.preparing = false;
    }

    /// Starts to prepare the most urgent phrase.
    fn tend(talker: &mut Talker<Self>, now: Instant, context: &mut Context<Talker<Self>>) -> Option<Instant> {
        if talker.strategy.preparing {
            return None;
        }
        let waiting =
            talker.streams.values().filter_map(|stream| Some((stream, stream.phrase_to_prepare()?)));
        let (stream, (text, seed)) = waiting.min_by_key(|(stream, _)| stream.playback.urgency().rank(now))?;
        let (turn, voice, processor) =
            (stream.playback.sink.turn, stream.voice, Arc::clone(&talker.strategy.processor));
        let budget = stream.budget_frames(&text);
        talker.strategy.preparing = true;
        let score = on_host(move || processor.prepare(&text, &voice, seed));
        context.spawn(score.into_actor(talker).map(move |score, talker, context| {
            talker.strategy.preparing = false;
            match score {
                Ok(score) => {
                    talker.count_overrun(score.frames > budget);
                    let score = PreparedPhrase { frames: score.frames.min(budget), ..score };
                    talker.update(turn, |stream| stream.accept_score(Some(score)));
                }
                Err(failure) => talker.fail(turn, failure),
            }
            talker.replan(context);
        }));
        None
    }

    /// Every frame costs the same in company as alone, so only streams of the most urgent class share a step.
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

    fn step(models: &mut Models, plan: &Plan) -> Result<Self::Done, Failure> {
        let audio = models.talker.as_mut().ok_or(Failure::NoStage("voice"))?.render(&plan.chunks)?;
        one_each(audio, plan.chunks.len())
    }

    fn accept(talker: &mut Talker<Self>, plan: Plan, result: Result<Self::Done, Failure>) {
        for (index, (&turn, chunk)) in plan.turns.iter().zip(&plan.chunks).enumerate() {
            match &result {
                Ok(audio) => {
                    talker.update(turn, |stream| stream.accept_audio(chunk, &audio[index], Instant::now()))
                }
                Err(failure) => talker.fail(turn, failure.clone()),
            }
        }
    }
}
