//! Fair shares: what keeps one call's excess from delaying the others.
//!
//! Each call has a share of the device, and one of the host's time for its input. A call within them is served as if
//! they did not exist. One beyond them is never refused, but gets only what the others leave.

mod device;
mod input;
mod load;
mod utilization;

pub(crate) use self::device::{Account, LARGEST_DEBT, Ledger};
pub use self::input::{InputPool, InputShare};
pub use self::load::InputLoad;
pub(crate) use self::utilization::Utilization;
