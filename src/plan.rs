//! `antiphon plan`: what the models would take of each card, and how many calls would fit. It needs no card and no weights.

use antiphon_config::Config;
use antiphon_kernels::planner::Usage;
use antiphon_kernels::{Bytes, MemoryInfo, PAGE_TOKENS};
use antiphon_models::{Footprint, ThinkerCache, footprint};
use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Args;

use crate::flags::ModelFlags;
use crate::placement::{DeviceChoice, Placement};

/// An allowance for the driver's context, cuBLAS, the backend's scratch memory and the rounding of allocations.
const RUNTIME_BYTES: usize = 1_000_000_000;

#[derive(Args)]
pub struct Options {
    /// A card's memory, such as 48GB or 46068MiB; with several cards, one for all or one for each in their order
    #[arg(long, required = true, value_name = "SIZE", value_delimiter = ',', value_parser = card_size)]
    memory: Vec<usize>,
    #[command(flatten)]
    settings: ModelFlags,
}

fn card_size(text: &str) -> Result<usize, String> {
    let size = text.trim().parse().ok().and_then(|size: ByteSize| usize::try_from(size.0).ok());
    size.filter(|bytes| (1_000_000..1 << 50).contains(bytes))
        .ok_or("give a size with its unit, such as 48GB".into())
}

pub fn run(Options { memory, settings }: Options) -> Result<()> {
    let mut config = settings.resolve()?;
    if config.device == "cpu"
        && [&config.asr.device, &config.thinker.device, &config.talker.device] == [&None; 3]
    {
        println!("The settings name the CPU. This is what they would take of a card.\n");
        config.device = "cuda".into();
    }
    let mut placements = Placement::given(&config, || true)?;
    placements.retain(|placement| placement.device != DeviceChoice::Cpu);
    placements.sort_by_key(|placement| placement.device);
    let cards = placements.len();
    ensure!(cards > 0, "the settings put no stage on a card, and only a card's memory is planned");
    ensure!(
        [1, cards].contains(&memory.len()),
        "--memory has {} sizes, and the settings use {cards} of the cards",
        memory.len()
    );

    let (mut shortfalls, mut calls) = (Vec::new(), Vec::new());
    for (placement, &total) in placements.iter().zip(memory.iter().cycle()) {
        let precision = placement.gpu_precision()?;
        let name =
            format!("cuda:{}", if let DeviceChoice::Cuda(ordinal) = placement.device { ordinal } else { 0 });
        let card =
            CardPlan { total, footprint: footprint(&config, precision, &placement.stages)?, config: &config };
        println!("{name}, {} in {precision}\n", Bytes(total));
        card.print();
        calls.extend(card.calls_with_whole_contexts());
        shortfalls.extend(
            (card.least() > total)
                .then(|| format!("{name} needs {} and has {}", Bytes(card.least()), Bytes(total))),
        );
    }
    if let Some(calls) = calls.into_iter().min() {
        println!("Calls that fit with a whole context each: {calls}.");
        if let Some(slots) = config.talker.slots.filter(|&slots| slots < calls) {
            println!("Only {slots} of them can speak at once (talker.slots).");
        }
    }
    ensure!(
        shortfalls.is_empty(),
        "the settings do not fit: {}. Try --precision int4, a lower --max-sessions or thinker.context, or a card for each stage",
        shortfalls.join(", and ")
    );
    println!("The settings fit, with max_sessions = {}.", config.max_sessions);
    Ok(())
}

struct CardPlan<'a> {
    total: usize,
    footprint: Footprint,
    config: &'a Config,
}

impl CardPlan<'_> {
    fn reserved(&self) -> usize {
        RUNTIME_BYTES + MemoryInfo::headroom(self.total)
    }

    /// All but the thinker's KV cache.
    fn fixed(&self) -> usize {
        self.reserved() + self.footprint.parts.iter().map(|(_, usage)| usage.total()).sum::<usize>()
    }

    /// What the server needs to start.
    fn least(&self) -> usize {
        self.fixed()
            + self.footprint.thinker_cache.map_or(0, |cache| cache.least_tokens * cache.bytes_per_token)
    }

    /// As many as the server would take.
    fn cache_tokens(&self, cache: ThinkerCache) -> usize {
        let Config { max_sessions, max_batch, thinker, .. } = self.config;
        let wanted =
            thinker.cache_tokens.map_or(cache.context * (max_sessions + max_batch), |_| cache.least_tokens);
        let room = self.total.saturating_sub(self.fixed()) / cache.bytes_per_token.max(1);
        (room / PAGE_TOKENS * PAGE_TOKENS).clamp(cache.least_tokens, wanted)
    }

    /// The highest `max_sessions` at which no call's context need ever leave the cache. Absent if calls take no memory here.
    fn calls_with_whole_contexts(&self) -> Option<usize> {
        let Footprint { bytes_per_call, thinker_cache, .. } = self.footprint;
        let room_beside =
            |bytes: usize| self.total.saturating_sub(bytes - bytes_per_call * self.config.max_sessions);
        match thinker_cache {
            Some(cache) if self.config.thinker.cache_tokens.is_some() => {
                let (room, contexts) = (room_beside(self.least()), cache.least_tokens / cache.context);
                Some(contexts.min(room.checked_div(bytes_per_call).unwrap_or(room)))
            }
            Some(cache) => {
                room_beside(self.fixed()).checked_div(bytes_per_call + cache.context * cache.bytes_per_token)
            }
            None => room_beside(self.fixed()).checked_div(bytes_per_call),
        }
    }

    fn print(&self) {
        let row = |name: &str, parts: [Option<usize>; 3], total| {
            let [weights, caches, buffers] =
                parts.map(|bytes| bytes.map(|bytes| Bytes(bytes).to_string()).unwrap_or_default());
            println!("{name:<22}{weights:>11}{caches:>11}{buffers:>11}{:>11}", Bytes(total).to_string());
        };
        println!("{:<22}{:>11}{:>11}{:>11}{:>11}", "", "weights", "caches", "buffers", "total");
        for (name, usage @ Usage { weights, caches, buffers }) in &self.footprint.parts {
            row(name, [*weights, *caches, *buffers].map(Some), usage.total());
        }
        let cache = self.footprint.thinker_cache.map(|cache| (cache, self.cache_tokens(cache)));
        let cache_bytes = cache.map(|(cache, tokens)| tokens * cache.bytes_per_token);
        if let Some(bytes) = cache_bytes {
            row("thinker's KV cache", [None, Some(bytes), None], bytes);
        }
        row("driver and headroom", [None; 3], self.reserved());
        row("all", [None; 3], self.fixed() + cache_bytes.unwrap_or(0));
        println!();
        if let Some((ThinkerCache { context, .. }, tokens)) = cache.filter(|_| self.least() <= self.total) {
            let (calls, share) = (self.config.max_sessions, tokens / self.config.max_sessions);
            println!(
                "The KV cache holds {tokens} tokens, which is {share} for each of {calls} calls. A whole context is {context}."
            );
            if share < context {
                println!(
                    "When calls outgrow that share, the idlest lose their cache and their next reply starts later."
                );
            }
        }
    }
}
