//! A device's own memory, and what fits in it.

use std::fmt;
use std::ops::RangeInclusive;

use crate::{CacheShape, Error, PAGE_TOKENS, Result};

/// Displays as MB or GB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes(pub usize);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 as f64 {
            bytes if bytes < 1e9 => write!(f, "{:.1} MB", bytes / 1e6),
            bytes => write!(f, "{:.2} GB", bytes / 1e9),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct MemoryInfo {
    pub free: usize,
    pub total: usize,
    /// The size of a weight, an activation or a cached value.
    pub value_bytes: usize,
}

impl MemoryInfo {
    pub fn require(&self, what: impl fmt::Display, bytes: usize) -> Result<()> {
        if bytes <= self.free { Ok(()) } else { Err(self.refuse(what, bytes)) }
    }

    pub(crate) fn refuse(&self, what: impl fmt::Display, bytes: usize) -> Error {
        let [needed, free, total] = [bytes, self.free, self.total].map(Bytes);
        Error::OutOfMemory { what: what.to_string(), needed, free, total }
    }

    /// What is kept free after the KV cache, for captured graphs and the kernels that cuBLAS loads on first use.
    pub fn headroom(total: usize) -> usize {
        ((256 << 20) + total / 50).min(total / 8)
    }

    /// The most pages within `wanted` that fit, each shaped as one of `shape`'s.
    pub fn pages(&self, shape: CacheShape, wanted: RangeInclusive<usize>) -> Result<usize> {
        let headroom = Self::headroom(self.total);
        let page = CacheShape { pages: 1, ..shape }.values() * self.value_bytes;
        let what = format_args!(
            "a KV cache of {} tokens and {} of headroom",
            wanted.start() * PAGE_TOKENS,
            Bytes(headroom)
        );
        self.require(what, wanted.start() * page + headroom)?;
        Ok(((self.free - headroom) / page.max(1)).min(*wanted.end()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_takes_what_is_free_up_to_what_is_wanted() {
        // A page is 1.5 MiB, and the headroom 1,868 MB.
        let shape = CacheShape { layers: 48, pages: 0, heads: 4, head_size: 128 };
        let memory = |free| MemoryInfo { free, total: 80_000_000_000, value_bytes: 2 };
        assert_eq!(memory(10_000_000_000).pages(shape, 256..=100_000).unwrap(), 5169);
        assert_eq!(memory(10_000_000_000).pages(shape, 256..=1000).unwrap(), 1000);
        assert_eq!(
            memory(2_000_000_000).pages(shape, 256..=1000).unwrap_err().to_string(),
            "the GPU has 2.00 GB free of 80.00 GB, and 2.27 GB are needed for a KV cache of 4096 tokens and \
             1.87 GB of headroom"
        );
    }
}
