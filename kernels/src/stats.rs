//! What a device has done so far, readable from any thread.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Debug, Default)]
pub struct DeviceStats {
    pub captures: Counter,
    pub replays: Counter,
    /// Rows of buckets that belonged to callers, and those that only filled them.
    pub real_rows: Counter,
    pub padded_rows: Counter,
    /// Kernels and cuBLAS products that the host has queued or captured. A replay adds none.
    pub launches: Counter,
    /// These four count a GPU's driver calls, and stay 0 on the CPU.
    pub allocations: Counter,
    pub compilations: Counter,
    pub uploads: Counter,
    pub synchronizations: Counter,
    /// Why the device can do no more work, once that is so.
    pub lost: OnceLock<String>,
    passes: Mutex<BTreeMap<usize, u64>>,
}

impl DeviceStats {
    pub(crate) fn count_pass(&self, bucket_rows: usize) {
        *self.passes.lock().unwrap_or_else(PoisonError::into_inner).entry(bucket_rows).or_default() += 1;
    }

    /// How many passes fell into the bucket of each size.
    pub fn passes(&self) -> BTreeMap<usize, u64> {
        self.passes.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
