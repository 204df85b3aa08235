//! The items of a conversation, and what the model is to see of them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeBounds;

use tokio::time::Instant;

use super::timeline::Timeline;
use super::{CallLimits, Content, Item, Place, Refusal};
use crate::player::Player;
use crate::thinker::{Message, Part, Role};

/// A reply may go on for a short sentence after its question, as in "Is that right? Say yes or no."
const QUESTION_REACH_BYTES: usize = 40;

/// The most words of a reply that do not part the two halves of a turn.
const FALSE_START_WORDS: usize = 4;

/// More tool calls than one reply makes.
const MOST_PENDING_TOOL_ITEMS: usize = 256;

/// An id that will not clash with those a client replays from an earlier call.
pub fn fresh_id(prefix: &str) -> String {
    format!("{prefix}_{:016x}", RandomState::new().hash_one(()))
}

pub struct Entry {
    pub item: Item,
    pub timeline: Timeline,
    /// What the model sees in place of its text.
    pub prompt_parts: Option<Vec<Part>>,
    /// Dropped from the model's context.
    forgotten: bool,
}

impl Entry {
    pub fn new(item: Item) -> Self {
        Self { item, timeline: Timeline::default(), prompt_parts: None, forgotten: false }
    }

    pub fn with_parts(item: Item, prompt_parts: Option<Vec<Part>>) -> Self {
        Self { prompt_parts, ..Self::new(item) }
    }

    /// Drops it from the model's context, and frees its audio and images.
    pub fn forget(&mut self) {
        (self.forgotten, self.prompt_parts) = (true, None);
    }

    fn media_rows(&self) -> usize {
        let rows = |part: &Part| if let Part::Media(media) = part { media.rows() } else { 0 };
        self.prompt_parts.iter().flatten().map(rows).sum()
    }

    /// The item as the caller heard it, which for an interrupted reply is only the words that were played.
    pub fn as_heard(&self) -> Item {
        let mut item = self.item.clone();
        if let Content::Message { text: Some(text), .. } = &mut item.content {
            text.truncate(self.timeline.heard(text).len());
        }
        item
    }

    /// What the model is to see of it, with its id.
    pub fn message(&self) -> Option<(String, Message)> {
        let Item { id, content, complete } = self.as_heard();
        let message = match content {
            Content::Message { role, text, .. } => match &self.prompt_parts {
                Some(parts) => {
                    // What the model refused has failed one reply, and must not fail the rest.
                    let is_taken = |part: &&Part| !matches!(part, Part::Media(media) if media.is_refused());
                    let parts: Vec<_> = parts.iter().filter(is_taken).cloned().collect();
                    (!parts.is_empty()).then_some(Message { role, parts })?
                }
                None => Message::text(role, text.filter(|text| !text.trim().is_empty())?),
            },
            Content::ToolCall(call) => complete.then(|| Message::tool_call(call))?,
            Content::ToolResult(result) => Message::tool_result(result),
        };
        Some((id, message))
    }

    fn is_from_user(&self) -> bool {
        matches!(self.item.content, Content::Message { role: Role::User, .. })
    }

    /// Whether it is a reply that was cut off within the first words of its first sentence.
    fn is_false_start(&self) -> bool {
        let heard = self.timeline.heard(self.item.text());
        self.timeline.cut.is_some()
            && heard.len() < self.item.text().trim_end().len()
            && heard.split_whitespace().count() <= FALSE_START_WORDS
            && !heard.contains(['.', '!', '?', '。', '！', '？'])
    }

    pub fn is_playing(&self, now: Instant) -> bool {
        self.timeline.player().is_some_and(|player| !player.unplayed(now).is_zero())
    }
}

/// It is consulted for every event of a call, so nothing but making a prompt takes time in proportion to its length.
pub struct History {
    entries: HashMap<String, Entry>,
    order: VecDeque<String>,
    /// The replies' items that may still be playing, and the latest that has played, oldest first.
    outputs: Vec<String>,
    /// Of all the items' text.
    bytes: usize,
    /// Beyond this many prompt rows of audio and images, the oldest are forgotten.
    most_media_rows: usize,
    limits: CallLimits,
}

impl History {
    /// `context` is the model's, in tokens.
    pub fn new(context: usize, limits: CallLimits) -> Self {
        let (entries, order, outputs) = Default::default();
        Self { entries, order, outputs, bytes: 0, most_media_rows: 2 * context, limits }
    }

    /// Returns the id of the item before it.
    pub fn insert(&mut self, entry: Entry, place: Place) -> Result<Option<String>, Refusal> {
        if self.entries.contains_key(&entry.item.id) {
            return Err(Refusal::DuplicateItem(entry.item.id));
        }
        let index = match place {
            Place::First => 0,
            Place::After(id) => self.position(&id)? + 1,
            Place::Last => self.order.len(),
        };
        Ok(self.insert_at(index, entry))
    }

    /// Appends an entry with a fresh id, and returns the id of the item before it.
    pub fn push(&mut self, entry: Entry) -> Option<String> {
        self.insert_at(self.order.len(), entry)
    }

    /// Puts a reply's item behind the last one that the reply knew of, and returns the id of the item before
    /// it.
    pub fn insert_output(&mut self, item: Item, behind: Option<&str>) -> Option<String> {
        let index = behind.map_or(0, |id| self.position(id).map_or(self.order.len(), |index| index + 1));
        let (now, latest) = (Instant::now(), self.player().until());
        self.outputs.retain(|id| {
            self.entries.get_mut(id).is_some_and(|entry| {
                entry.timeline.free_audio();
                entry.is_playing(now)
                    || entry.timeline.player().is_some_and(|player| player.until() == latest)
            })
        });
        self.outputs.push(item.id.clone());
        // What follows a tool call queues behind the words that led up to it.
        let same_turn = self.range(..index).rev().take_while(|entry| !entry.is_from_user());
        let player = same_turn.filter_map(|entry| entry.timeline.player()).next().unwrap_or_default();
        self.insert_at(index, Entry { timeline: Timeline::behind(player), ..Entry::new(item) })
    }

    fn insert_at(&mut self, index: usize, entry: Entry) -> Option<String> {
        let previous = index.checked_sub(1).map(|previous| self.order[previous].clone());
        let has_media = entry.prompt_parts.is_some();
        self.bytes += entry.item.text().len();
        self.order.insert(index, entry.item.id.clone());
        self.entries.insert(entry.item.id.clone(), entry);
        while self.order.len() > 1
            && (self.order.len() > self.limits.items || self.bytes > self.limits.history_bytes)
        {
            self.remove_at(0);
        }
        if has_media {
            self.forget_oldest_media();
        }
        previous
    }

    fn forget_oldest_media(&mut self) {
        let mut newer_rows = 0;
        for id in self.order.iter().rev() {
            let Some(entry) = self.entries.get_mut(id).filter(|entry| entry.media_rows() > 0) else {
                continue;
            };
            if newer_rows > self.most_media_rows {
                entry.forget();
            }
            newer_rows += entry.media_rows();
        }
    }

    /// An item's text is changed only through [`append_text`](Self::append_text).
    pub fn get(&mut self, id: &str) -> Result<&mut Entry, Refusal> {
        self.entries.get_mut(id).ok_or_else(|| Refusal::NoSuchItem(id.to_owned()))
    }

    pub fn append_text(&mut self, id: &str, text: &str) {
        if let Some(entry) = self.entries.get_mut(id) {
            entry.item.text_mut().push_str(text);
            self.bytes += text.len();
        }
    }

    pub fn find(&self, id: &str) -> Option<&Entry> {
        self.entries.get(id)
    }

    pub fn last(&self) -> Option<&Item> {
        self.range(..).next_back().map(|entry| &entry.item)
    }

    pub fn remove(&mut self, id: &str) -> Result<(), Refusal> {
        self.position(id).map(|index| self.remove_at(index))
    }

    fn remove_at(&mut self, index: usize) {
        let removed = self.order.remove(index).and_then(|id| self.entries.remove(&id));
        self.bytes -= removed.map_or(0, |entry| entry.item.text().len());
    }

    /// The player of the latest spoken reply that was not cut off.
    pub fn player(&self) -> Player {
        self.outputs().rev().find_map(|entry| entry.timeline.player()).unwrap_or_default()
    }

    /// The last entry, if it is playing.
    pub fn playing_last(&self, now: Instant) -> Option<&Entry> {
        self.range(..).next_back().filter(|entry| entry.is_playing(now))
    }

    /// Whether what is playing ends in a question.
    pub fn is_asking(&self, now: Instant) -> bool {
        self.outputs().rfind(|entry| entry.is_playing(now)).is_some_and(|entry| {
            let text = entry.item.text();
            text.rfind(['?', '？']).is_some_and(|mark| text.len() - mark <= QUESTION_REACH_BYTES)
        })
    }

    /// What was heard of the assistant's last message, unless the user has had words since.
    pub fn unanswered_reply(&self) -> Option<&str> {
        let last = self.range(..).rev().find_map(|entry| match &entry.item.content {
            Content::Message { role, text: Some(text), .. } if !text.is_empty() && !entry.forgotten => {
                Some((*role, entry.timeline.heard(text)))
            }
            _ => None,
        });
        last.and_then(|(role, text)| (role == Role::Assistant).then_some(text))
    }

    /// Whether it ends in tool calls that do not all have a result yet.
    pub fn awaits_tool_result(&self) -> bool {
        let owed =
            self.range(..).rev().take(MOST_PENDING_TOOL_ITEMS).map_while(|entry| match entry.item.content {
                Content::ToolCall(_) => Some(isize::from(entry.item.complete)),
                Content::ToolResult(_) => Some(-1),
                Content::Message { .. } => None,
            });
        owed.sum::<isize>() > 0
    }

    /// The caller has spoken over whatever is still playing, and their player will drop the rest.
    pub fn stop_playback(&mut self, now: Instant) {
        for id in &self.outputs {
            let playing = self.entries.get_mut(id).filter(|entry| entry.is_playing(now));
            playing.into_iter().for_each(|entry| entry.timeline.stop(now));
        }
    }

    /// Hides an item from the model, unless something was said after it.
    pub fn forget_if_last(&mut self, id: &str) {
        let Ok(index) = self.position(id) else { return };
        if self.range(index + 1..).all(|entry| entry.forgotten || entry.message().is_none()) {
            self.get(id).into_iter().for_each(Entry::forget);
        }
    }

    /// What the model is to see. A tool result goes when its tool call does, even if it came long after. A
    /// false start after speech goes too, since the caller was most likely going on with the same turn.
    pub fn messages(&self) -> impl Iterator<Item = (String, Message)> {
        let mut dropped_tool_calls = HashSet::new();
        let is_seen = move |entry: &&Entry| match &entry.item.content {
            Content::ToolCall(call) if entry.forgotten || !entry.item.complete => {
                dropped_tool_calls.insert(call.id.clone());
                false
            }
            Content::ToolResult(result) if dropped_tool_calls.remove(&result.call_id) => false,
            _ => !entry.forgotten,
        };
        let mut follows_speech = false;
        let is_kept = move |entry: &&Entry| {
            let is_speech =
                matches!(entry.item.content, Content::Message { role: Role::User, spoken: true, .. });
            !(std::mem::replace(&mut follows_speech, is_speech) && entry.is_false_start())
        };
        self.range(..).filter(is_seen).filter(is_kept).filter_map(Entry::message)
    }

    fn range(&self, positions: impl RangeBounds<usize>) -> impl DoubleEndedIterator<Item = &Entry> {
        self.order.range(positions).filter_map(|id| self.entries.get(id))
    }

    fn outputs(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.outputs.iter().filter_map(|id| self.entries.get(id))
    }

    fn position(&self, id: &str) -> Result<usize, Refusal> {
        self.order.iter().rposition(|known| known == id).ok_or_else(|| Refusal::NoSuchItem(id.to_owned()))
    }
}
