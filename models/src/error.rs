//! How a model's own errors reach the actors.

use antiphon_actors::Failure;

/// An error that is not the request's fault, with its whole chain of causes.
pub fn internal(error: anyhow::Error) -> Failure {
    Failure::Internal(format!("{error:#}"))
}
