//! From the `device` and `precision` settings to which stages run where.

use antiphon_config::{self as config, Config};
use antiphon_kernels::cuda::Card;
use antiphon_kernels::{Error, Precision};
use antiphon_models::Stage;
use anyhow::{Context, Result, bail};

use crate::core_groups;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceChoice {
    /// The first card if it works, and otherwise the CPU.
    Auto,
    Cpu,
    Cuda(usize),
}

/// A device, and the stages that share it.
#[derive(Clone, Debug)]
pub struct Placement {
    pub device: DeviceChoice,
    /// The key and value that chose it, for errors.
    pub setting: String,
    pub stages: Vec<Stage>,
    /// For the CPU, if it is not to have one for each core.
    pub threads: Option<usize>,
    precision: config::Precision,
    /// Whether the CPU and a card are both in use. Each then takes the precision only if it has it.
    is_mixed: bool,
}

impl Placement {
    /// At least one, and no device twice.
    pub fn of(config: &Config) -> Result<Vec<Self>> {
        Self::given(config, has_card)
    }

    /// The same, but a CPU with many cores is a device for each of its [groups](core_groups).
    pub fn for_serving(config: &Config) -> Result<Vec<Self>> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        if let Some(threads) = core_groups::configured_threads(&config.cpu).filter(|&threads| threads > cores)
        {
            tracing::warn!(
                "the settings ask for {threads} threads, and this process may use only {cores} cores"
            );
        }
        Ok(Self::of(config)?.into_iter().flat_map(|it| it.in_groups(config, cores, has_card)).collect())
    }

    fn in_groups(self, config: &Config, cores: usize, has_card: impl FnOnce() -> bool) -> Vec<Self> {
        let groups = core_groups::divide(&self.stages, config, cores);
        let is_cpu =
            || self.device == DeviceChoice::Cpu || (self.device == DeviceChoice::Auto && !has_card());
        if groups.is_empty() || !is_cpu() {
            return vec![self];
        }
        let group = |(stages, threads)| Self {
            device: DeviceChoice::Cpu,
            stages,
            threads: Some(threads),
            ..self.clone()
        };
        groups.into_iter().map(group).collect()
    }

    /// `has_card` is asked only where `auto` must be told from another stage's device.
    pub fn given(config: &Config, has_card: impl FnOnce() -> bool) -> Result<Vec<Self>> {
        let mut chosen = Vec::new();
        for stage in [Stage::Asr, Stage::Talker, Stage::Encoder, Stage::Thinker] {
            let (key, name) = stage.device(config);
            let device = parse(name, config)
                .with_context(|| format!("there is no {key} {name:?}: use auto, cpu, cuda or cuda:N"))?;
            chosen.push((stage, device, format!("{key} {name:?}")));
        }
        // With nothing to load, the thinker's device stands idle.
        let in_use = Stage::in_use(config);
        chosen
            .retain(|(stage, ..)| in_use.contains(stage) || (in_use.is_empty() && *stage == Stage::Thinker));
        let autos = chosen.iter().filter(|(_, device, _)| *device == DeviceChoice::Auto).count();
        if (1..chosen.len()).contains(&autos) {
            let found = if has_card() { DeviceChoice::Cuda(0) } else { DeviceChoice::Cpu };
            chosen
                .iter_mut()
                .filter(|(_, device, _)| *device == DeviceChoice::Auto)
                .for_each(|each| each.1 = found);
        }
        let on_cpu = chosen.iter().filter(|(_, device, _)| *device == DeviceChoice::Cpu).count();
        let (is_mixed, mut placements) = ((1..chosen.len()).contains(&on_cpu), Vec::<Self>::new());
        for (stage, device, setting) in chosen {
            match placements.iter_mut().find(|placement| placement.device == device) {
                Some(placement) => placement.stages.push(stage),
                None => placements.push(Self {
                    device,
                    setting,
                    stages: vec![stage],
                    threads: config.cpu.threads,
                    precision: config.precision,
                    is_mixed,
                }),
            }
        }
        Ok(placements)
    }

    pub fn gpu_precision(&self) -> Result<Precision> {
        Ok(match self.precision {
            config::Precision::Int8 if !self.is_mixed => {
                bail!("precision int8 is for the CPU: use bf16 or f32, or int4 or fp8")
            }
            config::Precision::Auto | config::Precision::Bf16 | config::Precision::Int8 => Precision::Bf16,
            config::Precision::F32 => Precision::F32,
            config::Precision::Int4 => Precision::Int4,
            config::Precision::Fp8 => Precision::Fp8,
        })
    }

    pub fn cpu_precision(&self) -> Result<Precision> {
        match self.precision {
            config::Precision::F32 => Ok(Precision::F32),
            config::Precision::Auto | config::Precision::Int8 => Ok(Precision::Int8),
            config::Precision::Int4 => Ok(Precision::Int4),
            _ if self.is_mixed => Ok(Precision::Int8),
            _ => bail!(
                "precision {} is not available on the CPU: use int8, int4 or f32",
                self.gpu_precision()?
            ),
        }
    }
}

fn has_card() -> bool {
    Card::find(0).map_err(|reason| pass_over_gpu(&reason.into())).is_ok()
}

fn parse(name: &str, config: &Config) -> Option<DeviceChoice> {
    match name {
        "cpu" => Some(DeviceChoice::Cpu),
        "auto" if config.precision == config::Precision::Int8 => Some(DeviceChoice::Cpu),
        "auto" => Some(DeviceChoice::Auto),
        "cuda" => Some(DeviceChoice::Cuda(0)),
        _ => name.strip_prefix("cuda:")?.parse().ok().map(DeviceChoice::Cuda),
    }
}

/// Having no card is usual. Having one that cannot be used costs most of the machine's speed.
pub fn pass_over_gpu(reason: &anyhow::Error) {
    if matches!(reason.downcast_ref(), Some(Error::NoGpu(_))) {
        tracing::info!("not using a GPU: {reason:#}");
    } else {
        tracing::warn!("not using the GPU, so the models will run on the CPU: {reason:#}");
    }
}

#[cfg(test)]
mod tests {
    use super::DeviceChoice::{Auto, Cpu, Cuda};
    use super::Stage::{Asr, Talker, Thinker};
    use super::*;

    fn place(profile: &str, file: &str, has_card: bool) -> Result<Vec<Placement>> {
        Placement::given(&Config::layered(profile, file).unwrap(), || has_card)
    }

    #[test]
    fn stages_that_name_one_device_share_it_and_an_idle_device_is_not_opened() {
        let no_models =
            "asr.model = 'none'\nthinker.model = 'none'\ntalker.model = 'none'\nturns.model = 'none'";
        let cases = [
            ("cpu", "", true, vec![(Auto, vec![Asr, Talker, Thinker])]),
            ("cpu", "talker.device = 'cuda'", true, vec![(Cuda(0), vec![Asr, Talker, Thinker])]),
            ("cpu", "talker.device = 'cpu'", true, vec![(Cuda(0), vec![Asr, Thinker]), (Cpu, vec![Talker])]),
            ("cpu", "talker.device = 'cpu'", false, vec![(Cpu, vec![Asr, Talker, Thinker])]),
            (
                "qwen3-omni",
                "talker.device = 'cuda:1'",
                true,
                vec![(Cuda(0), vec![Asr, Thinker]), (Cuda(1), vec![Talker])],
            ),
            (
                "qwen3-omni",
                "turns.model = 'none'\nasr.device = 'cuda:7'",
                true,
                vec![(Auto, vec![Talker, Thinker])],
            ),
            ("cpu", no_models, true, vec![(Auto, vec![Thinker])]),
        ];
        for (profile, file, has_card, expected) in cases {
            let placed = place(profile, file, has_card).unwrap().into_iter().map(|it| (it.device, it.stages));
            assert_eq!(placed.collect::<Vec<_>>(), expected, "{file}");
        }
        let error = place("cpu", "talker.device = 'gpu'", true).unwrap_err().to_string();
        assert!(error.contains("there is no talker.device \"gpu\""), "{error}");
    }

    #[test]
    fn a_precision_is_refused_only_if_no_device_has_it() {
        let mixed = place("cpu", "precision = 'fp8'\nasr.device = 'cpu'", true).unwrap();
        assert_eq!(
            (mixed[0].cpu_precision().unwrap(), mixed[1].gpu_precision().unwrap()),
            (Precision::Int8, Precision::Fp8)
        );
        let alone = place("cpu", "precision = 'fp8'\nasr.device = 'cpu'", false).unwrap();
        assert!(
            alone[0].cpu_precision().unwrap_err().to_string().contains("fp8 is not available on the CPU")
        );
    }

    #[test]
    fn both_kinds_of_device_have_int4() {
        let mixed = place("cpu", "precision = 'int4'\nthinker.device = 'cpu'", true).unwrap();
        let precisions = [mixed[0].gpu_precision().unwrap(), mixed[1].cpu_precision().unwrap()];
        assert_eq!(precisions, [Precision::Int4; 2]);
    }

    #[test]
    fn only_the_cpu_is_divided_into_groups() {
        let devices = |file, has_card| {
            let config = Config::layered("cpu", file).unwrap();
            let placements = Placement::given(&config, || has_card).unwrap().into_iter();
            let groups = placements.flat_map(|it| it.in_groups(&config, 32, || has_card));
            groups.map(|it| (it.device, it.threads)).collect::<Vec<_>>()
        };
        assert_eq!(devices("", true), [(Auto, None)]);
        assert_eq!(devices("", false), [(Cpu, Some(8)), (Cpu, Some(8)), (Cpu, Some(12))]);
        assert_eq!(devices("talker.device = 'cpu'", true), [(Cuda(0), None), (Cpu, None)]);
    }
}
