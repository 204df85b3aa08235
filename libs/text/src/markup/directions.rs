//! Stage directions in brackets, such as "(laughs)" and "[long pause]", as opposed to a real parenthesis.

use super::{Ahead, Context};
use crate::language::is_listed;

const MAX_DIRECTION_CHARS: usize = 48;

/// What only a speaker does, wherever it stands.
const GESTURES: &str = "laughs chuckles giggles sighs smiles grins winks nods shrugs gasps coughs clears \
    pauses whispers yawns blushes groans sniffs exhales inhales hesitates laughter inaudible ahem \
    lacht seufzt lächelt rit rires soupire sourit ríe risas suspira sonríe ride risos 笑";
/// These may be what a sentence is about, as in "any symptoms (cough)", so they count only between sentences.
const SOUNDS_AND_MANNERS: &str = "laugh laughing chuckle chuckling giggle giggling sigh sighing smile smiling \
    grin grinning wink winking nod nodding shrug shrugging gasp cough coughing clearing pause pausing whisper \
    whispering yawn breath breathes waves typing thinking music applause silence beat voice tone softly \
    quietly gently warmly cheerfully excitedly sadly nervously politely sarcastically apologetically";
/// What an agent is seen to do, as in "(checks the calendar)". These too count only between sentences.
const ACTIVITIES: &str = "checks checking looks looking types typing searches searching consults";
const MODIFIERS: &str = "a an and in with for to his her their my then takes throat head moment long short \
    brief deep soft light little warm gentle nervous dramatic awkward friendly cheerful calm low upbeat plays \
    playing background";
/// A gesture that is followed by one of these is the subject of a remark: "(smiles are free)".
const VERBS: &str = "is are was were can may will do don't have count included accepted only account";

/// The length of the direction that the bracket at the start of the input opens, or zero if it opens none.
pub(super) fn direction_bytes(ahead: Ahead, context: &Context) -> Option<usize> {
    let opener = ahead.at(0)?;
    let is_inside = |c: char| c.is_alphabetic() || " ,'".contains(c);
    if ahead.text.chars().skip(1).take_while(|&c| is_inside(c)).count() > MAX_DIRECTION_CHARS {
        return Some(0);
    }
    let (end, closer) = ahead.run(opener.len_utf8(), is_inside)?;
    let is_direction = matches!((opener, closer), ('(', ')') | ('[', ']') | ('（', '）'))
        && is_direction(&ahead.text[opener.len_utf8()..end].to_lowercase(), context.is_between_sentences())
        // Otherwise it is a link's label.
        && (closer != ']' || ahead.at(end + 1)? != '(');
    Some(if is_direction { end + closer.len_utf8() } else { 0 })
}

fn is_direction(text: &str, is_between_sentences: bool) -> bool {
    let words: Vec<&str> = text.split([' ', ',']).filter(|word| !word.is_empty()).collect();
    let has = |list| words.iter().any(|word| is_listed(list, word));
    let is_all_known = words.iter().all(|word| {
        word.ends_with("ly")
            || [GESTURES, SOUNDS_AND_MANNERS, MODIFIERS].iter().any(|list| is_listed(list, word))
    });
    if !is_between_sentences {
        return is_all_known && (has(GESTURES) || has("pause sigh chuckle"));
    }
    let opens_with_gesture =
        words.first().is_some_and(|word| is_listed(GESTURES, word) || is_listed(ACTIVITIES, word));
    is_all_known && (has(GESTURES) || has(SOUNDS_AND_MANNERS)) || opens_with_gesture && !has(VERBS)
}

#[cfg(test)]
mod tests {
    use super::super::assert_heard;

    #[test]
    fn directions_are_silent() {
        assert_heard(&[
            ("(laughs) Hello. [Sighs] Well (pause) no [clears throat]", "Hello. Well no"),
            ("(in a warm, friendly tone) Hi! (smiles at the caller) Yes?", "Hi! Yes?"),
            ("[MUSIC] Go (chuckles softly) on. *(takes a deep breath)*", "Go on."),
            ("(checks the calendar) Yes. [Looking up your order] Done.", "Yes. Done."),
            ("(lacht) Ja. はい（笑）", "Ja. はい"),
        ]);
    }

    #[test]
    fn a_real_parenthesis_is_kept() {
        let kept = [
            "Any symptoms (cough) or (coughs, colds)?",
            "Gas (laughing gas). (Smiles are free) (Monthly)",
            "Pick one (music) and stir (gently).",
            "(Pause the video first) ()",
            "Pay today. (Checks accepted)",
            "(laughs and never closes",
        ];
        assert_heard(&kept.map(|text| (text, text)));
        assert_heard(&[("[Music](https://a.org) [sic]", "Music sic")]);
    }
}
