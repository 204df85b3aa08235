//! What the words around a candidate say that it is. They may lie in an earlier phrase or sentence.
//!
//! The lists are English, with the commonest words of some other languages.

use super::{CURRENCY_SIGNS, Candidate, GAP, PAUSE, is_digits};
use crate::abbreviations::bare;
use crate::english::is_unit;
use crate::language::{Language, Role, is_listed};

/// How sure it is that a code is meant, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cue {
    Absent,
    /// The sentence is about telephoning.
    Phone,
    /// "Order 4821", "the code for the door is 4821".
    Likely,
    /// "Your PIN is 4821".
    Certain,
}

const CODE_NAMES: &str = "pin code password otp cvv cvc zip id ref reference confirmation tracking serial \
    extension ext iban ssn routing mrn sku isbn vin imei digits locator combination pins codes \
    numéro código codigo codice kode kod код пин пароль plz postleitzahl passwort kennwort clave contraseña senha";
/// These may also introduce a count.
const NUMBER_WORDS: &str = "number numbers nummer número numero номер nr";
/// Things that have a number, which follows at once or after "number".
const NUMBERED: &str = "order account acct ticket booking invoice case claim policy reservation card parcel \
    package shipment prescription rx member membership customer patient flight room suite apartment unit box \
    locker voucher coupon receipt transaction plate license licence passport item part job visa \
    mastercard amex security bestellung rechnung konto commande facture pedido factura cuenta";
const PHONE_WORDS: &str = "phone telephone tel mobile cell fax landline hotline line call calling dial ring text \
    reach contact whatsapp telefon téléphone teléfono telefono телефон";
const AMOUNT_WORDS: &str = "balance total subtotal price cost costs fee charge amount limit sum deposit refund \
    payment rent salary bill discount value worth score count quantity population mileage weight length \
    average maximum minimum capacity saldo solde preis prix precio betrag montant importe";
const TIME_WORDS: &str = "year date time";
const COPULAS: &str = "is are was be it's that's reads remains ist lautet est es è é er är jest это";
/// What else may stand between a code and its name.
const LINKS: &str = "it that this here now still again actually simply just will should would has been not to as \
    i repeat use try";
const UNITS: &str = "dollars dollar euros euro pounds cents pence rupees yen pesos usd eur gbp cad aud inr chf \
    jpy points credits miles kilometers kilometres meters metres feet square grams calories steps units items \
    pieces copies words characters digits lines pages people times seconds minutes hours days weeks months \
    years percent per million billion am pm";
const CJK_NAMES: [&str; 12] =
    ["验证码", "驗證碼", "密码", "密碼", "号码", "號碼", "单号", "邮编", "コード", "番号", "번호", "코드"];

/// These follow a code that is named afterwards, within so many words.
pub const BEFORE_NAME: &str = "is as ist est es";
pub const NAME_WORDS: usize = 5;
/// Up to so many digits, "your order is 1250" may state a price.
const LONGEST_PRICE: usize = 5;
/// How far back a name may be.
const MAX_WORDS_BACK: usize = 20;

pub(super) struct Word {
    /// In lower case, without punctuation.
    text: String,
    /// The character that ends it as it was written.
    last: char,
    is_code: bool,
}

impl Word {
    fn is(&self, list: &str) -> bool {
        is_listed(list, &self.text)
    }

    fn names_code(&self) -> bool {
        names_code(&self.text)
    }

    fn ends_sentence(&self) -> bool {
        ".!?".contains(self.last) && !self.is("no nr ext ref tel acct dr mr mrs ms st")
    }
}

fn names_code(word: &str) -> bool {
    // Compounds, such as "passcode" and "Kundennummer", but not "decode".
    let is_compound = word.len() > "decode".len() && (word.ends_with("code") || word.ends_with("nummer"));
    is_compound || is_listed(CODE_NAMES, word.rsplit('-').next().unwrap_or(word))
}

/// The last words of `text`, the nearest first.
pub(super) fn words_back(text: &str) -> Vec<Word> {
    let word = |written: &str| Word {
        text: bare(written).replace([GAP, PAUSE], "").to_lowercase(),
        last: written.chars().next_back().unwrap_or(' '),
        is_code: written.contains(GAP) && written.contains(char::is_numeric),
    };
    text.split_whitespace()
        .rev()
        .map(word)
        .filter(|word| !word.text.is_empty())
        .take(MAX_WORDS_BACK)
        .collect()
}

/// As many of `words` as are in the sentence of the first.
fn sentence(words: &[Word]) -> &[Word] {
    let length = 1 + words.iter().skip(1).take_while(|word| !word.ends_sentence()).count();
    &words[..length.min(words.len())]
}

/// How many of `words` only join a code to its name. Earlier codes do: "4096 or 4069".
fn links(words: &[Word]) -> usize {
    let is_link = |&(index, word): &(usize, &Word)| {
        let joins_codes = word.is("and or then") && words.get(index + 1).is_some_and(|word| word.is_code);
        word.is(COPULAS) || word.is(LINKS) || word.is_code || joins_codes
    };
    words.iter().enumerate().take_while(is_link).count()
}

pub(super) fn cue(candidate: &Candidate) -> Cue {
    let Candidate { before, words, text, after, .. } = *candidate;
    let particles = |c: char| c.is_whitespace() || ":：是为為はが는은".contains(c);
    let was_read_back = text.len() > 3 && words.iter().any(|word| word.is_code && word.text == text);
    if was_read_back || CJK_NAMES.iter().any(|name| before.trim_end_matches(particles).ends_with(name)) {
        return Cue::Certain;
    }
    let is_about_phones = sentence(words).iter().any(|word| word.is(PHONE_WORDS));
    let least = match () {
        () if is_named_after(after) || before.ends_with('#') => Cue::Likely,
        () if is_about_phones && !is_plural(after) && !follows_amount_word(before) => Cue::Phone,
        () => Cue::Absent,
    };
    named_before(words, candidate).max(least)
}

fn named_before(words: &[Word], candidate: &Candidate) -> Cue {
    let (links, rest) = words.split_at(links(words));
    let rest = sentence(rest);
    let [head, earlier @ ..] = rest else { return Cue::Absent };
    let previous_is = |list| earlier.first().is_some_and(|word| word.is(list));
    let is_adjacent = links.iter().all(|word| word.is_code || word.is("and or")) && !head.ends_sentence();
    let is_stated = head.last == ':' || links.iter().any(|word| word.is(COPULAS));
    // "The fee for a new PIN is 150".
    let is_quantity = |word: &Word| word.is(AMOUNT_WORDS) || word.is(TIME_WORDS);
    let is_amount = is_stated && rest.windows(2).any(|pair| pair[0].is("for of on") && is_quantity(&pair[1]));
    let is_verb = head.is("call calling dial dialing dialling ring text enter type press");
    if is_amount || (is_verb || !is_adjacent) && is_plural(candidate.after) {
        return Cue::Absent;
    }
    let is_qualified = [NUMBERED, PHONE_WORDS, CODE_NAMES, "my our"].into_iter().any(previous_is);
    if head.names_code() || head.is(NUMBER_WORDS) && is_qualified || head.is("four") && previous_is("last") {
        let is_other_sentence = head.ends_sentence() || links.iter().any(Word::ends_sentence);
        return match () {
            () if !is_other_sentence => Cue::Certain,
            () if links.is_empty() && is_year(candidate.text) => Cue::Absent,
            () => Cue::Likely,
        };
    }
    if is_adjacent {
        let is_noun =
            head.is(NUMBERED) && !previous_is("to can could will please i we you i'll we'll you'll");
        return match () {
            () if is_verb && head.is("enter type press") => Cue::Likely,
            () if is_verb && is_digits(candidate.text) => Cue::Certain,
            () if is_noun || head.is(NUMBER_WORDS) || head.is("no") && head.last == '.' => Cue::Likely,
            () if head.last == ':' => named_earlier(rest, true),
            () => last_digits(rest, candidate.text),
        };
    }
    let is_short_code = links.iter().any(|word| word.is("to")) && previous_is("text");
    if is_short_code || is_stated && head.is(NUMBERED) && candidate.text.len() > LONGEST_PRICE {
        return Cue::Likely;
    }
    let is_changed =
        links.iter().any(|word| word.is("to")) && rest.iter().any(|word| word.is("set reset changed"));
    let has_pronoun = links.iter().any(|word| word.is("it it's that's use try"));
    let has_pronoun = has_pronoun && !is_year(candidate.text);
    if is_stated || is_changed || has_pronoun { named_earlier(rest, has_pronoun) } else { Cue::Absent }
}

/// "The code for the side door is". Only a pronoun reaches past the start of its clause.
fn named_earlier(words: &[Word], has_pronoun: bool) -> Cue {
    for (index, word) in words.iter().enumerate() {
        if word.is(AMOUNT_WORDS) || word.is(TIME_WORDS) || !has_pronoun && word.is("and but so because") {
            break;
        }
        if word.is(NUMBER_WORDS) {
            let next_is = |list| index > 0 && words[index - 1].is(list);
            let previous_is = |list| words.get(index + 1).is_some_and(|word| word.is(list));
            let is_count = next_is("of") || next_is("de di") && !previous_is("su tu mi seu suo tuo");
            return if is_count || previous_is(AMOUNT_WORDS) { Cue::Absent } else { Cue::Likely };
        }
        if word.names_code() {
            let is_subject = !has_pronoun && index > 0 && words[index - 1].is("for on to of from");
            return if is_subject { Cue::Certain } else { Cue::Likely };
        }
    }
    Cue::Absent
}

/// "The card ending in 2026", but not "your lease ends in 2026".
fn last_digits(words: &[Word], text: &str) -> Cue {
    let skipped = usize::from(words.first().is_some_and(|word| word.is("in with")));
    let [verb, owners @ ..] = &words[skipped..] else { return Cue::Absent };
    let has_digits =
        |word: &Word| word.names_code() || word.is("number card account phone visa mastercard amex");
    match () {
        () if !verb.is("ending ends end starting starts beginning begins") => Cue::Absent,
        () if owners.iter().find(|word| !word.is("that which")).is_some_and(has_digits) => Cue::Certain,
        () if is_year(text) => Cue::Absent,
        () => Cue::Likely,
    }
}

/// "4821 is your code", "use 4821 as the PIN".
fn is_named_after(after: &str) -> bool {
    let clause = after.split(['.', ',', '!', '?', ';', '\n']).next().unwrap_or("").to_lowercase();
    let words: Vec<&str> = clause.split_whitespace().take(1 + NAME_WORDS).collect();
    let [link, determiner, name @ ..] = &words[..] else { return false };
    let mut name = name.iter().take_while(|word| Language::English.role(word) == Role::Content);
    is_listed(BEFORE_NAME, link)
        && is_listed("your the ihr dein votre tu su", determiner)
        && name.any(|word| names_code(word) || *determiner != "the" && is_listed(NUMBER_WORDS, word))
}

/// Whether the last words ask for letters: "it is spelled".
pub(super) fn asks_for_spelling(words: &[Word]) -> bool {
    words
        .get(links(words))
        .is_some_and(|word| word.is("spelled spelt spell spelling") && !word.ends_sentence())
}

/// Whether a word in capitals belongs to the sentence, as "ID" and "NOT" do before a code.
pub(super) fn is_known(word: &str) -> bool {
    [CODE_NAMES, NUMBER_WORDS, NUMBERED, COPULAS, LINKS, UNITS].iter().any(|list| is_listed(list, word))
        || Language::English.role(word) != Role::Content
}

pub(super) fn is_year(text: &str) -> bool {
    text.len() == 4 && matches!(text.parse(), Ok(1900..=2099))
}

fn next_word(after: &str) -> &str {
    after.strip_prefix(' ').and_then(|rest| rest.split(|c: char| !c.is_alphanumeric()).next()).unwrap_or("")
}

/// Whether `after` opens with a unit or a currency, which makes an amount of any number.
pub fn has_unit(after: &str) -> bool {
    let word = next_word(after);
    after.trim_start_matches(' ').starts_with(CURRENCY_SIGNS) && !after.contains(char::is_numeric)
        || after.starts_with(['円', '元', '원', '年', '人', '秒'])
        || is_listed(UNITS, word)
        || is_unit(word)
}

fn is_plural(after: &str) -> bool {
    let word = next_word(after);
    word.starts_with(char::is_lowercase)
        && word.ends_with('s')
        && !is_listed("yes thanks plus always works expires", word)
        && Language::English.role(word) == Role::Content
}

/// Whether `after` opens with what a number before it would count.
pub fn counts_something(after: &str) -> bool {
    let word = next_word(after);
    let is_symbol = word.starts_with(char::is_lowercase) && !word.contains(['a', 'e', 'i', 'o', 'u', 'y']);
    has_unit(after) || is_plural(after) || is_symbol
}

/// Whether `before` ends as "your balance is" or "a total of" does.
pub fn follows_amount_word(before: &str) -> bool {
    let words = words_back(before);
    let name = words.iter().find(|word| !word.is(COPULAS) && !word.is("of now comes to about"));
    name.is_some_and(|word| word.is(AMOUNT_WORDS) && !word.ends_sentence())
}
