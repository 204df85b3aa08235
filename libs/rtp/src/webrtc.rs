//! One end of a WebRTC call, on str0m: an Opus track in each direction, and a data channel.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use str0m::change::{SdpAnswer, SdpOffer, SdpPendingOffer};
use str0m::channel::ChannelId;
use str0m::ice::StunMessage;
use str0m::media::{Direction, MediaKind, Mid};
use str0m::net::{Protocol, Receive};
use str0m::rtp::{RtpPacket, RtpWrite};
use str0m::stats::MediaEgressStats;
use str0m::{Candidate, Event, Input, Output, Rtc, RtcConfig};

use crate::{Codec, Packet};

/// What browsers allow in one message of a data channel.
pub const MAX_MESSAGE_BYTES: usize = 256 << 10;
/// Of the messages that the other end has yet to acknowledge, or that wait for the channel to open.
const MAX_UNSENT_BYTES: usize = 4 * MAX_MESSAGE_BYTES;
/// How often the other end's reports of loss are read, and how long FEC stays on after one.
const STATS_INTERVAL: Duration = Duration::from_secs(1);
const LOSS_MEMORY: Duration = Duration::from_secs(60);
const CHANNEL_LABEL: &str = "oai-events";

#[derive(Debug, thiserror::Error)]
pub enum NegotiationError {
    #[error("it is not WebRTC's SDP ({0})")]
    Malformed(#[from] str0m::error::SdpError),
    #[error("{0}")]
    Refused(#[from] str0m::RtcError),
    #[error("it has no audio track in Opus")]
    NoOpus,
    #[error("this end has no address that ICE can use")]
    NoAddress,
}

#[derive(Debug)]
pub enum PeerEvent {
    Transmit(Vec<u8>, SocketAddr),
    Audio(Packet),
    Message(Vec<u8>),
    /// The other end has closed the connection or its channel, or the connection has failed.
    Closed,
    /// The other end has left too many messages unread.
    Overflowed,
}

pub struct Peer {
    rtc: Rtc,
    /// A socket that is bound to all addresses cannot tell at which a datagram arrived, so each is said to be here.
    local: SocketAddr,
    pending: Option<SdpPendingOffer>,
    track: Option<Mid>,
    channel: Option<ChannelId>,
    /// The messages that wait for the channel to open.
    early: Vec<String>,
    events: VecDeque<PeerEvent>,
    deadline: Instant,
    /// When the other end last said whether it had lost any of our audio, and when it last had.
    last_report: Option<Instant>,
    last_loss: Option<Instant>,
    /// The next packet's, and the timestamp of the call's first frame.
    sequence: u64,
    epoch: u32,
}

/// The local username fragment that a datagram asks for, if it is one of ICE's checks.
pub fn addressed_ufrag(datagram: &[u8]) -> Option<String> {
    // RFC 7983: STUN starts with a byte below 4, which no DTLS or RTP does.
    let check = (*datagram.first()? < 4).then(|| StunMessage::parse(datagram))?.ok()?;
    Some(check.split_username()?.0.to_owned())
}

impl Peer {
    /// The server's end. It is ICE-lite: it has all its `addresses` in its answer, and only responds to checks.
    pub fn answer(
        offer: &str,
        addresses: &[SocketAddr],
        now: Instant,
    ) -> Result<(Self, String), NegotiationError> {
        // A shell or a form may have changed the line ends, or taken the last.
        let offer: String =
            offer.lines().filter(|line| !line.is_empty()).flat_map(|line| [line, "\r\n"]).collect();
        let offer = SdpOffer::from_sdp_string(&offer)?;
        let mut peer = Self::new(Rtc::builder().set_ice_lite(true), addresses, now)?;
        let answer = peer.rtc.sdp_api().accept_offer(offer)?.to_sdp_string();
        peer.drain();
        if answer.contains(" opus/48000") { Ok((peer, answer)) } else { Err(NegotiationError::NoOpus) }
    }

    /// A client's end. The server's reply goes to [`take_answer`](Self::take_answer).
    pub fn offer(address: SocketAddr, now: Instant) -> Result<(Self, String), NegotiationError> {
        let mut peer = Self::new(Rtc::builder(), &[address], now)?;
        let mut changes = peer.rtc.sdp_api();
        peer.track = Some(changes.add_media(MediaKind::Audio, Direction::SendRecv, None, None, None));
        changes.add_channel(CHANNEL_LABEL.into());
        let (offer, pending) = changes.apply().ok_or(NegotiationError::NoOpus)?;
        peer.pending = Some(pending);
        Ok((peer, offer.to_sdp_string()))
    }

    pub fn take_answer(&mut self, answer: &str) -> Result<(), NegotiationError> {
        if let Some(pending) = self.pending.take() {
            self.rtc.sdp_api().accept_answer(pending, SdpAnswer::from_sdp_string(answer)?)?;
            self.drain();
        }
        Ok(())
    }

    fn new(config: RtcConfig, addresses: &[SocketAddr], now: Instant) -> Result<Self, NegotiationError> {
        // In RTP mode, packets come as they arrive, and ordering them is left to our jitter buffer.
        let config = config.clear_codecs().enable_opus(true, false).set_rtp_mode(true);
        let config = config.set_stats_interval(Some(STATS_INTERVAL));
        let mut rtc = config.set_sctp_max_buffered_amount(MAX_UNSENT_BYTES).build(now);
        let candidates = addresses.iter().filter_map(|&address| Candidate::host(address, Protocol::Udp).ok());
        let added = Vec::from_iter(candidates.filter_map(|it| Some(rtc.add_local_candidate(it)?.addr())));
        Ok(Self {
            rtc,
            local: *added.first().ok_or(NegotiationError::NoAddress)?,
            pending: None,
            track: None,
            channel: None,
            early: Vec::new(),
            events: VecDeque::new(),
            deadline: now,
            last_report: None,
            last_loss: None,
            sequence: (rand::random::<u16>() / 2).into(),
            epoch: rand::random(),
        })
    }

    pub fn ufrag(&mut self) -> String {
        self.rtc.direct_api().local_ice_credentials().ufrag
    }

    pub fn is_connected(&self) -> bool {
        self.rtc.is_connected()
    }

    /// Whether the line loses our audio, or has yet to be reported on.
    pub fn needs_fec(&self) -> bool {
        self.last_report.is_none_or(|report| self.last_loss.is_some_and(|loss| report < loss + LOSS_MEMORY))
    }

    /// Take all of them after any other call.
    pub fn next_event(&mut self) -> Option<PeerEvent> {
        self.events.pop_front()
    }

    /// Takes the datagrams of audio out of the events, for a client that plays a bad line.
    pub fn take_rtp(&mut self) -> Vec<(Vec<u8>, SocketAddr)> {
        let mut datagrams = Vec::new();
        self.events.retain_mut(|event| {
            // RFC 7983 and RFC 5761: version 2, and no packet type of RTCP's.
            let PeerEvent::Transmit(bytes, destination) = event else { return true };
            let is_rtp = matches!(bytes[..], [128..192, kind, ..] if !(192..224).contains(&kind));
            datagrams.extend(is_rtp.then(|| (std::mem::take(bytes), *destination)));
            !is_rtp
        });
        datagrams
    }

    /// When to call [`wake`](Self::wake).
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    pub fn wake(&mut self, now: Instant) {
        self.handle(Input::Timeout(now));
    }

    /// Returns whether the datagram was from the other end: a check with its password, or from where one has come.
    pub fn receive(&mut self, datagram: &[u8], source: SocketAddr, now: Instant) -> bool {
        let input =
            Receive::new(Protocol::Udp, source, self.local, datagram).map(|it| Input::Receive(now, it));
        input.ok().filter(|input| self.rtc.accepts(input)).map(|input| self.handle(input)).is_some()
    }

    /// Sends the call's frame of this number, if the other end takes audio.
    pub fn send_frame(&mut self, frame: u32, payload: &[u8], now: Instant) {
        let Some(track) = self.track.and_then(|mid| self.rtc.media(mid)) else { return };
        let (mid, payload_type) = (track.mid(), track.remote_pts().first().copied());
        let Some(payload_type) = payload_type.filter(|_| track.direction().is_sending()) else { return };
        let timestamp = self.epoch.wrapping_add(frame.wrapping_mul(Codec::Opus.frame_ticks()));
        if let Some(stream) = self.rtc.direct_api().stream_tx_by_mid(mid, None) {
            stream.write_rtp(RtpWrite::new(payload_type, self.sequence.into(), timestamp, now, payload));
            self.sequence += 1;
        }
        self.wake(now);
    }

    /// Returns false if it is larger than the other end takes. A client need not open a channel, so messages that
    /// have waited too long for one are dropped.
    pub fn send_message(&mut self, text: &str) -> bool {
        let Some(mut channel) = self.channel.and_then(|id| self.rtc.channel(id)) else {
            let has_room = self.early.iter().map(String::len).sum::<usize>() < MAX_MESSAGE_BYTES;
            self.early.extend((has_room && text.len() <= MAX_MESSAGE_BYTES).then(|| text.into()));
            return text.len() <= MAX_MESSAGE_BYTES;
        };
        let written =
            (text.len() <= MAX_MESSAGE_BYTES).then(|| channel.write(false, text.as_bytes()).ok()).flatten();
        self.events.extend((written == Some(false)).then_some(PeerEvent::Overflowed));
        self.drain();
        written.is_some()
    }

    /// Whether the other end has acknowledged every message.
    pub fn is_flushed(&mut self) -> bool {
        self.channel
            .and_then(|id| self.rtc.channel(id))
            .is_none_or(|mut channel| channel.buffered_amount() == 0)
    }

    /// Tells the other end, in the events that this leaves to transmit.
    pub fn close(&mut self) {
        self.rtc.close().ok();
        self.drain();
    }

    fn handle(&mut self, input: Input) {
        // An error here is one bad datagram. One that ends the connection shows in `is_alive`.
        self.rtc.handle_input(input).ok();
        self.drain();
    }

    /// str0m must be polled dry after every change.
    fn drain(&mut self) {
        self.deadline = loop {
            match self.rtc.poll_output() {
                Ok(Output::Timeout(deadline)) => break deadline,
                Ok(Output::Transmit(it)) => {
                    self.events.push_back(PeerEvent::Transmit(it.contents.into(), it.destination))
                }
                Ok(Output::Event(event)) => self.note(event),
                Err(_) => self.rtc.disconnect(),
            }
        };
        if !self.rtc.is_alive() {
            self.events.push_back(PeerEvent::Closed);
        } else if self.channel.is_some() {
            std::mem::take(&mut self.early).iter().for_each(|text| _ = self.send_message(text));
        }
    }

    fn note(&mut self, event: Event) {
        match event {
            Event::MediaAdded(media) if media.kind == MediaKind::Audio => {
                _ = self.track.get_or_insert(media.mid)
            }
            Event::ChannelOpen(id, _) => _ = self.channel.get_or_insert(id),
            Event::ChannelData(message) if self.channel == Some(message.id) => {
                self.events.push_back(PeerEvent::Message(message.data));
            }
            Event::RtpPacket(RtpPacket { header, payload, .. }) => {
                let packet =
                    Packet { ssrc: *header.ssrc, timestamp: header.timestamp, codec: Codec::Opus, payload };
                self.events.push_back(PeerEvent::Audio(packet));
            }
            Event::MediaEgressStats(MediaEgressStats { loss: Some(loss), timestamp, .. }) => {
                self.last_report = Some(timestamp);
                self.last_loss = (loss > 0.0).then_some(timestamp).or(self.last_loss);
            }
            Event::ChannelClose(id) if self.channel == Some(id) => self.events.push_back(PeerEvent::Closed),
            Event::Closed => self.events.push_back(PeerEvent::Closed),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use antiphon_fuzz::{fuzz, mutate_anywhere};

    use super::*;
    use crate::FRAME;

    fn address(port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    /// Runs both ends for a second, and returns what else each had to tell.
    fn exchange(peers: &mut [Peer; 2], now: &mut Instant) -> [Vec<String>; 2] {
        let mut told = [Vec::new(), Vec::new()];
        for side in [0, 1].repeat(50) {
            *now += FRAME / 2;
            peers[side].wake(*now);
            while let Some(event) = peers[side].next_event() {
                match event {
                    PeerEvent::Transmit(datagram, _) => {
                        _ = peers[1 - side].receive(&datagram, address(1 + side as u16), *now)
                    }
                    PeerEvent::Audio(packet) => told[side].push(format!("{:?}", packet.payload)),
                    PeerEvent::Message(text) => told[side].push(String::from_utf8(text).unwrap()),
                    other => told[side].push(format!("{other:?}")),
                }
            }
        }
        told
    }

    /// A client and a server that have yet to connect.
    fn negotiated(now: Instant) -> [Peer; 2] {
        let (mut client, offer) = Peer::offer(address(1), now).unwrap();
        let (server, answer) = Peer::answer(offer.replace("\r\n", "\n").trim(), &[address(2)], now).unwrap();
        client.take_answer(&answer).unwrap();
        [client, server]
    }

    #[test]
    fn fec_is_on_until_the_line_proves_clean_and_again_when_it_loses_audio() {
        let mut now = Instant::now();
        let (mut peers, mut needs_fec) = (negotiated(now), Vec::new());
        for second in 0..45 {
            exchange(&mut peers, &mut now);
            for frame in 0..4 {
                peers[1].send_frame(second * 50 + frame, &[1, 2], now);
                if second >= 30 && frame == 0 {
                    assert_eq!(peers[1].take_rtp().len(), 1);
                }
            }
            needs_fec.push(peers[1].needs_fec());
        }
        assert_eq!([needs_fec[0], needs_fec[29], needs_fec[44]], [true, false, true]);
    }

    #[test]
    fn two_ends_exchange_audio_and_messages_and_see_each_other_close() {
        let mut now = Instant::now();
        let mut peers = negotiated(now);
        peers[1].send_message("early");
        assert_eq!(exchange(&mut peers, &mut now), [vec!["early"], vec![]]);
        assert!(!peers[1].receive(&[0x80; 40], address(3), now));
        peers[0].send_frame(0, &[1, 2], now);
        peers[1].send_frame(0, &[3, 4], now);
        assert_eq!(exchange(&mut peers, &mut now), [["[3, 4]"], ["[1, 2]"]]);
        peers[0].close();
        assert_eq!(exchange(&mut peers, &mut now)[1][0], "Closed");
    }

    #[test]
    fn fuzz_offers() {
        let now = Instant::now();
        let corpus = vec![Peer::offer(address(1), now).unwrap().1.into()];
        fuzz("offers", 300, corpus, mutate_anywhere, |input| {
            let answered = Peer::answer(&String::from_utf8_lossy(input), &[address(2)], now);
            answered.map_or_else(|error| error.to_string(), |_| "answered".into())
        });
    }
}
