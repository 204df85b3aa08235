//! The pronouncing dictionaries, which data/make_lexicons.py stores.
//!
//! A lexicon is an index, a zero byte, and deflated blocks of words in the order of their lower case. The index has a
//! line for each block, with its first word and its length. A block has its words on one line, and then a line of
//! readings for each. A look-up inflates one block, so only the index is ever held in memory.

use std::sync::LazyLock;

use miniz_oxide::inflate::decompress_to_vec;

use super::Accent;

static AMERICAN: LazyLock<Lexicon> =
    LazyLock::new(|| Lexicon::new(include_bytes!("../../data/american.lexicon")));
static BRITISH: LazyLock<Lexicon> =
    LazyLock::new(|| Lexicon::new(include_bytes!("../../data/british.lexicon")));

/// Words that the dictionaries lack or read otherwise than an assistant means them, in each accent.
const AMENDMENTS: &[(&str, &str, &str)] = &[
    // How a phraser writes the letter A.
    ("eigh", "ˈA", "ˈA"),
    ("GitHub", "ɡˈɪthˌʌb", "ɡˈɪthˌʌb"),
    ("JSON", "ʤˈAsᵊn", "ʤˈAsᵊn"),
    ("lead", "lˈid n=lˈɛd", "lˈiːd n=lˈɛd"),
    ("Mobile", "mˈObᵊl", "mˈQbIl"),
    ("nineties", "nˈIntiz", "nˈIntiz"),
    ("ninety", "nˈInti", "nˈInti"),
    ("PayPal", "pˈApˌæl", "pˈApal"),
    ("resume", "ɹəzˈum n=ɹˈɛzəmˌA", "ɹɪzjˈuːm n=ɹˈɛzjʊmA"),
    ("resumes", "ɹəzˈumz n=ɹˈɛzəmˌAz", "ɹɪzjˈuːmz n=ɹˈɛzjʊmAz"),
    ("Siobhan", "ʃəvˈɔn", "ʃɪvˈɔːn"),
    ("Z", "zˈi", "zˈɛd"),
];

/// Which of a word's readings is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    Noun,
    Verb,
    Adjective,
    Past,
    /// A small word before a pause.
    Final,
    Determiner,
}

pub struct Entry {
    pub word: String,
    /// The usual one, then any others as in " v=lˈɪv".
    readings: String,
}

impl Entry {
    pub fn usual(&self) -> &str {
        self.readings.split(' ').next().unwrap_or_default()
    }

    /// An empty reading means that the word is spelled out.
    pub fn tagged(&self, tag: Tag) -> Option<&str> {
        let prefix = match tag {
            Tag::Noun => "n=",
            Tag::Verb => "v=",
            Tag::Adjective => "a=",
            Tag::Past => "p=",
            Tag::Final => "f=",
            Tag::Determiner => "d=",
        };
        self.readings.split(' ').find_map(|reading| reading.strip_prefix(prefix))
    }

    pub fn has_several_readings(&self) -> bool {
        self.readings.contains(' ')
    }
}

struct Lexicon {
    /// Each block after its first word in lower case.
    blocks: Vec<(&'static str, &'static [u8])>,
}

impl Lexicon {
    fn new(stored: &'static [u8]) -> Self {
        let parse = || {
            let (index, rest) = stored.split_at(stored.iter().position(|&byte| byte == 0)?);
            let mut rest = &rest[1..];
            let block = |line: &'static str| {
                let (first, length) = line.split_once(' ')?;
                Some((first, rest.split_off(..length.parse().ok()?)?))
            };
            str::from_utf8(index).ok()?.lines().map(block).collect::<Option<Vec<_>>>()
        };
        Self { blocks: parse().expect("the lexicons are built in") }
    }

    fn of(accent: Accent) -> &'static Self {
        match accent {
            Accent::American => &AMERICAN,
            Accent::British => &BRITISH,
        }
    }
}

fn entries_in(block: &[u8], is_wanted: impl Fn(&str) -> bool) -> Vec<Entry> {
    let text = decompress_to_vec(block).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let text = text.expect("the lexicons are built in");
    let mut lines = text.split('\n');
    let words = lines.next().unwrap_or_default().split(' ');
    let wanted = words.zip(lines).filter(|(word, _)| is_wanted(word));
    wanted.map(|(word, readings)| Entry { word: word.to_owned(), readings: readings.to_owned() }).collect()
}

/// The entries with these letters in any case. Amendments come first.
pub fn look_up(accent: Accent, word: &str) -> Vec<Entry> {
    let amendments = AMENDMENTS.iter().filter(|(amended, ..)| amended.eq_ignore_ascii_case(word));
    let mut entries: Vec<Entry> = amendments
        .map(|&(word, american, british)| Entry {
            word: word.to_owned(),
            readings: if accent == Accent::American { american } else { british }.to_owned(),
        })
        .collect();
    let (blocks, lower) = (&Lexicon::of(accent).blocks, word.to_ascii_lowercase());
    if let Some((_, block)) = blocks[..blocks.partition_point(|(first, _)| *first <= lower.as_str())].last() {
        entries.extend(entries_in(block, |stored| stored.eq_ignore_ascii_case(word)));
    }
    entries
}

#[cfg(test)]
pub fn entries(accent: Accent, is_wanted: impl Fn(&str) -> bool) -> Vec<Entry> {
    Lexicon::of(accent).blocks.iter().flat_map(|(_, block)| entries_in(block, &is_wanted)).collect()
}
