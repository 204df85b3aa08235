//! The remote thinker: a client of any server that speaks OpenAI's chat protocol.

mod leaked_calls;
mod listing;
mod messages;
mod quirks;
mod reply;
mod request;
mod sse;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use antiphon_actors::thinker::{RemoteReply, RemoteThinker, Think};
use antiphon_actors::{Failure, RemoteFuture};
use antiphon_config::{RemoteThinkerConfig, ThinkerConfig, base_url};
use anyhow::{Context, Result};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};

use self::listing::Listing;
use self::quirks::{Quirks, Workarounds, is_context_overflow, refused_field};
use self::reply::Reply;
use super::upstream::{ErrorResponse, Upstream};

/// How long start-up waits to learn whether the server is there.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_LIST_BYTES: usize = 8 << 20;
/// How many of the other listed models the log names.
const NAMED_OTHERS: usize = 5;
const OLLAMA_PORT: u16 = 11434;
const GEMINI_HOST: &str = "generativelanguage.googleapis.com";
/// A server that has not answered for this long may have unloaded its model, and gets this long to load it.
const IDLE_BEFORE_UNLOADING: Duration = Duration::from_secs(60);
const LOADING_TIMEOUT: Duration = Duration::from_secs(300);

pub struct ChatServer {
    upstream: Upstream,
    config: RemoteThinkerConfig,
    context: usize,
    state: Shared,
}

#[derive(Default)]
struct State {
    /// The model that was taken from its list. A failure clears it, since the server may come back with another.
    listed: Option<String>,
    quirks: Quirks,
    was_down_at_start: bool,
    last_answered: Option<Instant>,
    /// Whether a request is being kept open for the model to load.
    is_loading: bool,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ChatServer {
    /// A server that is down may yet come up. One that refuses to list its models is misconfigured, unless the
    /// settings name the model.
    pub async fn of(thinker: &ThinkerConfig) -> Result<Option<Self>> {
        if !thinker.is_remote() {
            return Ok(None);
        }
        let (config, url, state) = (thinker.remote.clone(), base_url(&thinker.model)?, Shared::default());
        state.lock().quirks.signs_calls = url.host_str() == Some(GEMINI_HOST);
        if url.port() == Some(OLLAMA_PORT) {
            state.lock().quirks.assume_ollama();
        }
        let upstream =
            Upstream::new("the remote thinker", &thinker.model, config.key.as_ref(), config.timeout_seconds)?;
        let server = Self { upstream, config, context: thinker.context, state };
        let address = server.upstream.address();
        match timeout(STARTUP_TIMEOUT, server.choose_model(server.upstream.deadline())).await {
            Err(_) | Ok(Err(Failure::Unavailable(_))) => {
                server.state.lock().was_down_at_start = true;
                tracing::warn!("replies will fail until {address} is up")
            }
            Ok(Err(failure)) if server.config.model.is_none() => {
                return Err(failure).with_context(|| {
                    format!("cannot take a model from {address}: check the URL and ANTIPHON_THINKER_KEY, or give --thinker-model")
                });
            }
            Ok(_) => tracing::info!("the thinker is {:?} at {address}", server.name()),
        }
        Ok(Some(server))
    }

    pub fn name(&self) -> String {
        self.known_name().unwrap_or_else(|| "remote".into())
    }

    fn known_name(&self) -> Option<String> {
        self.config.model.clone().or_else(|| self.state.lock().listed.clone())
    }

    async fn choose_model(&self, deadline: Instant) -> Result<String, Failure> {
        let upstream = &self.upstream;
        let response = upstream.send(upstream.request(Method::GET, "models"), deadline).await?;
        let response = response.map_err(|error_response| upstream.refused(&error_response))?;
        let list = serde_json::from_slice(&upstream.read(response, MAX_LIST_BYTES, deadline).await?);
        let listing =
            Listing(list.map_err(|_| upstream.faulty("lists its models in something other than JSON"))?);
        if listing.is_ollama() {
            self.state.lock().quirks.assume_ollama();
        }
        if let Some(name) = &self.config.model {
            return Ok(name.clone());
        }
        let name =
            listing.first_chat_model().ok_or_else(|| upstream.unavailable("lists no model for chat"))?;
        let others: Vec<_> = listing.names().filter(|&other| other != name).collect();
        if !others.is_empty() {
            let (count, named) = (others.len(), &others[..others.len().min(NAMED_OTHERS)]);
            tracing::warn!(
                "took the model {name:?}, and not {count} others such as {named:?}: choose with --thinker-model"
            );
        }
        Ok(self.state.lock().listed.insert(name.into()).clone())
    }

    async fn model(&self, deadline: Instant) -> Result<String, Failure> {
        let Some(name) = self.known_name() else { return self.choose_model(deadline).await };
        let is_unknown = {
            let state = self.state.lock();
            state.was_down_at_start && state.last_answered.is_none()
        };
        // The list also tells what kind of server it is.
        if is_unknown && self.config.model.is_some() {
            timeout(STARTUP_TIMEOUT, self.choose_model(deadline)).await.ok();
        }
        Ok(name)
    }

    fn keep(&self, worked: Workarounds) {
        let kept = &mut self.state.lock().quirks.workarounds;
        for field in worked.refused_fields.into_iter().filter(|field| kept.refused_fields.insert(field)) {
            tracing::info!("the remote thinker does not take {field}, so requests do without it");
        }
        if worked.asks_for_call_as_json && !std::mem::replace(&mut kept.asks_for_call_as_json, true) {
            tracing::warn!("the remote thinker ignores tool_choice, so a required call is asked for as JSON");
        }
    }

    /// Each try but the last adds a workaround, so there cannot be many.
    async fn open(&self, think: &Think) -> Result<Reply, Failure> {
        let (upstream, deadline) = (&self.upstream, self.upstream.deadline());
        let model = self.model(deadline).await?;
        let (mut tried, mut last_body) = (self.state.lock().quirks.workarounds.clone(), Value::Null);
        loop {
            let body = request::body(think, &model, &self.config, &self.state.lock().quirks, &tried)?;
            let request = upstream.request(Method::POST, "chat/completions").json(&body);
            let (again, is_call_in_text) =
                (request.try_clone(), body.get("tools").is_none() && request::requires_call(&think.tools));
            let error_response = match self.send(request, deadline).await? {
                Ok(response) => {
                    let mut reply = Reply::new(self, response, think, again, is_call_in_text);
                    if reply.begin().await? {
                        // The client's own stop sequence may be what ended the first try before its call.
                        tried.asks_for_call_as_json &= reply.has_tool_call() && think.stop.is_empty();
                        self.keep(tried);
                        return Ok(reply);
                    }
                    if is_call_in_text || body == last_body {
                        return Err(upstream.faulty("made no tool call, though one was required"));
                    }
                    (tried.asks_for_call_as_json, last_body) = (true, body);
                    continue;
                }
                Err(error_response) => error_response,
            };
            let ErrorResponse { status, error, .. } = &error_response;
            if ![400, 413, 422].contains(&status.as_u16()) {
                return Err(upstream.refused(&error_response));
            }
            if is_context_overflow(error) {
                return Err(context_full(error, self.context));
            }
            let Some(field) = refused_field(error, &body).filter(|_| body != last_body) else {
                // Not logged, since it may quote the caller.
                let quote = upstream.quote(error);
                return Err(Failure::Invalid(format!("the remote thinker refused the request{quote}")));
            };
            tried.refused_fields.insert(field);
            last_body = body;
        }
    }

    /// Ollama gives up loading a model when the request that asked for it is closed, as a speculative turn's often is.
    /// So the first request after a lull outlives its turn, until the server has begun to answer.
    async fn send(
        &self,
        request: RequestBuilder,
        deadline: Instant,
    ) -> Result<Result<Response, ErrorResponse>, Failure> {
        let may_load = {
            let mut state = self.state.lock();
            let is_cold = state.last_answered.is_none_or(|at| at.elapsed() > IDLE_BEFORE_UNLOADING);
            is_cold && !std::mem::replace(&mut state.is_loading, true)
        };
        let (upstream, state) = (self.upstream.clone(), self.state.clone());
        let sent = async move {
            let answer =
                upstream.send(request, if may_load { deadline + LOADING_TIMEOUT } else { deadline }).await;
            let mut state = state.lock();
            state.is_loading &= !may_load;
            state.last_answered = matches!(answer, Ok(Ok(_))).then(Instant::now).or(state.last_answered);
            answer
        };
        if !may_load {
            return sent.await;
        }
        let answer = timeout_at(deadline, tokio::spawn(sent)).await.map_err(|_| self.upstream.timed_out())?;
        answer.map_err(|_| self.upstream.faulty("could not be asked"))?
    }
}

/// llama.cpp tells its own limit.
fn context_full(error: &Value, configured: usize) -> Failure {
    Failure::ContextFull {
        limit: error["error"]["n_ctx"].as_u64().map_or(configured, |limit| limit as usize),
    }
}

impl RemoteThinker for ChatServer {
    fn context(&self) -> usize {
        self.context
    }

    fn speculates(&self) -> bool {
        self.config.guesses
    }

    fn start_reply<'a>(&'a self, request: &'a Think) -> RemoteFuture<'a, Box<dyn RemoteReply>> {
        Box::pin(async {
            let reply = self.open(request).await;
            if let Err(Failure::Unavailable(_) | Failure::Internal(_)) = reply {
                self.state.lock().listed = None;
            }
            Ok(Box::new(reply?) as _)
        })
    }
}
