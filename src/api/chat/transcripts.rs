//! The transcripts of recent spoken replies, which later requests may cite by their audio's id.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

const TTL_SECONDS: i64 = 3600;
const MAX_BYTES: usize = 32 << 20;
/// About what an entry costs besides its text.
const ENTRY_BYTES: usize = 200;

#[derive(Default)]
pub struct TranscriptCache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_id: HashMap<String, String>,
    /// Ids and when they expire, the oldest first.
    expiries: VecDeque<(String, i64)>,
    bytes: usize,
}

impl TranscriptCache {
    /// Returns when it expires. Times are Unix seconds.
    pub fn insert(&self, id: &str, text: &str, now: i64) -> i64 {
        let mut entries = self.after_eviction(now);
        entries.by_id.insert(id.into(), text.into());
        entries.expiries.push_back((id.into(), now + TTL_SECONDS));
        entries.bytes += ENTRY_BYTES + text.len();
        now + TTL_SECONDS
    }

    pub fn find(&self, id: &str, now: i64) -> Option<String> {
        self.after_eviction(now).by_id.get(id).cloned()
    }

    fn after_eviction(&self, now: i64) -> MutexGuard<'_, Entries> {
        let mut guard = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Entries { by_id, expiries, bytes } = &mut *guard;
        while let Some((id, _)) = expiries.pop_front_if(|(_, expiry)| *expiry <= now || *bytes > MAX_BYTES) {
            *bytes -= by_id.remove(&id).map_or(0, |text| ENTRY_BYTES + text.len());
        }
        guard
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transcript_is_evicted_when_it_expires_or_the_cache_is_full() {
        let transcripts = TranscriptCache::default();
        let expiry = transcripts.insert("a", "Hello", 100);
        assert_eq!(transcripts.find("a", expiry - 1).as_deref(), Some("Hello"));
        assert_eq!(transcripts.find("a", expiry), None);

        let ids = ["b", "c", "d"];
        ids.iter().for_each(|id| _ = transcripts.insert(id, &"x".repeat(MAX_BYTES / 3), expiry));
        assert_eq!(ids.map(|id| transcripts.find(id, expiry).is_some()), [false, true, true]);
    }
}
