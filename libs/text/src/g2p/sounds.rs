//! misaki's notation: one character a sound, capitals for diphthongs, and stress just before its vowel.

pub const PRIMARY: char = 'ˈ';
pub const SECONDARY: char = 'ˌ';
pub const STRESSES: [char; 2] = [PRIMARY, SECONDARY];

pub fn is_vowel(sound: char) -> bool {
    "AIOQWYaiuæɐɑɒɔəɛɜɪʊʌᵻᵊ".contains(sound)
}

pub fn starts_with_vowel(sounds: &str) -> bool {
    sounds.trim_start_matches(STRESSES).starts_with(is_vowel)
}

/// With its primary stress lowered, as in the weaker half of a compound.
pub fn demoted(sounds: &str) -> String {
    if !sounds.contains(PRIMARY) {
        return sounds.to_owned();
    }
    sounds.replace(SECONDARY, "").replace(PRIMARY, "ˌ")
}

/// With at least this much stress, on the first vowel if it had none.
pub fn stressed(sounds: &str, stress: char) -> String {
    let mut sounds = sounds.to_owned();
    if sounds.contains([PRIMARY, stress]) {
        return sounds;
    }
    if let Some(at) = sounds.find(SECONDARY) {
        sounds.replace_range(at..at + SECONDARY.len_utf8(), stress.encode_utf8(&mut [0; 4]));
    } else if let Some(at) = sounds.find(is_vowel) {
        sounds.insert(at, stress);
    }
    sounds
}
