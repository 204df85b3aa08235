//! The remote thinker: a client of any server that speaks OpenAI's chat protocol.

mod leaked_calls;
mod reply;
mod request;
mod sse;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use antiphon_actors::thinker::{RemoteReply, RemoteThinker, Think};
use antiphon_actors::{Failure, RemoteFuture};
use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use self::reply::Reply;
use super::upstream::{ErrorResponse, Upstream};
use antiphon_config::RemoteThinkerConfig;
use antiphon_config::ThinkerConfig;

/// How long start-up waits to learn whether the server is there.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_LIST_BYTES: usize = 8 << 20;
/// How vLLM, llama.cpp, SGLang, OpenAI and Antiphon say that a prompt is too long.
const CONTEXT_OVERFLOW_PHRASES: [&str; 5] =
    ["context length", "context_length", "context size", "context window", "maximum model length"];

pub struct ChatServer {
    upstream: Upstream,
    config: RemoteThinkerConfig,
    context: usize,
    /// The first model that it lists. A failure clears it, since the server may come back with another.
    listed: Mutex<Option<String>>,
}

impl ChatServer {
    /// A server that is down may yet come up. One that refuses to list its models is misconfigured, unless the
    /// settings name the model.
    pub async fn of(thinker: &ThinkerConfig) -> Result<Option<Self>> {
        if !thinker.is_remote() {
            return Ok(None);
        }
        let config = thinker.remote.clone();
        let upstream =
            Upstream::new("the remote thinker", &thinker.model, config.key.as_ref(), config.timeout_seconds)?;
        let server = Self { upstream, config, context: thinker.context, listed: Mutex::default() };
        let address = server.upstream.address();
        match timeout(STARTUP_TIMEOUT, server.first_listed(server.upstream.deadline())).await {
            Err(_) | Ok(Err(Failure::Unavailable(_))) => {
                tracing::warn!("replies will fail until {address} is up")
            }
            Ok(Err(failure)) if server.config.model.is_none() => {
                return Err(failure).with_context(|| {
                    format!("cannot list the models of {address}: check the URL and ANTIPHON_THINKER_KEY, or give --thinker-model")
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
        self.config.model.clone().or_else(|| self.listed().clone())
    }

    fn listed(&self) -> MutexGuard<'_, Option<String>> {
        self.listed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn first_listed(&self, deadline: Instant) -> Result<String, Failure> {
        let upstream = &self.upstream;
        let response = upstream.send(upstream.request(Method::GET, "models"), deadline).await?;
        let response = response.map_err(|error_response| upstream.refused(&error_response))?;
        let list = upstream.read(response, MAX_LIST_BYTES, deadline).await?;
        let list: Value = serde_json::from_slice(&list)
            .map_err(|_| upstream.faulty("lists its models in something other than JSON"))?;
        let name = list["data"][0]["id"].as_str().ok_or_else(|| upstream.unavailable("lists no model"))?;
        Ok(self.listed().insert(name.into()).clone())
    }

    async fn open(&self, think: &Think) -> Result<Reply, Failure> {
        let (upstream, deadline) = (&self.upstream, self.upstream.deadline());
        let model = match self.known_name() {
            Some(name) => name,
            None => self.first_listed(deadline).await?,
        };
        let request = upstream.request(Method::POST, "chat/completions").json(&request::body(
            think,
            &model,
            &self.config.extra,
        )?);
        let retry = request.try_clone();
        let response = upstream
            .send(request, deadline)
            .await?
            .map_err(|error_response| self.refused(&error_response))?;
        Ok(Reply::new(upstream.clone(), response, think, retry))
    }

    fn refused(&self, error_response: &ErrorResponse) -> Failure {
        let ErrorResponse { status, error } = error_response;
        if ![400, 413, 422].contains(&status.as_u16()) {
            return self.upstream.refused(error_response);
        }
        let said = error.to_string().to_lowercase();
        if CONTEXT_OVERFLOW_PHRASES.iter().any(|words| said.contains(words)) {
            let limit = error["error"]["n_ctx"].as_u64().map_or(self.context, |limit| limit as usize);
            return Failure::ContextFull { limit };
        }
        // Not logged, since it may quote the caller.
        Failure::Invalid(format!("the remote thinker refused the request{}", self.upstream.quote(error)))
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
                *self.listed() = None;
            }
            Ok(Box::new(reply?) as _)
        })
    }
}
