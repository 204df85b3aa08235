//! What the user's words say about whether a tool is wanted at all.

use antiphon_actors::thinker::Tool;

use super::choices::{Choices, OPENING_WORDS};
use super::evidence::{Evidence, FUNCTION_WORDS, Source, is_small_talk};
use super::shape::Shape;
use super::words::{Word, has_phrase, sentences, touches_on, words};

const QUESTION_OPENERS: &str =
    "what whats when whens where wheres which who whos why how hows is are do does";
/// What may come before the first word of a question.
const DISCOURSE_MARKERS: &str = "hi hello hey so and but um uh okay ok well oh sorry also yes yeah no thanks";
const GREETINGS: &str =
    "hi hello hey good morning afternoon evening there how are you is anyone anybody um uh";
const AFFIRMATIONS: &str = "yes yeah yep sure okay ok correct right";
/// A tool whose name starts with one of these changes something. Any other may only look something up.
pub const ACTIONS: &str = "add block book buy cancel change close create delete dispatch make open order pay place \
                       register remove report request reserve return schedule send set start submit transfer update";
/// With one of these, the first word is a noun, as in `order_status`.
const LOOKUPS: &str = "check cost details history hours info list lookup policy price search status tracking";

/// Whether the last message only asks for information, as "Are you open on Sunday?" does.
fn is_inquiry(evidence: &Evidence) -> bool {
    let is_question = |sentence: &[Word]| {
        let words = sentence.iter().skip_while(|word| word.is_in(DISCOURSE_MARKERS));
        let opening: Vec<_> = words.take(4).collect();
        // "How about Friday?", "Is it possible to…" and "Do it" are requests.
        let is_order =
            matches!(opening[..], [first, next, ..] if first.is_in("do") && !next.is_in("you i we they"));
        opening.first().is_some_and(|first| first.is_in(QUESTION_OPENERS))
            && !is_order
            && !opening.iter().any(|word| word.is_in("about possible mind think"))
    };
    let (questions, others): (Vec<_>, Vec<_>) =
        sentences(evidence.last(Source::User)).partition(|sentence| is_question(sentence));
    !questions.is_empty() && others.into_iter().all(is_small_talk)
}

/// The verb of a tool that changes something.
pub fn action(tool: &Tool) -> Option<Word> {
    let name = words(&tool.name);
    let is_lookup = name.iter().any(|word| word.is_in(LOOKUPS));
    name.into_iter().next().filter(|verb| verb.is_in(ACTIONS) && !is_lookup)
}

/// Whether a call would do something that the user has only asked about.
pub fn only_asks_about(evidence: &Evidence, tool: &Tool) -> bool {
    let said = evidence.last(Source::User);
    // "How do I cancel it?" does want the tool.
    let asks_how_to = |verb: &Word| said.windows(2).any(|pair| pair[0].is_in("i we to") && pair[1].is(verb));
    is_inquiry(evidence) && action(tool).is_some_and(|verb| !asks_how_to(&verb))
}

/// The words that tell of the tool itself, and so imply none of its values.
pub fn topic(tool: &Tool, parameters: Shape) -> Vec<Word> {
    let names = parameters.property_names().collect::<Vec<_>>().join(" ");
    let mut topic = words(&format!("{} {} {names}", tool.name, tool.description));
    topic.retain(|word| !word.is_in(FUNCTION_WORDS));
    topic
}

/// Whether the user speaks of the tool or its values, or did so earlier and is now adding to that.
pub fn is_on_topic(evidence: &Evidence, tool: &Tool) -> bool {
    speaks_of(evidence, tool, Shape::of(&tool.parameters.parse().unwrap_or_default()))
}

fn speaks_of(evidence: &Evidence, tool: &Tool, parameters: Shape) -> bool {
    let is_addition = !is_inquiry(evidence) && !is_small_talk(evidence.last(Source::User));
    Choices::new(evidence, tool, parameters).is_spoken_of(if is_addition { usize::MAX } else { 1 })
}

/// The sentences of the instructions that name the tool.
fn rules<'a>(evidence: &'a Evidence, tool: &'a Tool) -> impl Iterator<Item = &'a [Word]> {
    evidence
        .from(Source::Instructions)
        .map(|passage| &passage.words[..])
        .filter(|words| has_phrase(words, &tool.name))
}

/// Whether the last message has a word of the tool's own, or of what the instructions say about it.
fn is_called_for(evidence: &Evidence, tool: &Tool) -> bool {
    let own = words(&format!("{} {}", tool.name, tool.description));
    let is_telling =
        |word: &&Word| !word.is_in(FUNCTION_WORDS) && !word.is_in(OPENING_WORDS) && word.number().is_none();
    let mut said = evidence.last(Source::User).iter().filter(is_telling);
    said.any(|word| own.iter().chain(rules(evidence, tool).flatten()).any(|other| other.is(word)))
}

/// Whether the assistant's last sentence asks something about the tool, as "Which city?" does.
fn is_asked_about(evidence: &Evidence, topic: &[Word]) -> bool {
    evidence.from(Source::Assistant).next_back().is_some_and(|passage| {
        let last = sentences(&passage.words).next_back().unwrap_or_default();
        (passage.ends_in_question || last.iter().any(|word| word.is_in("please need")))
            && touches_on(last, topic)
    })
}

/// Whether there is cause for a call that the model did not begin. Free text is none by itself, since nearly any
/// talk has a word that could fill it: "I live in Leeds" does not ask for the weather there.
pub fn is_founded(evidence: &Evidence, tool: &Tool) -> bool {
    let schema = tool.parameters.parse().unwrap_or_default();
    let shape = Shape::of(&schema);
    let is_choice = |name| shape.requires(name) && !shape.property(name).all_choices().is_empty();
    is_called_for(evidence, tool)
        || super::requires_facts(shape)
            && (shape.property_names().any(is_choice)
                || speaks_of(evidence, tool, shape)
                || is_asked_about(evidence, &topic(tool, shape)))
}

/// Whether the user has done no more than say hello, and the instructions give no cue for the tool.
pub fn is_premature(evidence: &Evidence, tool: &Tool) -> bool {
    let mut said = evidence.from(Source::User).flat_map(|passage| &passage.words);
    said.all(|word| word.is_in(GREETINGS))
        && (super::requires_facts(Shape::of(&tool.parameters.parse().unwrap_or_default()))
            || rules(evidence, tool).next().is_none())
}

/// Whether the last message gives what a tool requires, so that a call is worth trying on a model that would
/// rather talk. With `is_lenient`, so does any statement, and a question that a tool might answer.
pub fn suggests_call(evidence: &Evidence, tools: &[Tool], is_lenient: bool) -> bool {
    let names_required_value = |tool: &Tool| {
        let schema = tool.parameters.parse().unwrap_or_default();
        let shape = Shape::of(&schema);
        let choices = Choices::new(evidence, tool, shape);
        let mut required = shape.property_names().filter(|name| shape.requires(name));
        !only_asks_about(evidence, tool)
            && required.any(|name| !choices.plainly_wanted(&shape.property(name).choices()).is_empty())
    };
    let is_wanted_lookup = |tool: &Tool| action(tool).is_none() && is_called_for(evidence, tool);
    let said = evidence.last(Source::User);
    let is_answer =
        !is_inquiry(evidence) && (!is_small_talk(said) || said.iter().any(|word| word.is_in(AFFIRMATIONS)));
    evidence.passages.last().is_some_and(|last| last.source == Source::User)
        && (is_lenient && (is_answer || tools.iter().any(is_wanted_lookup))
            || tools.iter().any(names_required_value))
}
