//! The words that a session's caller is likely to say: the values of its tools' enums, and the names in its
//! instructions.

use std::collections::HashSet;

use serde_json::Value;

/// About 130 tokens of English. Each token of it lengthens every transcription.
const MAX_BYTES: usize = 480;
/// Anything longer is an id or a description, which nobody says.
const MAX_TERM_BYTES: usize = 40;
const SEPARATOR: &str = ", ";
/// Their full stops end no sentence.
const TITLES: [&str; 6] = ["Dr.", "Mr.", "Mrs.", "Ms.", "Prof.", "St."];

/// The values of each enum in these schemas, as they are said. Those that could never fit are left out.
pub fn spoken_enums(schemas: &[Value]) -> Vec<Vec<String>> {
    let mut lists = Vec::new();
    schemas.iter().for_each(|schema| collect_enums(schema, &mut lists));
    first_terms(&lists)
        .chunk_by(|a, b| a.0 == b.0)
        .map(|list| list.iter().map(|(_, term)| (*term).to_owned()).collect())
        .collect()
}

/// The terms as a list.
pub fn vocabulary(enums: &[Vec<String>], instructions: &str) -> String {
    let lists = [&[names(instructions)], enums].concat();
    first_terms(&lists).into_iter().map(|(_, term)| term).collect::<Vec<_>>().join(SEPARATOR)
}

/// Each term with the number of its list, in order. If they do not all fit, each list keeps its first ones.
fn first_terms(lists: &[Vec<String>]) -> Vec<(usize, &str)> {
    let mut seen = HashSet::new();
    let mut is_wanted = |term: &&String| {
        term.len() <= MAX_TERM_BYTES && term.contains(char::is_alphabetic) && seen.insert(term.to_lowercase())
    };
    let mut terms = Vec::new();
    for (list, values) in lists.iter().enumerate() {
        terms.extend(values.iter().filter(&mut is_wanted).enumerate().map(|(rank, term)| (rank, list, term)));
    }
    terms.sort();
    let mut bytes = 0;
    terms.retain(|(_, _, term)| {
        bytes += term.len() + SEPARATOR.len();
        bytes <= MAX_BYTES
    });
    terms.sort_by_key(|&(rank, list, _)| (list, rank));
    terms.into_iter().map(|(_, list, term)| (list, &**term)).collect()
}

/// It looks at any depth, so it needs to follow no reference.
fn collect_enums(schema: &Value, lists: &mut Vec<Vec<String>>) {
    match schema {
        Value::Array(items) => items.iter().for_each(|item| collect_enums(item, lists)),
        Value::Object(fields) => {
            for (key, value) in fields {
                match (key.as_str(), value) {
                    ("enum", Value::Array(values)) => {
                        lists.push(values.iter().filter_map(Value::as_str).map(as_spoken).collect());
                    }
                    ("const", Value::String(value)) => lists.push(vec![as_spoken(value)]),
                    _ => collect_enums(value, lists),
                }
            }
        }
        _ => {}
    }
}

/// `extra_large`, `EXTRA_LARGE` and `extraLarge` are all "extra large". `USD` and `iPhone` stay as they are.
fn as_spoken(value: &str) -> String {
    let is_shouted = value.len() > 4 && !value.contains(char::is_lowercase);
    let is_camel_case = value.chars().take(2).all(char::is_lowercase) && !value.contains(' ');
    let mut spoken = String::new();
    for letter in value.chars() {
        match letter {
            '_' => spoken.push(' '),
            _ if letter.is_uppercase() && (is_shouted || is_camel_case) => {
                spoken.extend(is_camel_case.then_some(' ').into_iter().chain(letter.to_lowercase()));
            }
            _ => spoken.push(letter),
        }
    }
    spoken.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Each run of capitalised words that do not open a sentence. Words all in capitals are mostly emphasis.
fn names(instructions: &str) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for line in instructions.lines().filter(|line| !line.starts_with('#')) {
        let (mut opens_sentence, mut is_in_name) = (true, false);
        for written in line.split_whitespace() {
            let is_title = TITLES.contains(&written);
            let word = if is_title { written } else { written.trim_matches(|c: char| !c.is_alphanumeric()) };
            let is_capitalised = word.contains(char::is_uppercase) && word.contains(char::is_lowercase);
            let is_pronoun = word.starts_with("I'") || word.starts_with("I’");
            let is_first = opens_sentence || written.starts_with(['"', '“']);
            let is_name = is_title || (is_capitalised && !is_pronoun && !is_first);
            match names.last_mut() {
                Some(name) if is_name && is_in_name && written.starts_with(word) => name.extend([" ", word]),
                _ if is_name => names.push(word.to_owned()),
                _ => {}
            }
            is_in_name = is_name && written.ends_with(word);
            let ends_sentence =
                written.trim_end_matches(['"', '”', ')', '*']).ends_with(['.', '!', '?', ':']);
            opens_sentence = (ends_sentence && !is_title) || (opens_sentence && word.is_empty());
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn enum_values_are_found_at_any_depth_and_written_as_they_are_said() {
        let schema = json!({
            "properties": {
                "trade": {"enum": ["pest_control", "AIR_CONDITIONING", "roofRepair", "HVAC", "iPhone", 3, "42", null]},
                "rooms": {"items": {"anyOf": [{"$ref": "#/$defs/room"}, {"const": "loft"}]}},
                "enum": {"type": "string", "description": "not a value"},
            },
            "$defs": {"room": {"enum": ["utility room", "Loft", "x".repeat(41)]}},
        });
        assert_eq!(
            vocabulary(&spoken_enums(&[schema]), ""),
            "pest control, air conditioning, roof repair, HVAC, iPhone, loft, utility room"
        );
    }

    #[test]
    fn names_are_told_from_words_that_open_a_sentence() {
        let cases = [
            ("You are a helpful voice assistant. Answer in one or two short sentences.", ""),
            ("You are Ines, of Harbour Vets in Tórshavn. NEVER guess.", "Ines, Harbour Vets, Tórshavn"),
            (
                "# Our Staff\n- Vets: Dr. Okonkwo (cats) and Siobhan.\n1. Say \"Hello, I'm here.\" Wait.",
                "Dr. Okonkwo, Siobhan",
            ),
        ];
        for (instructions, expected) in cases {
            assert_eq!(vocabulary(&[], instructions), expected);
        }
    }

    #[test]
    fn a_long_enum_does_not_crowd_out_the_others() {
        let towns: Vec<_> = (0..500).map(|number| format!("town {number}")).collect();
        let schemas = [json!({"enum": towns}), json!({"enum": ["single", "return"]})];
        let terms = vocabulary(&spoken_enums(&schemas), "You work for Arriva.");
        assert!(terms.len() <= MAX_BYTES, "{terms}");
        assert!(terms.starts_with("Arriva, town 0, town 1,") && terms.ends_with("single, return"), "{terms}");
    }
}
