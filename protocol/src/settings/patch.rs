//! Updating a session by a deep merge. The merge works on JSON, and its result is then read as a session, so one set
//! of types describes both the session and its changes.

use antiphon_config::Limits;
use serde::Deserialize;
use serde_json::{Value, json};

use super::turn_detection::TurnDetection;
use super::{SessionObject, is_streaming_asr};
use crate::engine::EngineClient;
use crate::json::{take, typed};
use crate::tools::ToolSet;
use crate::{Error, dialect, tools};

/// The keys that `null` switches off. Elsewhere it means "not given".
const NULLABLE: [&str; 5] =
    ["noise_reduction", "turn_detection", "transcription", "language", "idle_timeout_ms"];
/// What a session may hold beside its texts and its tools' schemas.
const OTHER_SETTINGS_BYTES: usize = 4096;

/// Any part of a session object, in either dialect's shape.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct SessionPatch(Value);

impl From<Value> for SessionPatch {
    fn from(changes: Value) -> Self {
        Self(changes)
    }
}

impl SessionPatch {
    /// Makes a session a transcription session.
    pub(crate) fn transcription_only() -> Self {
        Self(json!({"type": "transcription"}))
    }

    pub(crate) fn has_tools(&self) -> bool {
        !self.0["tools"].is_null()
    }
}

impl SessionObject {
    /// This session with the patch merged in, and its voice loaded. `param` is the patch's key in the client's event. Only types and
    /// sizes are checked here: [`settings`](Self::settings) checks the values.
    pub async fn patched(
        &self,
        param: &str,
        SessionPatch(changes): SessionPatch,
        engine: &impl EngineClient,
    ) -> Result<Self, Error> {
        if !changes.is_object() {
            return Err(Error::invalid(param, "expected an object"));
        }
        let (mut merged, changes) = (self.json_without_tools(), dialect::nested(changes));
        let input = &changes["audio"]["input"];
        // OpenAI's streaming models detect no turns, so their clients commit without switching detection off.
        let client_commits = input["transcription"]["model"].as_str().is_some_and(is_streaming_asr)
            && input.get("turn_detection").is_none();
        merge(&mut merged, changes);
        let tools = take(&mut merged, "tools");
        let (id, object) = (self.id.clone(), self.object.clone());
        let mut patched = Self { id, object, track: self.track, ..typed(param, merged)? };
        patched.tools = match tools {
            Value::Null => self.tools.clone(),
            given => ToolSet::new(tools::offered("tools", given, engine.limits())?),
        };
        patched.check_size(param, engine.limits())?;
        if client_commits && patched.is_transcription_only() {
            patched.audio.input.turn_detection = None;
        }
        // Clients ask for transcripts by default, so that cannot be an error.
        patched.audio.input.transcription.take_if(|_| engine.capabilities().skips_asr());
        patched.audio.input.format.normalize();
        patched.audio.output.format.normalize();
        patched.audio.input.turn_detection.iter_mut().for_each(TurnDetection::normalize);
        patched.loaded_voice = if patched.voice_name() == self.voice_name() {
            self.loaded_voice.clone()
        } else {
            engine.load_voice(patched.voice_name()).await?
        };
        Ok(patched)
    }

    fn json_without_tools(&self) -> Value {
        let mut json = json!(Self { tools: ToolSet::default(), ..self.clone() });
        take(&mut json, "tools");
        json
    }

    /// The session is sent back whole at each update, so a short event must not be able to cause a huge one.
    fn check_size(
        &self,
        param: &str,
        &Limits { text_bytes, schema_bytes, .. }: &Limits,
    ) -> Result<(), Error> {
        if self.instructions.len() > text_bytes {
            let error = Error::over_size("the text of the instructions", text_bytes, "text_bytes");
            return Err(error.at(&format!("{param}.instructions")));
        }
        let max_bytes = 3 * text_bytes + schema_bytes + OTHER_SETTINGS_BYTES;
        match self.json_without_tools().to_string().len() + self.tools.json_bytes() > max_bytes {
            true => Err(Error::over_size("the session", max_bytes, "text_bytes").at(param)),
            false => Ok(()),
        }
    }
}

fn merge(base: &mut Value, changes: Value) {
    let Value::Object(changes) = changes else { return *base = changes };
    if !base.is_object() {
        *base = json!({});
    }
    for (key, change) in
        changes.into_iter().filter(|(key, change)| !change.is_null() || NULLABLE.contains(&&**key))
    {
        merge(&mut base[key], change);
    }
}
