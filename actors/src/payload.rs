//! The one way for a model's parts to pass data that the actors cannot read.

use std::any::Any;
use std::sync::Arc;

/// Data in a family's own format, such as mel frames or a prior, on its way from one part of a model to another.
///
/// The actors only carry it. All that they schedule by (rows, frames, keys) travels beside it in typed fields.
/// Clones share the data.
#[derive(Clone)]
pub struct Payload(Arc<dyn Any + Send + Sync>);

impl Payload {
    pub fn new(data: impl Any + Send + Sync) -> Self {
        Self(Arc::new(data))
    }

    /// Absent if it holds another type, as it does when another family made it.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.downcast_ref()
    }
}
