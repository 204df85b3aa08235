//! Admission control: the concurrency limits on calls and requests, and the memory limit on what they hold.
//!
//! Nothing queues here. A reservation is granted at once or refused with a 429.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel, Ordering::Acquire};

use actix_web::http::StatusCode;
use antiphon_actors::ingest::MemoryLimit;

use super::error::ApiError;

/// Its clones count against the same limit.
#[derive(Clone)]
pub struct Limiter(Arc<Counter>);

struct Counter {
    reserved: AtomicUsize,
    limit: usize,
    /// The error code of a refusal, and what its message says that the limit counts.
    code: &'static str,
    unit: &'static str,
}

impl Limiter {
    pub fn new(limit: usize, code: &'static str, unit: &'static str) -> Self {
        Self(Arc::new(Counter { reserved: AtomicUsize::new(0), limit, code, unit }))
    }

    pub fn reserve(&self, amount: usize) -> Result<Reservation, ApiError> {
        let mut reservation = Reservation { limiter: self.clone(), amount: 0 };
        reservation.grow(amount).map(|()| reservation)
    }

    pub fn reserved(&self) -> usize {
        self.0.reserved.load(Acquire)
    }

    pub fn limit(&self) -> usize {
        self.0.limit
    }
}

/// Counts against its limiter until it is dropped.
pub struct Reservation {
    limiter: Limiter,
    amount: usize,
}

impl Reservation {
    pub fn grow(&mut self, more: usize) -> Result<(), ApiError> {
        let Counter { reserved, limit, code, unit } = &*self.limiter.0;
        let grown = |reserved: usize| reserved.checked_add(more).filter(|sum| sum <= limit);
        reserved.fetch_update(AcqRel, Acquire, grown).map_err(|_| {
            let message = format!("the server is at its limit of {limit} {unit}");
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, code, message)
        })?;
        self.amount += more;
        Ok(())
    }
}

/// For a call's buffered audio. That may fill only half of the limit, so that requests always have the rest.
impl MemoryLimit for Reservation {
    fn resize(&mut self, bytes: usize) -> bool {
        let Counter { reserved, limit, .. } = &*self.limiter.0;
        let resized = |reserved: usize| {
            Some(reserved - self.amount + bytes).filter(|&sum| bytes < self.amount || sum <= limit / 2)
        };
        let fits = bytes == self.amount || reserved.fetch_update(AcqRel, Acquire, resized).is_ok();
        self.amount = if fits { bytes } else { self.amount };
        fits
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.limiter.0.reserved.fetch_sub(self.amount, AcqRel);
    }
}
