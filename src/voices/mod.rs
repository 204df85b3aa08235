//! The loaded voices, and every name by which a request may ask for one or for a blend of them.

mod blend;

use std::collections::BTreeMap;

use antiphon_actors::talker::{Speaker, Voice, VoiceId};
use antiphon_config::TalkerConfig;
use anyhow::{Context, Result};

/// Clients send these unasked, and Pipecat sends no others.
const OPENAI_NAMES: [&str; 13] = [
    "alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx", "sage", "shimmer",
    "verse",
];
const DEFAULT: &str = "default";
/// How many names an error suggests.
const SUGGESTIONS: usize = 8;

pub struct Voices {
    loaded: Vec<Voice>,
    extras: Extras,
    /// The loaded voices, and then the blends and cloned voices that the settings name.
    listed: Vec<(String, Speaker)>,
    /// This and the aliases' values are indices into `listed`.
    default: usize,
    /// OpenAI's names and the configured ones, in lower case.
    aliases: BTreeMap<String, usize>,
}

/// What a server offers beside its loaded voices.
#[derive(Default)]
pub struct Extras {
    pub blends: bool,
    /// Present if cloning is on. It has the cloned voices that the settings name, as the settings write them.
    pub cloned: Option<BTreeMap<String, Speaker>>,
}

#[derive(Debug, thiserror::Error)]
pub enum VoiceError {
    #[error("there is no voice {name:?}; GET /v1/audio/voices lists them all, starting with {suggestions}")]
    Unknown { name: String, suggestions: String },
    #[error("this talker cannot blend voices")]
    NoBlends,
    #[error("a blend has at most {} voices", blend::MAX_VOICES)]
    TooManyVoices,
    #[error("{0:?} is not a voice's name, with or without a positive weight such as (2)")]
    BadPart(String),
}

impl Voices {
    pub fn new(loaded: &[Voice], extras: Extras, config: &TalkerConfig) -> Result<Self> {
        let listed =
            loaded.iter().zip(0..).map(|(voice, id)| (voice.name.clone(), Speaker::Loaded(VoiceId(id))));
        let mut voices = Self {
            loaded: loaded.to_vec(),
            extras,
            listed: listed.collect(),
            default: 0,
            aliases: BTreeMap::new(),
        };
        if loaded.is_empty() {
            return Ok(voices);
        }
        if let Some(name) = &config.default_voice {
            voices.default = voices.enlist(name).context("talker.default_voice")?;
        }
        let mut aliases = voices.assign_openais_names();
        for (alias, name) in &config.aliases {
            let index = voices.enlist(name).with_context(|| format!("talker.aliases.{alias}"))?;
            aliases.insert(alias.to_lowercase(), index);
        }
        Ok(Self { aliases, ..voices })
    }

    /// No name means the default. So does any name when there is no choice; otherwise a wrong one is a mistake.
    pub fn find(&self, name: &str) -> Result<Speaker, VoiceError> {
        let has_choice = self.loaded.len() > 1 || self.extras.cloned.is_some();
        match self.index_of(name) {
            Some(index) => Ok(self.listed.get(index).map(|(_, speaker)| speaker.clone()).unwrap_or_default()),
            None if has_choice => self.blend(name),
            None => self.find(""),
        }
    }

    /// Whether this is a loaded voice's name, or one from the settings. Those come before the cloned voices' names.
    pub fn knows(&self, name: &str) -> bool {
        self.index_of(name).is_some()
    }

    /// Absent on a server without a talker.
    pub fn default_name(&self) -> Option<&str> {
        self.listed.get(self.default).map(|(name, _)| &**name)
    }

    /// What a new session shows as its voice: OpenAI's default, unless the model has another voice of that name.
    /// An alias of that name is the operator's choice for sessions.
    pub fn session_default(&self) -> &str {
        let name = OPENAI_NAMES[0];
        let is_another = !self.aliases.contains_key(name) && self.index_of(name) != Some(self.default);
        self.default_name().filter(|_| is_another).unwrap_or(OPENAI_NAMES[0])
    }

    /// Each voice's name, language and aliases.
    pub fn list(&self) -> impl Iterator<Item = (&str, &str, Vec<&str>)> {
        self.listed.iter().enumerate().map(|(index, (name, speaker))| {
            let aliases = self.aliases.iter().filter(|&(_, &other)| other == index);
            (&**name, &*self.loaded[speaker.id().0].language, aliases.map(|(alias, _)| &**alias).collect())
        })
    }

    /// Round-robin over the voices of the default's language, starting with the default. A default that is a blend
    /// or a clone was made to be heard, and takes them all.
    fn assign_openais_names(&self) -> BTreeMap<String, usize> {
        let language = |index: usize| self.loaded[index].language.split('-').next();
        let takers: Vec<_> = if self.default < self.loaded.len() {
            let from_default = (self.default..self.loaded.len()).chain(0..self.default);
            from_default.filter(|&index| language(index) == language(self.default)).collect()
        } else {
            vec![self.default]
        };
        let unclaimed = OPENAI_NAMES.into_iter().filter(|name| self.index_of(name).is_none());
        // A model with no voices of its own lists one by this name.
        let shadowed = (self.default >= self.loaded.len()).then_some(DEFAULT);
        let shadowed = shadowed.filter(|name| self.index_of(name) != Some(self.default));
        unclaimed.chain(shadowed).map(str::to_owned).zip(takers.into_iter().cycle()).collect()
    }

    /// The index of a voice that the settings name, which is listed if it was not.
    fn enlist(&mut self, name: &str) -> Result<usize, VoiceError> {
        if let Some(index) = self.index_of(name) {
            return Ok(index);
        }
        let cloned = self.extras.cloned.as_ref().and_then(|cloned| cloned.get(name).cloned());
        let speaker = cloned.map_or_else(|| self.blend(name), Ok)?;
        Ok(self.listed.iter().position(|(_, other)| *other == speaker).unwrap_or_else(|| {
            self.listed.push((name.trim().to_owned(), speaker));
            self.listed.len() - 1
        }))
    }

    /// A nickname that voices share means the first of them.
    fn index_of(&self, name: &str) -> Option<usize> {
        let wanted = name.trim().to_lowercase();
        let matches = |known: &String| known.to_lowercase() == wanted;
        (self.aliases.get(&wanted).copied())
            .or_else(|| self.listed.iter().position(|(name, _)| matches(name)))
            .or_else(|| self.loaded.iter().position(|voice| voice.nicknames.iter().any(matches)))
            .or_else(|| ["", DEFAULT].contains(&&*wanted).then_some(self.default))
    }

    /// The speaker for a text that is no single name.
    fn blend(&self, text: &str) -> Result<Speaker, VoiceError> {
        let speaker_of = |name: &str| {
            let listed = self.index_of(name).and_then(|index| self.listed.get(index));
            listed.map(|(_, speaker)| speaker).ok_or_else(|| self.unknown(name))
        };
        if self.extras.blends {
            return blend::parse(text, speaker_of);
        }
        Err(blend::parse(text, speaker_of).map_or_else(|_| self.unknown(text), |_| VoiceError::NoBlends))
    }

    fn unknown(&self, name: &str) -> VoiceError {
        let names: Vec<_> = self.loaded.iter().take(SUGGESTIONS).map(|voice| &*voice.name).collect();
        VoiceError::Unknown { name: name.trim().to_owned(), suggestions: names.join(", ") }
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

    fn voices_with(count: usize, extras: Extras, settings: &str) -> Result<Voices> {
        let loaded = LOADED.map(|(name, nickname, language)| Voice {
            name: name.into(),
            nicknames: vec![nickname.into()],
            language: language.into(),
        });
        let config = Config::layered("tiny", &format!("[talker]\n{settings}"))?;
        Voices::new(&loaded[..count], extras, &config.talker)
    }

    fn voices(count: usize, settings: &str) -> Result<Voices> {
        voices_with(count, Extras::default(), settings)
    }

    fn blending(settings: &str) -> Voices {
        voices_with(4, Extras { blends: true, cloned: None }, settings).unwrap()
    }

    fn loaded(index: usize) -> Speaker {
        Speaker::Loaded(VoiceId(index))
    }

    fn blend(parts: &[(usize, f32)]) -> Speaker {
        Speaker::Blend(parts.iter().map(|&(index, weight)| (VoiceId(index), weight)).collect())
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
                assert_eq!(voices.find(name).unwrap(), loaded(index), "{name:?} with {settings:?}");
            }
        }
    }

    #[test]
    fn openais_names_never_change_the_language() {
        let voices = voices(4, "default_voice = \"jörg\"").unwrap();
        let mut assigned = OPENAI_NAMES.into_iter().filter(|&name| name != "nova");
        assert!(assigned.all(|name| voices.find(name).unwrap() == loaded(1)));
    }

    #[test]
    fn a_wrong_name_is_refused_only_where_there_is_a_choice() {
        assert_eq!(voices(1, "").unwrap().find("bob").unwrap(), loaded(0));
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

    #[test]
    fn a_blend_may_be_written_in_each_known_way() {
        let voices = blending("aliases.pair = \"ann+p2\"");
        let cases = [
            ("ann+p2", blend(&[(0, 0.5), (3, 0.5)])),
            ("P2,en_US-ann-low", blend(&[(3, 0.5), (0, 0.5)])),
            (" ann (3) + p2(1.0) ", blend(&[(0, 0.75), (3, 0.25)])),
            ("ann(.25)+p2(0.75)", blend(&[(0, 0.25), (3, 0.75)])),
            ("ann(1e38)+p2(3e38)", blend(&[(0, 0.25), (3, 0.75)])),
            ("ann+p2(2)+alloy", blend(&[(0, 0.5), (3, 0.5)])),
            ("pair+nova", blend(&[(0, 0.25), (3, 0.25), (2, 0.5)])),
            ("nova(2)", loaded(2)),
            ("ann(1e-38)+p2(1e38)", loaded(3)),
        ];
        for (text, speaker) in cases {
            assert_eq!(voices.find(text).unwrap(), speaker, "{text}");
        }
    }

    #[test]
    fn a_wrong_blend_is_refused_with_its_cause() {
        let nine = ["ann"; 9].join("+");
        let cases = [("ann+bob", "no voice \"bob\""), ("ann+", "\"\" is not"), (&nine, "at most 8")];
        let weights = ["ann(0)", "ann(-1)", "ann(nan)", "ann(inf)", "ann()", "ann(2", "(2)"];
        for (text, cause) in cases.into_iter().chain(weights.map(|text| (text, "positive weight"))) {
            let error = blending("").find(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
        assert!(matches!(voices(4, "").unwrap().find("ann+p2"), Err(VoiceError::NoBlends)));
    }

    #[test]
    fn a_blend_in_the_settings_is_listed_once_and_a_default_one_takes_openais_names() {
        let voices = blending("default_voice = \"p2+ann\"\naliases.desk = \"p2,ann\"");
        for name in ["", "alloy", "ash", "desk", "p2+ann"] {
            assert_eq!(voices.find(name).unwrap(), blend(&[(3, 0.5), (0, 0.5)]), "{name}");
        }
        let added: Vec<_> = voices.list().skip(4).map(|(name, language, _)| (name, language)).collect();
        assert_eq!((added, voices.default_name()), (vec![("p2+ann", "en-GB")], Some("p2+ann")));
    }

    #[test]
    fn a_session_starts_with_the_default_unless_the_operator_has_given_alloy_another_voice() {
        assert_eq!(voices(4, "").unwrap().session_default(), "alloy");
        assert_eq!(voices(0, "").unwrap().session_default(), "alloy");
        assert_eq!(voices(4, "aliases.alloy = \"p2\"").unwrap().session_default(), "alloy");
        let loaded = ["heart", "alloy"].map(|name| Voice {
            name: format!("af_{name}"),
            nicknames: vec![name.into()],
            language: "en-US".into(),
        });
        let talker = Config::layered("tiny", "").unwrap().talker;
        assert_eq!(Voices::new(&loaded, Extras::default(), &talker).unwrap().session_default(), "af_heart");
    }
}
