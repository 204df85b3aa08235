//! Start-up: loads the model of each configured stage through the registry, one device at a time.

use std::cell::OnceCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use antiphon_actors::thinker::Sampling;
use antiphon_actors::{Budget, Models, Processors};
use antiphon_config::Config;
use antiphon_kernels::cpu::Cpu;
use antiphon_kernels::cuda::Cuda;
use antiphon_kernels::{Backend, DeviceKind, DeviceStats, Ladder};
use anyhow::{Context, Result};

use crate::budget::budget;
use crate::disaggregated::Transport;
use crate::family::{LoadRequest, LoadedStages, Stage};
use crate::nn::graph_capture::ladders;
use crate::registry::FamilyId;
use crate::smart_turn::SmartTurn;
use crate::{ignored_settings, registry};

/// What loading gives beside the models, which stay on their device's thread. Each device adds its own to it.
#[derive(Default)]
pub struct Loaded {
    pub processors: Processors,
    /// For the host's work: the CPU's if that is one of the devices, since it leaves fewer cores free.
    pub budget: Option<Budget>,
    /// The thinker's default sampling parameters.
    pub sampling: Sampling,
    /// One for each device.
    pub stats: Vec<Arc<DeviceStats>>,
    /// Present on a disaggregated encoder, and on the replicas that use one.
    pub transport: Option<Arc<dyn Transport>>,
    families: Vec<(Stage, FamilyId)>,
}

impl Loaded {
    /// What the user should know, once every device has loaded.
    pub fn warn(&self, config: &Config) {
        if config.random_weights {
            tracing::warn!(
                "RANDOM WEIGHTS: replies are noise of a fixed length, good only for measuring speed and memory"
            );
        }
        for warning in ignored_settings::warnings(config, &self.families) {
            tracing::warn!("{warning}");
        }
    }
}

// These two are not generic, so that the models are compiled here and not again with every change to their caller.
pub fn load_on_cpu(
    backend: Rc<Cpu>,
    config: &Config,
    stages: &[Stage],
    so_far: Loaded,
) -> Result<(Models, Loaded)> {
    load(&backend, config, stages, so_far, &mut |_| ())
}

pub fn load_on_cuda(
    backend: Rc<Cuda>,
    config: &Config,
    stages: &[Stage],
    so_far: Loaded,
) -> Result<(Models, Loaded)> {
    load(&backend, config, stages, so_far, &mut |_| ())
}

/// Loads those of `stages` that the config has, and passes the name of each model's job to `finished`.
pub(crate) fn load<B: Backend>(
    backend: &Rc<B>,
    config: &Config,
    stages: &[Stage],
    so_far: Loaded,
    finished: &mut dyn FnMut(&'static str),
) -> Result<(Models, Loaded)> {
    let Loaded { processors, budget: host_budget, sampling, mut stats, transport, mut families } = so_far;
    let mut loaded = LoadedStages { models: Models::default(), processors, sampling, transport };
    let (budget, text_embedding) = (&budget(&**backend, config), &OnceCell::new());
    if config.detects_turn_ends() && stages.contains(&Stage::Asr) {
        let file = config.turns.model.as_deref();
        let model =
            SmartTurn::load(backend, file.map(Path::new), config.max_batch, budget).with_context(|| {
                format!("cannot load turns.model {:?} as Smart Turn v3", file.unwrap_or_default())
            })?;
        loaded.processors.end_of_turn = Some(Arc::clone(&model.processor) as _);
        loaded.models.end_of_turn = Some(Box::new(model));
        finished("end of turn");
    }
    for (stage, name) in Stage::to_load(config).into_iter().filter(|(stage, _)| stages.contains(stage)) {
        tracing::info!("loading the {}, {name}", stage.name());
        let family = registry::find(stage, name, config).and_then(|(family, model)| {
            family.load(
                &LoadRequest { backend, stage, model: &model, config, budget, text_embedding },
                &mut loaded,
            )?;
            Ok(family)
        });
        families.push((stage, family.with_context(|| format!("cannot load the {} {name:?}", stage.name()))?));
        finished(stage.name());
    }
    stats.push(Arc::clone(backend.stats()));
    let budget = host_budget.filter(|_| backend.kind() == DeviceKind::Gpu).or(Some(*budget));
    let LoadedStages { models, processors, sampling, transport } = loaded;
    Ok((models, Loaded { processors, budget, sampling, stats, transport, families }))
}

/// The buckets that the thinker would capture graphs for.
pub fn thinker_ladders(backend: &impl Backend, config: &Config) -> [Ladder; 2] {
    ladders(config.max_batch, budget(backend, config).prefill_chunk)
}
