//! From a placement to a backend.

use std::env::var_os;
use std::fmt;
use std::path::PathBuf;
use std::rc::Rc;

use antiphon_config::Config;
use antiphon_kernels::cpu::{self, Cpu, Isa};
use antiphon_kernels::cuda::{self, Card, Cuda};
use antiphon_kernels::{Backend, Bytes};
use anyhow::{Context, Result};

use crate::placement::{DeviceChoice, Placement, pass_over_gpu};

/// It stays on the thread that opened it.
pub enum Hardware {
    Cpu(Rc<Cpu>, cpu::Options),
    Cuda(Rc<Cuda>),
}

impl Hardware {
    pub fn open(placement: &Placement, config: &Config) -> Result<Self> {
        match placement.device {
            DeviceChoice::Cpu => Self::cpu(placement, config),
            DeviceChoice::Auto => Self::cuda(0, placement, config).or_else(|reason| {
                pass_over_gpu(&reason);
                Self::cpu(placement, config)
            }),
            DeviceChoice::Cuda(ordinal) => Self::cuda(ordinal, placement, config)
                .with_context(|| format!("{} is not available", placement.setting)),
        }
    }

    fn cuda(ordinal: usize, placement: &Placement, config: &Config) -> Result<Self> {
        let options = cuda::Options {
            precision: placement.gpu_precision()?,
            prefer_cublas: config.cuda.prefer_cublas,
            kernel_cache: kernel_cache(),
            kernel_sources: folder("ANTIPHON_KERNEL_SOURCES"),
        };
        Ok(Self::Cuda(Cuda::open(Card::find(ordinal)?, &options)?.into()))
    }

    fn cpu(placement: &Placement, config: &Config) -> Result<Self> {
        let mut options = cpu::Options::new(placement.cpu_precision()?);
        if let Some(name) = &config.cpu.instruction_set {
            let available = Isa::available();
            options.isa = available.iter().copied().find(|isa| isa.name() == name).with_context(|| {
                let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
                format!("cpu.instruction_set is {name:?}, and this processor has {}", names.join(", "))
            })?;
        }
        options.threads = placement.threads.unwrap_or(options.threads);
        options.padded = config.cpu.padded;
        Ok(Self::Cpu(Cpu::new(options)?.into(), options))
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu(_, cpu::Options { precision, threads, isa, .. }) => {
                write!(f, "the CPU in {precision}: {threads} threads, {} instructions", isa.name())
            }
            Self::Cuda(cuda) => {
                let (Card { name, capability, multiprocessors, driver, .. }, precision) =
                    (cuda.card(), cuda.precision());
                write!(
                    f,
                    "the {name} in {precision}: compute capability {capability}, {multiprocessors} SMs, "
                )?;
                if let Ok(Some(memory)) = cuda.memory_info() {
                    write!(f, "{} free of {}, ", Bytes(memory.free), Bytes(memory.total))?;
                }
                write!(
                    f,
                    "driver for CUDA {driver}, NVRTC {}, cuBLAS {}",
                    cuda.nvrtc_version(),
                    cuda.cublas_version()
                )
            }
        }
    }
}

fn folder(variable: &str) -> Option<PathBuf> {
    var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn kernel_cache() -> Option<PathBuf> {
    folder("ANTIPHON_KERNEL_CACHE").or_else(|| {
        let caches = folder("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
        Some(caches.join("antiphon/kernels"))
    })
}
