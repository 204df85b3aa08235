//! The contract between the registry and a model family: what a family says about itself, and how it is loaded.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use antiphon_actors::thinker::Sampling;
use antiphon_actors::{Budget, Models, Processors};
use antiphon_config::{Config, NO_MODEL};
use antiphon_kernels::{Backend, Linear};
use anyhow::Result;

use crate::disaggregated::Transport;
use crate::loading::pretrained::Pretrained;
use crate::loading::source::Source;

/// Implemented by a unit struct in the `family.rs` of each family's folder.
pub trait Family {
    const SPEC: FamilySpec;

    /// Loads the model and the processor of `request.stage` into `loaded`. A thinker comes with its encoders. The
    /// stage is one of those in [`SPEC`](Self::SPEC).
    fn load<B: Backend>(request: &LoadRequest<B>, loaded: &mut LoadedStages) -> Result<()>;
}

/// All that is known of a family without a backend.
pub struct FamilySpec {
    /// As it appears in warnings and errors.
    pub name: &'static str,
    pub recognition: Recognition,
    /// The stages that it serves, each with the keys that it reads there from the `asr`, `thinker` and `talker`
    /// tables. The user is warned about any other.
    pub stages: &'static [(Stage, &'static [&'static str])],
    /// Every file that loading would read, downloaded if need be, for `antiphon pull`.
    pub files: fn(&Pretrained, &Config) -> Result<Vec<PathBuf>>,
}

impl FamilySpec {
    /// The keys that it reads for `stage`, if it serves that stage.
    pub fn settings(&self, stage: Stage) -> Option<&'static [&'static str]> {
        self.stages.iter().find(|(served, _)| *served == stage).map(|(_, settings)| *settings)
    }

    pub fn serves(&self, stage: Stage) -> bool {
        self.settings(stage).is_some()
    }
}

/// How a family's models are told from all others.
pub enum Recognition {
    /// By the `model_type` in config.json.
    ModelType(&'static [&'static str]),
    /// By a file that only this family's models have, where they have no config.json.
    MarkerFile {
        /// What errors call one such model, in the singular.
        kind: &'static str,
        /// From a model's name to its source and that file's name, with no request to the hub.
        locate: fn(&str) -> Result<(Source, String)>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Asr,
    /// A family that also serves [`Thinker`](Self::Thinker) speaks only for its own thinker.
    Talker,
    /// A thinker's audio and vision encoders, disaggregated: this stage is loaded only under `--encoder` or
    /// `--encoder-only`. Both sides need the transport, and only `--encoder-only` needs the encoders themselves.
    Encoder,
    Thinker,
}

impl Stage {
    /// The stages that `config` has this process load, each with its model's name. The thinker comes last, since
    /// its KV cache takes the memory that is left.
    pub fn to_load(Config { asr, encoder, thinker, talker, .. }: &Config) -> Vec<(Self, &str)> {
        let stages = [
            (Self::Asr, &*asr.model, true),
            (Self::Talker, &talker.model, true),
            (Self::Encoder, &thinker.model, encoder.only || encoder.url.is_some()),
            (Self::Thinker, &thinker.model, !encoder.only && !thinker.is_remote()),
        ];
        let wanted = stages.into_iter().filter(|&(_, model, is_wanted)| is_wanted && model != NO_MODEL);
        wanted.map(|(stage, model, _)| (stage, model)).collect()
    }

    /// The key that places it, and that key's value. The end-of-turn model goes with [`Asr`](Self::Asr).
    pub fn device(self, config: &Config) -> (&'static str, &str) {
        let (key, own) = match self {
            Self::Asr => ("asr.device", &config.asr.device),
            Self::Talker => ("talker.device", &config.talker.device),
            Self::Encoder | Self::Thinker => ("thinker.device", &config.thinker.device),
        };
        own.as_deref().map_or(("device", &config.device), |device| (key, device))
    }

    /// Those that have anything to load.
    pub fn in_use(config: &Config) -> Vec<Self> {
        let mut stages: Vec<_> = config.detects_turn_ends().then_some(Self::Asr).into_iter().collect();
        stages.extend(Self::to_load(config).into_iter().map(|(stage, _)| stage));
        stages.dedup();
        stages
    }

    /// Also the name of its table of settings.
    pub fn name(self) -> &'static str {
        match self {
            Self::Asr => "asr",
            Self::Talker => "talker",
            Self::Encoder => "encoder",
            Self::Thinker => "thinker",
        }
    }
}

pub struct LoadRequest<'a, B: Backend> {
    pub backend: &'a Rc<B>,
    pub stage: Stage,
    pub model: &'a Pretrained,
    pub config: &'a Config,
    pub budget: &'a Budget,
    /// For a thinker and its own talker to share, when they are on the same device.
    pub text_embedding: &'a OnceCell<Rc<Linear<B>>>,
}

/// The stages that have been loaded so far.
#[derive(Default)]
pub struct LoadedStages {
    pub models: Models,
    pub processors: Processors,
    /// The thinker's default sampling parameters.
    pub sampling: Sampling,
    /// Present on both sides of a disaggregated encoder.
    pub transport: Option<Arc<dyn Transport>>,
}
