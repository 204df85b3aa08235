//! Turn ids and failures, and the guards that keep a fault in model code to the turns that it was serving.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};

/// Names one transcription or one reply in every message about it. Ids are never reused, so a result that
/// comes after its turn was cancelled is ignored. They ascend, so the lower is the older.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TurnId(u64);

impl TurnId {
    pub fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("this server was started without a {0}")]
    NoStage(&'static str),
    #[error("the prompt does not fit the model's context of {limit} tokens")]
    ContextFull { limit: usize },
    /// The request is at fault.
    #[error("{0}")]
    Invalid(String),
    /// A stage that runs on another server is down or overloaded. A later turn may succeed.
    #[error("{0}")]
    Unavailable(String),
    /// The server is at fault.
    #[error("{0}")]
    Internal(String),
}

/// Another server's response. Dropping it closes the connection.
pub type RemoteFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, Failure>> + 'a>>;

impl Failure {
    pub fn not_numbers() -> Self {
        Self::Internal("the model's output for this request is not a number".into())
    }
}

/// Runs model code so that a panic in it fails only the turns it was serving.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    let result = catch_unwind(AssertUnwindSafe(work));
    let result =
        result.unwrap_or_else(|_| Err(Failure::Internal("the model crashed on this request".into())));
    if let Err(Failure::Internal(cause)) = &result {
        tracing::error!(cause, "a step failed");
    }
    result
}

/// Checks that a model answered every row of a step. A row without an answer would wait for ever.
pub(crate) fn one_per_row<T>(results: Vec<T>, rows: usize) -> Result<Vec<T>, Failure> {
    if results.len() != rows {
        return Err(Failure::Internal(format!("the model gave {} results for {rows} rows", results.len())));
    }
    Ok(results)
}

/// Runs model code that needs no device, off the actors' thread.
pub(crate) async fn on_host<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let result = tokio::task::spawn_blocking(|| catch_panic(work)).await;
    result.unwrap_or_else(|_| Err(Failure::Internal("the server is shutting down".into())))
}
