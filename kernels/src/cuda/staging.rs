//! All but weights that goes to the card or comes back, through one piece of pinned memory.
//!
//! Writes pile up in a journal. Before the next operation the journal goes over in one copy, and a kernel scatters
//! its transfers to their targets. Each journal follows the last in the pinned memory, since the card may not
//! have read that one yet; after a wait they start from the front again.

use std::rc::Rc;

use half::bf16;

use super::context::{Context, call};
use super::kernel::{Grid, Kernel};
use super::memory::{Memory, Pinned, Real};
use crate::{Error, Result};

const CAPACITY_WORDS: usize = 4 << 20;
/// A block's share of a large write.
const PARCEL_WORDS: usize = 8192;
const HEADER_WORDS: usize = size_of::<Transfer>() / 4;
/// Transfers start on 16 bytes.
const ALIGNMENT_WORDS: usize = 4;

/// As in staging.cu: the target's address in two words, first word, count, whether to narrow, and a spare.
type Transfer = [u32; 6];

pub struct Staging {
    context: Rc<Context>,
    scatter: Kernel,
    pinned: Pinned,
    /// The pinned memory's twin on the card.
    copy: Memory,
    /// The words of the open journal.
    journal: std::ops::Range<usize>,
    journal_number: u64,
    transfers: Vec<Transfer>,
    targets: Vec<Memory>,
}

impl Staging {
    pub fn new(context: &Rc<Context>, scatter: Kernel) -> Result<Self> {
        let (copy, pinned) =
            (Memory::new(context, 4 * CAPACITY_WORDS)?, Pinned::new(context, 4 * CAPACITY_WORDS)?);
        let (context, transfers, targets) = (Rc::clone(context), Vec::new(), Vec::new());
        Ok(Self { context, scatter, pinned, copy, journal: 0..0, journal_number: 1, transfers, targets })
    }

    /// Writes `words` to `target` from value `first` on. For a bf16 target they are f32 values, to be rounded.
    pub fn post(&mut self, target: &Memory, real: Real, first: usize, words: &[u32]) {
        if self.context.is_capturing() {
            // A replay would send whatever the pinned memory held by then.
            return self
                .context
                .note(Err(Error::Device("the host wrote to the GPU during a capture".into())));
        }
        for (words, first) in words.chunks(PARCEL_WORDS).zip((first..).step_by(PARCEL_WORDS)) {
            let (offset, bytes) = (first * real.bytes(), words.len() * real.bytes());
            // A journal's transfers land in any order, so one that might overlap another waits for the next.
            let (journal_number, end) = target.posted().get();
            if journal_number == self.journal_number && offset < end {
                self.flush();
            }
            let headers = (self.transfers.len() + 1) * HEADER_WORDS;
            if self.journal.end + words.len() + headers + 2 * ALIGNMENT_WORDS > CAPACITY_WORDS {
                self.wait();
            }
            let (address, start) = (target.address(offset, bytes), self.append(words));
            let narrow = u32::from(real == Real::Bf16);
            self.transfers.push([
                address as u32,
                (address >> 32) as u32,
                start as u32,
                words.len() as u32,
                narrow,
                0,
            ]);
            self.targets.push(target.clone());
            target.posted().set((self.journal_number, offset + bytes));
        }
    }

    /// Returns where the words start.
    fn append(&mut self, words: &[u32]) -> usize {
        let start = self.journal.end;
        assert!(start + words.len() <= CAPACITY_WORDS);
        // SAFETY: the range is inside the pinned memory, and past all that the card may still be reading.
        unsafe {
            self.pinned.start.cast::<u32>().add(start).copy_from_nonoverlapping(words.as_ptr(), words.len())
        };
        self.journal.end = (start + words.len()).next_multiple_of(ALIGNMENT_WORDS);
        start
    }

    /// Sends the open journal, if it holds anything.
    pub fn flush(&mut self) {
        if self.transfers.is_empty() {
            return;
        }
        let mut transfers = std::mem::take(&mut self.transfers);
        let headers = self.append(transfers.as_flattened());
        let (start, bytes) = (self.journal.start, 4 * self.journal.len());
        let grid = Grid::new([transfers.len(), 1, 1], 256);
        self.context.stats.uploads.add(1);
        // SAFETY: both ends of the copy hold the journal, whose pinned words stay as they are until the next
        // wait. Each transfer's target was bounded in `post`, and waits for the stream before it is freed.
        unsafe {
            let (from, to) = (self.pinned.start.add(4 * start).cast(), self.copy.address(4 * start, bytes));
            self.context.note(call!(cuMemcpyHtoDAsync_v2(to, from, bytes, self.context.stream)));
            self.scatter.launch(grid, &[&self.copy.address(0, 0), &self.copy.address(4 * headers, 0)]);
        }
        transfers.clear();
        self.transfers = transfers;
        self.targets.clear();
        self.journal.start = self.journal.end;
        self.journal_number += 1;
    }

    pub fn wait(&mut self) {
        self.flush();
        self.context.wait();
        self.journal = 0..0;
    }

    /// Waits for the card, then copies out the start of `source`, with bf16 values widened to f32.
    pub fn fetch(&mut self, source: &Memory, real: Real, words: &mut [u32]) -> Result<()> {
        if words.is_empty() {
            self.wait();
        }
        for (words, first) in words.chunks_mut(CAPACITY_WORDS).zip((0..).step_by(CAPACITY_WORDS)) {
            self.flush();
            let bytes = words.len() * real.bytes();
            let from = source.address(first * real.bytes(), bytes);
            // SAFETY: the pinned memory is large enough, and the stream reads every journal from it first.
            self.context.note(unsafe {
                call!(cuMemcpyDtoHAsync_v2(self.pinned.start.cast(), from, bytes, self.context.stream))
            });
            self.wait();
            self.context.take_failure()?;
            // SAFETY: the copy has finished, so these bytes are written and at rest.
            let arrived = unsafe { std::slice::from_raw_parts(self.pinned.start, bytes) };
            match real {
                Real::F32 => words.copy_from_slice(bytemuck::cast_slice(arrived)),
                Real::Bf16 => {
                    for (word, &bits) in words.iter_mut().zip(bytemuck::cast_slice(arrived)) {
                        *word = bf16::from_bits(bits).to_f32().to_bits();
                    }
                }
            }
        }
        self.context.take_failure()
    }
}
