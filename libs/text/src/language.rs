//! The languages whose grammar the phraser knows, and the small words that shape their phrases.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    English,
    French,
    German,
    Spanish,
    Other,
}

/// What a word means for a pause next to it. Only `Content` may come before one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A conjunction or relative word: the best place to pause is before it.
    Conjunction,
    Preposition,
    /// Opens a phrase but often belongs to the word before, as in "want to" or "so that".
    WeakOpener,
    /// An article, auxiliary or the like, which leans on the word after it.
    Leaning,
    Content,
}

/// Where no word list applies, a word this short may well be an article.
const LONGEST_UNKNOWN_ARTICLE: usize = 4;

impl Language {
    /// Reads an espeak voice name such as `en-us`, `de+f2` or `gmw/en`.
    pub fn of_voice(voice: &str) -> Self {
        match language_code(voice).to_ascii_lowercase().as_str() {
            "en" => Self::English,
            "fr" => Self::French,
            "de" => Self::German,
            "es" => Self::Spanish,
            _ => Self::Other,
        }
    }

    pub fn role(self, word: &str) -> Role {
        let word = word.to_lowercase();
        if self == Self::Other && word.chars().count() <= LONGEST_UNKNOWN_ARTICLE {
            return Role::Leaning;
        }
        let listing = self.function_words().iter().find(|(_, list)| is_listed(list, &word));
        listing.map_or(Role::Content, |(role, _)| *role)
    }

    fn function_words(self) -> &'static [(Role, &'static str)] {
        match self {
            Self::English => ENGLISH,
            Self::French => FRENCH,
            Self::German => GERMAN,
            Self::Spanish => SPANISH,
            Self::Other => &[],
        }
    }
}

/// The `en` of `gmw/en-US`.
pub fn language_code(voice: &str) -> &str {
    voice.rsplit('/').next().and_then(|name| name.split(['-', '_', '+']).next()).unwrap_or(voice)
}

/// Whether a space-separated list holds the word, in any ASCII case.
pub fn is_listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed.eq_ignore_ascii_case(word))
}

const ENGLISH: &[(Role, &str)] = &[
    (
        Role::Conjunction,
        "and but or nor because although though while whereas unless until if when whenever where wherever \
         whether since which who whom whose",
    ),
    (
        Role::Preposition,
        "in on at by for from with without within into onto about above across after against along among \
         before behind below beneath beside between beyond despite during except including near through \
         throughout toward towards under upon using via",
    ),
    (Role::WeakOpener, "to that as than so like over around how what why"),
    (
        Role::Leaning,
        "a an the my your his her its our their this these those some any each every no not such both \
         either neither very more most less least quite even only just of per i you we he she they i'm i'll \
         i'd i've it's that's there's here's you're we're they're am is are was were be been being has have \
         had do does did can could will would shall should may might must",
    ),
];

const FRENCH: &[(Role, &str)] = &[
    (Role::Conjunction, "et mais ou car parce lorsque quand puisque si qui dont où"),
    (Role::Preposition, "dans sur sous avec sans pour par chez vers entre depuis pendant avant après"),
    (Role::WeakOpener, "de du des à au aux en que comme"),
    (Role::Leaning, "le la les un une ce cet cette ces mon ma mes son sa ses je il elle ne très est sont a"),
];

const GERMAN: &[(Role, &str)] = &[
    (Role::Conjunction, "und aber oder sondern denn weil dass wenn ob obwohl während"),
    (Role::Preposition, "in im an am auf aus bei mit nach seit für gegen ohne durch über unter vor zwischen"),
    (Role::WeakOpener, "von vom zu zum zur als wie um"),
    (Role::Leaning, "der die das den dem des ein eine einen einem einer eines kein keine sehr ist sind"),
];

const SPANISH: &[(Role, &str)] = &[
    (Role::Conjunction, "y pero o porque aunque cuando mientras si donde quien"),
    (Role::Preposition, "en con sin para por sobre entre desde hasta hacia durante"),
    (Role::WeakOpener, "de del a al que como"),
    (Role::Leaning, "el la los las lo un una unos unas este esta mi tu su sus se no muy más es son"),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_voice_name_gives_its_language_whatever_the_region_or_variant() {
        let cases = [
            ("en", Language::English),
            ("en-GB-x-rp", Language::English),
            ("gmw/en-US", Language::English),
            ("de+f2", Language::German),
            ("eo", Language::Other),
            ("", Language::Other),
        ];
        for (voice, language) in cases {
            assert_eq!(Language::of_voice(voice), language, "{voice}");
        }
    }
}
