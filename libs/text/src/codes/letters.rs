//! Tells a word in capitals from a random string of letters, by whether English could spell a word so.

use crate::language::is_listed;

/// The groups of consonants that open a syllable, and those that close one, apart from a final "s".
const ONSETS: &str = "b c d f g h j k l m n p r s t v w z bl br ch cl cr dr fl fr gl gr kn ph pl pr sc sh sk sl \
    sm sn sp st sw th tr tw wh wr chr sch scr shr spl spr str thr";
const CODAS: &str = "b c d f g h k l m n p r s t w x z ch ck ct ff ft gh ld lf lk ll lm lp lt mb mp nd ng nk nt \
    ph pt rb rd rf rg rk rl rm rn rp rt sh sk sp ss st th wl wn xt zz ght lth nch nth rch rld rst rth tch";

pub fn is_word(letters: &str) -> bool {
    if !letters.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        return false;
    }
    let letters = letters.to_ascii_lowercase().replace("qu", "k");
    let clusters: Vec<&str> = letters.split(['a', 'e', 'i', 'o', 'u', 'y']).collect();
    let [first, inner @ .., last] = &clusters[..] else { return false };
    let is_onset = |cluster: &str| cluster.is_empty() || is_listed(ONSETS, cluster);
    let is_coda = |cluster: &str| {
        cluster.is_empty() || is_listed(CODAS, cluster) || is_listed(CODAS, cluster.trim_end_matches('s'))
    };
    let joins_syllables =
        |cluster: &&str| (0..=cluster.len()).any(|cut| is_coda(&cluster[..cut]) && is_onset(&cluster[cut..]));
    is_onset(first) && inner.iter().all(joins_syllables) && is_coda(last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_can_be_pronounced_and_random_letters_cannot() {
        for word in
            ["WELCOME", "INVALID", "EXPIRED", "FREESHIP", "SPRING", "THANKS", "REQUIRED", "BLACKFRIDAY"]
        {
            assert!(is_word(word), "{word}");
        }
        for letters in ["XKQPLM", "ABCDEF", "QWERTY", "HJUWEK", "NWBK", "A1", ""] {
            assert!(!is_word(letters), "{letters}");
        }
    }
}
