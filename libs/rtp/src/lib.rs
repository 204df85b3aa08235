//! The media path of a call, with no socket and no clock in it.
//!
//! WebRTC and SIP share the [`Receiver`], which turns packets into steady audio, and the [`Encoder`]. Below those, a
//! [`Peer`] negotiates and carries a WebRTC call, and a [`Stream`] a SIP call.

mod codec;
mod concealment;
mod jitter;
mod keypad;
mod receiver;
mod sdp;
mod srtp;
mod stream;
mod webrtc;

use std::sync::Arc;
use std::time::Duration;

pub use self::codec::{Codec, CodecError, Encoder};
pub use self::receiver::Receiver;
pub use self::sdp::SdpError;
pub use self::stream::{Received, Stream};
pub use self::webrtc::{MAX_MESSAGE_BYTES, NegotiationError, Peer, PeerEvent, addressed_ufrag};

/// The audio in each packet that is sent.
pub const FRAME: Duration = Duration::from_millis(20);
const FRAMES_PER_SECOND: u32 = 50;

/// An RTP packet of audio, decrypted.
#[derive(Clone, Debug, PartialEq)]
pub struct Packet {
    pub ssrc: u32,
    /// In ticks of the codec's [clock](Codec::clock_rate).
    pub timestamp: u32,
    pub codec: Codec,
    pub payload: Arc<[u8]>,
}
