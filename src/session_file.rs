//! The session files that the settings name: each holds a Realtime session object, as `session.update` takes it.

use std::path::{Path, PathBuf};

use antiphon_config::read_text;
use antiphon_protocol::{SessionObject, SessionPatch};
use anyhow::{Context, Result, anyhow};

use crate::engine::Engine;
use crate::warm_up;

pub struct SessionFile {
    path: PathBuf,
    patch: SessionPatch,
}

impl SessionFile {
    pub fn read(path: &Path) -> Result<Self> {
        let patch = serde_json::from_str(&read_text(path)?);
        Ok(Self {
            patch: patch.with_context(|| format!("{} is not JSON", path.display()))?,
            path: path.into(),
        })
    }

    /// Checks it as a client's session would be, and pins its instructions and tools in the prefix cache.
    pub async fn load(self, engine: &Engine) -> Result<SessionObject> {
        let Self { path, patch } = self;
        let loaded = async {
            let refused = |error| anyhow!("{error}");
            let session =
                SessionObject::new(engine).patched("session", patch, engine).await.map_err(refused)?;
            if let Some(cloning) = &engine.cloning {
                cloning.pin(session.voice_name()).await?;
            }
            let reply = session.checked_settings(engine).await.map_err(refused)?.reply;
            warm_up::thinker(engine, &reply.instructions, reply.tools, Vec::new()).await?;
            anyhow::Ok(session)
        };
        loaded.await.with_context(|| format!("cannot use the session in {}", path.display()))
    }
}
