//! Start-up: from settings to loaded, warmed-up stages.

use std::collections::BTreeMap;
use std::sync::Arc;

use antiphon_actors::talker::Speaker;
use antiphon_actors::thinker::Sampling;
use antiphon_actors::{Arbiters, Device, Devices, Processors, Stages, TalkerProcessor, ThinkerPlacement};
use antiphon_config::{Config, TalkerConfig};
use antiphon_kernels::DeviceStats;
use antiphon_models::{self as models, Loaded, Stage, Transport, silero::Silero};
use antiphon_protocol::{Error, SessionObject};
use anyhow::{Context, Result};

use crate::cloning::Cloning;
use crate::hardware::Hardware;
use crate::placement::Placement;
use crate::remote::{ChatServer, DisaggregatedEncoder};
use crate::session_file::SessionFile;
use crate::voices::{Extras, Voices};
use crate::warm_up;

/// All that routes need to serve requests.
pub struct Engine {
    pub config: Config,
    pub stages: Stages,
    pub sampling: Sampling,
    pub default_session: Option<SessionObject>,
    /// One for each device.
    pub stats: Vec<Arc<DeviceStats>>,
    pub voices: Voices,
    /// Present if the operator has switched it on.
    pub cloning: Option<Cloning>,
    pub silero: Silero,
    pub ingest_threads: Arbiters,
    /// Present where this server is a disaggregated encoder.
    pub served_encoder: Option<Arc<dyn Transport>>,
    remote_thinker: Option<Arc<ChatServer>>,
}

impl Engine {
    /// The stage actors run on the caller's arbiter.
    pub async fn start(config: Config) -> Result<Self> {
        // They are read first, so that a mistake in one costs no wait for the models.
        let default_session = config.session.as_deref().map(SessionFile::read).transpose()?;
        let warm_sessions: Vec<_> =
            config.warm_sessions.iter().map(|path| SessionFile::read(path)).collect::<Result<_>>()?;
        let voice_store = Cloning::open_store(&config.cloning)?;
        let remote_thinker = ChatServer::of(&config.thinker).await?.map(Arc::new);
        let (devices, Loaded { mut processors, budget, mut sampling, stats, transport, .. }) =
            load(&config).await?;
        let budget = budget.context("no device was opened")?;
        if let Some(server) = &remote_thinker {
            sampling.temperature = config.thinker.temperature.unwrap_or_default();
            sampling.top_p = config.thinker.top_p.unwrap_or(sampling.top_p);
            sampling.top_k = config.thinker.top_k.unwrap_or(sampling.top_k);
            processors.thinker = Some(ThinkerPlacement::Remote(Arc::clone(server) as _));
        }
        if let Some((url, transport)) = config.encoder.url.as_ref().zip(transport.clone()) {
            let encoder = DisaggregatedEncoder::new(url, &config.encoder, transport)?;
            processors.disaggregate_encoder(Arc::new(encoder));
        }
        let cloning = match voice_store {
            Some(store) => {
                let cloner = processors.talker.as_ref().and_then(TalkerProcessor::cloner).with_context(|| {
                    let talker = &config.talker.model;
                    format!("--cloned-voices (cloning.folder) needs Qwen3-TTS Base: the talker {talker} cannot clone")
                })?;
                // A talker that clones prepares no phrases, so it has their share of the host.
                Some(Cloning::start(store, cloner, budget.phrases_in_preparation).await?)
            }
            None => None,
        };
        let mut engine = Self {
            default_session: None,
            served_encoder: transport.filter(|_| config.encoder.only),
            remote_thinker,
            voices: voices(&processors, cloning.as_ref(), &config.talker).await?,
            cloning,
            stages: Stages::start(devices, processors, &budget),
            sampling,
            stats,
            silero: Silero::load()?,
            ingest_threads: Arbiters::start("ingest", budget.ingest_threads),
            config,
        };
        warm_up::stages(&engine).await.context("the models loaded, but failed their first request")?;
        if let Some(file) = default_session {
            engine.default_session = Some(file.load(&engine).await?);
        }
        for file in warm_sessions {
            file.load(&engine).await?;
        }
        Ok(engine)
    }

    /// Whoever `name` means, which was given at `param`. A `transcript` takes the place of a stored voice's own.
    pub async fn speaker(
        &self,
        param: &str,
        name: &str,
        transcript: Option<String>,
    ) -> Result<Speaker, Error> {
        match self.stored_speaker(name, transcript).await? {
            Some(speaker) => Ok(speaker),
            None => self.voices.find(name).map_err(|unknown| Error::invalid(param, unknown)),
        }
    }

    /// How `speaker` says a reply, whose text comes token by token.
    pub fn for_replies(&self, speaker: Speaker) -> Speaker {
        if self.config.cloning.replies_in_context { speaker } else { speaker.without_context() }
    }

    /// Absent unless `name` means a voice that has to be read from the folder of cloned voices.
    pub async fn stored_speaker(
        &self,
        name: &str,
        transcript: Option<String>,
    ) -> Result<Option<Speaker>, Error> {
        // A clone that the settings name is held with its own transcript, so another one needs the folder.
        let is_held = self.voices.knows(name)
            && !(transcript.is_some() && matches!(self.voices.find(name), Ok(Speaker::Cloned(_))));
        let Some(cloning) = self.cloning.as_ref().filter(|_| !is_held) else {
            return Ok(None);
        };
        Ok(cloning.find(name, transcript).await?.map(Speaker::Cloned))
    }

    /// What clients see as the model. A remote thinker's address is not for them.
    pub fn thinker_name(&self) -> String {
        self.remote_thinker.as_ref().map_or_else(|| self.config.thinker.model.clone(), |server| server.name())
    }
}

/// The cloned voices that the settings name are loaded now, and held from then on.
async fn voices(processors: &Processors, cloning: Option<&Cloning>, config: &TalkerConfig) -> Result<Voices> {
    let mut cloned = BTreeMap::new();
    if let Some(cloning) = cloning {
        for name in config.default_voice.iter().chain(config.aliases.values()) {
            let voice = cloning.pin(name).await.with_context(|| format!("cannot load the voice {name}"))?;
            cloned.extend(voice.map(|voice| (name.clone(), Speaker::Cloned(voice))));
        }
    }
    let blends = processors.talker.as_ref().is_some_and(TalkerProcessor::blends);
    Voices::new(processors.voices(), Extras { blends, cloned: cloning.map(|_| cloned) }, config)
}

/// Starts a thread for each device, and has it load its stages. They take turns, since they share the disk and the hub.
async fn load(config: &Config) -> Result<(Devices, Loaded)> {
    let (mut started, mut loaded) = (Vec::<(Arc<Device>, Vec<Stage>)>::new(), Loaded::default());
    for placement in Placement::for_serving(config)? {
        let (config, stages) = (config.clone(), placement.stages.clone());
        let load = move || {
            let hardware = Hardware::open(&placement, &config)?;
            tracing::info!("using {hardware}");
            match hardware {
                Hardware::Cpu(cpu, _) => models::load_on_cpu(cpu, &config, &placement.stages, loaded),
                Hardware::Cuda(cuda) => models::load_on_cuda(cuda, &config, &placement.stages, loaded),
            }
        };
        let device;
        (device, loaded) = Device::start(started.first().map(|(first, _)| &**first), load).await?;
        started.push((device.into(), stages));
    }
    loaded.warn(config);
    // A stage that is not loaded offers no steps, so any device will do for it.
    let of = |wanted: &[Stage]| {
        let holder = started.iter().find(|(_, stages)| stages.iter().any(|stage| wanted.contains(stage)));
        Arc::clone(&holder.unwrap_or(&started[0]).0)
    };
    let thinker = of(&[Stage::Thinker, Stage::Encoder]);
    Ok((Devices { asr: of(&[Stage::Asr]), thinker, talker: of(&[Stage::Talker]) }, loaded))
}
