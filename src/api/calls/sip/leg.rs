//! A SIP call's dialog and its RTP socket.

use std::io::ErrorKind;
use std::time::Duration;

use actix_web::http::StatusCode;
use antiphon_rtp::{Codec, Received, Stream};
use antiphon_sip::{Dialog, Event, Renegotiation, TransferTarget};
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, OptionFuture};
use tokio::net::UdpSocket;
use tokio::time::{Instant, sleep_until};

use super::{Answerer, NOT_ACCEPTABLE_HERE, Rejection, SERVICE_UNAVAILABLE};
use crate::api::calls::leg::{Leg, LegEvent, LegState};
use crate::api::calls::registry::Reply;
use crate::api::calls::unmapped;
use crate::api::error::ApiError;

/// A phone that is muted or on hold may send no RTP, so after this long without any it is asked whether it is there.
const PROBE_AFTER: Duration = Duration::from_secs(10);
const MAX_DATAGRAM_BYTES: usize = 1500;

pub struct Media {
    socket: UdpSocket,
    stream: Stream,
    /// For the response to the INVITE.
    sdp: String,
}

impl Media {
    pub(super) fn negotiate(answerer: &Answerer, dialog: &Dialog) -> Result<Self, Rejection> {
        let no_port = |cause| {
            Rejection::new(SERVICE_UNAVAILABLE, "no_rtp_port", format!("no RTP port is free: {cause}"))
        };
        let (socket, port) = bind(answerer).map_err(no_port)?;
        let mut stream =
            Stream::new((dialog.local(), port).into(), dialog.peer(), answerer.config.require_srtp);
        let sdp = if dialog.offer().is_empty() { Ok(stream.offer()) } else { stream.answer(dialog.offer()) };
        let sdp = sdp.map_err(|error| Rejection::new(NOT_ACCEPTABLE_HERE, "invalid_offer", error))?;
        Ok(Self { socket, stream, sdp })
    }
}

/// An even port, since peers send RTCP to the odd one after it. The search starts at random, so that a port is seldom
/// reused while the last call's packets still come.
fn bind(answerer: &Answerer) -> std::io::Result<(UdpSocket, u16)> {
    let mut ports: Vec<_> = answerer.config.rtp_ports.0.clone().filter(|port| port % 2 == 0).collect();
    let start = rand::random_range(0..=ports.len());
    ports.rotate_left(start);
    for port in ports {
        match std::net::UdpSocket::bind((answerer.host, port)) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            bound => {
                let socket = bound?;
                socket.set_nonblocking(true)?;
                return Ok((UdpSocket::from_std(socket)?, port));
            }
        }
    }
    Err(ErrorKind::AddrInUse.into())
}

pub struct SipLeg {
    dialog: Dialog,
    media: Media,
    phase: Phase,
    /// Whether the next ACK holds the answer to an offer of ours.
    awaits_answer: bool,
    last_heard: Instant,
    probe: Option<LocalBoxFuture<'static, bool>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Ringing,
    Answered,
    Acknowledged,
}

impl SipLeg {
    pub fn new(dialog: Dialog, media: Media) -> Self {
        let awaits_answer = dialog.offer().is_empty();
        Self { dialog, media, phase: Phase::Ringing, awaits_answer, last_heard: Instant::now(), probe: None }
    }

    pub fn dialog(&self) -> &Dialog {
        &self.dialog
    }

    /// The value of one of the INVITE's headers.
    pub fn header(&self, name: &str) -> String {
        self.dialog
            .headers()
            .find(|header| header.0 == name)
            .map(|(_, value)| value.into())
            .unwrap_or_default()
    }

    pub fn is_encrypted(&self) -> bool {
        self.media.stream.is_encrypted()
    }

    pub fn answer(&mut self, call_id: &str) {
        self.dialog.accept(std::mem::take(&mut self.media.sdp), call_id);
        (self.phase, self.last_heard) = (Phase::Answered, Instant::now());
    }

    fn take_signal(&mut self, event: Event) -> Option<LegEvent> {
        match event {
            Event::Acknowledged(answer) => {
                let is_first = std::mem::replace(&mut self.phase, Phase::Acknowledged) != Phase::Acknowledged;
                let is_bad = std::mem::take(&mut self.awaits_answer)
                    && self.media.stream.take_answer(&answer).is_err();
                // Some peers refresh a session with no SDP at all, and mean that nothing changes.
                (is_bad && (is_first || !answer.is_empty())).then_some(LegEvent::Ended("invalid_answer"))
            }
            Event::Renegotiated(request) => {
                self.renegotiate(request);
                None
            }
            Event::Key(key) => Some(LegEvent::Key(key)),
            Event::Transferred(status) => Some(LegEvent::Transferred(status)),
            Event::Ended => Some(LegEvent::Ended("client")),
        }
    }

    fn renegotiate(&mut self, request: Renegotiation) {
        self.awaits_answer = request.offer.is_empty();
        let stream = &mut self.media.stream;
        match if self.awaits_answer { Ok(stream.offer()) } else { stream.answer(&request.offer) } {
            Ok(sdp) => request.accept(sdp),
            Err(error) => request.refuse(&error.to_string()),
        }
    }

    fn take_rtp(&mut self, received: Received) -> Option<LegEvent> {
        (self.last_heard, self.probe) = (Instant::now(), None);
        match received {
            // Music on hold is not the caller's speech.
            Received::Audio(packet) => (!self.media.stream.is_on_hold()).then_some(LegEvent::Audio(packet)),
            Received::Key(key) => Some(LegEvent::Key(key)),
            Received::Other => None,
        }
    }
}

impl Leg for SipLeg {
    const TRANSPORT: &str = "sip";

    async fn next(&mut self) -> LegEvent {
        let mut buffer = [0; MAX_DATAGRAM_BYTES];
        loop {
            let may_probe = self.probe.is_none() && self.phase != Phase::Ringing;
            let event = tokio::select! {
                biased;
                event = self.dialog.next() => self.take_signal(event),
                read = self.media.socket.recv_from(&mut buffer) => {
                    let received = read.ok().and_then(|(len, from)| self.media.stream.receive(&buffer[..len], unmapped(from)));
                    received.and_then(|received| self.take_rtp(received))
                }
                Some(is_alive) = OptionFuture::from(self.probe.as_mut()) => {
                    (self.last_heard, self.probe) = (Instant::now(), None);
                    (!is_alive).then_some(LegEvent::Ended("vanished"))
                }
                () = sleep_until(self.last_heard + PROBE_AFTER), if may_probe => {
                    self.probe = Some(self.dialog.is_alive().boxed_local());
                    None
                }
            };
            if let Some(event) = event {
                return event;
            }
        }
    }

    fn state(&self) -> LegState {
        match self.phase {
            Phase::Ringing | Phase::Answered => LegState::Connecting,
            Phase::Acknowledged if self.media.stream.is_on_hold() => LegState::OnHold,
            Phase::Acknowledged => LegState::Open,
        }
    }

    fn codec(&self) -> Codec {
        self.media.stream.codec()
    }

    fn send_frame(&mut self, frame: u32, payload: &[u8]) {
        if let Some((datagram, destination)) = self.media.stream.send(frame, payload) {
            self.media.socket.try_send_to(&datagram, destination).ok();
        }
    }

    fn transfer(&mut self, target: TransferTarget, reply: Reply) {
        let refused = |status| {
            let message = format!("the caller's side refused the transfer with SIP status {status}");
            ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "transfer_refused", message)
        };
        actix::spawn(self.dialog.refer(target).map(move |result| reply.send(result.map_err(refused)).ok()));
    }

    async fn hang_up(self) {
        self.dialog.hang_up().await;
    }
}
