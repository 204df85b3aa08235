//! How much work goes into one step on the device, and how much runs at once on the host.
//!
//! A step cannot be preempted, so its length is the delay that one caller can cause another. Steps are sized
//! to take some tens of milliseconds. The sizes are tuned for two CPU threads, and grow in proportion with
//! more. A GPU's are estimates from its arithmetic, for steps of about ten milliseconds.

/// The CPU threads that the base sizes are tuned for.
const BASE_THREADS: usize = 2;
/// The first four fields of a [`Budget`].
const BASE_STEPS: [usize; 4] = [64, 64, 6_000_000_000, 128];
/// A mixture of experts reads nearly all its weights for any chunk of a prompt, so a chunk should be long. Any Whisper
/// up to medium encodes in one step, and sixteen callers' whole chunks of speech share one.
const GPU_STEPS: [usize; 4] = [1024, 256, 600_000_000_000, 2048];
/// Speed does not keep pace with threads on a large CPU, where steps that went on growing would get longer.
const MAX_SCALE: usize = 4;
const MAX_PHRASES_IN_PREPARATION: usize = 8;
const MAX_INGEST_THREADS: usize = 32;

/// What runs the models' steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ComputeDevice {
    Cpu { threads: usize },
    Gpu,
}

/// Step sizes, which models read when they load, and the concurrency of host work, which the actors read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// Prompt tokens in a step of a decoder-only model, in any stage.
    pub prefill_chunk: usize,
    /// Prompt tokens in a step of a decoder that cross-attends to encoded audio.
    pub cross_attention_prefill_chunk: usize,
    /// Multiply-adds in a step of an encoder that can stop between layers.
    pub encoder_multiply_adds: usize,
    /// Spectrogram-rate frames, of about 12 ms each, in a step of a vocoder.
    pub vocoder_frames: usize,
    /// Phrases that are prepared on the host at once, over all streams.
    pub phrases_in_preparation: usize,
    /// Threads for decoding, resampling and voice detection, which calls share.
    pub ingest_threads: usize,
}

impl Budget {
    pub fn new(device: ComputeDevice, host_cores: usize) -> Self {
        let (steps, spare_cores) = match device {
            ComputeDevice::Cpu { threads } => {
                let scale = (threads.min(host_cores) / BASE_THREADS).clamp(1, MAX_SCALE);
                // A step waits for its slowest thread, so host work may take only a few of the cores that it uses.
                (
                    BASE_STEPS.map(|size| size * scale),
                    (host_cores / 4).max(host_cores.saturating_sub(threads) / 2),
                )
            }
            // The other half is for the device thread, the stages and the sockets.
            ComputeDevice::Gpu => (GPU_STEPS, host_cores / 2),
        };
        let [prefill_chunk, cross_attention_prefill_chunk, encoder_multiply_adds, vocoder_frames] = steps;
        Self {
            prefill_chunk,
            cross_attention_prefill_chunk,
            encoder_multiply_adds,
            vocoder_frames,
            phrases_in_preparation: spare_cores.clamp(1, MAX_PHRASES_IN_PREPARATION),
            // These sleep unless there is audio, and a call that is not heard has no use for the device.
            ingest_threads: (host_cores / 2).clamp(1, MAX_INGEST_THREADS),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ComputeDevice::{Cpu, Gpu};
    use super::*;

    #[test]
    fn steps_follow_the_device_and_host_work_follows_the_spare_cores() {
        const BILLION: usize = 1_000_000_000;
        // The device and the cores, then the budget's fields in order.
        let cases = [
            (Cpu { threads: 1 }, 1, [64, 64, 6 * BILLION, 128, 1, 1]),
            (Cpu { threads: 2 }, 2, [64, 64, 6 * BILLION, 128, 1, 1]),
            (Cpu { threads: 3 }, 2, [64, 64, 6 * BILLION, 128, 1, 1]),
            (Cpu { threads: 4 }, 4, [128, 128, 12 * BILLION, 256, 1, 2]),
            (Cpu { threads: 8 }, 8, [256, 256, 24 * BILLION, 512, 2, 4]),
            (Cpu { threads: 16 }, 16, [256, 256, 24 * BILLION, 512, 4, 8]),
            (Cpu { threads: 2 }, 16, [64, 64, 6 * BILLION, 128, 7, 8]),
            (Cpu { threads: 192 }, 192, [256, 256, 24 * BILLION, 512, 8, 32]),
            (Cpu { threads: 64 }, 2, [64, 64, 6 * BILLION, 128, 1, 1]),
            (Gpu, 1, [1024, 256, 600 * BILLION, 2048, 1, 1]),
            (Gpu, 2, [1024, 256, 600 * BILLION, 2048, 1, 1]),
            (Gpu, 8, [1024, 256, 600 * BILLION, 2048, 4, 4]),
            (Gpu, 192, [1024, 256, 600 * BILLION, 2048, 8, 32]),
        ];
        for (device, cores, expected) in cases {
            let budget = Budget::new(device, cores);
            let fields = [
                budget.prefill_chunk,
                budget.cross_attention_prefill_chunk,
                budget.encoder_multiply_adds,
                budget.vocoder_frames,
                budget.phrases_in_preparation,
                budget.ingest_threads,
            ];
            assert_eq!(fields, expected, "{device:?} on {cores} cores");
        }
    }
}
