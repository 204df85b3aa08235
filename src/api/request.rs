//! What the routes' requests have in common: JSON that names its faults, ranges, roles and text parts.

pub use antiphon_protocol::content::{content_text, role};
pub use antiphon_protocol::json::{typed, within};
