//! Start-up: loads the model of each configured stage through the registry.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use antiphon_actors::thinker::Sampling;
use antiphon_actors::{Budget, Models, Processors};
use antiphon_config::Config;
use antiphon_kernels::cpu::Cpu;
use antiphon_kernels::cuda::Cuda;
use antiphon_kernels::{Backend, DeviceStats, Ladder};
use anyhow::{Context, Result};

use crate::budget::budget;
use crate::disaggregated::Transport;
use crate::family::{LoadRequest, LoadedStages, Stage};
use crate::nn::graph_capture::ladders;
use crate::smart_turn::SmartTurn;
use crate::{ignored_settings, registry};

/// What loading gives beside the models, which stay on the device thread.
pub struct Loaded {
    pub processors: Processors,
    pub budget: Budget,
    /// The thinker's default sampling parameters.
    pub sampling: Sampling,
    pub stats: Arc<DeviceStats>,
    /// Present on a disaggregated encoder, and on the replicas that use one.
    pub transport: Option<Arc<dyn Transport>>,
}

// These two are not generic, so that the models are compiled here and not again with every change to their caller.
pub fn load_on_cpu(backend: Rc<Cpu>, config: &Config) -> Result<(Models, Loaded)> {
    load(&backend, config)
}

pub fn load_on_cuda(backend: Rc<Cuda>, config: &Config) -> Result<(Models, Loaded)> {
    load(&backend, config)
}

fn load<B: Backend>(backend: &Rc<B>, config: &Config) -> Result<(Models, Loaded)> {
    if config.random_weights {
        tracing::warn!(
            "RANDOM WEIGHTS: replies are noise of a fixed length, good only for measuring speed and memory"
        );
    }
    let budget = budget(&**backend, config);
    let (mut loaded, mut families) = (LoadedStages::default(), Vec::new());
    for (stage, name) in Stage::to_load(config) {
        tracing::info!("loading the {}, {name}", stage.name());
        let family = registry::find(stage, name, config).and_then(|(family, model)| {
            family
                .load(&LoadRequest { backend, stage, model: &model, config, budget: &budget }, &mut loaded)?;
            Ok(family)
        });
        families.push((stage, family.with_context(|| format!("cannot load the {} {name:?}", stage.name()))?));
    }
    for warning in ignored_settings::warnings(config, &families) {
        tracing::warn!("{warning}");
    }
    let LoadedStages { mut models, mut processors, sampling, transport } = loaded;
    if config.detects_turn_ends() {
        let file = config.turns.model.as_deref();
        let model =
            SmartTurn::load(backend, file.map(Path::new), config.max_batch, &budget).with_context(|| {
                format!("cannot load turns.model {:?} as Smart Turn v3", file.unwrap_or_default())
            })?;
        processors.end_of_turn = Some(model.limits());
        models.end_of_turn = Some(Box::new(model));
    }
    Ok((models, Loaded { processors, budget, sampling, stats: Arc::clone(backend.stats()), transport }))
}

/// The buckets that the thinker would capture graphs for.
pub fn thinker_ladders(backend: &impl Backend, config: &Config) -> [Ladder; 2] {
    ladders(config.max_batch, budget(backend, config).prefill_chunk)
}
