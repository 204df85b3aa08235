//! The languages that Qwen's speech models know by name.

use antiphon_actors::Failure;

use crate::language::code_of;

const ALL: [(&str, &str); 30] = [
    ("ar", "Arabic"),
    ("cs", "Czech"),
    ("da", "Danish"),
    ("de", "German"),
    ("el", "Greek"),
    ("en", "English"),
    ("es", "Spanish"),
    ("fa", "Persian"),
    ("fi", "Finnish"),
    ("fr", "French"),
    ("hi", "Hindi"),
    ("hu", "Hungarian"),
    ("id", "Indonesian"),
    ("it", "Italian"),
    ("ja", "Japanese"),
    ("ko", "Korean"),
    ("mk", "Macedonian"),
    ("ms", "Malay"),
    ("nl", "Dutch"),
    ("pl", "Polish"),
    ("pt", "Portuguese"),
    ("ro", "Romanian"),
    ("ru", "Russian"),
    ("sv", "Swedish"),
    ("th", "Thai"),
    ("tl", "Filipino"),
    ("tr", "Turkish"),
    ("vi", "Vietnamese"),
    ("yue", "Cantonese"),
    ("zh", "Chinese"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Language {
    /// Its index in [`Language::all`].
    pub number: u32,
    /// Its ISO 639-1 code, or a longer one where it has none.
    pub code: &'static str,
    pub name: &'static str,
}

impl Language {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..).zip(ALL).map(|(number, (code, name))| Self { number, code, name })
    }

    /// Takes its tag or its name.
    pub fn find(tag: &str) -> Option<Self> {
        let code = code_of(tag);
        Self::all().find(|language| language.code == code)
    }

    /// The language that a request's `tag` names, or an error that lists the codes that `model` knows. "" and
    /// "auto" give none.
    pub fn among(tag: &str, model: &str, knows: impl Fn(&str) -> bool) -> Result<Option<Self>, Failure> {
        if tag.trim().is_empty() || tag.trim().eq_ignore_ascii_case("auto") {
            return Ok(None);
        }
        Self::find(tag).filter(|found| knows(found.code)).map(Some).ok_or_else(|| {
            let known: Vec<_> = Self::all().map(|it| it.code).filter(|code| knows(code)).collect();
            Failure::Invalid(format!("{model} has no language {tag:?}: it has {}", known.join(", ")))
        })
    }
}
