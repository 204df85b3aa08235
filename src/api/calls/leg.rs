//! What a call needs from WebRTC or SIP.

use actix_web::web::Bytes;
use antiphon_protocol::Track;
use antiphon_rtp::{Codec, Packet};
use antiphon_sip::TransferTarget;

use super::registry::{Control, Reply};

pub enum LegEvent {
    Audio(Packet),
    /// A client event, as JSON.
    Message(Bytes),
    Key(char),
    /// The final SIP status of the call that a transfer led to.
    Transferred(u16),
    /// With the cause, for the log.
    Ended(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum LegState {
    Connecting,
    Open,
    OnHold,
}

pub trait Leg {
    /// As logs, metrics and records name it.
    const TRANSPORT: &str;

    /// It is cancel safe. A caller who vanishes is found out here, within 20 s.
    async fn next(&mut self) -> LegEvent;
    fn state(&self) -> LegState;
    /// What to encode with. It may change, but never its sample rates.
    fn codec(&self) -> Codec;
    fn needs_fec(&self) -> bool {
        false
    }
    /// `frame` counts from the start of the call.
    fn send_frame(&mut self, frame: u32, payload: &[u8]);
    /// Takes a server event as JSON, if the caller's side has a use for them.
    fn send_event(&mut self, _json: &str) {}
    fn transfer(&mut self, target: TransferTarget, reply: Reply) {
        Control::Refer(target, reply).refuse("only a SIP call can be transferred");
    }
    /// It takes less than a second, whatever the other end does.
    async fn hang_up(self);

    fn track(&self) -> Track {
        Track { input_rate: self.codec().decoder_rate(), output_rate: self.codec().encoder_rate() }
    }
}
