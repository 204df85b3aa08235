//! Memory for weights, in huge pages.
//!
//! Huge pages spare the stream of weights a walk of the page tables every 4 KiB, and loading most of its page faults. Most
//! matrices are about the size of one, so they lie end to end in large chunks, where hardly a page is left small.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::rc::Rc;

use bytemuck::Pod;

use super::memory::CACHE_LINE;

const HUGE_PAGE: usize = 2 << 20;
/// The system backs only what is touched of it.
const CHUNK: usize = 64 << 20;

#[derive(Default)]
pub struct Arena(RefCell<Option<Slab<u8>>>);

/// Zeros at first, which start on a cache line. Its chunk is freed with the last slab in it.
pub struct Slab<T> {
    values: NonNull<[T]>,
    chunk: Rc<Vec<u8>>,
}

impl Arena {
    pub fn zeros<T: Pod>(&self, len: usize) -> Slab<T> {
        const { assert!(align_of::<T>() <= CACHE_LINE) };
        let bytes = (len * size_of::<T>()).next_multiple_of(CACHE_LINE);
        let unused = &mut *self.0.borrow_mut();
        unused.take_if(|rest| rest.len() < bytes);
        let rest = unused.get_or_insert_with(|| chunk(bytes.max(CHUNK)));
        let start = rest.values.cast::<u8>();
        // SAFETY: `rest` holds at least `bytes`.
        rest.values = NonNull::slice_from_raw_parts(unsafe { start.add(bytes) }, rest.len() - bytes);
        Slab { values: NonNull::slice_from_raw_parts(start.cast(), len), chunk: Rc::clone(&rest.chunk) }
    }
}

fn chunk(bytes: usize) -> Slab<u8> {
    let mut chunk = vec![0; bytes + HUGE_PAGE];
    let start = chunk.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let values = NonNull::from(&mut chunk[start..][..bytes]);
    #[cfg(target_os = "linux")]
    // SAFETY: this advice changes neither the contents nor the validity of the pages. If it is refused, they stay small.
    unsafe {
        libc::madvise(values.as_ptr().cast(), bytes, libc::MADV_HUGEPAGE);
    }
    Slab { values, chunk: Rc::new(chunk) }
}

impl<T> Deref for Slab<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `chunk` keeps them alive and never reads them, no other slab overlaps them, and zeros are valid values.
        unsafe { self.values.as_ref() }
    }
}

impl<T> DerefMut for Slab<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { self.values.as_mut() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slabs_are_zeros_that_are_aligned_apart_and_outlive_the_arena() {
        let arena = Arena::default();
        let mut slabs = [0, 3, 100, CHUNK / 2 - 1, 5, CHUNK, 7].map(|len| arena.zeros::<i16>(len));
        drop(arena);
        for (slab, mark) in slabs.iter_mut().zip(1..) {
            assert!(slab.as_ptr().addr().is_multiple_of(CACHE_LINE));
            let ends = slab.len().checked_sub(1).into_iter().flat_map(|last| [0, last]);
            ends.for_each(|end| assert_eq!(std::mem::replace(&mut slab[end], mark), 0));
        }
        let ends =
            slabs.each_ref().map(|slab| slab.first().copied().filter(|first| slab.last() == Some(first)));
        assert_eq!(ends, [None, Some(2), Some(3), Some(4), Some(5), Some(6), Some(7)]);
    }
}
