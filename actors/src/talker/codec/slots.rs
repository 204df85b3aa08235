//! The talker's prefix cache: which prefilled rows each of the model's slots holds, and which slot to give a
//! new stream.

use std::cmp::Reverse;

use crate::thinker::common_prefix;

#[derive(Clone, Default)]
struct Slot {
    /// Those of its prefilled rows.
    keys: Vec<u64>,
    last_use: u64,
}

/// A slot is in use exactly while a stream names it, so this knows nothing of that.
pub struct Slots {
    slots: Vec<Slot>,
    uses: u64,
}

/// A slot, and how many rows of a stream's prefill are in it.
#[derive(Clone, Copy)]
pub struct SlotAssignment {
    pub slot: usize,
    pub rows: usize,
}

impl Slots {
    pub fn new(count: usize) -> Self {
        Self { slots: vec![Slot::default(); count], uses: 0 }
    }

    /// The free slot that holds the most of `keys`, or else the least recently used. All prefills start
    /// alike, so a match of under half a slot does not count: it would cost another call its rows, to save a
    /// few.
    pub fn best(&self, keys: &[u64], taken: &[usize]) -> Option<SlotAssignment> {
        let free = self.slots.iter().enumerate().filter(|(slot, _)| !taken.contains(slot));
        let assignments =
            free.map(|(slot, held)| (SlotAssignment { slot, rows: common_prefix(keys, &held.keys) }, held));
        let best = assignments.min_by_key(|(assignment, held)| {
            (Reverse(if 2 * assignment.rows >= held.keys.len() { assignment.rows } else { 0 }), held.last_use)
        });
        best.map(|(assignment, _)| assignment)
    }

    pub fn note(&mut self, slot: usize, keys: &[u64]) {
        self.uses += 1;
        self.slots[slot] = Slot { keys: keys.to_vec(), last_use: self.uses };
    }
}
