//! The models: the actors' contracts, implemented on any [`Backend`].

mod budget;
mod disaggregated;
mod families;
mod loading;
mod nn;
mod pull;
pub mod silero;
#[cfg(test)]
mod testing;
mod tokenizer;
mod transcription;

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use antiphon_actors::thinker::Sampling;
use antiphon_actors::{
    Budget, EncoderPlacement, Failure, Models, Processors, TalkerModel, TalkerProcessor, ThinkerPlacement,
};
use antiphon_kernels::{Backend, DeviceStats, Ladder};
use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::budget::budget;
pub use self::families::qwen3::media::Transport;
use self::families::qwen3::{self, omni};
use self::families::{llm, piper, whisper};
use self::loading::source::Source;
use self::nn::decoder;
pub use self::pull::pull;
use antiphon_config::{Config, NO_MODEL};

/// What loading gives beside the models, which stay on the device thread.
pub struct Loaded {
    pub processors: Processors,
    pub budget: Budget,
    /// The thinker's defaults.
    pub sampling: Sampling,
    pub stats: Arc<DeviceStats>,
    /// Present on an encoder tier, and on the replicas that use one.
    pub transport: Option<Arc<Transport>>,
}

/// The thinker comes last, since its cache takes the memory that is left.
pub fn load<B: Backend>(backend: Rc<B>, config: &Config) -> Result<(Models, Loaded)> {
    let mut loaded = Loaded {
        processors: Processors::default(),
        budget: budget(&*backend, config),
        sampling: Sampling::default(),
        stats: Arc::clone(backend.stats()),
        transport: None,
    };
    let mut models = Models::default();
    if config.random_weights {
        tracing::warn!(
            "RANDOM WEIGHTS: replies are noise of a fixed length, good only for measuring speed and memory"
        );
    }
    let open = |model| {
        Source::open(model).map(|source| if config.random_weights { source.with_noise() } else { source })
    };
    stage("asr", &config.asr.model, || {
        load_asr(&backend, &open(&config.asr.model)?, config, &mut models, &mut loaded.processors)
    })?;
    // A talker that is also the thinker loads with it.
    if config.talker.model != config.thinker.model {
        stage("talker", &config.talker.model, || {
            load_talker(
                &backend,
                open(&config.talker.model).ok(),
                config,
                &mut models,
                &mut loaded.processors,
            )
        })?;
    }
    if config.encoder.only || config.encoder.url.is_some() {
        stage("encoder", &config.thinker.model, || {
            disaggregated::load(&backend, &open(&config.thinker.model)?, config, &mut models, &mut loaded)
        })?;
    }
    if !config.encoder.only && !config.thinker.is_remote() {
        stage("thinker", &config.thinker.model, || {
            load_thinker(&backend, &open(&config.thinker.model)?, config, &mut models, &mut loaded)
        })?;
    }
    Ok((models, loaded))
}

fn load_asr<B: Backend>(
    backend: &Rc<B>,
    source: &Source,
    config: &Config,
    models: &mut Models,
    processors: &mut Processors,
) -> Result<()> {
    if family_among(source, &["whisper", qwen3::asr::FAMILY])? == qwen3::asr::FAMILY {
        let (model, processor) = qwen3::asr::load(backend, source, config)?;
        models.asr = Some(Box::new(model));
        processors.asr = Some(processor);
    } else {
        let (model, processor) =
            whisper::load(backend, source, &config.asr, config.max_batch, &budget(&**backend, config))?;
        models.asr = Some(Box::new(model));
        processors.asr = Some(processor);
    }
    Ok(())
}

/// The checkpoint that a talker's name leads to, with its family. A Piper voice has no config.json, so it gives
/// an error, or nothing where its name is not that of a folder or a repository.
fn talker_checkpoint(model: &str, source: Option<Source>) -> Option<Result<(String, Source)>> {
    let has_piper_voice =
        |source: &Source| piper::locate(model).is_ok_and(|(_, file)| source.local(&file).is_some());
    source.filter(|source| !has_piper_voice(source)).map(|source| Ok((family(&source)?, source)))
}

fn load_talker<B: Backend>(
    backend: &Rc<B>,
    source: Option<Source>,
    config: &Config,
    models: &mut Models,
    processors: &mut Processors,
) -> Result<()> {
    let named = talker_checkpoint(&config.talker.model, source);
    let Some(Ok((model_type, source))) = &named else {
        let budget = budget(&**backend, config);
        let (model, processor) = piper::load(&backend.exact()?, &config.talker, config.max_batch, &budget)
            .map_err(|error| match named {
                Some(Err(cause)) => anyhow!("{cause:#}; and as a Piper voice, {error:#}"),
                _ => error,
            })?;
        models.talker = Some(TalkerModel::Phrase(Box::new(model)));
        processors.talker = Some(TalkerProcessor::Phrase(Arc::new(processor)));
        return Ok(());
    };
    ensure!(model_type != omni::FAMILY, "Qwen3-Omni's talker speaks only for its own thinker: use --omni");
    family_among(source, &[qwen3::tts::FAMILY, "Piper voices"])?;
    let (model, processor) = qwen3::tts::load(backend, source, config)?;
    models.talker = Some(TalkerModel::Codec(Box::new(model)));
    processors.talker = Some(TalkerProcessor::Codec(Arc::new(processor)));
    Ok(())
}

/// With whatever other stages the same checkpoint holds.
fn load_thinker<B: Backend>(
    backend: &Rc<B>,
    source: &Source,
    config: &Config,
    models: &mut Models,
    loaded: &mut Loaded,
) -> Result<()> {
    let processor = if family(source)? == omni::FAMILY {
        let omni::Omni { encoders, thinker, talker } = omni::load(backend, source, config)?;
        models.encoder = encoders.0.map(|model| Box::new(model) as _);
        loaded.processors.encoder = Some(EncoderPlacement::Local(Arc::new(encoders.1)));
        if let Some((model, processor)) = talker {
            models.talker = Some(TalkerModel::Codec(Box::new(model)));
            loaded.processors.talker = Some(TalkerProcessor::Codec(Arc::new(processor)));
            models.thinker = Some(Box::new(thinker.0));
        } else {
            // Another talker takes its text, and no cue.
            models.thinker = Some(Box::new(thinker.0.llm));
        }
        thinker.1
    } else {
        ensure!(
            config.talker.model != config.thinker.model,
            "it has no talker of its own, as Qwen3-Omni has: pass it as --thinker alone"
        );
        let (model, processor) = if family(source)? == qwen3::vl::FAMILY {
            let qwen3::vl::Vl { encoders, thinker } = qwen3::vl::load(backend, source, config)?;
            models.encoder = encoders.0.map(|model| Box::new(model) as _);
            loaded.processors.encoder = Some(EncoderPlacement::Local(Arc::new(encoders.1)));
            thinker
        } else {
            llm::load(backend, source, config)?
        };
        models.thinker = Some(Box::new(model));
        processor
    };
    loaded.sampling = processor.sampling;
    loaded.processors.thinker = Some(ThinkerPlacement::Local(Arc::new(processor)));
    Ok(())
}

/// The buckets that the thinker would capture.
pub fn thinker_ladders(backend: &impl Backend, config: &Config) -> [Ladder; 2] {
    decoder::ladders(config.max_batch, budget(backend, config).prefill_chunk)
}

fn stage(name: &str, model: &str, load: impl FnOnce() -> Result<()>) -> Result<()> {
    if model == NO_MODEL {
        return Ok(());
    }
    tracing::info!("loading the {name}, {model}");
    load().with_context(|| format!("cannot load the {name} {model:?}"))
}

fn family(source: &Source) -> Result<String> {
    #[derive(Deserialize)]
    struct Family {
        model_type: String,
    }
    Ok(source.json::<Family>("config.json")?.model_type)
}

fn family_among(source: &Source, families: &[&str]) -> Result<String> {
    let model_type = family(source)?;
    ensure!(
        families.contains(&&*model_type),
        "its model_type is {model_type:?}, and this stage runs {}",
        families.join(", ")
    );
    Ok(model_type)
}

/// Reads config.json, once it is known to be of a family that the stage can run.
fn read_config<T: DeserializeOwned>(source: &Source, families: &[&str]) -> Result<T> {
    family_among(source, families)?;
    source.json("config.json")
}

/// Older models keep these settings in config.json.
fn read_generation_config<T: DeserializeOwned>(source: &Source) -> Result<T> {
    source.optional_json("generation_config.json")?.map_or_else(|| source.json("config.json"), Ok)
}

/// Those that the model's own settings name, as one or as a list.
fn read_end_tokens(source: &Source) -> Result<Vec<u32>> {
    let named = &read_generation_config::<serde_json::Value>(source)?["eos_token_id"];
    let listed = named.as_array().map_or(std::slice::from_ref(named), |list| list);
    Ok(listed.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()).collect())
}

fn internal(error: anyhow::Error) -> Failure {
    Failure::Internal(format!("{error:#}"))
}

/// The rows of things with these lengths, packed.
fn end_to_end(lengths: impl Iterator<Item = usize>) -> impl Iterator<Item = Range<usize>> {
    lengths.scan(0, |end, len| {
        *end += len;
        Some(*end - len..*end)
    })
}
