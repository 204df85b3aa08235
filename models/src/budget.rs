//! The [`Budget`] for a backend on this host.

use antiphon_actors::{Budget, ComputeDevice};
use antiphon_config::Config;
use antiphon_kernels::{Backend, DeviceKind};

/// With the configured prefill chunk, if there is one.
pub fn budget(backend: &impl Backend, config: &Config) -> Budget {
    let device = match backend.kind() {
        DeviceKind::Cpu { threads } => ComputeDevice::Cpu { threads },
        DeviceKind::Gpu => ComputeDevice::Gpu,
    };
    let budget = Budget::new(device, std::thread::available_parallelism().map_or(1, usize::from));
    Budget { prefill_chunk: config.thinker.prefill_chunk.unwrap_or(budget.prefill_chunk), ..budget }
}

#[cfg(test)]
mod tests {
    use antiphon_kernels::Precision;
    use antiphon_kernels::cpu::{Cpu, Options};

    use super::*;

    #[test]
    fn the_configured_prefill_chunk_overrides_only_its_own_size() {
        let cpu = Cpu::new(Options { threads: 1, ..Options::new(Precision::F32) }).unwrap();
        let [derived, configured] = ["", "[thinker]\nprefill_chunk = 20"]
            .map(|file| budget(&cpu, &Config::layered("cpu", file).unwrap()));
        assert_eq!(derived.prefill_chunk, 64);
        assert_eq!(configured, Budget { prefill_chunk: 20, ..derived });
    }
}
