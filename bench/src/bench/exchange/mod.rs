//! One question and its reply, as a caller lives through them. It is told the time, and touches no socket.
//!
//! The caller sends a packet every 20 ms without a break: the question, then silence while it listens to the whole
//! reply, then a second more.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::player::Player;
use super::questions::{PACKET_SAMPLES, Question};
use super::report::{Outcome, Turn, ms};
use super::room::Room;
use crate::socket::{Outgoing, append, audio_of, message};

pub const PAUSE_BETWEEN_TURNS: Duration = Duration::from_secs(1);
/// A reply with less than this left would end by itself before any server could stop it.
const WORTH_INTERRUPTING: Duration = Duration::from_secs(1);

static SILENCE: LazyLock<Outgoing> = LazyLock::new(|| append(&[0.0; PACKET_SAMPLES]));

/// What the caller means to do.
#[derive(Clone, Copy)]
pub struct Intent {
    /// It ends the turn itself, as a push-to-talk client does, and no pause is waited for.
    pub commits: bool,
    /// From the reply's first audio.
    pub interrupts_after: Option<Duration>,
    /// From the start of the question.
    pub hangs_up_after: Option<Duration>,
    pub patience: Duration,
}

#[derive(Default)]
pub struct Reply {
    /// It began before the question was over, so it has no delay to time.
    early: bool,
    item: Value,
    player: Option<Player>,
    said: String,
    /// The `response` of its `response.done`.
    ending: Option<Value>,
}

impl Reply {
    fn hear(&mut self, kind: &str, event: &Value, now: Instant) {
        let delta = event["delta"].as_str().unwrap_or_default();
        match kind {
            "response.output_audio.delta" | "response.audio.delta" => {
                Player::feed(&mut self.player, delta.trim_end_matches('=').len() * 3 / 4, now);
                self.item = event["item_id"].clone();
            }
            "response.output_audio_transcript.delta" | "response.audio_transcript.delta" => {
                self.said += delta
            }
            "response.done" => {
                self.ending = Some(event["response"].clone());
                let silence = Duration::from_millis(event["stalled_ms"].as_u64().unwrap_or(0));
                self.player.iter_mut().for_each(|player| player.note_silence(silence));
            }
            _ => {}
        }
    }

    fn has_status(&self, status: &str) -> bool {
        self.ending.as_ref().is_some_and(|ending| ending["status"] == status)
    }

    /// When nothing more of it will be heard, once that is known.
    fn over_at(&self) -> Option<Instant> {
        self.ending.as_ref().and(self.player).map(|player| player.until)
    }

    fn outcome(&self) -> Outcome {
        let reason = self.ending.as_ref().map(|ending| &ending["status_details"]["reason"]);
        match reason {
            None => Outcome::CutShort,
            Some(reason) if self.has_status("incomplete") && reason != "max_output_tokens" => {
                Outcome::CutShort
            }
            Some(_) if self.early => Outcome::Early,
            Some(_) => Outcome::Answered,
        }
    }
}

pub struct Exchange<'a> {
    question: &'a Question,
    intent: Intent,
    began: Instant,
    packets_sent: usize,
    spoke_until: Instant,
    /// The last time that the question or the reply got further.
    progressed: Instant,
    /// The previous reply, for as long as it can be heard under this question.
    talking_over: Option<Reply>,
    reply: Option<Reply>,
    /// The server has ended a turn of speech, and not yet begun its reply.
    reply_owed: bool,
    has_false_turn: bool,
    record: Turn,
    /// The call's room, if it has one.
    pub room: Option<Room<'a>>,
    /// For the caller to send, in order.
    pub outbox: Vec<Outgoing>,
}

impl<'a> Exchange<'a> {
    pub fn new(question: &'a Question, intent: Intent, talking_over: Option<Reply>, now: Instant) -> Self {
        let cancels = intent.commits && talking_over.is_some();
        Self {
            question,
            intent,
            began: now,
            packets_sent: 0,
            spoke_until: now,
            progressed: now,
            talking_over,
            reply: None,
            reply_owed: false,
            has_false_turn: false,
            record: Turn { question: question.name.clone(), ..Turn::default() },
            room: None,
            outbox: cancels.then(|| message(&json!({"type": "response.cancel"}))).into_iter().collect(),
        }
    }

    /// Queues the next packet. Gives the outcome once the turn is over.
    pub fn tick(&mut self, now: Instant) -> Result<Option<Outcome>> {
        self.speak(now);
        if self.talking_over.take_if(|reply| reply.over_at().is_some_and(|end| end < now)).is_some() {
            self.record.played_on = true;
        }
        let outcome = self.outcome_at(now);
        // A caller that is set on hanging up does so even if the turn ends before its moment.
        if self.intent.hangs_up_after.is_some_and(|after| outcome.is_some() || now >= self.began + after) {
            return Ok(Some(Outcome::HungUp));
        }
        let Intent { patience, .. } = self.intent;
        let playing_until = self.reply.as_ref().and_then(|reply| reply.player).map(|player| player.until);
        let idle =
            now - playing_until.map_or(self.progressed, |end| self.progressed.max(end + PAUSE_BETWEEN_TURNS));
        ensure!(outcome.is_some() || idle < patience, "no whole spoken reply within {patience:?}");
        Ok(outcome)
    }

    fn speak(&mut self, now: Instant) {
        let voice = self.question.spoken.chunks(PACKET_SAMPLES).nth(self.packets_sent);
        let in_room = self.room.as_mut().map(|room| append(&room.capture(voice.unwrap_or_default())));
        let Some(packet) = self.question.packets.get(self.packets_sent) else {
            return self.outbox.extend(in_room.or_else(|| (!self.intent.commits).then(|| SILENCE.clone())));
        };
        self.outbox.push(in_room.unwrap_or_else(|| packet.clone()));
        (self.packets_sent, self.spoke_until, self.progressed) = (self.packets_sent + 1, now, now);
        if self.intent.commits && self.has_asked() {
            let ending = ["input_audio_buffer.commit", "response.create"];
            self.outbox.extend(ending.map(|kind| message(&json!({"type": kind}))));
        }
    }

    fn has_asked(&self) -> bool {
        self.packets_sent == self.question.packets.len()
    }

    fn outcome_at(&self, now: Instant) -> Option<Outcome> {
        if self.has_false_turn {
            return Some(Outcome::FalseTurn);
        }
        let reply = self.reply.as_ref().filter(|_| self.has_asked() && !self.reply_owed)?;
        let due = |after| reply.player.is_some_and(|player| now >= player.first_audio + after);
        // Push-to-talk stops its own player, and has nothing to ask of a server that has sent everything.
        let stoppable =
            reply.over_at().is_none_or(|end| !self.intent.commits && end > now + WORTH_INTERRUPTING);
        if stoppable && !reply.early && self.intent.interrupts_after.is_some_and(due) {
            return Some(Outcome::Interrupted);
        }
        reply.ending.as_ref()?;
        let heard_until = reply.over_at().unwrap_or(self.progressed).max(self.spoke_until);
        (now > heard_until + PAUSE_BETWEEN_TURNS).then(|| reply.outcome())
    }

    pub fn hear(&mut self, event: &Value, now: Instant) -> Result<()> {
        let kind = event["type"].as_str().unwrap_or_default();
        if let Some(room) = &mut self.room {
            match kind {
                "response.output_audio.delta" | "response.audio.delta" => room.play(&audio_of(event)?),
                "input_audio_buffer.speech_started" => {
                    room.stop_playing();
                    self.has_false_turn |=
                        self.reply.as_ref().is_some_and(|reply| !reply.early && reply.player.is_some());
                }
                _ => {}
            }
        }
        match kind {
            "input_audio_buffer.speech_started" => self.fall_silent(now),
            "input_audio_buffer.speech_stopped" => self.reply_owed = true,
            "conversation.item.input_audio_transcription.completed" => {
                let words = [self.record.heard.as_str(), event["transcript"].as_str().unwrap_or_default()];
                self.record.heard = words.join(" ").trim().into();
            }
            // The last one counts: any before it answered a pause inside the question.
            "response.created" => {
                self.record.played_on |= self.talking_over.take().is_some();
                self.reply = Some(Reply { early: !self.has_asked(), ..Reply::default() });
                (self.reply_owed, self.progressed) = (false, now);
            }
            kind if kind.starts_with("response.") => return self.hear_reply(kind, event, now),
            _ => {}
        }
        Ok(())
    }

    fn hear_reply(&mut self, kind: &str, event: &Value, now: Instant) -> Result<()> {
        if let Some(previous) = &mut self.talking_over {
            previous.hear(kind, event, now);
            if previous.has_status("cancelled") {
                self.fall_silent(now);
            }
        } else if let Some(reply) = &mut self.reply {
            reply.hear(kind, event, now);
            self.progressed = now;
            if reply.has_status("cancelled") {
                self.reply = None;
            } else if reply.has_status("failed") {
                bail!("a reply failed");
            } else if reply.player.is_none() && reply.outcome() == Outcome::Answered {
                bail!("a reply had no audio");
            }
        }
        Ok(())
    }

    /// Drops what is left of the previous reply, and tells the server how much was heard, as real clients do.
    fn fall_silent(&mut self, now: Instant) {
        let Some(Reply { item, player: Some(player), .. }) = self.talking_over.take() else { return };
        let lead = if self.intent.commits { Duration::ZERO } else { self.question.lead };
        self.record.fell_silent_ms = Some(ms(now - (self.began + lead)));
        if item.is_string() {
            let played = player.played(now).as_millis() as u64;
            let truncate = json!({"type": "conversation.item.truncate", "item_id": item, "content_index": 0, "audio_end_ms": played});
            self.outbox.push(message(&truncate));
        }
    }

    /// What becomes of the turn if the server ends the call now.
    pub fn outcome_if_closed(&self) -> Outcome {
        match &self.reply {
            Some(reply) if reply.ending.is_none() || (self.has_asked() && !self.reply_owed) => {
                reply.outcome()
            }
            _ => Outcome::Unanswered,
        }
    }

    /// The record, and the reply if the next question will talk over it.
    pub fn finish(self, outcome: Outcome) -> (Turn, Option<Reply>) {
        let mut record = Turn { outcome, ..self.record };
        let Some(reply) = self.reply else { return (record, None) };
        record.said = reply.said.trim().into();
        if let Some(player) = reply.player.filter(|_| !reply.early) {
            record.first_audio_ms = Some(ms(player.first_audio - self.spoke_until));
            (record.stalls, record.stalled_ms) = (player.stalls, ms(player.stalled_for));
            record.reply_ms = ms(player.received);
        }
        if let Some(ending) = &reply.ending {
            record.input_tokens = ending["usage"]["input_tokens"].as_u64();
            let timings = ending["timings"].as_object().into_iter().flatten();
            record.server_timings =
                timings.filter_map(|(name, ms)| Some((name.clone(), ms.as_f64()?))).collect();
        }
        (record, (outcome == Outcome::Interrupted).then_some(reply))
    }
}

#[cfg(test)]
mod tests;
