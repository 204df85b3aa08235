//! Kokoro's voices: a file each, with a style for every length of phrase.

use std::path::{Path, PathBuf};

use antiphon_actors::talker::Voice;
use antiphon_text::Accent;
use anyhow::{Context, Result, ensure};

use super::{MAX_TOKENS, STYLE_WIDTH, Style};
use crate::loading::source::Source;

/// The published English voices. The first is the default, as it is for the model's author.
const PUBLISHED: [&str; 28] = [
    "af_heart",
    "af_alloy",
    "af_aoede",
    "af_bella",
    "af_jessica",
    "af_kore",
    "af_nicole",
    "af_nova",
    "af_river",
    "af_sarah",
    "af_sky",
    "am_adam",
    "am_echo",
    "am_eric",
    "am_fenrir",
    "am_liam",
    "am_michael",
    "am_onyx",
    "am_puck",
    "am_santa",
    "bf_alice",
    "bf_emma",
    "bf_isabella",
    "bf_lily",
    "bm_daniel",
    "bm_fable",
    "bm_george",
    "bm_lewis",
];
/// Those of OpenAI's names that no voice has as its own.
const OPENAI_NAMES: [(&str, &str); 8] = [
    ("marin", "af_heart"),
    ("coral", "af_bella"),
    ("sage", "af_kore"),
    ("shimmer", "af_sarah"),
    ("cedar", "am_michael"),
    ("ash", "am_fenrir"),
    ("verse", "am_puck"),
    ("ballad", "bm_george"),
];
/// The first letters of the names of voices for other languages.
const OTHER_LANGUAGES: &str = "efhijpz";
const ROWS: usize = MAX_TOKENS - 2;
const FILE_BYTES: u64 = (ROWS * 2 * STYLE_WIDTH * size_of::<f32>()) as u64;

pub struct VoiceFile {
    pub voice: Voice,
    pub accent: Accent,
    /// `[ROWS, 2 * STYLE_WIDTH]`
    styles: Vec<f32>,
}

impl VoiceFile {
    pub fn read(path: &Path) -> Result<Self> {
        let (name, shown) = (name_of(path), path.display());
        ensure!(is_english(&name), "{name} is not an English voice, and Kokoro is served in English only");
        let size = path.metadata().with_context(|| format!("cannot read {shown}"))?.len();
        ensure!(size == FILE_BYTES, "{shown} has {size} bytes, and a Kokoro voice has {FILE_BYTES}");
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {shown}"))?;
        let styles: Vec<f32> = bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect();
        ensure!(styles.iter().all(|value| value.is_finite()), "{shown} holds values that are not numbers");

        let (accent, language) = match prefixed(&name) {
            Some(('b', _)) => (Accent::British, "en-GB"),
            _ => (Accent::American, "en-US"),
        };
        let openai = OPENAI_NAMES.iter().filter(|(_, own)| *own == name).map(|&(nickname, _)| nickname);
        let nicknames =
            prefixed(&name).map(|(_, rest)| rest).into_iter().chain(openai).map(Into::into).collect();
        Ok(Self { voice: Voice { name, nicknames, language: language.into() }, accent, styles })
    }
}

/// The weighted mean of the voices' styles for a phrase of this many phonemes.
pub(super) fn style<'a>(parts: impl Iterator<Item = (&'a VoiceFile, f32)>, phonemes: usize) -> Style {
    let mut style = Style { acoustic: [0.0; STYLE_WIDTH], prosodic: [0.0; STYLE_WIDTH] };
    for (file, weight) in parts {
        let row = &file.styles[(phonemes.clamp(1, ROWS) - 1) * 2 * STYLE_WIDTH..];
        style
            .acoustic
            .iter_mut()
            .chain(&mut style.prosodic)
            .zip(row)
            .for_each(|(sum, value)| *sum += weight * value);
    }
    style
}

/// The files that `chosen` names, as voices of the model, files or folders. With none chosen, the model's English voices.
pub fn files(source: &Source, chosen: &[String]) -> Result<Vec<PathBuf>> {
    let of_model = |name: &str| {
        source.file(&format!("voices/{name}.bin")).with_context(|| {
            format!("cannot get the voice {name:?}; talker.voices may name the model's voices, .bin files or folders of them")
        })
    };
    let mut files = Vec::new();
    for entry in chosen {
        match Path::new(entry) {
            path if path.is_dir() => files.extend(in_folder(path)?),
            path if path.is_file() => files.push(path.into()),
            _ => {
                let is_name = entry.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
                ensure!(
                    is_name,
                    "talker.voices has {entry:?}, which is no file, folder or name of a Kokoro voice"
                );
                files.push(of_model(entry)?);
            }
        }
    }
    match source {
        _ if !chosen.is_empty() => Ok(files),
        Source::Folder(folder) => in_folder(&folder.join("voices")),
        _ => PUBLISHED.into_iter().map(of_model).collect(),
    }
}

/// By name, but for the default.
fn in_folder(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        folder.read_dir().with_context(|| format!("cannot read the voices in {}", folder.display()))?;
    let is_voice = |path: &PathBuf| {
        let name = name_of(path);
        path.extension().is_some_and(|it| it.eq_ignore_ascii_case("bin"))
            && !name.starts_with('.')
            && is_english(&name)
    };
    let mut files: Vec<_> = entries.filter_map(|entry| Some(entry.ok()?.path())).filter(is_voice).collect();
    // The hub's folder also has `af.bin`, a voice of the model before this one, with 512 rows.
    files.retain(|path| name_of(path) != "af");
    ensure!(!files.is_empty(), "{} has no English voice, such as af_heart.bin", folder.display());
    files.sort_by_key(|path| (name_of(path) != PUBLISHED[0], name_of(path)));
    Ok(files)
}

fn name_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// The language's letter and the rest, of a name such as `af_heart`.
fn prefixed(name: &str) -> Option<(char, &str)> {
    let (prefix, rest) = name.split_once('_')?;
    let [language, b'f' | b'm'] = *prefix.as_bytes() else { return None };
    Some((language.into(), rest))
}

fn is_english(name: &str) -> bool {
    prefixed(name).is_none_or(|(language, _)| !OTHER_LANGUAGES.contains(language))
}
