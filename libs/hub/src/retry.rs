//! Which failures are tried again, and after how long.

use std::time::Duration;

use anyhow::{Error, Result};

/// With waits that double from the first, these take about 16 s.
const MOST_RETRIES: u32 = 6;
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub enum Fault {
    /// The network or the hub failed. It may have said when to come back.
    Transient(Error, Option<Duration>),
    Permanent(Error),
}

impl Fault {
    pub fn transient(cause: impl Into<Error>) -> Self {
        Self::Transient(cause.into(), None)
    }
}

/// The local disk's errors do not pass.
impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::Permanent(error.into())
    }
}

/// `progress` tells how far the work has got. Only failures that got no further than any before them count.
pub fn retrying<T>(
    file: &str,
    progress: impl Fn() -> u64,
    mut attempt: impl FnMut() -> Result<T, Fault>,
) -> Result<T> {
    let (mut retries, mut furthest) = (0, progress());
    loop {
        let (cause, asked_wait) = match attempt() {
            Ok(done) => return Ok(done),
            Err(Fault::Permanent(cause)) => return Err(cause),
            Err(Fault::Transient(cause, asked_wait)) => (cause, asked_wait),
        };
        if progress() > furthest {
            (retries, furthest) = (0, progress());
        }
        if retries == MOST_RETRIES {
            return Err(cause.context(format!("cannot download {file} in {} tries", retries + 1)));
        }
        let wait = asked_wait.unwrap_or(FIRST_WAIT * (1 << retries)).min(LONGEST_WAIT);
        tracing::warn!("cannot download {file} ({cause:#}), so trying again in {wait:?}");
        std::thread::sleep(wait);
        retries += 1;
    }
}
