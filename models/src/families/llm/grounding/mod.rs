//! Grounding: holds a small model's tool calls to what the conversation supports.
//!
//! Under a grammar, a small model fills in nearly every property, whether or not anyone gave it. So each finished
//! call is reviewed value by value. A value stands if it was said, or if the model was sure of it and the user's
//! words leave room for it to be implied. Any other is left out, and a call that then lacks a required value is
//! not made. docs/agents.md lists the rules.

mod choices;
mod evidence;
pub mod intent;
mod mentions;
mod shape;
#[cfg(test)]
mod tests;
mod words;

use antiphon_actors::thinker::Tool;
use serde_json::{Map, Value};

use self::choices::Choices;
pub use self::evidence::Evidence;
use self::evidence::{Source, is_small_talk};
use self::mentions::{Likeness, Mention};
use self::shape::Shape;
use self::words::{has_phrase, words};

/// How probable the model must have found a value that nobody said. A required choice has only to be likelier than
/// the others together. Models are often nine tenths sure of an optional one that they have made up.
const SURE_OF_CHOICE: f32 = 0.5;
const SURE: f32 = 0.96;
const SURE_OF_OPTIONAL: f32 = 0.995;
/// Properties that the model is meant to put in its own words.
const PROSE_PROPERTIES: &str = "reason description summary note notes message query question issue problem details \
                                comment comments text body subject title content topic request";
/// Properties that hold what the user turns down.
const EXCLUDING_PROPERTIES: &str = "remove removed exclude excluded without no omit avoid skip";

#[derive(Debug, PartialEq)]
pub struct Review {
    /// With what was unsupported corrected or left out. A required value is kept, so that they still fit the schema.
    pub arguments: Value,
    /// The required properties that nothing supports, as a person would name them.
    pub missing: Vec<String>,
}

/// `probabilities` has one for each scalar in `arguments`, in order.
pub fn review(
    evidence: &Evidence,
    tools: &[Tool],
    tool: &Tool,
    arguments: &Value,
    probabilities: &[f32],
) -> Review {
    let schema = tool.parameters.parse().unwrap_or_default();
    let shape = Shape::of(&schema);
    let choices = Choices::new(evidence, tool, shape);
    let mut reviewer = Reviewer { evidence, tools, choices, probabilities: probabilities.iter() };
    let place = Place { name: "", shape, is_required: true, is_in_list: false };
    let (arguments, missing) = reviewer.value(arguments, place);
    Review { arguments, missing }
}

/// The tool to call first, if `tool`'s schema says that the `missing` value comes from one that has not given it.
pub fn lookup_for<'a>(
    evidence: &Evidence,
    tools: &'a [Tool],
    tool: &Tool,
    missing: &str,
) -> Option<&'a Tool> {
    let schema = tool.parameters.parse().unwrap_or_default();
    let shape = Shape::of(&schema);
    let property = shape.property_names().find(|name| in_words(name) == missing)?;
    let is_given = evidence.from(Source::ToolResult).any(|result| has_phrase(&result.words, property));
    source_of(tools, shape.property(property)).filter(|source| !is_given && intent::action(source).is_none())
}

/// The tool that a property's description names, as in "From find_customer".
fn source_of<'a>(tools: &'a [Tool], shape: Shape) -> Option<&'a Tool> {
    tools.iter().find(|tool| words(&tool.name).len() > 1 && shape.description.contains(&tool.name))
}

fn in_words(name: &str) -> String {
    words(name).into_iter().map(|word| word.text).collect::<Vec<_>>().join(" ")
}

/// Whether it requires a value that can be looked for in the conversation.
fn requires_facts(shape: Shape) -> bool {
    let is_prose = |name| {
        words(name).iter().any(|word| word.is_in(PROSE_PROPERTIES))
            && shape.property(name).choices().is_empty()
    };
    shape.property_names().any(|name| shape.requires(name) && !is_prose(name))
}

/// Whether a call only repeats one that the conversation has had, which the user has not asked for again.
pub fn is_repeat(evidence: &Evidence, name: &str, arguments: &Value) -> bool {
    let is_same = |(earlier, given): &(String, String)| {
        earlier == name && given.parse::<Value>().is_ok_and(|given| given == *arguments)
    };
    let Some(values) = arguments.as_object().filter(|values| !values.is_empty()) else { return false };
    let Some(call) = evidence.calls.iter().rposition(is_same) else { return false };
    let cues = words(&format!(
        "again another same repeat retry {name} {}",
        Value::from_iter(values.values().cloned())
    ));
    let since = evidence.from(Source::User).next_back().filter(|passage| passage.calls_before > call);
    !since.is_some_and(|passage| passage.words.iter().any(|word| cues.iter().any(|cue| cue.is(word))))
}

/// Where a value stands in the arguments.
#[derive(Clone, Copy)]
struct Place<'a> {
    /// Of the nearest property.
    name: &'a str,
    shape: Shape<'a>,
    is_required: bool,
    /// There the user may well have named several values of one enum.
    is_in_list: bool,
}

impl Place<'_> {
    fn is_named(self, list: &str) -> bool {
        words(self.name).iter().any(|word| word.is_in(list))
    }
}

struct Reviewer<'a> {
    evidence: &'a Evidence,
    tools: &'a [Tool],
    choices: Choices<'a>,
    probabilities: std::slice::Iter<'a, f32>,
}

impl Reviewer<'_> {
    /// The value as it should be, and what it lacks support for.
    fn value(&mut self, value: &Value, place: Place) -> (Value, Vec<String>) {
        let supported = match value {
            Value::Object(fields) => return self.object(fields, place),
            Value::Array(items) => self.list(items, place),
            scalar => {
                let probability = self.probabilities.next().copied().unwrap_or(1.0);
                self.scalar(scalar, probability, place)
            }
        };
        supported.map_or_else(|| (value.clone(), vec![in_words(place.name)]), |value| (value, Vec::new()))
    }

    fn object(&mut self, fields: &Map<String, Value>, outer: Place) -> (Value, Vec<String>) {
        let (mut reviewed, mut missing) = (Map::new(), Vec::new());
        let place = |name| {
            let shape = outer.shape.property(name);
            Place { name, shape, is_required: outer.shape.requires(name) && !shape.is_nullable, ..outer }
        };
        for (name, value) in fields {
            let place = place(name);
            let value = match self.value(value, place) {
                (value, lacking) if lacking.is_empty() => value,
                _ if !outer.shape.requires(name) => continue,
                _ if place.shape.is_nullable => Value::Null,
                (value, lacking) => place.shape.default.cloned().unwrap_or_else(|| {
                    missing.extend(lacking);
                    value
                }),
            };
            reviewed.insert(name.clone(), value);
        }
        // The grammar has properties in the schema's order, which is why a model skips some that it meant to give.
        let mut ordered = Map::new();
        let is_one_thing = !outer.is_in_list && !self.choices.is_for_several(outer.shape);
        for name in outer.shape.property_names() {
            let given = reviewed.shift_remove(name);
            let overlooked = || is_one_thing.then(|| self.overlooked(place(name)))?;
            let value = given.clone().filter(|value| !value.is_null()).or_else(overlooked).or(given);
            ordered.extend(value.map(|value| (name.to_owned(), value)));
        }
        ordered.extend(reviewed);
        if ordered.is_empty() && !outer.is_required {
            missing.push(in_words(outer.name));
        }
        (ordered.into(), missing)
    }

    /// What the user plainly asked for, in a property that the model left out.
    fn overlooked(&self, place: Place) -> Option<Value> {
        let [one, several] =
            [place.shape, place.shape.item()].map(|shape| self.choices.plainly_wanted(&shape.choices()));
        match one[..] {
            _ if place.is_named(EXCLUDING_PROPERTIES) => None,
            [value] => Some(value.into()),
            _ => (!several.is_empty()).then(|| several.into()),
        }
    }

    fn list(&mut self, items: &[Value], outer: Place) -> Option<Value> {
        let place = Place { shape: outer.shape.item(), is_in_list: true, ..outer };
        let reviewed = items.iter().map(|item| self.value(item, place));
        let mut kept: Vec<_> =
            reviewed.filter(|(_, lacking)| lacking.is_empty()).map(|(item, _)| item).collect();
        if !outer.is_in_list
            && let Some(Value::Array(wanted)) = self.overlooked(outer)
        {
            let overlooked: Vec<_> = wanted.into_iter().filter(|value| !kept.contains(value)).collect();
            kept.extend(overlooked);
        }
        (!kept.is_empty() || items.is_empty() && outer.is_required).then(|| kept.into())
    }

    /// The value, or the one that was meant, if the conversation supports either.
    fn scalar(&self, value: &Value, probability: f32, place: Place) -> Option<Value> {
        let (evidence, choices) = (self.evidence, place.shape.choices());
        let bar = match (place.is_required, choices.is_empty()) {
            (true, false) => SURE_OF_CHOICE,
            (true, true) => SURE,
            (false, _) => SURE_OF_OPTIONAL,
        };
        let is_implied = probability >= bar && self.choices.has_unexplained_word();
        let is_supported = match value {
            Value::String(text) if !choices.is_empty() => {
                return self.choice(text, &choices, is_implied, place);
            }
            Value::String(text) => return self.text(text.trim(), is_implied, place),
            Value::Number(number) => {
                let number = number.as_f64().unwrap_or_default();
                // "A ticket" is one ticket.
                evidence.has_number(place.name, number) || place.is_required && (is_implied || number == 1.0)
            }
            // A model is sure of most flags, so only the user's own word for one counts.
            Value::Bool(_) if !place.is_required => evidence.speaks_of(place.name),
            _ => place.is_required,
        };
        is_supported.then(|| value.clone())
    }

    fn choice(&self, value: &str, choices: &[&str], is_implied: bool, place: Place) -> Option<Value> {
        let latest = self.choices.latest(value);
        let any_mention_counts = self.choices.is_shared(value) || place.is_named(EXCLUDING_PROPERTIES);
        let is_asked_for = latest.is_some_and(|(mention, is_fresh)| {
            let is_one_of_several = place.is_in_list || self.choices.is_addition() && place.is_required;
            is_fresh && (any_mention_counts || is_one_of_several && !mention.is_negated)
        });
        if is_asked_for || choices.len() == 1 && place.is_required {
            return Some(value.into());
        }
        if let Some((age, wanted)) = self.choices.wanted(choices) {
            let whole: Vec<_> = wanted.iter().filter(|mention| mention.likeness == Likeness::Whole).collect();
            let is_wanted = wanted
                .iter()
                .any(|it| it.value == value && (whole.is_empty() || it.likeness == Likeness::Whole));
            // One word of a value stands for it if no other value has that word.
            let is_abridged = |it: &Mention| {
                words(it.value).iter().any(|word| word.number().is_none() && self.choices.says(word))
            };
            let abridged = match &wanted[..] {
                [only] if age == 0 && is_abridged(only) => Some(only),
                _ => None,
            };
            match whole.last().copied().or(abridged) {
                _ if is_wanted => return Some(value.into()),
                // Later words may have implied another value.
                Some(_) if age > 0 && is_implied => return Some(value.into()),
                Some(mention) if !place.is_in_list && !any_mention_counts => {
                    return Some(mention.value.into());
                }
                _ => {}
            }
        }
        let is_refused = latest.is_some_and(|(mention, is_fresh)| is_fresh || mention.is_negated);
        // What was said before the last call belonged to that call, unless this one cannot do without it.
        let is_carried_over = place.is_required
            && (latest.is_some() || self.choices.is_offered(Source::ToolResult, value, choices));
        let is_offered = self.choices.is_offered(Source::Assistant, value, choices)
            && (place.is_required || latest.is_none());
        (!is_refused && (is_carried_over || is_offered || is_implied)).then(|| value.into())
    }

    fn text(&self, value: &str, is_implied: bool, place: Place) -> Option<Value> {
        let evidence = self.evidence;
        let is_code = !value.contains(' ')
            && value.contains(|c: char| c.is_ascii_digit() || c == '@' || c == '_')
            || !value.contains(char::is_alphabetic);
        if is_code
            && source_of(self.tools, place.shape).is_some()
            && !evidence.was_given_as(place.name, value)
        {
            return None;
        }
        if let Some(whole) = evidence.completed(value) {
            return Some(whole.into());
        }
        let is_supported = if place.is_named(PROSE_PROPERTIES) && place.is_required {
            !evidence.from(Source::User).all(|passage| is_small_talk(&passage.words))
        } else if is_code {
            // However sure the model is, it cannot work out an id or a phone number.
            evidence.has_verbatim(place.name, value) || evidence.has_time_for(value)
        } else {
            evidence.has_most_of(place.name, value)
                || evidence.has_time_for(value)
                || is_implied && place.is_required
        };
        if is_supported { Some(value.into()) } else { evidence.dictated_like(value).map(Value::from) }
    }
}
