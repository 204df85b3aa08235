//! Voice cloning: the folder of voices and consents, and the talker's encoder for their samples.
//!
//! A voice is kept as its sample. Each model encodes that when it first needs it, and leaves the result beside it.

mod encoder;
mod folder;
mod store;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use actix_web::http::StatusCode;
use antiphon_actors::Failure;
use antiphon_actors::talker::{ClonedVoice, VoiceCloner};
use antiphon_audio::DecodeError;
use antiphon_config::CloningConfig;
use antiphon_protocol::Error;
use anyhow::{Context, Result};

use self::encoder::Encoder;
pub use self::folder::{CONSENTS, VOICES};
pub use self::store::{ConsentRecord, Store, Stored, StoredVoice, VoiceRecord};

pub const MAX_SAMPLE_SECONDS: u32 = 30;

pub struct Cloning {
    store: Arc<Store>,
    pub encoder: Encoder,
}

#[derive(Debug, thiserror::Error)]
pub enum CloningError {
    #[error("there is no consent {0:?}")]
    NoConsent(String),
    #[error("the server has its limit of {limit} {what} (cloning.max_voices): delete one first")]
    Full { what: &'static str, limit: usize },
    #[error(
        "the server's settings name the voice {0:?}, so it cannot be replaced or deleted until they are changed"
    )]
    Pinned(String),
    #[error("the voice's sample cannot be decoded: {0}")]
    Sample(#[from] DecodeError),
    #[error("cannot use the folder of cloned voices: {0}")]
    Folder(#[from] io::Error),
    #[error(transparent)]
    Model(#[from] Failure),
}

impl From<CloningError> for Error {
    fn from(error: CloningError) -> Self {
        match error {
            CloningError::NoConsent(_) => Self::invalid("consent", error),
            CloningError::Full { .. } => Self::bad_request("over_limit", error.to_string()),
            CloningError::Pinned(_) => Self::new(StatusCode::FORBIDDEN, "voice_in_use", error.to_string()),
            CloningError::Model(failure) => failure.into(),
            // An upload has been decoded once already, so the fault is in the folder.
            CloningError::Sample(_) | CloningError::Folder(_) => {
                tracing::error!("{error}");
                Self::internal(error)
            }
        }
    }
}

impl Cloning {
    /// Absent if cloning is off. It is quick, so a wrong folder can be refused before the models load.
    pub fn open_store(config: &CloningConfig) -> Result<Option<Store>> {
        let Some(path) = &config.folder else { return Ok(None) };
        let store = Store::open(path, config.max_voices);
        store.map(Some).with_context(|| format!("cannot keep cloned voices in {}", path.display()))
    }

    /// `concurrency` is how many samples may be encoded at once.
    pub async fn start(store: Store, cloner: Arc<dyn VoiceCloner>, concurrency: usize) -> Result<Self> {
        let encoder =
            Encoder::new(cloner, concurrency).await.context("the talker failed to clone a voice")?;
        let cloning = Self { store: Arc::new(store), encoder };
        tracing::info!("voice cloning is on, with {} voices", cloning.with_store(Store::voices).await?.len());
        Ok(cloning)
    }

    /// Runs `work` off the async threads.
    pub async fn with_store<T: Send + 'static, E: Into<CloningError> + Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, E> + Send + 'static,
    ) -> Result<T, CloningError> {
        let store = Arc::clone(&self.store);
        blocking(move || work(&store)).await
    }

    /// The voice with this id or name. A `transcript` takes the place of the one that it was made with.
    pub async fn find(
        &self,
        name: &str,
        transcript: Option<String>,
    ) -> Result<Option<Arc<ClonedVoice>>, CloningError> {
        let Some(voice) = self.look_up(name).await? else { return Ok(None) };
        let cloned = match transcript.filter(|given| Some(given) != voice.record.transcript.as_ref()) {
            None => self.load(Arc::clone(&voice)).await,
            transcript => self.encode_stored(Arc::clone(&voice), transcript).await,
        };
        // It may have been deleted before its sample was read.
        if cloned.is_err() && self.look_up(&voice.id).await?.is_none() {
            return Ok(None);
        }
        cloned.map(Some)
    }

    /// As [`find`](Self::find), for a voice that the server will hold for as long as it runs.
    pub async fn pin(&self, name: &str) -> Result<Option<Arc<ClonedVoice>>, CloningError> {
        let Some(voice) = self.look_up(name).await? else { return Ok(None) };
        self.store.pin(Arc::clone(&voice));
        self.load(voice).await.map(Some)
    }

    /// `cloned` is this server's encoding of `sample`.
    pub async fn add(
        &self,
        record: VoiceRecord,
        sample: Arc<[u8]>,
        cloned: Arc<ClonedVoice>,
    ) -> Result<StoredVoice, CloningError> {
        let model = self.encoder.fingerprint.clone();
        self.with_store(move |store| {
            store.add_voice(record, &sample).inspect(|voice| store.keep_encoding(voice, &model, &cloned))
        })
        .await
    }

    async fn look_up(&self, name: &str) -> Result<Option<StoredVoice>, CloningError> {
        let name = name.to_owned();
        self.with_store(move |store| store.voice(&name)).await
    }

    async fn load(&self, voice: StoredVoice) -> Result<Arc<ClonedVoice>, CloningError> {
        let (wanted, model) = (Arc::clone(&voice), self.encoder.fingerprint.clone());
        let kept = self.with_store(move |store| io::Result::Ok(store.encoding(&wanted, &model))).await?;
        if let Some(kept) = kept.filter(|kept| kept.embedding.len() == self.encoder.embedding_len) {
            return Ok(Arc::new(kept));
        }
        let cloned = self.encode_stored(Arc::clone(&voice), voice.record.transcript.clone()).await?;
        let model = self.encoder.fingerprint.clone();
        self.with_store(move |store| {
            store.keep_encoding(&voice, &model, &cloned);
            io::Result::Ok(cloned)
        })
        .await
    }

    async fn encode_stored(
        &self,
        voice: StoredVoice,
        transcript: Option<String>,
    ) -> Result<Arc<ClonedVoice>, CloningError> {
        let sample = self.with_store(move |store| store.sample(&voice).map(Arc::from)).await?;
        self.encoder.encode(sample, transcript).await
    }
}

async fn blocking<T: Send + 'static, E: Into<CloningError> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, CloningError> {
    let crashed = |_| Failure::Internal("voice cloning crashed on this request".into());
    tokio::task::spawn_blocking(work).await.map_err(crashed)?.map_err(Into::into)
}
