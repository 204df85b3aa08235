//! A model's encoders in a process of their own: what that process loads, and what it shares with its replicas.

use std::rc::Rc;
use std::sync::Arc;

use antiphon_actors::{EncoderPlacement, Models};
use antiphon_kernels::Backend;
use anyhow::{Result, bail};
use serde_json::Value;

use crate::families::qwen3::media::{Towers, Transport};
use crate::families::qwen3::{self, omni};
use crate::loading::checkpoint::Checkpoint;
use crate::loading::source::Source;
use crate::{Loaded, family, pull};
use antiphon_config::Config;

pub fn towers(source: &Source, config: &Config) -> Result<Towers> {
    match &*family(source)? {
        omni::FAMILY => omni::towers(source, config),
        qwen3::vl::FAMILY => qwen3::vl::towers(source, config),
        other => bail!("a {other} has no audio or vision encoder, which --encoder and --encoder-only need"),
    }
}

/// Both sides get the transport. Only the tier gets the encoders themselves.
pub fn load<B: Backend>(
    backend: &Rc<B>,
    source: &Source,
    config: &Config,
    models: &mut Models,
    loaded: &mut Loaded,
) -> Result<()> {
    let towers = towers(source, config)?;
    pull::small_files(source)?;
    let mut hasher = blake3::Hasher::new();
    for file in ["config.json", "preprocessor_config.json"] {
        let mut settings: Value = source.optional_json(file)?.unwrap_or_default();
        settings.sort_all_objects();
        hasher.update(settings.to_string().as_bytes());
    }
    let checkpoint =
        Checkpoint::open_part(&**backend, source, "", |tensor| towers.owns(tensor))?.renamed(towers.renames);
    checkpoint.digest(&mut hasher)?;
    let transport = Transport::new(&towers, hasher.finalize().to_hex()[..32].into());
    tracing::info!("the encoder's fingerprint is {}", transport.fingerprint);
    loaded.transport = Some(Arc::new(transport));
    if config.encoder.only {
        models.encoder = Some(Box::new(towers.load(backend, &checkpoint)?));
        let processor = Arc::new(towers.processor(config.thinker.context));
        loaded.processors.encoder = Some(EncoderPlacement::Local(processor));
    }
    Ok(())
}
