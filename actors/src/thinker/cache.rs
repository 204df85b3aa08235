//! Who holds which pages of the KV cache, and what can be reused.
//!
//! A page is freed when its last [`BlockTable`] lets go of it. Chains share only full pages, and write only to pages
//! of their own. A call's chain waits here between turns; other callers may borrow only its instructions.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use actix::Recipient;

use crate::flow::Control;

/// How many chains that belong to no call are kept for reuse.
const PUBLIC_CHAINS: usize = 16;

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
}

impl BlockTable {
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

    /// The last token is never taken from a cache: its logits are needed.
    fn reusable_from(&self, donor: &BlockTable) -> usize {
        let wanted = &self.tokens[..self.tokens.len().saturating_sub(1)];
        common_prefix(wanted, &donor.tokens[..donor.cached])
    }

    fn has_owner(&self, other: &BlockTable) -> bool {
        matches!((&self.owner, &other.owner), (Some(a), Some(b)) if a.ptr_eq(b))
    }
}

pub fn common_prefix<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

pub struct PageCache {
    page_tokens: usize,
    free: FreeList,
    /// Least recently used first.
    idle: VecDeque<BlockTable>,
}

impl PageCache {
    pub fn new(pages: u32, page_tokens: usize) -> Self {
        Self {
            page_tokens,
            free: Rc::new(RefCell::new((1..=pages).map(Reverse).collect())),
            idle: VecDeque::new(),
        }
    }

    pub fn free_pages(&self) -> usize {
        self.free.borrow().len()
    }

    /// A chain for `tokens`, which takes over what its conversation had cached.
    pub fn open(
        &mut self,
        tokens: Vec<u32>,
        instructions: usize,
        conversation: Option<&Conversation>,
    ) -> BlockTable {
        let owner = conversation.map(|conversation| Arc::downgrade(&conversation.0));
        let mut chain = BlockTable { tokens, cached: 0, pages: Vec::new(), owner, instructions };
        let earlier = self.idle.iter().position(|idle| idle.has_owner(&chain));
        if let Some(earlier) = earlier.and_then(|index| self.idle.remove(index)) {
            chain.cached = chain.reusable_from(&earlier);
            chain.pages = earlier.pages;
            // Another chain reads the whole of a shared page, so the rest of it cannot be rewritten.
            if chain.pages.get(chain.cached / self.page_tokens).is_some_and(|page| Rc::strong_count(page) > 1)
            {
                chain.cached -= chain.cached % self.page_tokens;
            }
            chain.pages.truncate(chain.cached.div_ceil(self.page_tokens));
        }
        chain
    }

    /// Moves `chain` onto the pages of whichever chain, idle or `active`, has cached the most of it.
    pub fn borrow_prefix<'a>(&'a self, chain: &mut BlockTable, active: impl Iterator<Item = &'a BlockTable>) {
        let lendable_pages = |donor: &BlockTable| {
            let public = if donor.owner.is_some() { donor.instructions } else { usize::MAX };
            chain.reusable_from(donor).min(public) / self.page_tokens
        };
        let best = self.idle.iter().chain(active).map(|donor| (lendable_pages(donor), donor));
        if let Some((pages, donor)) = best.max_by_key(|&(pages, _)| pages)
            && pages * self.page_tokens > chain.cached
        {
            (chain.pages, chain.cached) = (donor.pages[..pages].to_vec(), pages * self.page_tokens);
        }
    }

    /// Gives `chain` room for `tokens`, at the cost of idle chains if need be. Says whether it could.
    pub fn reserve(&mut self, chain: &mut BlockTable, tokens: usize) -> bool {
        while chain.pages.len() * self.page_tokens < tokens {
            let free = self.free.borrow_mut().pop();
            match free {
                Some(Reverse(id)) => chain.pages.push(Rc::new(Page { id, free: Rc::clone(&self.free) })),
                None if self.idle.pop_front().is_some() => {}
                None => return false,
            }
        }
        true
    }

    /// Keeps a finished chain for later turns.
    pub fn park(&mut self, mut chain: BlockTable) {
        if chain.owner.as_ref().is_some_and(|owner| owner.strong_count() == 0) {
            (chain.owner, chain.cached) = (None, chain.cached.min(chain.instructions));
        }
        if chain.owner.is_none() {
            chain.cached -= chain.cached % self.page_tokens;
        }
        chain.tokens.truncate(chain.cached);
        chain.pages.truncate(chain.cached.div_ceil(self.page_tokens));
        if chain.cached == 0 {
            return;
        }
        let is_superseded = |idle: &BlockTable| {
            idle.has_owner(&chain)
                || (idle.owner.is_none() && chain.owner.is_none() && chain.tokens.starts_with(&idle.tokens))
        };
        self.idle.retain(|idle| !is_superseded(idle));
        self.idle.push_back(chain);
        let public: Vec<usize> =
            (0..self.idle.len()).filter(|&index| self.idle[index].owner.is_none()).collect();
        if public.len() > PUBLIC_CHAINS {
            self.idle.remove(public[0]);
        }
    }

    /// Frees the private pages of calls that have closed. Their instructions stay, for the next caller.
    pub fn forget_closed_calls(&mut self) {
        let is_closed =
            |chain: &BlockTable| chain.owner.as_ref().is_some_and(|owner| owner.strong_count() == 0);
        while let Some(chain) = self.idle.iter().position(is_closed).and_then(|index| self.idle.remove(index))
        {
            self.park(chain);
        }
    }
}

#[cfg(test)]
mod tests {
    use actix::{Actor, Context, Handler};

    use super::*;

    struct Deaf;

    impl Actor for Deaf {
        type Context = Context<Self>;
    }

    impl Handler<Control> for Deaf {
        type Result = ();

        fn handle(&mut self, _: Control, _: &mut Context<Self>) {}
    }

    fn call() -> Conversation {
        Conversation::new(Deaf.start().recipient())
    }

    /// Runs a turn whose first 8 tokens are instructions, and returns how many tokens it found cached.
    fn turn(
        cache: &mut PageCache,
        tokens: impl IntoIterator<Item = u32>,
        call: Option<&Conversation>,
    ) -> usize {
        let mut chain = cache.open(tokens.into_iter().collect(), 8, call);
        cache.borrow_prefix(&mut chain, [].into_iter());
        let (reused, len) = (chain.cached, chain.tokens.len());
        assert!(cache.reserve(&mut chain, len));
        chain.cached = len;
        cache.park(chain);
        reused
    }

    #[test]
    fn a_call_reuses_all_its_tokens_and_lends_only_its_instructions() {
        actix::System::new().block_on(async {
            let (mut cache, first, second) = (PageCache::new(32, 4), call(), call());
            assert_eq!(turn(&mut cache, 0..18, Some(&first)), 0);
            assert_eq!(turn(&mut cache, 0..30, Some(&first)), 18);
            assert_eq!(turn(&mut cache, 0..30, Some(&second)), 8);
            assert_eq!(turn(&mut cache, 0..30, Some(&second)), 29);
            // The change falls inside a page that the first call also reads.
            assert_eq!(turn(&mut cache, (0..6).chain(100..110), Some(&second)), 4);
        });
    }

    #[test]
    fn a_closed_call_leaves_only_its_instructions() {
        actix::System::new().block_on(async {
            let mut cache = PageCache::new(32, 4);
            for _ in 0..3 {
                turn(&mut cache, 0..30, Some(&call()));
            }
            cache.forget_closed_calls();
            assert_eq!((cache.free.borrow().len(), cache.idle.len()), (30, 1));
            assert_eq!(turn(&mut cache, 0..30, None), 8);
        });
    }

    #[test]
    fn a_full_cache_gives_up_the_least_recently_used() {
        let mut cache = PageCache::new(8, 4);
        for start in [0, 100, 200] {
            turn(&mut cache, start..start + 12, None);
        }
        assert_eq!(turn(&mut cache, 200..213, None), 12);
        assert_eq!(turn(&mut cache, 0..13, None), 0);
    }
}
