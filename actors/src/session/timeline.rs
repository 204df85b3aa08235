//! Which text of a spoken reply goes with which audio, and how much of that was played.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::WIRE_RATE;
use crate::player::Player;
use crate::talker::TalkerEvent;

/// As in [`TalkerEvent`].
#[derive(Clone, Copy, PartialEq)]
pub enum Span {
    Word,
    Phrase,
}

#[derive(Default)]
pub struct Timeline {
    /// Where each span ends, in bytes of text and in audio.
    ends: Vec<(usize, Duration)>,
    spans: Vec<Span>,
    sent: Duration,
    /// The end of what was sent, from the phrase that is playing on, in case it must be sent again.
    latest_audio: VecDeque<f32>,
    player: Player,
    /// How much was played, if not all. The text stays whole, since the client may correct this.
    pub cut: Option<Duration>,
}

impl Timeline {
    /// For audio that is queued behind what `player` already has.
    pub fn behind(player: Player) -> Self {
        Self { player, ..Self::default() }
    }

    pub fn add_text(&mut self, span: Span, bytes: usize, duration: Duration) {
        let (text, audio) = self.ends.last().copied().unwrap_or_default();
        self.ends.push((text + bytes, audio + duration));
        self.spans.push(span);
    }

    pub fn add_audio(&mut self, samples: &[f32], now: Instant) {
        let duration = Duration::from_secs_f64(samples.len() as f64 / f64::from(WIRE_RATE));
        self.sent += duration;
        self.player.queue(duration, now);
        self.latest_audio.extend(samples);
        self.latest_audio.drain(..self.samples_before(self.phrase_playing(now).1.1));
    }

    pub fn free_audio(&mut self) {
        self.latest_audio = VecDeque::new();
    }

    /// The index of its first span, and where it starts in text and in audio.
    fn phrase_playing(&self, now: Instant) -> (usize, (usize, Duration)) {
        let played = &self.spans[..self.ends.partition_point(|&(_, end)| end <= self.played(now))];
        let index = played.iter().rposition(|&span| span == Span::Phrase).map_or(0, |last| last + 1);
        (index, index.checked_sub(1).map(|last| self.ends[last]).unwrap_or_default())
    }

    /// How many of the samples that are kept come before `time`.
    fn samples_before(&self, time: Duration) -> usize {
        let later = self.sent.saturating_sub(time).as_secs_f64() * f64::from(WIRE_RATE);
        self.latest_audio.len().saturating_sub(later.round() as usize)
    }

    /// Where the phrase that is playing starts, and the events that sent it and all after it.
    pub fn unplayed(&self, text: &str, now: Instant) -> (Duration, Vec<TalkerEvent>) {
        let (index, mut start) = self.phrase_playing(now);
        let (from, mut events) = (start.1, Vec::new());
        for (&end, span) in self.ends.iter().zip(&self.spans).skip(index) {
            let text = text.get(start.0..end.0).unwrap_or_default().into();
            let duration = end.1 - start.1;
            events.push(match span {
                Span::Word => TalkerEvent::Word { text, duration },
                Span::Phrase => TalkerEvent::Phrase { text, duration },
            });
            start = end;
        }
        let audio = Vec::from_iter(self.latest_audio.range(self.samples_before(from)..).copied());
        events.extend(audio.chunks(WIRE_RATE as usize).map(|second| TalkerEvent::Audio(second.to_vec())));
        (from, events)
    }

    /// Its player, unless it has had no audio or was cut off.
    pub fn player(&self) -> Option<Player> {
        (self.cut.is_none() && !self.sent.is_zero()).then_some(self.player)
    }

    /// How much of it the client has played.
    pub fn played(&self, now: Instant) -> Duration {
        self.cut.unwrap_or(self.sent.saturating_sub(self.player.unplayed(now)))
    }

    /// The client drops whatever it has not played yet.
    pub fn stop(&mut self, now: Instant) {
        self.cut = Some(self.played(now));
    }

    /// The whole words of `text` that were played, taking a span's pace as even.
    pub fn heard<'a>(&self, text: &'a str) -> &'a str {
        let Some(played) = self.cut else { return text };
        // Resampling makes the audio differ from its phrases by a sample or so.
        let played = played.min(self.sent) + Duration::from_millis(1);
        let whole = self.ends.partition_point(|&(_, end)| end <= played);
        let Some(&(text_end, audio_end)) = self.ends.get(whole) else { return text };
        let (text_start, audio_start) = whole.checked_sub(1).map(|last| self.ends[last]).unwrap_or_default();
        let share = (played - audio_start).div_duration_f64(audio_end - audio_start);
        let reached =
            text.floor_char_boundary(text_start + ((text_end - text_start) as f64 * share) as usize);
        let through_next = &text[text_start..text.ceil_char_boundary(reached + 1)];
        text[..text_start + through_next.rfind(char::is_whitespace).unwrap_or(0)].trim_end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timed_words_are_heard_one_by_one_and_are_sent_again_from_the_start_of_their_phrase() {
        let (mut timeline, second) = (Timeline::default(), Duration::from_secs(1));
        let parts = ["Yes.", "", " A", " wonderful", " day", ""];
        for part in parts {
            timeline.add_text(if part.is_empty() { Span::Phrase } else { Span::Word }, part.len(), second);
            timeline.add_audio(&[0.0; WIRE_RATE as usize], Instant::now());
        }
        let text = parts.concat();
        for (played_ms, heard, from) in [(1500, "Yes.", 0), (3900, "Yes. A", 2), (5500, &text, 2)] {
            timeline.cut = Some(Duration::from_millis(played_ms));
            assert_eq!(
                (timeline.heard(&text), timeline.unplayed(&text, Instant::now()).0),
                (heard, from * second)
            );
        }
    }

    #[test]
    fn only_whole_words_that_were_played_are_heard() {
        let phrases = ["Oui, café. ", "Then one more word."];
        let mut timeline = Timeline::default();
        for phrase in phrases {
            timeline.add_text(Span::Phrase, phrase.len(), Duration::from_secs(1));
            timeline.add_audio(&[0.0; WIRE_RATE as usize], Instant::now());
        }
        let text = phrases.concat();
        let cases = [
            (0, ""),
            (200, ""),
            (780, "Oui,"),
            (1000, "Oui, café."),
            (1500, "Oui, café. Then one"),
            (60_000, &text),
        ];
        for (played_ms, expected) in cases {
            timeline.cut = Some(Duration::from_millis(played_ms));
            assert_eq!(timeline.heard(&text), expected, "{played_ms} ms");
        }
    }
}
