//! From the `device` and `precision` settings to a backend.

use std::env::var_os;
use std::fmt;
use std::path::PathBuf;
use std::rc::Rc;

use antiphon_kernels::cpu::{self, Cpu, Isa};
use antiphon_kernels::cuda::{Card, Cuda};
use antiphon_kernels::{Backend, Bytes, Precision};
use anyhow::{Context, Result, bail, ensure};

use antiphon_config::{self as config, Config};

/// It stays on the thread that opened it.
pub enum Hardware {
    Cpu(Rc<Cpu>, cpu::Options),
    Cuda(Rc<Cuda>, Precision),
}

impl Hardware {
    pub fn open(config: &Config) -> Result<Self> {
        let device = &*config.device;
        let ordinal = match device {
            "cpu" => return Self::cpu(config),
            "auto" if config.precision == config::Precision::Int8 => return Self::cpu(config),
            "auto" => {
                return Self::cuda(0, config).or_else(|reason| {
                    tracing::info!("not using a GPU: {reason:#}");
                    Self::cpu(config)
                });
            }
            "cuda" => Some(0),
            _ => device.strip_prefix("cuda:").and_then(|number| number.parse().ok()),
        };
        let ordinal = ordinal
            .with_context(|| format!("there is no device {device:?}: use auto, cpu, cuda or cuda:N"))?;
        Self::cuda(ordinal, config).with_context(|| format!("device {device:?} is not available"))
    }

    fn cuda(ordinal: usize, config: &Config) -> Result<Self> {
        let precision = match config.precision {
            config::Precision::Auto | config::Precision::Bf16 => Precision::Bf16,
            config::Precision::F32 => Precision::F32,
            config::Precision::Int8 => bail!("precision int8 is for the CPU: use bf16 or f32"),
        };
        Ok(Self::Cuda(Cuda::open(Card::find(ordinal)?, precision, kernel_cache())?.into(), precision))
    }

    fn cpu(config: &Config) -> Result<Self> {
        ensure!(
            config.precision != config::Precision::Bf16,
            "precision bf16 is not available on the CPU: use int8 or f32"
        );
        let exact = config.precision == config::Precision::F32;
        let mut options = cpu::Options::new(if exact { Precision::F32 } else { Precision::Int8 });
        if let Some(name) = &config.cpu.instruction_set {
            let available = Isa::available();
            options.isa = available.iter().copied().find(|isa| isa.name() == name).with_context(|| {
                let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
                format!("cpu.instruction_set is {name:?}, and this processor has {}", names.join(", "))
            })?;
        }
        options.threads = config.cpu.threads.unwrap_or(options.threads);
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
            Self::Cuda(cuda, precision) => {
                let Card { name, capability, multiprocessors, driver, .. } = cuda.card();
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

fn kernel_cache() -> Option<PathBuf> {
    let folder = |name| var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    folder("ANTIPHON_KERNEL_CACHE").or_else(|| {
        let caches = folder("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
        Some(caches.join("antiphon/kernels"))
    })
}
