//! The KV cache's page allocator, and prefix caching.
//!
//! A page is freed when its last [`BlockTable`] lets go of it. Tables share only full pages, and write only
//! to pages of their own. A call's table waits here between turns, and other callers may reuse only the pages
//! of its instructions. The table of a request outside any call may be reused whole. Pinned instructions are the last to
//! be evicted, and are pinned again by the next request that computes them.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use actix::Recipient;

use crate::request::Control;

/// How many block tables that belong to no call are kept for reuse.
const MAX_SHARED_PREFIXES: usize = 16;
/// A call may go back and forth between a prompt with its tools and one without.
const MAX_TABLES_PER_CALL: usize = 2;

/// A call's claim on its cached turns. They are freed when the last clone is dropped.
#[derive(Clone)]
pub struct Conversation(Arc<WakeOnDrop>);

struct WakeOnDrop(Recipient<Control>);

impl Conversation {
    pub(crate) fn new(thinker: Recipient<Control>) -> Self {
        Self(Arc::new(WakeOnDrop(thinker)))
    }
}

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.do_send(Control::Wake);
    }
}

/// Lowest first, so that a lightly used cache touches little memory.
type FreeList = Rc<RefCell<BinaryHeap<Reverse<u32>>>>;

struct Page {
    id: u32,
    free: FreeList,
}

impl Drop for Page {
    fn drop(&mut self) {
        self.free.borrow_mut().push(Reverse(self.id));
    }
}

/// A sequence of tokens, of which the first `cached` are in its pages.
pub struct BlockTable {
    pub tokens: Vec<u32>,
    pub cached: usize,
    pages: Vec<Rc<Page>>,
    owner: Option<Weak<WakeOnDrop>>,
    /// How many tokens come from the instructions alone.
    instructions: usize,
    /// Whether those are to stay cached.
    pub pins_instructions: bool,
}

impl BlockTable {
    fn uncached(tokens: Vec<u32>) -> Self {
        Self { tokens, cached: 0, pages: Vec::new(), owner: None, instructions: 0, pins_instructions: false }
    }

    pub fn page_ids(&self) -> Vec<u32> {
        self.pages.iter().map(|page| page.id).collect()
    }

    pub fn page_count(&self) -> usize {
        self.pages.len()
    }

    /// Gives up the pages. The tokens can be computed again.
    pub fn release(&mut self) {
        self.pages.clear();
        self.cached = 0;
    }

    /// Keeps the first `kept` tokens, and follows them with `tokens`.
    pub fn replace_after(&mut self, kept: usize, tokens: &[u32], page_tokens: usize) {
        self.tokens.truncate(kept);
        self.tokens.extend(tokens);
        self.uncache_from(self.cached.min(kept).min(self.tokens.len().saturating_sub(1)), page_tokens);
    }

    /// Makes the cache writable from this position on.
    fn uncache_from(&mut self, position: usize, page_tokens: usize) {
        // Another table reads the whole of a shared page, so the rest of it cannot be rewritten.
        let is_shared = self.pages.get(position / page_tokens).is_some_and(|page| Rc::strong_count(page) > 1);
        self.cached = if is_shared { position - position % page_tokens } else { position };
        self.pages.truncate(self.cached.div_ceil(page_tokens));
    }

    /// The last token is never taken from a cache: its logits are needed.
    fn reusable_from(&self, source: &BlockTable) -> usize {
        let wanted = &self.tokens[..self.tokens.len().saturating_sub(1)];
        common_prefix(wanted, &source.tokens[..source.cached])
    }

    fn has_same_owner(&self, other: &BlockTable) -> bool {
        matches!((&self.owner, &other.owner), (Some(a), Some(b)) if a.ptr_eq(b))
    }

    /// Whether they are turns of one call, under the same instructions.
    fn continues(&self, other: &BlockTable) -> bool {
        self.has_same_owner(other)
            && common_prefix(&self.tokens, &other.tokens) >= self.instructions.max(other.instructions)
    }
}

pub fn common_prefix<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

pub struct PrefixCache {
    page_tokens: usize,
    free: FreeList,
    /// Least recently used first.
    idle: VecDeque<BlockTable>,
    pinned: Vec<BlockTable>,
}

impl PrefixCache {
    pub fn new(pages: u32, page_tokens: usize) -> Self {
        Self {
            page_tokens,
            free: Rc::new(RefCell::new((1..=pages).map(Reverse).collect())),
            idle: VecDeque::new(),
            pinned: Vec::new(),
        }
    }

    pub fn free_pages(&self) -> usize {
        self.free.borrow().len()
    }

    /// A block table for `tokens`, which takes over what its conversation had cached.
    pub fn open(
        &mut self,
        tokens: Vec<u32>,
        instructions: usize,
        conversation: Option<&Conversation>,
    ) -> BlockTable {
        let owner = conversation.map(|conversation| Arc::downgrade(&conversation.0));
        self.resume(BlockTable { owner, instructions, ..BlockTable::uncached(tokens) })
    }

    /// Puts `table` aside for a later turn, and makes it one for another prompt of the same conversation.
    pub fn switch(&mut self, table: &mut BlockTable, tokens: Vec<u32>, instructions: usize) {
        let (owner, pins_instructions) = (table.owner.clone(), table.pins_instructions);
        let next = self.resume(BlockTable {
            owner,
            instructions,
            pins_instructions,
            ..BlockTable::uncached(tokens)
        });
        self.insert(std::mem::replace(table, next));
    }

    fn resume(&mut self, mut table: BlockTable) -> BlockTable {
        let earlier = self.idle.iter().position(|idle| idle.continues(&table));
        if let Some(earlier) = earlier.and_then(|index| self.idle.remove(index)) {
            let reusable = table.reusable_from(&earlier);
            table.pages = earlier.pages;
            table.uncache_from(reusable, self.page_tokens);
        }
        table
    }

    /// Moves `table` onto the pages of whichever table, idle or `active`, has cached its longest prefix.
    pub fn reuse_prefix<'a>(&'a self, table: &mut BlockTable, active: impl Iterator<Item = &'a BlockTable>) {
        let shareable_pages = |source: &BlockTable| {
            let shared = if source.owner.is_some() { source.instructions } else { usize::MAX };
            table.reusable_from(source).min(shared) / self.page_tokens
        };
        let best = self
            .idle
            .iter()
            .chain(&self.pinned)
            .chain(active)
            .map(|source| (shareable_pages(source), source));
        if let Some((pages, source)) = best.max_by_key(|&(pages, _)| pages)
            && pages * self.page_tokens > table.cached
        {
            (table.pages, table.cached) = (source.pages[..pages].to_vec(), pages * self.page_tokens);
        }
    }

    /// Gives `table` pages for `tokens`, evicting idle tables if need be. Says whether it could.
    pub fn reserve(&mut self, table: &mut BlockTable, tokens: usize) -> bool {
        while table.pages.len() * self.page_tokens < tokens {
            let free = self.free.borrow_mut().pop();
            match free {
                Some(Reverse(id)) => table.pages.push(Rc::new(Page { id, free: Rc::clone(&self.free) })),
                None if self.idle.pop_front().is_some() => {}
                None => match self.pinned.iter_mut().rfind(|pinned| pinned.cached > 0) {
                    Some(pinned) => pinned.release(),
                    None => return false,
                },
            }
        }
        true
    }

    /// Keeps a finished sequence's table for later turns.
    pub fn insert(&mut self, mut table: BlockTable) {
        self.pin_from(&mut table);
        if table.owner.as_ref().is_some_and(|owner| owner.strong_count() == 0) {
            (table.owner, table.cached) = (None, table.cached.min(table.instructions));
        }
        if table.owner.is_none() {
            table.cached -= table.cached % self.page_tokens;
        }
        table.tokens.truncate(table.cached);
        table.pages.truncate(table.cached.div_ceil(self.page_tokens));
        if table.cached == 0 {
            return;
        }
        let is_superseded = |idle: &BlockTable| {
            idle.continues(&table)
                || (idle.owner.is_none() && table.owner.is_none() && table.tokens.starts_with(&idle.tokens))
        };
        self.idle.retain(|idle| !is_superseded(idle));
        let (limit, owner) =
            (if table.owner.is_some() { MAX_TABLES_PER_CALL } else { MAX_SHARED_PREFIXES }, &table.owner);
        let is_sibling = |&index: &usize| {
            self.idle[index].has_same_owner(&table) || self.idle[index].owner.is_none() && owner.is_none()
        };
        let siblings: Vec<usize> = (0..self.idle.len()).filter(is_sibling).collect();
        if siblings.len() >= limit {
            self.idle.remove(siblings[0]);
        }
        self.idle.push_back(table);
    }

    /// Gives `table`'s pages to any pinned instructions that it starts with and that lack their own.
    fn pin_from(&mut self, table: &mut BlockTable) {
        if std::mem::take(&mut table.pins_instructions) {
            let full_pages = table.instructions - table.instructions % self.page_tokens;
            self.pinned.push(BlockTable::uncached(table.tokens[..full_pages].to_vec()));
        }
        for pinned in self.pinned.iter_mut().filter(|pinned| pinned.cached == 0) {
            if table.tokens[..table.cached].starts_with(&pinned.tokens) {
                pinned.cached = pinned.tokens.len();
                pinned.pages = table.pages[..pinned.cached / self.page_tokens].to_vec();
            }
        }
    }

    /// Frees the private pages of calls that have closed. Their instructions stay, for the next caller.
    pub fn forget_closed_calls(&mut self) {
        let is_closed =
            |table: &BlockTable| table.owner.as_ref().is_some_and(|owner| owner.strong_count() == 0);
        while let Some(table) = self.idle.iter().position(is_closed).and_then(|index| self.idle.remove(index))
        {
            self.insert(table);
        }
    }
}

#[cfg(test)]
mod tests {
    use actix::{Actor, Context, Handler};

    use super::*;

    struct Inert;

    impl Actor for Inert {
        type Context = Context<Self>;
    }

    impl Handler<Control> for Inert {
        type Result = ();

        fn handle(&mut self, _: Control, _: &mut Context<Self>) {}
    }

    fn call() -> Conversation {
        Conversation::new(Inert.start().recipient())
    }

    /// Runs a turn whose first 8 tokens are instructions, and returns how many tokens it found cached.
    fn turn(
        cache: &mut PrefixCache,
        tokens: impl IntoIterator<Item = u32>,
        call: Option<&Conversation>,
    ) -> usize {
        let mut table = cache.open(tokens.into_iter().collect(), 8, call);
        cache.reuse_prefix(&mut table, [].into_iter());
        let (reused, len) = (table.cached, table.tokens.len());
        assert!(cache.reserve(&mut table, len));
        table.cached = len;
        cache.insert(table);
        reused
    }

    #[test]
    fn a_call_reuses_all_its_tokens_and_shares_only_its_instructions() {
        actix::System::new().block_on(async {
            let (mut cache, first, second) = (PrefixCache::new(32, 4), call(), call());
            assert_eq!(turn(&mut cache, 0..18, Some(&first)), 0);
            assert_eq!(turn(&mut cache, 0..30, Some(&first)), 18);
            assert_eq!(turn(&mut cache, 0..30, Some(&second)), 8);
            assert_eq!(turn(&mut cache, 0..30, Some(&second)), 29);
            // The change falls inside a page that the first call also reads.
            assert_eq!(turn(&mut cache, (0..6).chain(100..110), Some(&second)), 4);
        });
    }

    #[test]
    fn a_call_keeps_the_turns_of_its_two_latest_prompts() {
        actix::System::new().block_on(async {
            let (mut cache, call) = (PrefixCache::new(32, 4), call());
            let reused = [0..18, 100..118, 0..20, 100..120, 200..218, 0..22]
                .map(|tokens| turn(&mut cache, tokens, Some(&call)));
            assert_eq!(reused, [0, 0, 18, 18, 0, 0]);
        });
    }

    #[test]
    fn a_closed_call_leaves_only_its_instructions() {
        actix::System::new().block_on(async {
            let mut cache = PrefixCache::new(32, 4);
            for _ in 0..3 {
                turn(&mut cache, 0..30, Some(&call()));
            }
            cache.forget_closed_calls();
            assert_eq!((cache.free.borrow().len(), cache.idle.len()), (30, 1));
            assert_eq!(turn(&mut cache, 0..30, None), 8);
        });
    }

    #[test]
    fn pinned_instructions_outlast_other_prefixes_and_come_back_if_they_must_go() {
        let mut cache = PrefixCache::new(8, 4);
        let mut table = cache.open((0..12).collect(), 9, None);
        assert!(cache.reserve(&mut table, 12));
        (table.cached, table.pins_instructions) = (12, true);
        cache.insert(table);
        let churn = |cache: &mut PrefixCache| {
            (1..40).for_each(|start| _ = turn(cache, 100 * start..100 * start + 24, None))
        };
        churn(&mut cache);
        assert_eq!(turn(&mut cache, 0..13, None), 8);

        turn(&mut cache, 500..532, None);
        assert_eq!(turn(&mut cache, 0..13, None), 0);
        churn(&mut cache);
        assert_eq!(turn(&mut cache, 0..13, None), 8);
    }

    #[test]
    fn a_rewritten_reply_never_writes_to_a_page_that_another_table_reads() {
        let mut cache = PrefixCache::new(8, 4);
        let mut table = cache.open((0..14).collect(), 0, None);
        assert!(cache.reserve(&mut table, 14));
        table.cached = 14;
        table.replace_after(11, &[], 4);
        assert_eq!((table.cached, table.page_count()), (10, 3));

        let mut other = cache.open((0..11).collect(), 0, None);
        cache.reuse_prefix(&mut other, [&table].into_iter());
        table.replace_after(6, &[50, 51], 4);
        assert_eq!((other.cached, table.cached, table.page_count()), (8, 4, 1));
        assert_eq!(table.tokens, [0, 1, 2, 3, 4, 5, 50, 51]);
    }

    #[test]
    fn a_full_cache_evicts_the_least_recently_used() {
        let mut cache = PrefixCache::new(8, 4);
        for start in [0, 100, 200] {
            turn(&mut cache, start..start + 12, None);
        }
        assert_eq!(turn(&mut cache, 200..213, None), 12);
        assert_eq!(turn(&mut cache, 0..13, None), 0);
    }
}
