//! Regular endings: the spellings that a word's stem may have, and how each ending sounds after it.

use super::Accent;
use super::sounds::is_vowel;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    S,
    Ed,
    Ing,
    /// Sounds that no stem changes.
    Plain(&'static str),
}

const PLAIN_ENDINGS: [(&str, &str); 5] =
    [("ness", "nəs"), ("less", "ləs"), ("ment", "mənt"), ("ful", "fᵊl"), ("ly", "li")];

/// The ways to take an ending off the word, the likeliest first.
pub fn stems(word: &str) -> Vec<(String, Ending)> {
    let mut stems = Vec::new();
    if let Some(stem) = word.strip_suffix('s').filter(|stem| !stem.ends_with('s')) {
        stems.push((stem.to_owned(), Ending::S));
        stems.extend(stem.strip_suffix("ie").map(|stem| (format!("{stem}y"), Ending::S)));
        let takes_e = |stem: &&str| stem.ends_with(['s', 'x', 'z', 'h', 'o']);
        stems.extend(stem.strip_suffix('e').filter(takes_e).map(|stem| (stem.to_owned(), Ending::S)));
    }
    for (letters, ending) in [("ed", Ending::Ed), ("ing", Ending::Ing)] {
        let Some(stem) = word.strip_suffix(letters) else { continue };
        let with_e = format!("{stem}e");
        let spellings = match stem.as_bytes() {
            [.., b'i'] => vec![format!("{}y", &stem[..stem.len() - 1]), with_e, stem.to_owned()],
            // "Stopped" doubles its consonant, and "filled" had two already.
            [.., a, b] if a == b && b.is_ascii() => {
                vec![stem.to_owned(), stem[..stem.len() - 1].to_owned(), with_e]
            }
            [.., b'n', b'g'] if ending == Ending::Ing => vec![stem.to_owned(), with_e],
            _ => vec![with_e, stem.to_owned()],
        };
        stems.extend(spellings.into_iter().map(|stem| (stem, ending)));
    }
    for (letters, sounds) in PLAIN_ENDINGS {
        let stem = word.strip_suffix(letters).filter(|stem| stem.len() > 3);
        stems.extend(stem.map(|stem| (stem.to_owned(), Ending::Plain(sounds))));
    }
    stems.retain(|(stem, _)| stem.len() > 1);
    stems
}

/// What comes before "'s" or another contracted word, and how that sounds.
pub fn contraction(word: &str) -> Option<(&str, Ending)> {
    let (stem, letters) = word.rsplit_once('\'')?;
    let ending = match letters.to_ascii_lowercase().as_str() {
        "s" => Ending::S,
        "d" | "ed" => Ending::Ed,
        "ing" => Ending::Ing,
        "ll" => Ending::Plain("əl"),
        "ve" => Ending::Plain("əv"),
        "re" => Ending::Plain("əɹ"),
        _ => return None,
    };
    Some((stem, ending))
}

pub fn inflect(stem: &str, ending: Ending, accent: Accent) -> String {
    let is_american = accent == Accent::American;
    let weak = if is_american { 'ᵻ' } else { 'ɪ' };
    let ends_in = |sounds: &str| stem.ends_with(|sound| sounds.contains(sound));
    let before_vowel = || match stem.strip_suffix('t') {
        Some(rest) if is_american && rest.ends_with(|sound| is_vowel(sound) || sound == 'ɹ') => {
            format!("{rest}ɾ")
        }
        _ if !is_american && ["ə", "ɑː", "ɔː", "ɛː", "ɜː"].iter().any(|vowel| stem.ends_with(vowel)) =>
        {
            format!("{stem}ɹ")
        }
        _ => stem.to_owned(),
    };
    match ending {
        Ending::S if ends_in("szʃʒʧʤ") => format!("{stem}{weak}z"),
        Ending::S if ends_in("ptkfθ") => format!("{stem}s"),
        Ending::S => format!("{stem}z"),
        Ending::Ed if ends_in("td") => format!("{}{weak}d", before_vowel()),
        Ending::Ed if ends_in("pkfθsʃʧ") => format!("{stem}t"),
        Ending::Ed => format!("{stem}d"),
        Ending::Ing => format!("{}ɪŋ", before_vowel()),
        Ending::Plain("li") if ends_in("l") => format!("{stem}i"),
        Ending::Plain(sounds) if is_american => format!("{stem}{sounds}"),
        Ending::Plain(sounds) => format!("{stem}{}", sounds.trim_end_matches('ɹ')),
    }
}
