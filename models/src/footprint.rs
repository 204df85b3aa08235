//! The GPU memory that stages would take, found by loading them onto a backend that only counts.

use std::rc::Rc;

use antiphon_config::Config;
use antiphon_kernels::planner::{Planner, Usage};
use antiphon_kernels::{Backend, CacheShape, PAGE_TOKENS, Precision};
use anyhow::Result;

use crate::family::Stage;
use crate::load::{Loaded, load};

/// Of the stages on one card.
pub struct Footprint {
    /// By each model's job, without the thinker's KV cache.
    pub parts: Vec<(&'static str, Usage)>,
    pub thinker_cache: Option<ThinkerCache>,
    /// What `parts` would grow by with one more of `max_sessions`.
    pub bytes_per_call: usize,
}

#[derive(Clone, Copy)]
pub struct ThinkerCache {
    pub bytes_per_token: usize,
    /// The tokens of one context, in whole pages.
    pub context: usize,
    /// The least that the server starts with: one context, or `thinker.cache_tokens`.
    pub least_tokens: usize,
}

/// It reads configs and tokenizers, and no weights but those in ONNX files, which have no other description.
pub fn footprint(config: &Config, precision: Precision, stages: &[Stage]) -> Result<Footprint> {
    let mut config = Config { random_weights: true, ..config.clone() };
    config.thinker.cache_tokens.get_or_insert(0);
    let mut footprint = count(&config, precision, stages)?;
    // Only a talker keeps anything for each call.
    if let Some((_, talker)) = footprint.parts.iter().find(|(job, _)| *job == Stage::Talker.name()) {
        config.max_sessions += 1;
        let more = count(&config, precision, &[Stage::Talker])?;
        footprint.bytes_per_call =
            more.parts.iter().map(|(_, usage)| usage.total()).sum::<usize>() - talker.total();
    }
    Ok(footprint)
}

fn count(config: &Config, precision: Precision, stages: &[Stage]) -> Result<Footprint> {
    let (planner, mut parts) = (Rc::new(Planner::new(precision, usize::MAX, 0)), Vec::new());
    let mut finished = |job| parts.push((job, planner.take_usage()));
    let (_, loaded) = load(&planner, config, stages, Loaded::default(), &mut finished)?;
    let mut thinker_cache = None;
    // The thinker is loaded last, and its KV cache is the last that it makes.
    if let (Some(thinker), Some(shape), Some(memory), Some((_, usage))) =
        (loaded.processors.local_thinker(), planner.last_cache(), planner.memory_info()?, parts.last_mut())
    {
        let (limits, page_bytes) =
            (thinker.limits(), CacheShape { pages: 1, ..shape }.values() * memory.value_bytes);
        usage.caches -= limits.pages as usize * page_bytes;
        thinker_cache = Some(ThinkerCache {
            bytes_per_token: page_bytes / PAGE_TOKENS,
            context: limits.context.next_multiple_of(PAGE_TOKENS),
            least_tokens: limits.pages as usize * PAGE_TOKENS,
        });
    }
    Ok(Footprint { parts, thinker_cache, bytes_per_call: 0 })
}
