//! Cuts segments into the cues of subtitles: at most two lines of 42 characters, for at most seven seconds.

use std::ops::{Range, RangeInclusive};

use antiphon_actors::asr::Segment;
use antiphon_text::is_title;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// A Chinese, Japanese or Korean character takes two columns.
const LINE_COLUMNS: usize = 42;
const LONGEST_SECONDS: f64 = 7.0;
/// A cue stays this long, unless the next is due.
const READABLE_SECONDS: f64 = 1.0;
/// It stays this long even then, since a word may have been given no time at all.
const SHORTEST_SECONDS: f64 = 0.2;
/// How far from the middle, as a share of the whole, it is worth moving a cut to reach each kind of break.
const SENTENCE_REACH: f64 = 0.4;
const CLAUSE_REACH: f64 = 0.25;
const PAUSE_REACH_PER_SECOND: f64 = 0.4;
const SENTENCE_MARKS: &str = ".!?…。！？؟।";
const CLAUSE_MARKS: &str = ",;:—，、；：،";
const OPENING_MARKS: &str = "(“‘«（「『《";
const CLOSING_MARKS: &str = ")”’»）」』》";
/// Korean is wide, but has spaces between its words.
const HANGUL: RangeInclusive<char> = '가'..='힣';

#[derive(Debug, PartialEq)]
pub struct Cue {
    pub seconds: Range<f64>,
    pub lines: Vec<String>,
}

/// Text with no place for a break inside it, and any space before it.
struct Piece<'a> {
    text: &'a str,
    seconds: Range<f64>,
}

pub fn cues(segments: &[Segment]) -> Vec<Cue> {
    let mut cues = Vec::new();
    for segment in segments {
        // On one line, since an empty one would end the cue.
        let text = segment.text().split_whitespace().collect::<Vec<_>>().join(" ");
        divide(&pieces(&text, segment), &mut cues);
    }
    lengthen(&mut cues);
    cues
}

fn lengthen(cues: &mut [Cue]) {
    let mut last_end = 0.0;
    for index in 0..cues.len() {
        let next_start = cues.get(index + 1).map_or(f64::INFINITY, |next| next.seconds.start);
        let Range { start, end } = &mut cues[index].seconds;
        *start = start.max(last_end);
        *end = end.max(next_start.clamp(*start + SHORTEST_SECONDS, *start + READABLE_SECONDS));
        last_end = *end;
    }
}

fn divide(pieces: &[Piece], cues: &mut Vec<Cue>) {
    let (Some(first), Some(last)) = (pieces.first(), pieces.last()) else { return };
    let (start, end) = (first.seconds.start, last.seconds.end);
    match lines(pieces).filter(|_| end - start <= LONGEST_SECONDS || pieces.len() == 1) {
        Some(lines) => cues.push(Cue { seconds: start..end.min(start + LONGEST_SECONDS), lines }),
        None => {
            let (before, after) = pieces.split_at(best_cut(pieces, 1..pieces.len()).unwrap_or(1));
            divide(before, cues);
            divide(after, cues);
        }
    }
}

/// Absent if they do not fit two lines. One piece always fits.
fn lines(pieces: &[Piece]) -> Option<Vec<String>> {
    let line = |pieces: &[Piece]| pieces.iter().map(|piece| piece.text).collect::<String>().trim().to_owned();
    let fits = |pieces: &[Piece]| line(pieces).width() <= LINE_COLUMNS;
    if pieces.len() == 1 || fits(pieces) {
        return Some(vec![line(pieces)]);
    }
    let cuts = (1..pieces.len()).take_while(|&cut| fits(&pieces[..cut])).filter(|&cut| fits(&pieces[cut..]));
    let (first, second) = pieces.split_at(best_cut(pieces, cuts)?);
    Some(vec![line(first), line(second)])
}

/// The cut that is nearest the middle, allowing for punctuation and pauses.
fn best_cut(pieces: &[Piece], cuts: impl Iterator<Item = usize>) -> Option<usize> {
    let ends = pieces.iter().scan(0, |columns, piece| {
        *columns += piece.text.width();
        Some(*columns as f64)
    });
    let ends: Vec<_> = ends.collect();
    let cost = |cut: usize| {
        let (before, after) = (&pieces[cut - 1], &pieces[cut]);
        let mark = match before.text.chars().rfind(|&c| !matches!(c, ' ' | '"') && !CLOSING_MARKS.contains(c))
        {
            Some(mark) if SENTENCE_MARKS.contains(mark) => SENTENCE_REACH,
            Some(mark) if CLAUSE_MARKS.contains(mark) => CLAUSE_REACH,
            _ => 0.0,
        };
        let pause = (after.seconds.start - before.seconds.end).clamp(0.0, 1.0) * PAUSE_REACH_PER_SECOND;
        (ends[cut - 1] / ends[ends.len() - 1] - 0.5).abs() - mark.max(pause)
    };
    cuts.min_by(|&a, &b| cost(a).total_cmp(&cost(b)))
}

/// A line may break at a space, beside a wide character, or in a word that is longer than a line. It never starts with
/// a mark that ends something, or ends with a title or an opening mark.
fn pieces<'a>(text: &'a str, segment: &Segment) -> Vec<Piece<'a>> {
    let is_wide = |c: char| c.width() == Some(2) && !HANGUL.contains(&c);
    let is_mark =
        |c: char| [SENTENCE_MARKS, CLAUSE_MARKS, CLOSING_MARKS].iter().any(|marks| marks.contains(c));
    let (mut bounds, mut columns, mut previous) = (Vec::new(), 0, ' ');
    for (at, c) in text.char_indices() {
        let width = c.width().unwrap_or(0);
        let is_space = c == ' '
            && !text[at + 1..].starts_with(is_mark)
            && !text[..at].rsplit(' ').next().is_some_and(is_title);
        let is_beside_wide = previous != ' ' && width > 0 && !is_mark(c) && (is_wide(c) || is_wide(previous));
        let may_break = (is_space || is_beside_wide) && !OPENING_MARKS.contains(previous);
        if at == 0 || may_break || columns + width > LINE_COLUMNS {
            bounds.push(at);
            columns = 0;
        }
        (columns, previous) = (columns + width, c);
    }
    bounds.push(text.len());
    let clock = Clock::new(text, segment);
    let piece = |pair: &[usize]| {
        let text = &text[pair[0]..pair[1]];
        Piece { text, seconds: clock.start_at(pair[1] - text.trim_start().len())..clock.end_at(pair[1]) }
    };
    bounds.windows(2).map(piece).collect()
}

/// The time at each place in a segment's text. It is spread evenly over each word, or without words over the whole.
struct Clock(Vec<(Range<usize>, Range<f64>)>);

impl Clock {
    fn new(text: &str, segment: &Segment) -> Self {
        let (mut spans, mut from) = (Vec::new(), 0);
        for word in segment.words.iter().filter(|word| !word.text.is_empty()) {
            if let Some(start) = text[from..].find(&word.text).map(|offset| from + offset) {
                from = start + word.text.len();
                spans.push((start..from, word.seconds.clone()));
            }
        }
        spans.extend(spans.is_empty().then(|| (0..text.len(), segment.seconds.clone())));
        Self(spans)
    }

    fn start_at(&self, at: usize) -> f64 {
        self.within(self.0.partition_point(|(bytes, _)| bytes.end <= at), at)
    }

    fn end_at(&self, at: usize) -> f64 {
        self.within(self.0.partition_point(|(bytes, _)| bytes.start < at).saturating_sub(1), at)
    }

    fn within(&self, span: usize, at: usize) -> f64 {
        let (bytes, seconds) = &self.0[span.min(self.0.len() - 1)];
        let share = (at.saturating_sub(bytes.start) as f64 / bytes.len().max(1) as f64).min(1.0);
        seconds.start * (1.0 - share) + seconds.end * share
    }
}

#[cfg(test)]
pub(super) mod tests {
    use antiphon_actors::asr::{Token, Word};
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    pub fn segment(seconds: Range<f64>, text: &str) -> Segment {
        let tokens = vec![Token { id: 0, text: text.into(), log_probability: 0.0 }];
        Segment { seconds, clip_start_seconds: 0.0, no_speech_probability: 0.0, tokens, words: Vec::new() }
    }

    #[test]
    fn a_long_sentence_is_cut_at_its_clauses_and_timed_by_its_words() {
        let text = " When the ferry had left the harbour behind it, the passengers went below for their supper and their beds.";
        let word = |(word, start): (&str, u8)| Word {
            text: word.trim_matches([',', '.']).into(),
            seconds: f64::from(start) / 2.0..f64::from(start) / 2.0 + 0.25,
        };
        let words = text.split_whitespace().zip(2..).map(word).collect();
        let cue = |seconds, lines: [&str; 2]| Cue { seconds, lines: lines.map(String::from).into() };
        let expected = [
            cue(1.0..5.25, ["When the ferry had left", "the harbour behind it,"]),
            cue(5.5..10.25, ["the passengers went below for", "their supper and their beds."]),
        ];
        assert_eq!(cues(&[Segment { words, ..segment(0.0..11.0, text) }]), expected);
    }

    #[test]
    fn a_title_stays_with_its_name() {
        let cues = cues(&[segment(0.0..3.0, "I was watching, when Mr. Thornton made his confession.")]);
        assert_eq!(cues[0].lines, ["I was watching,", "when Mr. Thornton made his confession."]);
    }

    fn lines_of(text: &str) -> Vec<String> {
        cues(&[segment(0.0..6.0, text)]).into_iter().flat_map(|cue| cue.lines).collect()
    }

    #[test]
    fn korean_is_cut_between_its_words() {
        let text = "주문하신 상품은 화요일 오전에 도착할 예정이오니 택배를 경비실 앞에 놓아주시기 바랍니다.";
        let lines = lines_of(text);
        assert!(lines.len() > 2 && lines.join(" ") == text, "{lines:?}");
    }

    #[test]
    fn quotation_marks_stay_with_what_they_quote() {
        let cases = [
            ["彼は「明日また来ます。」", "と言って静かに部屋を出た"],
            ["他看着窗外的大雨慢慢地说，", "“我们明天一早就出发吧”"],
            ["Il a dit « je reviens demain. »", "Puis il est parti sans un mot"],
        ];
        for (lines, space) in cases.into_iter().zip(["", "", " "]) {
            assert_eq!(lines_of(&lines.join(space)), lines);
        }
    }

    #[test]
    fn a_short_cue_stays_long_enough_to_be_read() {
        let said = [1.0..1.25, 4.0..4.25, 4.5..4.5, 4.5..7.0].map(|seconds| segment(seconds, "No."));
        let shown: Vec<_> = cues(&said).into_iter().map(|cue| cue.seconds).collect();
        assert_eq!(shown, [1.0..2.0, 4.0..4.5, 4.5..4.7, 4.7..7.0]);
    }

    #[test]
    fn any_text_keeps_the_limits_and_its_order_and_loses_nothing() {
        let long = "x".repeat(100);
        let parts =
            [" a", " the", " extraordinary", ",", ".", " ?", "語", "。", " é\u{301}", "ภาษา", "\n\n", &long];
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let text: String =
                (0..rng.random_range(0..60)).map(|_| *parts.choose(&mut rng).unwrap()).collect();
            let (cues, mut end) = (cues(&[segment(2.0..rng.random_range(2.0..30.0), &text)]), 2.0);
            for Cue { seconds, lines } in &cues {
                assert!(
                    lines.len() <= 2 && lines.iter().all(|line| (1..=42).contains(&line.width())),
                    "{lines:?}"
                );
                assert!(
                    end <= seconds.start + 1e-9
                        && (0.199..=7.0 + 1e-9).contains(&(seconds.end - seconds.start)),
                    "{cues:?}"
                );
                end = seconds.end;
            }
            let shown: String = cues.into_iter().flat_map(|cue| cue.lines).collect();
            assert_eq!(shown.replace(' ', ""), text.replace(char::is_whitespace, ""));
        }
    }
}
