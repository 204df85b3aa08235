//! The loaded voices, and every name by which a request may ask for one.

use std::collections::BTreeMap;

use antiphon_actors::talker::{Voice, VoiceId};
use anyhow::{Context, Result};

use antiphon_config::TalkerConfig;

/// Clients send these unasked, and Pipecat sends no others.
const OPENAI_NAMES: [&str; 13] = [
    "alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx", "sage", "shimmer",
    "verse",
];
/// How many names an error suggests.
const SUGGESTIONS: usize = 8;

pub struct Voices {
    loaded: Vec<Voice>,
    default: VoiceId,
    /// OpenAI's names and the configured ones, in lower case.
    aliases: BTreeMap<String, VoiceId>,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no voice {name:?}; GET /v1/audio/voices lists them all, starting with {suggestions}")]
pub struct UnknownVoice {
    name: String,
    suggestions: String,
}

impl Voices {
    /// OpenAI's names are assigned round-robin to the voices of the default's language, starting with the default.
    pub fn new(loaded: &[Voice], config: &TalkerConfig) -> Result<Self> {
        let mut voices = Self { loaded: loaded.to_vec(), default: VoiceId(0), aliases: BTreeMap::new() };
        if loaded.is_empty() {
            return Ok(voices);
        }
        if let Some(name) = &config.default_voice {
            voices.default = voices.named(name).context("talker.default_voice")?;
        }
        let language = |id: &VoiceId| loaded[id.0].language.split('-').next();
        let from_default = (voices.default.0..loaded.len()).chain(0..voices.default.0).map(VoiceId);
        let round_robin = from_default.filter(|id| language(id) == language(&voices.default)).cycle();
        let unclaimed = OPENAI_NAMES.into_iter().filter(|name| voices.named(name).is_err());
        let mut aliases: BTreeMap<_, _> = unclaimed.map(str::to_owned).zip(round_robin).collect();
        for (alias, name) in &config.aliases {
            let id = voices.named(name).with_context(|| format!("talker.aliases.{alias}"))?;
            aliases.insert(alias.to_lowercase(), id);
        }
        Ok(Self { aliases, ..voices })
    }

    /// No name means the default. So does any name when there is no choice; otherwise a wrong one is a mistake.
    pub fn find(&self, name: &str) -> Result<VoiceId, UnknownVoice> {
        let name = name.trim().to_lowercase();
        let is_default = self.loaded.len() <= 1 || ["", "default"].contains(&&*name);
        match self.aliases.get(&name) {
            Some(&id) => Ok(id),
            None => {
                self.named(&name).or_else(|unknown| if is_default { Ok(self.default) } else { Err(unknown) })
            }
        }
    }

    /// Absent on a server without a talker.
    pub fn default_voice(&self) -> Option<&Voice> {
        self.loaded.get(self.default.0)
    }

    /// Each voice, with its aliases.
    pub fn list(&self) -> impl Iterator<Item = (&Voice, Vec<&str>)> {
        self.loaded.iter().enumerate().map(|(index, voice)| {
            let aliases = self.aliases.iter().filter(|(_, id)| id.0 == index);
            (voice, aliases.map(|(alias, _)| &**alias).collect())
        })
    }

    /// A nickname that voices share means the first of them.
    fn named(&self, name: &str) -> Result<VoiceId, UnknownVoice> {
        let wanted = name.to_lowercase();
        let matches = |known: &String| known.to_lowercase() == wanted;
        let index = self.loaded.iter().position(|voice| matches(&voice.name));
        let index =
            index.or_else(|| self.loaded.iter().position(|voice| voice.nicknames.iter().any(matches)));
        index.map(VoiceId).ok_or_else(|| {
            let names: Vec<_> = self.loaded.iter().take(SUGGESTIONS).map(|voice| &*voice.name).collect();
            UnknownVoice { name: name.to_owned(), suggestions: names.join(", ") }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use antiphon_config::Config;

    const LOADED: [(&str, &str, &str); 4] = [
        ("en_US-ann-low", "ann", "en-US"),
        ("de_DE-jörg-low", "jörg", "de-DE"),
        ("en_GB-many-low:nova", "nova", "en-GB"),
        ("en_GB-many-low:p2", "p2", "en-GB"),
    ];

    fn voices(count: usize, settings: &str) -> Result<Voices> {
        let loaded = LOADED.map(|(name, nickname, language)| Voice {
            name: name.into(),
            nicknames: vec![nickname.into()],
            language: language.into(),
        });
        Voices::new(&loaded[..count], &Config::layered("tiny", &format!("[talker]\n{settings}"))?.talker)
    }

    #[test]
    fn every_kind_of_name_finds_its_voice() {
        let chosen = "default_voice = \"p2\"\naliases = { Alloy = \"jörg\", reception = \"ann\" }";
        let cases = [
            ("", [("", 0), ("default", 0), (" EN_gb-many-low:P2 ", 3), ("JÖRG", 1), ("nova", 2)]),
            ("", [("alloy", 0), ("ash", 2), ("ballad", 3), ("cedar", 0), ("coral", 2)]),
            (chosen, [("", 3), ("alloy", 1), ("ash", 0), ("cedar", 3), ("Reception", 0)]),
        ];
        for (settings, names) in cases {
            let voices = voices(4, settings).unwrap();
            for (name, index) in names {
                assert_eq!(voices.find(name).unwrap(), VoiceId(index), "{name:?} with {settings:?}");
            }
        }
    }

    #[test]
    fn openais_names_never_change_the_language() {
        let voices = voices(4, "default_voice = \"jörg\"").unwrap();
        let mut assigned = OPENAI_NAMES.into_iter().filter(|&name| name != "nova");
        assert!(assigned.all(|name| voices.find(name).unwrap() == VoiceId(1)));
    }

    #[test]
    fn a_wrong_name_is_refused_only_where_there_is_a_choice() {
        assert_eq!(voices(1, "").unwrap().find("bob").unwrap(), VoiceId(0));
        let error = voices(2, "").unwrap().find("bob").unwrap_err().to_string();
        assert!(error.contains("\"bob\"") && error.contains("en_US-ann-low"), "{error}");
    }

    #[test]
    fn a_setting_that_names_no_voice_fails_start_up() {
        for (settings, key) in
            [("default_voice = \"bob\"", "default_voice"), ("aliases.ash = \"bob\"", "aliases.ash")]
        {
            let error = format!("{:#}", voices(1, settings).err().unwrap());
            assert!(error.contains(key) && error.contains("bob"), "{error}");
        }
    }
}
