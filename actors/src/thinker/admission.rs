//! A request's way into the running batch.
//!
//! Its prompt is rendered and fitted to the context on the host. If it has multimodal items, it then waits for the
//! Encoder, while other turns go on. Last it takes over what the prefix cache holds of its conversation.

use std::sync::Arc;

use actix::{ActorFutureExt, AsyncContext, Context, Handler, SpawnHandle, WrapFuture};

use super::prompt::{Prompt, PromptInput};
use super::request::MAX_UNREAD_BYTES;
use super::sequence::{OutputParser, Sequence};
use super::{Think, Thinker, ThinkerEvent};
use crate::backpressure::Backpressure;
use crate::stages::{Submit, submit};
use crate::{Delivery, Failure, OutputSink, Priority, RequestHandle, TurnId};

/// A request that has not joined the batch.
pub struct Waiting {
    submitted: Submit<Think, ThinkerEvent>,
    /// The making of its prompt.
    pub preparation: SpawnHandle,
    /// Its prompt, while the Encoder works on it.
    encoding: Option<(Prompt, RequestHandle)>,
}

impl Waiting {
    /// Promotes a speculative turn to live work, in the Encoder too.
    pub fn confirm(&mut self) {
        self.submitted.scheduling.priority = Priority::Live;
        self.encoding.iter().for_each(|(_, handle)| handle.confirm());
    }
}

/// The Encoder's answer for a turn.
#[derive(actix::Message)]
#[rtype("()")]
struct Encoded(TurnId, Result<(), Failure>);

impl Thinker {
    /// Sends a prompt's multimodal items to the Encoder, unless they are all encoded.
    fn encode(&mut self, turn: TurnId, prompt: Prompt, context: &mut Context<Self>) {
        let items = prompt.media.iter().map(|placed| &placed.item);
        let items: Vec<_> = items.filter(|item| item.embedding().is_none()).cloned().collect();
        match (self.waiting.get_mut(&turn), &self.encoder) {
            (Some(waiting), Some((_, encoder))) if !items.is_empty() => {
                let thinker = context.address();
                let sink = OutputSink::new(turn, move |Delivery { turn, event, .. }| {
                    thinker.do_send(Encoded(turn, event))
                });
                waiting.encoding =
                    Some((prompt, submit(encoder, items, waiting.submitted.scheduling.clone(), sink)));
            }
            _ => self.admit(turn, Ok(prompt), context),
        }
    }

    fn admit(&mut self, turn: TurnId, prompt: Result<Prompt, Failure>, context: &mut Context<Self>) {
        let Some(waiting) = self.waiting.remove(&turn) else { return };
        let Submit { request, scheduling, sink } = waiting.submitted;
        let Prompt { tokens, media, instructions, dropped, max_reply_tokens, guided } = match prompt {
            Ok(prompt) => prompt,
            Err(failure) => return sink.send(ThinkerEvent::Failed(failure)),
        };
        sink.send(ThinkerEvent::Started { dropped_messages: dropped });
        let mut table = self.batcher.cache.open(tokens, instructions, request.conversation.as_ref());
        table.pins_instructions = request.pins_instructions;
        let backpressure = Backpressure::new(MAX_UNREAD_BYTES, context.address().recipient());
        let parser = match guided {
            Some(guided) => OutputParser::Guided(Some(guided)),
            None => OutputParser::Plain(self.processor.detokenizer()),
        };
        let has_default_limit = request.max_tokens.is_none()
            && self.processor.limits().default_max_tokens == Some(max_reply_tokens);
        let mut sequence =
            Sequence::new(request, scheduling, sink, table, backpressure, parser, max_reply_tokens);
        (sequence.media, sequence.has_default_limit) = (media.into(), has_default_limit);
        self.batcher.sequences.insert(turn, sequence);
        self.replan(context);
    }
}

impl Handler<Submit<Think, ThinkerEvent>> for Thinker {
    type Result = ();

    fn handle(&mut self, mut message: Submit<Think, ThinkerEvent>, context: &mut Context<Self>) {
        let (turn, processor) = (message.sink.turn, Arc::clone(&self.processor));
        let input = PromptInput::take_from(&mut message.request, &*processor);
        let encoder = self.encoder.as_ref().map(|(processor, _)| Arc::clone(processor));
        let account = message.scheduling.account.clone().unwrap_or_default();
        let prompt =
            async move { account.on_host(move || input.prepare(&*processor, encoder.as_deref())).await };
        let preparation =
            context.spawn(prompt.into_actor(self).map(move |prompt, thinker, context| match prompt {
                Ok(prompt) => thinker.encode(turn, prompt, context),
                Err(failure) => thinker.admit(turn, Err(failure), context),
            }));
        self.waiting.insert(turn, Waiting { submitted: message, preparation, encoding: None });
    }
}

impl Handler<Encoded> for Thinker {
    type Result = ();

    fn handle(&mut self, Encoded(turn, result): Encoded, context: &mut Context<Self>) {
        if let Some((prompt, _)) = self.waiting.get_mut(&turn).and_then(|waiting| waiting.encoding.take()) {
            self.admit(turn, result.map(|()| prompt), context);
        }
    }
}
