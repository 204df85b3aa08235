//! The encoder cache: embeddings by the fingerprint of their item, up to a size in bytes. The least recently
//! used is evicted first.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Embedding;

pub struct EncoderCache {
    /// Each with the time of its last use, which is its key in `by_use`.
    entries: HashMap<u64, (u64, Arc<Embedding>)>,
    by_use: BTreeMap<u64, u64>,
    uses: u64,
    bytes: usize,
    max_bytes: usize,
}

impl EncoderCache {
    pub fn new(max_bytes: usize) -> Self {
        Self { entries: HashMap::new(), by_use: BTreeMap::new(), uses: 0, bytes: 0, max_bytes }
    }

    pub fn get(&mut self, fingerprint: u64) -> Option<Arc<Embedding>> {
        let embedding = self.remove(fingerprint)?;
        self.insert(fingerprint, Arc::clone(&embedding));
        Some(embedding)
    }

    pub fn insert(&mut self, fingerprint: u64, embedding: Arc<Embedding>) {
        self.remove(fingerprint);
        if size(&embedding) > self.max_bytes {
            return;
        }
        (self.uses, self.bytes) = (self.uses + 1, self.bytes + size(&embedding));
        self.by_use.insert(self.uses, fingerprint);
        self.entries.insert(fingerprint, (self.uses, embedding));
        while self.bytes > self.max_bytes
            && let Some((_, oldest)) = self.by_use.pop_first()
        {
            self.remove(oldest);
        }
    }

    fn remove(&mut self, fingerprint: u64) -> Option<Arc<Embedding>> {
        let (used, embedding) = self.entries.remove(&fingerprint)?;
        self.by_use.remove(&used);
        self.bytes -= size(&embedding);
        Some(embedding)
    }
}

fn size(Embedding { values, deepstack }: &Embedding) -> usize {
    size_of::<Embedding>() + size_of_val(&values[..]) + size_of_val(&deepstack[..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_evicts_the_least_recently_used() {
        let of = |floats| Arc::new(Embedding { values: vec![0.0; floats], deepstack: vec![0.0; floats] });
        let mut cache = EncoderCache::new(3 * size(&of(100)));
        (1..=3).for_each(|fingerprint| cache.insert(fingerprint, of(100)));
        cache.get(1);
        cache.insert(4, of(100));
        cache.insert(5, of(1000));
        assert_eq!([1, 2, 3, 4, 5].map(|key| cache.get(key).is_some()), [true, false, true, true, false]);
    }
}
