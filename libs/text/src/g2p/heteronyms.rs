//! Chooses among the readings of one spelling.
//!
//! Most differ by part of speech. The commonest have rules of their own, because tense or meaning decides, or
//! because one reading is so much likelier that it needs no evidence.

use super::context::{BE, Context, DETERMINERS, MODALS, Part};
use super::lexicon::{Entry, Tag};
use crate::language::is_listed;

const HAVE: &str = "have has had having haven't hasn't hadn't i've you've we've they've";
const PAST: &str = "yesterday ago last earlier already once was were had said thought";
/// Without evidence, these are verbs after another word. The rest are nouns there.
const MOSTLY_VERBS: &str = "uses refuse refuses produce produces excuse resume resumes reject rejects conducts \
    converts permits combine combines";

pub fn reading<'a>(entry: &'a Entry, context: &Context) -> &'a str {
    let tags = if entry.has_several_readings() { tags(entry, context) } else { &[] };
    let tagged = tags.iter().find_map(|&tag| entry.tagged(tag));
    tagged.filter(|sounds| !sounds.is_empty()).unwrap_or(entry.usual())
}

/// The readings to try before the usual one.
fn tags(entry: &Entry, context: &Context) -> &'static [Tag] {
    let when = |is_so: bool, tags: &'static [Tag]| if is_so { tags } else { &[] };
    if entry.tagged(Tag::Final).is_some() {
        return when(context.is_last(), &[Tag::Final]);
    }
    let part = context.part_of_speech();
    let is_noun = part == Part::Nominal;
    match entry.word.as_str() {
        "that" => when(is_demonstrative(context), &[Tag::Determiner]),
        "read" | "reread" => when(is_past_read(context), &[Tag::Past]),
        "used" => when(is_habit(context), &[Tag::Past]),
        "wound" => when(!is_noun && is_winding(context), &[Tag::Past]),
        "wind" | "winds" => {
            when(part == Part::Verb && !context.follows("to") || is_winding(context), &[Tag::Verb])
        }
        "live" => when(is_verb_live(part, context), &[Tag::Verb]),
        "lives" => when(is_verb_lives(part, context), &[Tag::Verb]),
        "close" => when(is_closing(part, context), &[Tag::Verb]),
        "use" => when(is_noun_use(part, context), &[Tag::Noun]),
        "lead" => when(part != Part::Verb && is_metal(context), &[Tag::Noun]),
        "tear" | "tears" => when(is_ripping(&entry.word, part, context), &[Tag::Verb]),
        "bass" => when(!context.is_near(FISHING), &[Tag::Adjective]),
        "bow" | "bows" => when(part == Part::Verb || context.is_near("take took ship boat"), &[Tag::Verb]),
        "minute" => when(context.follows("so very") || context.precedes(TINY_THINGS), &[Tag::Adjective]),
        "learned" => when(context.follows("a very most") && context.precedes_content(), &[Tag::Adjective]),
        "invalid" => when(context.follows("an") && context.is_last(), &[Tag::Noun]),
        "content" | "contents" => when(part != Part::Predicate || context.precedes_content(), &[Tag::Noun]),
        "arithmetic" | "arsenic" | "closer" | "inside" | "pasty" => &[],
        word => match part {
            Part::Verb => &[Tag::Verb],
            Part::Predicate => &[Tag::Adjective, Tag::Noun],
            Part::Unclear if is_listed(MOSTLY_VERBS, word) && !context.is_last() => &[Tag::Verb],
            Part::Unclear if word.ends_with("ed") => &[Tag::Verb],
            _ if context.precedes_content() => &[Tag::Adjective, Tag::Noun],
            _ => &[Tag::Noun, Tag::Adjective],
        },
    }
}

const FISHING: &str =
    "sea striped largemouth smallmouth fish fishing caught catch grilled fillet lake trout salmon";
const TINY_THINGS: &str =
    "amount amounts detail details particle particles quantity quantities traces differences";

/// "That" points at something, and does not open a clause.
fn is_demonstrative(context: &Context) -> bool {
    context.is_last()
        || context.before().next().is_none()
        || context.follows("is was of for in on at with about like to do does did from after by")
}

fn is_past_read(context: &Context) -> bool {
    let leading: Vec<&str> = context.leading().take(3).collect();
    // In a question, the subject stands between the two verbs.
    let auxiliary = leading.iter().find(|word| [HAVE, BE, MODALS].iter().any(|list| is_listed(list, word)));
    match auxiliary {
        Some(word) if is_listed(MODALS, word) => false,
        Some(_) if !context.follows("and or") => true,
        _ => context.follows("he she it well") || !leading.is_empty() && context.is_near(PAST),
    }
}

/// "I used to" and "I am used to it", but not "it is used to cut".
fn is_habit(context: &Context) -> bool {
    let is_accustomed = context.follows("i'm am you're we're they're get got getting")
        || context.after().nth(1).is_some_and(|word| {
            word.ends_with("ing") || is_listed(DETERMINERS, word) || is_listed("it this that them", word)
        });
    context.precedes("to") && (is_accustomed || !context.follows(BE))
}

fn is_winding(context: &Context) -> bool {
    let is_noun = context.follows(DETERMINERS);
    !is_noun && (context.precedes("up down around through back along its") || context.precedes_object())
}

/// A modal that opens a question belongs to a verb after the subject.
fn is_in_question(context: &Context) -> bool {
    context.before().take(4).any(|word| is_listed("do does did will can should would", word))
}

fn is_verb_live(part: Part, context: &Context) -> bool {
    let is_broadcast =
        context.is_near("broadcast streamed streaming stream performing perform play watch aired");
    match part {
        Part::Verb => !context.precedes("music chat support updates"),
        Part::Unclear if is_broadcast => false,
        Part::Unclear => is_in_question(context) && !context.precedes_content() || context.precedes(PLACES),
        _ => false,
    }
}

const PLACES: &str =
    "in at on near with by here there alone nearby together abroad close next just about outside";

fn is_verb_lives(part: Part, context: &Context) -> bool {
    let is_counted =
        context.follows("many save saves saved saving lost nine people's daily human change changed");
    part == Part::Verb && !is_counted || part == Part::Unclear && !is_counted && context.precedes(PLACES)
}

fn is_closing(part: Part, context: &Context) -> bool {
    match part {
        Part::Verb => !context.precedes("to by enough") || context.follows(MODALS),
        Part::Nominal => context.precedes("of") || context.follows("a") && context.is_last(),
        Part::Predicate => false,
        Part::Unclear => {
            let opens_clause = context.leading().next().is_none() || context.follows("and or");
            !context.precedes("to by enough friend friends family call contact attention together")
                && (is_in_question(context)
                    || context.precedes("at on early")
                    || opens_clause && !context.is_last())
        }
    }
}

fn is_noun_use(part: Part, context: &Context) -> bool {
    let is_bare = context.is_last() || context.precedes("of only in by for at on is and");
    match part {
        Part::Verb => context.precedes("of"),
        Part::Nominal | Part::Predicate => true,
        Part::Unclear => is_bare && context.leading().next().is_some() && !is_in_question(context),
    }
}

fn is_metal(context: &Context) -> bool {
    context.precedes("pipe pipes paint poisoning exposure levels weight weights acid shot")
        || context.follows("of contain contains containing pencil molten") && !context.precedes_content()
        || context.is_near("mercury zinc copper tin cadmium arsenic metal metals toxic")
}

fn is_ripping(word: &str, part: Part, context: &Context) -> bool {
    let is_weeping =
        context.is_near("eye eyes cheek cheeks cry cried crying shed joy gas drop duct ducts burst");
    !is_weeping && (word == "tear" || part == Part::Verb || context.precedes("up down off apart easily"))
}
