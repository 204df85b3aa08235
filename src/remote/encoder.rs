//! The client by which a replica has its audio and images encoded on a disaggregated encoder.

use std::sync::Arc;

use antiphon_actors::encoder::{Embedding, MultimodalItem, RemoteEncoder};
use antiphon_actors::{Failure, Priority, RemoteFuture};
use anyhow::Result;
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::upstream::Upstream;
use antiphon_config::EncoderConfig;
use antiphon_models::Transport;

/// Lets the encoder schedule an item as the replica would have.
pub const PRIORITY_HEADER: &str = "antiphon-priority";

// The values of that header.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(extend("default" = WirePriority::default()))]
pub enum WirePriority {
    Live,
    #[serde(rename = "guess")]
    Speculative,
    #[default]
    Upload,
}

impl From<Priority> for WirePriority {
    fn from(priority: Priority) -> Self {
        match priority {
            Priority::Live => Self::Live,
            Priority::Speculative => Self::Speculative,
            Priority::Upload | Priority::Opportunistic => Self::Upload,
        }
    }
}

impl From<WirePriority> for Priority {
    fn from(priority: WirePriority) -> Self {
        match priority {
            WirePriority::Live => Self::Live,
            WirePriority::Speculative => Self::Speculative,
            WirePriority::Upload => Self::Upload,
        }
    }
}

pub struct DisaggregatedEncoder {
    upstream: Upstream,
    transport: Arc<dyn Transport>,
}

impl DisaggregatedEncoder {
    pub fn new(url: &str, config: &EncoderConfig, transport: Arc<dyn Transport>) -> Result<Self> {
        let upstream = Upstream::new("the encoder tier", url, config.key.as_ref(), config.timeout_seconds)?;
        Ok(Self { upstream, transport })
    }

    async fn rows(&self, item: Arc<MultimodalItem>, priority: Priority) -> Result<Embedding, Failure> {
        let (upstream, deadline) = (&self.upstream, self.upstream.deadline());
        let (max_bytes, sent) = (self.transport.max_embedding_bytes(&item), Arc::clone(&item));
        let message = self.off_thread(move |transport| transport.pack_item(&sent)).await;
        let message = message.map_err(|error| Failure::Internal(error.to_string()))?;
        let priority = json!(WirePriority::from(priority));
        let name = priority.as_str().unwrap_or_default();
        let request = upstream.request(Method::POST, "encoder/rows").header(PRIORITY_HEADER, name);
        let request = request.header(CONTENT_TYPE, "application/octet-stream").body(message);
        let response = upstream
            .send(request, deadline)
            .await?
            .map_err(|error_response| upstream.refused(&error_response))?;
        let answer = upstream.read(response, max_bytes, deadline).await?;
        let rows = self.off_thread(move |transport| transport.unpack_embedding(&item, &answer)).await;
        rows.map_err(|error| upstream.faulty(format!("gave an answer that cannot be used: {error}")))
    }

    /// A picture's rows are tens of megabytes, too much to convert on the stages' thread.
    async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Transport) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let transport = Arc::clone(&self.transport);
        tokio::task::spawn_blocking(move || work(&*transport)).await?
    }
}

impl RemoteEncoder for DisaggregatedEncoder {
    fn encode(&self, item: Arc<MultimodalItem>, priority: Priority) -> RemoteFuture<'_, Embedding> {
        Box::pin(self.rows(item, priority))
    }
}
