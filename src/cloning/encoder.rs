//! From a sample's file to a cloned voice: a few at a time, off the async threads, and once for each sample.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use antiphon_actors::Failure;
use antiphon_actors::talker::{ClonedVoice, VoiceCloner};
use aws_lc_rs::digest::{SHA256, digest};
use tokio::sync::Semaphore;

use super::store::lock;
use super::{CloningError, MAX_SAMPLE_SECONDS, blocking};

/// vllm-omni's clients send the same sample with every request.
const RECENT_VOICES: usize = 32;

/// A sample's digest, and its transcript.
type Key = (Vec<u8>, Option<String>);

pub struct Encoder {
    cloner: Arc<dyn VoiceCloner>,
    permits: Arc<Semaphore>,
    /// The most recently used comes last.
    recent: Mutex<VecDeque<(Key, Arc<ClonedVoice>)>>,
    /// Tells this model's encodings from those of any other.
    pub fingerprint: String,
    pub embedding_len: usize,
}

impl Encoder {
    /// Warms the model up on a fixed sound. The result is its fingerprint, since a model's name does not change with
    /// its weights or its precision.
    pub async fn new(cloner: Arc<dyn VoiceCloner>, concurrency: usize) -> Result<Self, CloningError> {
        let model = Arc::clone(&cloner);
        let probe = blocking(move || {
            let sawtooth = |index: u32| (u64::from(index).pow(2) / 97 % 512) as f32 / 1024.0 - 0.25;
            let rising: Vec<_> = (0..model.sample_rate() / 2).map(sawtooth).collect();
            model.clone_voice(&rising, Some("Hello."))
        });
        let ClonedVoice { embedding, context } = probe.await?;
        let codes = context.into_iter().flat_map(|context| context.codes.concat());
        let words = embedding.iter().map(|value| value.to_bits()).chain(codes);
        let hash = digest(&SHA256, &words.flat_map(u32::to_le_bytes).collect::<Vec<_>>());
        Ok(Self {
            cloner,
            permits: Arc::new(Semaphore::new(concurrency)),
            recent: Mutex::default(),
            fingerprint: hash.as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect(),
            embedding_len: embedding.len(),
        })
    }

    pub async fn encode(
        &self,
        file: Arc<[u8]>,
        transcript: Option<String>,
    ) -> Result<Arc<ClonedVoice>, CloningError> {
        let hashed = Arc::clone(&file);
        let hash = blocking(move || Ok::<_, CloningError>(digest(&SHA256, &hashed).as_ref().to_vec()));
        let key = (hash.await?, transcript.clone());
        if let Some(voice) = self.recall(&key) {
            return Ok(voice);
        }
        let permit = Arc::clone(&self.permits).acquire_owned().await;
        // The request before this one may have had the same sample.
        if let Some(voice) = self.recall(&key) {
            return Ok(voice);
        }
        let cloner = Arc::clone(&self.cloner);
        // The work holds the permit, since it may outlast the request.
        let work = move || {
            let samples = antiphon_audio::decode(file.to_vec(), cloner.sample_rate(), MAX_SAMPLE_SECONDS)?;
            Ok::<_, CloningError>((cloner.clone_voice(&samples, transcript.as_deref())?, permit))
        };
        let (voice, _permit) = blocking(work).await?;
        if !voice.embedding.iter().all(|value| value.is_finite()) {
            return Err(Failure::Internal("the speaker encoder's output is not numbers".into()).into());
        }
        let (voice, mut recent) = (Arc::new(voice), lock(&self.recent));
        if recent.len() == RECENT_VOICES {
            recent.pop_front();
        }
        recent.push_back((key, Arc::clone(&voice)));
        Ok(voice)
    }

    fn recall(&self, key: &Key) -> Option<Arc<ClonedVoice>> {
        let mut recent = lock(&self.recent);
        let index = recent.iter().position(|(other, _)| other == key)?;
        let found = recent.remove(index)?;
        recent.push_back(found.clone());
        Some(found.1)
    }
}
