//! The audio of one SIP call: its offers and answers, and its RTP in both directions.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use rtp_types::{RtpPacket, RtpPacketBuilder};

use crate::keypad::Keypad;
use crate::sdp::Description;
use crate::srtp::{Cipher, Crypto};
use crate::{Codec, Packet, SdpError};

/// After this many frames without its audio, the peer may have moved to another port, as when a NAT forgets it.
const LATCH_FRAMES: u32 = 50;

#[derive(Debug, PartialEq)]
pub enum Received {
    Audio(Packet),
    Key(char),
    /// Comfort noise or the like, which shows only that the peer is there.
    Other,
}

pub struct Stream {
    /// What was last offered or answered, and its version.
    local: Description,
    version: u64,
    requires_srtp: bool,
    /// Where the peer's signalling comes from.
    signalling: IpAddr,
    remote: Option<Description>,
    /// Where the peer's packets really come from, which behind a NAT is not what its SDP says.
    latched: Option<SocketAddr>,
    /// The frames sent since audio last came from there.
    unheard_frames: u32,
    inbound: Option<Cipher>,
    outbound: Option<Cipher>,
    keypad: Keypad,
    ssrc: u32,
    sequence: u16,
    /// The timestamp of the call's first frame.
    epoch: u32,
    last_frame: Option<u32>,
}

impl Stream {
    /// `address` is where the peer is to send.
    pub fn new(address: SocketAddr, signalling: IpAddr, requires_srtp: bool) -> Self {
        Self {
            local: Description::first_offer(address, requires_srtp.then(Crypto::random)),
            version: 0,
            requires_srtp,
            signalling,
            remote: None,
            latched: None,
            unheard_frames: 0,
            inbound: None,
            outbound: None,
            keypad: Keypad::default(),
            ssrc: rand::random(),
            // An early wrap would put SRTP's two ends out of step if the first packets were lost.
            sequence: rand::random::<u16>() / 2,
            epoch: rand::random(),
            last_frame: None,
        }
    }

    /// A refused offer changes nothing.
    pub fn answer(&mut self, offer: &[u8]) -> Result<String, SdpError> {
        let remote = self.read(offer, self.requires_srtp)?;
        let crypto = remote.crypto.as_ref().map(|offered| offered.answer(self.local.crypto.as_ref()));
        let answer = self.publish(remote.answer(self.local.address, crypto));
        self.connect(remote).map(|()| answer)
    }

    /// For a peer that asks us to offer. Its reply goes to [`take_answer`](Self::take_answer).
    pub fn offer(&mut self) -> String {
        self.publish(self.local.reopened())
    }

    pub fn take_answer(&mut self, answer: &[u8]) -> Result<(), SdpError> {
        let mut remote = self.read(answer, self.local.crypto.is_some())?;
        remote.crypto.take_if(|_| self.local.crypto.is_none());
        self.connect(remote)
    }

    fn read(&self, sdp: &[u8], requires_srtp: bool) -> Result<Description, SdpError> {
        let remote = Description::parse(sdp, requires_srtp)?;
        let is_reachable = remote.address.is_ipv4() == self.local.address.is_ipv4() || !remote.receives;
        if is_reachable { Ok(remote) } else { Err(SdpError::Address) }
    }

    /// The version goes up only with a change, so that a peer's refresh of the session does not restart its media.
    fn publish(&mut self, local: Description) -> String {
        self.version += u64::from(local.write(0, 0) != self.local.write(0, 0));
        self.local = local;
        self.local.write(self.ssrc, self.version)
    }

    fn connect(&mut self, remote: Description) -> Result<(), SdpError> {
        // If a cipher cannot be made, nothing is sent or heard.
        let old_address = self.remote.take().map(|old| old.address);
        for (cipher, crypto) in
            [(&mut self.inbound, &remote.crypto), (&mut self.outbound, &self.local.crypto)]
        {
            let renew = |crypto| Cipher::renewed(cipher.take(), crypto).ok_or(SdpError::NoCrypto);
            *cipher = crypto.clone().map(renew).transpose()?;
        }
        self.latched.take_if(|_| old_address != Some(remote.address));
        (self.remote, self.unheard_frames) = (Some(remote), LATCH_FRAMES);
        Ok(())
    }

    /// That of the packets to send.
    pub fn codec(&self) -> Codec {
        self.remote.as_ref().unwrap_or(&self.local).codecs[0].1
    }

    pub fn is_encrypted(&self) -> bool {
        self.local.crypto.is_some()
    }

    /// Whether the peer has said that it is not listening.
    pub fn is_on_hold(&self) -> bool {
        self.remote.as_ref().is_some_and(|remote| !remote.receives)
    }

    /// Nothing, unless it is RTP from the peer. Without SRTP, that means from the host of its SDP or its signalling.
    pub fn receive(&mut self, datagram: &[u8], source: SocketAddr) -> Option<Received> {
        let remote = self.remote.as_ref()?;
        let is_known = match self.latched.filter(|_| self.unheard_frames < LATCH_FRAMES) {
            Some(latched) => latched == source,
            None => [remote.address.ip(), self.signalling].contains(&source.ip()),
        };
        let plain = match &mut self.inbound {
            Some(cipher) => Cow::Owned(cipher.context.decrypt_rtp(datagram).ok()?.into()),
            // What the SDP says outranks a latch, which may be on the stream that a re-INVITE has just replaced.
            None => (is_known || source == remote.address).then_some(Cow::Borrowed(datagram))?,
        };
        let packet = RtpPacket::parse(&plain).ok()?;
        let (payload_type, timestamp) = (packet.payload_type(), packet.timestamp());
        if [self.local.keypad_type, remote.keypad_type].contains(&Some(payload_type)) {
            return Some(
                self.keypad.read(timestamp, packet.payload()).map_or(Received::Other, Received::Key),
            );
        }
        let Some(&(_, codec)) =
            self.local.codecs.iter().chain(&remote.codecs).find(|(it, _)| *it == payload_type)
        else {
            return Some(Received::Other);
        };
        (self.latched, self.unheard_frames) = (Some(source), 0);
        Some(Received::Audio(Packet {
            ssrc: packet.ssrc(),
            timestamp,
            codec,
            payload: packet.payload().into(),
        }))
    }

    /// The datagram for the call's frame of this number, and where to send it, unless the peer is not listening.
    pub fn send(&mut self, frame: u32, payload: &[u8]) -> Option<(Vec<u8>, SocketAddr)> {
        let remote = self.remote.as_ref().filter(|remote| remote.receives)?;
        let (payload_type, codec) = remote.codecs[0];
        (self.sequence, self.unheard_frames) =
            (self.sequence.wrapping_add(1), self.unheard_frames.saturating_add(1));
        let packet = RtpPacketBuilder::<&[u8], &[u8]>::new()
            .marker_bit(self.last_frame.replace(frame) != Some(frame.wrapping_sub(1)))
            .payload_type(payload_type)
            .sequence_number(self.sequence)
            .timestamp(self.epoch.wrapping_add(frame.wrapping_mul(codec.frame_ticks())))
            .ssrc(self.ssrc)
            .payload(payload);
        let plain = packet.write_vec().ok()?;
        let datagram = match &mut self.outbound {
            Some(cipher) => cipher.context.encrypt_rtp(&plain).ok()?.into(),
            None => plain,
        };
        Some((datagram, self.latched.unwrap_or(remote.address)))
    }
}
