//! Finds the settings that the user gave and that nothing loaded reads, so that start-up can warn about them.

use antiphon_config::Config;

use crate::family::Stage;
use crate::registry::FamilyId;

/// The keys that the server itself reads, whichever families are loaded.
const SERVER_SETTINGS: &[&str] = &[
    "asr.model",
    "asr.device",
    "asr.call_context",
    "thinker.model",
    "thinker.device",
    "talker.model",
    "talker.device",
    "talker.default_voice",
    "talker.aliases",
    "encoder",
];
const REMOTE_THINKER_SETTINGS: &[&str] =
    &["thinker.temperature", "thinker.top_p", "thinker.top_k", "thinker.context", "thinker.remote"];

/// One warning for each such key, given the family of each loaded stage. A stage that is switched off gets none,
/// so that servers with different stages can share a file.
pub fn warnings(config: &Config, loaded: &[(Stage, FamilyId)]) -> Vec<String> {
    let reader = |(stage, family): (Stage, FamilyId)| {
        (stage, family.spec().name, family.spec().settings(stage).unwrap_or_default())
    };
    let remote = (Stage::Thinker, "a remote thinker", REMOTE_THINKER_SETTINGS);
    let readers: Vec<_> =
        loaded.iter().copied().map(reader).chain(config.thinker.is_remote().then_some(remote)).collect();

    // A family may read a key from another stage's table, as several do `thinker.prefill_chunk`.
    let read = || readers.iter().flat_map(|(_, _, settings)| *settings).chain(SERVER_SETTINGS);
    let unread = config.user_keys.iter().filter(|key| !read().any(|setting| is_within(key, setting)));
    let warning = |key: &String| {
        let (_, family, _) = readers.iter().find(|(stage, ..)| is_within(key, stage.name()))?;
        Some(format!("{key} is set, but {family} ignores it"))
    };
    unread.filter_map(warning).collect()
}

/// Whether `key` is `setting` itself, or a key in the table of that name.
fn is_within(key: &str, setting: &str) -> bool {
    key.strip_prefix(setting).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: &str) -> FamilyId {
        *FamilyId::ALL.iter().find(|family| family.spec().name == name).unwrap()
    }

    #[test]
    fn only_a_users_setting_that_nothing_reads_gets_a_warning() {
        let (whisper, asr) = ((Stage::Asr, "Whisper"), (Stage::Asr, "Qwen3-ASR"));
        let (piper, tts) = ((Stage::Talker, "Piper"), (Stage::Talker, "Qwen3-TTS"));
        let (llm, omni) = ((Stage::Thinker, "a text-only LLM"), (Stage::Thinker, "Qwen3-Omni"));
        let remote = "thinker.model = 'http://127.0.0.1:1'\nthinker.remote.extra.top_k = 5";
        let cases = [
            ("qwen3", "max_batch = 2", &[asr, llm, tts][..], None),
            ("cpu", "asr.short_window = false", &[whisper], None),
            ("cpu", "asr.short_window = true", &[asr], Some(("asr.short_window", "Qwen3-ASR"))),
            ("cpu", "talker.language = 'de'", &[piper], Some(("talker.language", "Piper"))),
            ("cpu", "talker.language = 'de'", &[whisper], None),
            ("cpu", "talker.voices = ['a']", &[tts], Some(("talker.voices", "Qwen3-TTS"))),
            ("cpu", "talker.pronunciations.'St. Ives' = 'Saint Ives'", &[piper], None),
            ("cpu", "talker.pronunciations.lead = 'led'", &[tts], None),
            ("cpu", "talker.aliases.ash = 'ryan'", &[tts], None),
            ("cpu", "thinker.image_pixels = 4096", &[llm], Some(("thinker.image_pixels", llm.1))),
            ("cpu", "thinker.remote.model = 'a'", &[llm], Some(("thinker.remote.model", llm.1))),
            ("cpu", remote, &[], None),
            (
                "cpu",
                &format!("{remote}\nthinker.cache_tokens = 64"),
                &[],
                Some(("thinker.cache_tokens", "a remote thinker")),
            ),
            ("cpu", &format!("{remote}\nthinker.prefill_chunk = 32"), &[tts], None),
            ("qwen3-omni", "talker.slots = 2", &[(Stage::Talker, omni.1), omni], None),
            (
                "qwen3-omni",
                "talker.context = 512",
                &[(Stage::Talker, omni.1), omni],
                Some(("talker.context", "Qwen3-Omni")),
            ),
            ("cpu", "talker.slots = 2", &[piper, omni], Some(("talker.slots", "Piper"))),
            (
                "qwen3-omni",
                "encoder.only = true\nthinker.cache_tokens = 64",
                &[(Stage::Encoder, omni.1)],
                None,
            ),
        ];
        for (profile, file, loaded, ignored) in cases {
            let loaded: Vec<_> = loaded.iter().map(|&(stage, name)| (stage, named(name))).collect();
            let expected = ignored.map(|(key, family)| format!("{key} is set, but {family} ignores it"));
            let config = Config::layered(profile, file).unwrap();
            assert_eq!(warnings(&config, &loaded), Vec::from_iter(expected), "{file}");
        }
    }

    #[test]
    fn every_setting_that_is_listed_as_read_exists() {
        let stages = FamilyId::ALL.iter().flat_map(|family| family.spec().stages);
        let listed = stages.flat_map(|(_, settings)| *settings);
        for key in listed.chain(SERVER_SETTINGS).chain(REMOTE_THINKER_SETTINGS) {
            // No key takes this value, so the error says whether the key or only the value is wrong.
            let error = Config::layered("cpu", &format!("{key} = [[]]")).unwrap_err().to_string();
            assert!(error.contains("invalid"), "{key}: {error}");
        }
    }
}
