//! Storage for the CPU backend, and the ways its threads share it.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use crate::View;

pub const CACHE_LINE: usize = 64;

/// Zeros that start on a cache line. The system backs a large one only as it is touched, so a roomy KV cache
/// costs what is used of it.
pub struct Aligned<T> {
    storage: Vec<T>,
    range: Range<usize>,
}

impl<T: Copy + Default> Aligned<T> {
    pub fn zeros(len: usize) -> Self {
        let storage = vec![T::default(); len + CACHE_LINE / size_of::<T>()];
        let start = storage.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<T>();
        Self { storage, range: start..start + len }
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.storage[self.range.clone()]
    }
}

impl<T> DerefMut for Aligned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.storage[self.range.clone()]
    }
}

/// A mutable slice of which each task takes parts of its own.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it hands out `&mut T` only through `part`, whose callers keep the parts apart.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other part that is in use may overlap this one.
    #[inline(always)]
    pub unsafe fn part(&self, start: usize, len: usize) -> &'a mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: in bounds by the assertion, and exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}

#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub values: &'a [f32],
    pub rows: usize,
    pub width: usize,
    pub stride: usize,
}

impl<'a> Rows<'a> {
    pub fn of(view: View<&'a Aligned<f32>>) -> Self {
        Self { values: &view.buffer[view.extent()], rows: view.rows, width: view.width, stride: view.stride }
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [f32] {
        &self.values[row * self.stride..][..self.width]
    }
}

pub struct RowsMut<'a> {
    values: Disjoint<'a, f32>,
    pub rows: usize,
    pub width: usize,
    stride: usize,
}

impl<'a> RowsMut<'a> {
    pub fn of(view: View<&'a mut Aligned<f32>>) -> Self {
        let extent = view.extent();
        let View { buffer, rows, width, stride, .. } = view;
        Self { values: Disjoint::new(&mut buffer[extent]), rows, width, stride }
    }

    /// # Safety
    /// No other task may use these columns of this row.
    #[inline(always)]
    pub unsafe fn part(&self, row: usize, columns: Range<usize>) -> &'a mut [f32] {
        assert!(columns.start <= columns.end && columns.end <= self.width);
        // SAFETY: rows do not overlap, and the caller owns these columns.
        unsafe { self.values.part(row * self.stride + columns.start, columns.end - columns.start) }
    }

    /// # Safety
    /// No other task may use this row.
    #[inline(always)]
    pub unsafe fn row(&self, row: usize) -> &'a mut [f32] {
        // SAFETY: the caller owns the row.
        unsafe { self.part(row, 0..self.width) }
    }
}

/// Cuts `0..len` into blocks of `size`, one a task.
#[derive(Clone, Copy)]
pub struct Blocks {
    pub len: usize,
    pub size: usize,
}

impl Blocks {
    /// Blocks of rows with enough elements to be worth handing to another thread.
    pub fn of_rows(rows: usize, width: usize) -> Self {
        Self { len: rows, size: (8192 / width.max(1)).max(1) }
    }

    pub fn count(self) -> usize {
        self.len.div_ceil(self.size)
    }

    #[inline(always)]
    pub fn get(self, block: usize) -> Range<usize> {
        block * self.size..self.len.min((block + 1) * self.size)
    }
}
