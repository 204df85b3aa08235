//! English phonemes from the built-in lexicons, rewritten in the IPA of espeak, which Piper's voices were trained on.
//!
//! Each accent borrows some vowels from the other's reading of a word. misaki's American entries merge vowels that
//! espeak keeps apart, such as the weak ones of "office" and "sofa". And espeak's plain British voice has the short
//! vowel in "bath", which matters because American speakers were trained with that voice too.

use crate::g2p::sounds::{PRIMARY, SECONDARY, STRESSES, is_vowel, starts_with_vowel, stressed};
use crate::g2p::{Accent, EnglishPhonemizer, Token};

pub struct English {
    accent: Accent,
    /// espeak writes some vowels of Received Pronunciation otherwise than those of its plain British voice.
    is_received: bool,
}

/// One of misaki's sounds, with the marks around it.
#[derive(Clone, Copy, Default)]
struct Phone {
    stress: Option<char>,
    sound: char,
    is_long: bool,
}

impl English {
    /// Any accent but an American one is taken for British.
    pub fn new(voice: &str) -> Self {
        let name = voice.rsplit('/').next().unwrap_or(voice).to_ascii_lowercase().replace('_', "-");
        let accent = if name.starts_with("en-us") { Accent::American } else { Accent::British };
        Self { accent, is_received: name.starts_with("en-gb-x-rp") }
    }

    pub fn ipa(&self, clause: &str) -> String {
        let terms = |accent| -> Vec<Token> {
            EnglishPhonemizer::new(accent).pronounce(clause).into_iter().filter(Token::is_term).collect()
        };
        let mut own = terms(self.accent);
        let other = match self.accent {
            Accent::American => terms(Accent::British),
            Accent::British if self.is_received => Vec::new(),
            Accent::British => terms(Accent::American),
        };
        let has_stress = own.iter().flat_map(|term| &term.sounds).any(|sounds| sounds.contains(PRIMARY));
        if !has_stress && let Some(last) = own.last_mut().and_then(|term| term.sounds.last_mut()) {
            *last = stressed(last, PRIMARY);
        }
        let words = own.iter().enumerate().map(|(index, term)| {
            let next = own.get(index + 1).and_then(|next| next.sounds.first());
            let before_vowel = next.map(|sounds| starts_with_vowel(sounds));
            match before_vowel.and_then(|before_vowel| self.weak_form(&term.text, before_vowel)) {
                Some(ipa) => ipa.to_owned(),
                None => self.term(term, other.get(index), before_vowel == Some(true)),
            }
        });
        words.collect::<Vec<_>>().join(" ")
    }

    fn weak_form(&self, term: &str, before_vowel: bool) -> Option<&'static str> {
        Some(match (term, before_vowel) {
            ("a" | "A", _) => "ɐ",
            ("an" | "An", _) => "ɐn",
            ("I", _) => "aɪ",
            ("I'd", _) => "aɪd",
            ("I'll", _) => "aɪl",
            ("I'm", _) => "aɪm",
            ("I've", _) => "aɪv",
            ("the" | "The", true) => "ðɪ",
            ("the" | "The", false) => "ðə",
            ("to" | "To", true) => "tʊ",
            ("to" | "To", false) => "tə",
            ("it" | "It", true) if self.accent == Accent::American => "ɪɾ",
            _ => return None,
        })
    }

    fn term(&self, term: &Token, other: Option<&Token>, before_vowel: bool) -> String {
        let mut ipa = String::new();
        for (index, sounds) in term.sounds.iter().enumerate() {
            let mut phones = phones(sounds);
            match (self.accent, other.and_then(|other| other.sounds.get(index))) {
                (Accent::American, Some(other)) => borrow_distinctions(&mut phones, &self::phones(other)),
                (Accent::British, Some(other)) => shorten_bath_vowels(&mut phones, &self::phones(other)),
                (_, None) => {}
            }
            if !term.text.ends_with(char::is_uppercase) {
                drop_clashing_stress(&mut phones);
            }
            if let Some(first) = phones.first_mut().filter(|first| first.sound == 'ə')
                && term.text.starts_with(['a', 'A'])
            {
                first.sound = 'ɐ';
            }
            for (at, phone) in phones.iter().enumerate() {
                ipa.extend(phone.stress);
                match self.spelling(&phones, at) {
                    Some(spelling) => ipa.push_str(spelling),
                    None => ipa.extend([phone.sound].into_iter().chain(phone.is_long.then_some('ː'))),
                }
            }
        }
        if self.accent == Accent::British && !self.is_received && term.text.to_lowercase().ends_with("one") {
            ipa = ipa.replace("wˈʌn", "wˈɒn").replace("wʌn", "wɒn");
        }
        let has_silent_r = term.text.trim_end_matches('e').ends_with('r')
            && ipa.trim_end_matches('ː').ends_with(['ə', 'ɐ', 'ɚ', 'ɑ', 'ɔ', 'ɜ']);
        if before_vowel && has_silent_r {
            ipa.push('ɹ');
        }
        ipa
    }

    /// Of a word's phone, where it is not misaki's.
    fn spelling(&self, phones: &[Phone], at: usize) -> Option<&'static str> {
        let sound =
            |offset: isize| phones.get(at.wrapping_add_signed(offset)).map_or(' ', |phone| phone.sound);
        let (phone, is_last) = (phones[at], at + 1 == phones.len());
        let is_only_vowel = phones.iter().filter(|phone| is_vowel(phone.sound)).count() == 1;
        let is_american = self.accent == Accent::American;
        Some(match phone.sound {
            'A' => "eɪ",
            'I' => "aɪ",
            'O' => "oʊ",
            'Q' => "əʊ",
            'W' => "aʊ",
            'Y' => "ɔɪ",
            'ʤ' => "dʒ",
            'ʧ' => "tʃ",
            'u' => "uː",
            'n' if sound(-1) == 'ʔ' => "n̩",
            'n' if "dtvsz".contains(sound(-1)) && !is_vowel(sound(1)) && sound(1) != 'j' => "ən",
            'ə' if phone.is_long => "ɜː",
            'ə' | 'ᵊ' | 'ɐ' if is_american && sound(1) == 'ɹ' => "ɚ",
            'ɹ' if is_american && "əᵊɐɜ".contains(sound(-1)) && !is_vowel(sound(1)) => "",
            // As in "usual".
            'ə' if sound(1) == 'w' && "jʒʧʤ".contains(sound(-1)) && is_vowel(sound(2)) => "uː",
            'w' if sound(-1) == 'ə' && "jʒʧʤ".contains(sound(-2)) && is_vowel(sound(1)) => "",
            'ə' if self.is_received && is_last && phones.len() > 2 && !is_vowel(sound(-1)) => "ɐ",
            'ᵊ' => "ə",
            'a' if self.is_received => "æ",
            'i' if phone.is_long || phone.stress.is_some() && sound(1) != 'ə' || is_only_vowel => "iː",
            'i' if self.is_received && is_last => "ɪ",
            'i' if !(is_last || is_vowel(sound(1)) || "zd".contains(sound(1)) && sound(2) == ' ') => "iː",
            'ɪ' if sound(1) == 'ə' && !is_american => "i",
            'ɪ' if phone.is_long => "iə",
            'ɛ' if phone.is_long => "eə",
            'ɑ' => "ɑː",
            'ɜ' => "ɜː",
            'ɔ' => "ɔː",
            'ɒ' if is_american && "fsθŋn".contains(sound(1)) => "ɔ",
            'ɒ' if is_american => "ɑː",
            _ => return None,
        })
    }
}

fn phones(sounds: &str) -> Vec<Phone> {
    let (mut phones, mut stress) = (Vec::<Phone>::new(), None);
    for sound in sounds.chars() {
        match phones.last_mut() {
            Some(last) if sound == 'ː' => last.is_long = true,
            _ if STRESSES.contains(&sound) => stress = Some(sound),
            _ => phones.push(Phone { stress: stress.take(), sound, is_long: false }),
        }
    }
    phones
}

/// The places of each syllable's vowel in two readings, or none if they have not as many.
fn paired_vowels(own: &[Phone], other: &[Phone]) -> Vec<(usize, usize)> {
    let vowels =
        |phones: &[Phone]| (0..phones.len()).filter(|&at| is_vowel(phones[at].sound)).collect::<Vec<_>>();
    let (own, other) = (vowels(own), vowels(other));
    if own.len() == other.len() { own.into_iter().zip(other).collect() } else { Vec::new() }
}

fn shorten_bath_vowels(british: &mut [Phone], american: &[Phone]) {
    for (at, other) in paired_vowels(british, american) {
        let precedes_cluster = british.get(at + 2).is_some_and(|phone| !is_vowel(phone.sound));
        let is_bath = british.get(at + 1).is_some_and(|next| match next.sound {
            'f' | 's' | 'θ' => true,
            'm' | 'n' => precedes_cluster,
            _ => false,
        });
        if is_bath && british[at].sound == 'ɑ' && american[other].sound == 'æ' {
            british[at] = Phone { sound: 'a', is_long: false, ..british[at] };
        }
    }
}

fn borrow_distinctions(american: &mut [Phone], british: &[Phone]) {
    // The first vowel of "zero" is a diphthong, and that of "mirror" is not.
    if british.windows(3).any(|run| run.iter().map(|phone| phone.sound).eq("ɪəɹ".chars()))
        && let Some(at) = american.windows(2).position(|pair| pair[0].sound == 'ɪ' && pair[1].sound == 'ɹ')
    {
        american[at].is_long = true;
    }
    for (syllable, (at, other)) in paired_vowels(american, british).into_iter().enumerate() {
        let next = american.get(at + 1).map_or(' ', |phone| phone.sound);
        american[at].sound = match (american[at].sound, british[other].sound) {
            ('ə' | 'ᵊ', 'ɪ') if next == 'ɹ' => continue,
            ('ə', 'ɪ') if syllable == 0 || next == 'ɾ' => 'ᵻ',
            ('ə' | 'ᵊ', 'ɪ') => 'ɪ',
            ('i', 'ɪ')
                if american[at].stress.is_none() && next != ' ' && (syllable == 0 || !is_vowel(next)) =>
            {
                'ɪ'
            }
            ('ɔ', 'ɒ') if next != 'ɹ' => 'ɒ',
            ('ɛ', 'a') if next == 'ɹ' => 'æ',
            _ => continue,
        };
    }
}

/// espeak marks no secondary stress on a syllable beside the primary one.
fn drop_clashing_stress(phones: &mut [Phone]) {
    let mut vowels: Vec<&mut Phone> = phones.iter_mut().filter(|phone| is_vowel(phone.sound)).collect();
    let Some(primary) = vowels.iter().position(|vowel| vowel.stress == Some(PRIMARY)) else { return };
    for (syllable, vowel) in vowels.iter_mut().enumerate() {
        if syllable.abs_diff(primary) == 1 && vowel.stress == Some(SECONDARY) {
            vowel.stress = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What espeak-ng gives for each, but for a glide that it marks between vowels.
    #[test]
    fn words_are_written_as_espeak_writes_them() {
        let cases = [
            ("en-us", "about a little water", "ɐbˈaʊt ɐ lˈɪɾəl wˈɔːɾɚ"),
            ("en-us", "remember the animal", "ɹᵻmˈɛmbɚ ðɪ ˈænɪməl"),
            ("en-us", "carry a long button", "kˈæɹi ɐ lˈɔŋ bˈʌʔn̩"),
            ("en-us", "zero three eight", "zˈiəɹoʊ θɹˈiː ˈeɪt"),
            ("en-us", "usual bird", "jˈuːʒuːəl bˈɜːd"),
            ("en-us", "order it", "ˈɔːɹdɚɹ ɪt"),
            ("en_US", "Tuesday", "tˈuːzdeɪ"),
            ("en", "one last dance, father", "wˈɒn lˈast dˈans fˈɑːðə"),
            ("en", "care here", "kˈeə hˈiə"),
            ("en", "four eight", "fˈɔːɹ ˈeɪt"),
            ("en-gb", "seventy students", "sˈɛvənti stjˈuːdənts"),
            ("gmw/en-GB-x-rp", "happy teacher", "hˈæpɪ tˈiːtʃɐ"),
        ];
        let said = cases.map(|(voice, text, _)| English::new(voice).ipa(text));
        assert_eq!(said, cases.map(|(.., expected)| expected));
    }

    #[test]
    fn a_clause_of_small_words_still_has_a_stress() {
        assert_eq!(English::new("en-us").ipa("it is"), "ɪɾ ˈɪz");
    }
}
