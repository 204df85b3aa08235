//! Start-up: from settings to loaded, warmed-up stages.

use std::sync::Arc;

use antiphon_actors::encoder::{EncoderProcessor, Media, Raw};
use antiphon_actors::talker::{TalkerEvent, VoiceSettings};
use antiphon_actors::thinker::{Message, Part, Role, Sampling, Think, ThinkerEvent};
use antiphon_actors::{
    Device, Failure, IngestThreads, OutputSink, Priority, SPEECH_RATE, Stages, ThinkerPlacement,
};
use antiphon_kernels::DeviceStats;
use anyhow::{Context, Result};

use crate::hardware::Hardware;
use crate::remote::{ChatServer, DisaggregatedEncoder};
use crate::voices::Voices;
use antiphon_config::Config;
use antiphon_models::{self as models, Loaded, Transport, silero::Silero};

/// All that routes need to serve requests.
pub struct Engine {
    pub config: Config,
    pub stages: Stages,
    pub sampling: Sampling,
    pub stats: Arc<DeviceStats>,
    pub voices: Voices,
    pub silero: Silero,
    pub ingest_threads: IngestThreads,
    /// Present where this server is a disaggregated encoder.
    pub served_encoder: Option<Arc<dyn Transport>>,
    remote_thinker: Option<Arc<ChatServer>>,
}

impl Engine {
    /// The stage actors run on the caller's arbiter.
    pub async fn start(config: Config) -> Result<Self> {
        let remote_thinker = ChatServer::of(&config.thinker).await?.map(Arc::new);
        let for_device = config.clone();
        let (device, Loaded { mut processors, budget, mut sampling, stats, transport }) =
            Device::start(move || {
                let hardware = Hardware::open(&for_device)?;
                tracing::info!("using {hardware}");
                match hardware {
                    Hardware::Cpu(cpu, _) => models::load_on_cpu(cpu, &for_device),
                    Hardware::Cuda(cuda, _) => models::load_on_cuda(cuda, &for_device),
                }
            })
            .await?;
        if let Some(server) = &remote_thinker {
            sampling.temperature = config.thinker.temperature.unwrap_or_default();
            processors.thinker = Some(ThinkerPlacement::Remote(Arc::clone(server) as _));
        }
        if let Some((url, transport)) = config.encoder.url.as_ref().zip(transport.clone()) {
            let encoder = DisaggregatedEncoder::new(url, &config.encoder, transport)?;
            processors.disaggregate_encoder(Arc::new(encoder));
        }
        let engine = Self {
            served_encoder: transport.filter(|_| config.encoder.only),
            remote_thinker,
            voices: Voices::new(processors.voices(), &config.talker)?,
            stages: Stages::start(device, processors, &budget),
            sampling,
            stats,
            silero: Silero::load()?,
            ingest_threads: IngestThreads::start(&budget),
            config,
        };
        engine.warm_up().await.context("the models loaded, but failed their first request")?;
        Ok(engine)
    }

    /// What clients see as the model. A remote thinker's address is not for them.
    pub fn thinker_name(&self) -> String {
        self.remote_thinker.as_ref().map_or_else(|| self.config.thinker.model.clone(), |server| server.name())
    }

    /// Encodes one recording and one image. A disaggregated encoder may yet come up, so that is not waited
    /// for.
    async fn warm_up_encoder(&self, processor: &dyn EncoderProcessor) -> Result<Vec<Part>> {
        let audio = processor.takes_audio().then(|| Raw::Audio(vec![0.0; SPEECH_RATE as usize]));
        let image = Raw::Image { width: 1, height: 1, rgb: vec![0; 3] };
        let media: Vec<_> = audio.into_iter().chain([image]).map(Media::new).collect();
        media.iter().try_for_each(|media| media.preprocess(processor))?;
        let items = media.iter().flat_map(|media| media.items()).cloned().collect();
        let (sink, mut answer) = OutputSink::channel();
        let _handle = self.stages.encode(items, Priority::Upload, sink)?;
        match answer.recv().await.context("the encoder has stopped")?.event {
            Err(Failure::Unavailable(_)) => {
                tracing::warn!("turns with audio or images will fail until the encoder tier is up");
                Ok(Vec::new())
            }
            result => Ok(result.map(|()| media.into_iter().map(Part::Media).collect())?),
        }
    }

    /// Sends a real request to the thinker, which also puts the default instructions in the prefix cache, and
    /// one to the talker. The recogniser warmed up as it loaded.
    async fn warm_up(&self) -> Result<()> {
        let parts = match &self.stages.processors().encoder {
            Some(encoder) => self.warm_up_encoder(&**encoder.processor()).await?,
            None => Vec::new(),
        };
        if self.stages.processors().local_thinker().is_some() {
            let messages = [(Role::System, &*self.config.instructions), (Role::User, "Hello.")];
            let messages = messages.into_iter().filter(|(_, text)| !text.is_empty());
            let mut messages: Vec<_> = messages.map(|(role, text)| Message::text(role, text)).collect();
            messages.extend((!parts.is_empty()).then_some(Message { role: Role::User, parts }));
            let (sink, mut events) = OutputSink::channel();
            let _handle = self.stages.think(
                Think { messages, max_tokens: Some(2), ..Think::default() },
                Priority::Upload,
                sink,
            )?;
            while let Some(delivery) = events.recv().await {
                if let ThinkerEvent::Failed(failure) = delivery.event {
                    return Err(failure.into());
                }
            }
        }
        if self.stages.processors().can_speak() {
            let (sink, mut events) = OutputSink::channel();
            let speech_stream = self.stages.speak(VoiceSettings::default(), Priority::Upload, sink)?;
            speech_stream.say("**Ready** at 7:05.".into());
            speech_stream.finish();
            while let Some(delivery) = events.recv().await {
                if let TalkerEvent::Failed(failure) = delivery.event {
                    return Err(failure.into());
                }
            }
        }
        Ok(())
    }
}
