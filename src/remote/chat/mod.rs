//! A thinker on any server that speaks OpenAI's chat protocol.

mod events;
mod reply;
mod request;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use antiphon_actors::thinker::{RemoteReply, RemoteThinker, Think};
use antiphon_actors::{Failure, RemoteFuture};
use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use self::reply::Reply;
use super::upstream::{Refusal, Upstream};
use antiphon_config::RemoteThinkerConfig;
use antiphon_config::ThinkerConfig;

/// How long start-up waits to learn whether the server is there.
const START_PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_LIST_BYTES: usize = 8 << 20;
/// How vLLM, llama.cpp, SGLang, OpenAI and Antiphon say that a prompt is too long.
const OVERFLOW_WORDS: [&str; 5] =
    ["context length", "context_length", "context size", "context window", "maximum model length"];

pub struct ChatServer {
    upstream: Upstream,
    config: RemoteThinkerConfig,
    context: usize,
    /// The first model that it lists. A failure clears it, since the server may come back with another.
    listed: Mutex<Option<String>>,
}

impl ChatServer {
    /// A server that is down may yet come up. One that turns us away is a wrong setting, unless the model is
    /// named, since then it need not list any.
    pub async fn of(thinker: &ThinkerConfig) -> Result<Option<Self>> {
        if !thinker.is_remote() {
            return Ok(None);
        }
        let config = thinker.remote.clone();
        let upstream =
            Upstream::new("the remote thinker", &thinker.model, config.key.as_ref(), config.timeout_seconds)?;
        let server = Self { upstream, config, context: thinker.context, listed: Mutex::default() };
        let address = server.upstream.address();
        match timeout(START_PATIENCE, server.first_listed(server.upstream.deadline())).await {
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
        let response = response.map_err(|refusal| upstream.refused(&refusal))?;
        let list = upstream.read(response, LONGEST_LIST_BYTES, deadline).await?;
        let list: Value = serde_json::from_slice(&list)
            .map_err(|_| upstream.at_fault("lists its models in something other than JSON"))?;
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
        let response = upstream.send(request, deadline).await?.map_err(|refusal| self.refused(&refusal))?;
        Ok(Reply::new(upstream.clone(), response, think.tools.clone()))
    }

    fn refused(&self, refusal: &Refusal) -> Failure {
        let Refusal { status, error } = refusal;
        if ![400, 413, 422].contains(&status.as_u16()) {
            return self.upstream.refused(refusal);
        }
        let said = error.to_string().to_lowercase();
        if OVERFLOW_WORDS.iter().any(|words| said.contains(words)) {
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
