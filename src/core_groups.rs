//! How a CPU's cores are divided among the stages.
//!
//! A step is hundreds of short operations with a barrier after each, so it gains little from more than some cores.
//! On a large CPU each stage therefore has threads of its own, and the stages run side by side. A model is loaded only
//! by its own stage, so there is still one copy of the weights.

use antiphon_config::{Config, CpuConfig, NO_MODEL, StageThreads};
use antiphon_models::Stage;

/// Each stage's part of the work of a call, in tenths, on the default profile.
const SHARES: StageThreads = StageThreads { asr: 3, thinker: 4, talker: 3 };
/// One core in this many is left to the sockets, the ingest threads and the preparation of phrases.
const CORES_FOR_EACH_SPARE: usize = 8;

/// All the threads that the settings ask for, if they name any.
pub fn configured_threads(config: &CpuConfig) -> Option<usize> {
    config.stage_threads.map(|own| own.asr + own.thinker + own.talker).or(config.threads)
}

/// The stages and the threads of each group, in the order of `stages`. It is empty if they all share the cores.
pub fn divide(stages: &[Stage], settings: &Config, cores: usize) -> Vec<(Vec<Stage>, usize)> {
    let joins_next = |stage: &Stage, next: &Stage| match stage {
        // With no recogniser it is only the end-of-turn model.
        Stage::Asr => settings.asr.model == NO_MODEL,
        // A model's own talker reads its thinker's embedding.
        Stage::Talker => *next == Stage::Thinker && settings.talker.model == settings.thinker.model,
        Stage::Encoder | Stage::Thinker => true,
    };
    let (groups, config) = (stages.chunk_by(joins_next), &settings.cpu);
    let of = |table: StageThreads, group: &[Stage]| match group[group.len() - 1] {
        Stage::Asr => table.asr,
        Stage::Talker => table.talker,
        Stage::Encoder | Stage::Thinker => table.thinker,
    };
    if let Some(table) = config.stage_threads {
        return groups.map(|group| (group.to_vec(), of(table, group))).collect();
    }
    let count = groups.clone().count();
    if count < 2 || config.threads.unwrap_or(cores) < config.groups_from.max(count) {
        return Vec::new();
    }
    let mut threads = config.threads.unwrap_or(cores - cores / CORES_FOR_EACH_SPARE);
    let mut shares: usize = groups.clone().map(|group| of(SHARES, group)).sum();
    let take = |group: &[Stage]| {
        let own = (threads * of(SHARES, group) / shares).max(1);
        (threads, shares) = (threads - own, shares - of(SHARES, group));
        (group.to_vec(), own)
    };
    groups.map(take).collect()
}

#[cfg(test)]
mod tests {
    use super::Stage::{Asr, Encoder, Talker, Thinker};
    use super::*;

    #[test]
    fn a_large_cpu_is_divided_among_the_stages_that_it_runs() {
        let all = &[Asr, Talker, Thinker][..];
        let cases: [(_, _, _, &[usize]); 11] = [
            (all, "", 15, &[]),
            (all, "", 16, &[4, 4, 6]),
            (all, "", 64, &[16, 17, 23]),
            (all, "cpu.threads = 8", 64, &[]),
            (all, "cpu.threads = 3\ncpu.groups_from = 1", 64, &[1, 1, 1]),
            (all, "cpu.groups_from = 1", 2, &[]),
            (all, "cpu.stage_threads = { asr = 1, thinker = 2, talker = 3 }", 2, &[1, 3, 2]),
            (all, "asr.model = 'none'", 16, &[6, 8]),
            (all, "thinker.model = 'omni'\ntalker.model = 'omni'", 16, &[6, 8]),
            (&[Talker, Encoder, Thinker], "", 16, &[6, 8]),
            (&[Encoder, Thinker], "", 64, &[]),
        ];
        for (stages, file, cores, expected) in cases {
            let groups = divide(stages, &Config::layered("cpu", file).unwrap(), cores);
            let (grouped, threads): (Vec<_>, Vec<_>) = groups.into_iter().unzip();
            assert_eq!(threads, expected, "{file} on {cores} cores");
            assert!(expected.is_empty() || grouped.concat() == stages);
        }
    }
}
