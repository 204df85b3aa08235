//! A call over WebRTC.

mod port;

use std::time::Duration;

use actix_web::web;
use antiphon_protocol::{Dialect, ServerEvent, SessionObject};
use antiphon_rtp::{Codec, Peer, PeerEvent};
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{Instrument, Span};

pub use self::port::Port;
use self::port::Route;
use super::call::MediaCall;
use super::leg::{Leg, LegEvent, LegState};
use super::run_on;
use crate::api::State;
use crate::api::admission::Reservation;
use crate::api::error::ApiError;

/// Even a muted browser sends one of ICE's checks every few seconds.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(20);
/// How long the last events get to arrive.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

/// Starts a call, and returns its id and the answer. `secret` is the id of the client secret that asks, if one does.
pub async fn answer(
    state: &web::Data<State>,
    offer: String,
    object: SessionObject,
    secret: Option<u64>,
    reservation: Reservation,
) -> Result<(String, String), ApiError> {
    let (shared, span) = (state.clone(), Span::current());
    // Making a certificate and reading a long offer would make other calls' frames late.
    let addresses = state.media.webrtc.addresses.clone();
    let answered = web::block(move || Peer::answer(&offer, &addresses, Instant::now().into_std())).await;
    let unusable =
        |cause| ApiError::bad_request("invalid_offer", format!("cannot answer the offer: {cause}")).at("sdp");
    let (mut peer, answer) = answered.map_err(ApiError::internal)?.map_err(unusable)?;
    let start = async move || {
        let (_entered, entry) = (span.enter(), shared.media.registry.add(secret));
        let (id, route) = (entry.id.clone(), shared.media.webrtc.route(peer.ufrag()));
        let leg = WebRtcLeg { peer, route, last_heard: Instant::now(), has_ended: false };
        let (call, shutdown) =
            MediaCall::open(shared, leg, entry, object, None).map_err(|(_, error)| error)?;
        actix::spawn(call.serve(shutdown, reservation).in_current_span());
        Ok((id, answer))
    };
    run_on(state.media.threads.assign(), start).await?
}

struct WebRtcLeg {
    peer: Peer,
    route: Route,
    last_heard: Instant,
    /// Whether the other end has gone.
    has_ended: bool,
}

impl WebRtcLeg {
    /// Sends what the peer has to send, as far as its next event for the call.
    fn pending_event(&mut self) -> Option<LegEvent> {
        loop {
            return Some(match self.peer.next_event()? {
                PeerEvent::Transmit(datagram, destination) => {
                    self.route.send(&datagram, destination);
                    continue;
                }
                PeerEvent::Audio(packet) => LegEvent::Audio(packet),
                PeerEvent::Message(json) => LegEvent::Message(json.into()),
                PeerEvent::Closed => self.end("client"),
                PeerEvent::Overflowed => self.end("output_unread"),
            });
        }
    }

    fn end(&mut self, cause: &'static str) -> LegEvent {
        self.has_ended = true;
        LegEvent::Ended(cause)
    }

    /// Waits for a datagram or a timer.
    async fn advance(&mut self) {
        let deadline = Instant::from_std(self.peer.deadline()).min(self.last_heard + SILENCE_TIMEOUT);
        tokio::select! {
            biased;
            Some((datagram, source)) = self.route.datagrams.recv() => {
                let now = Instant::now();
                if self.peer.receive(&datagram, source, now.into_std()) {
                    self.last_heard = now;
                    self.route.claim(source);
                }
            }
            () = sleep_until(deadline) => self.peer.wake(Instant::now().into_std()),
        }
    }
}

impl Leg for WebRtcLeg {
    const TRANSPORT: &str = "webrtc";

    async fn next(&mut self) -> LegEvent {
        loop {
            match self.pending_event() {
                Some(event) => return event,
                None if self.last_heard.elapsed() >= SILENCE_TIMEOUT => return self.end("vanished"),
                None => self.advance().await,
            }
        }
    }

    fn state(&self) -> LegState {
        if self.peer.is_connected() { LegState::Open } else { LegState::Connecting }
    }

    fn codec(&self) -> Codec {
        Codec::Opus
    }

    fn needs_fec(&self) -> bool {
        self.peer.needs_fec()
    }

    fn send_frame(&mut self, frame: u32, payload: &[u8]) {
        self.peer.send_frame(frame, payload, Instant::now().into_std());
    }

    fn send_event(&mut self, json: &str) {
        if !self.peer.send_message(json) {
            let message =
                format!("a server event of {} bytes was too large for the data channel", json.len());
            let error = ServerEvent::from(&ApiError::bad_request("event_too_large", message).0);
            Dialect::Ga.encode(&error).iter().for_each(|json| _ = self.peer.send_message(json));
        }
    }

    async fn hang_up(mut self) {
        let flush = async {
            while !self.has_ended && !self.peer.is_flushed() {
                if self.pending_event().is_none() {
                    self.advance().await;
                }
            }
        };
        timeout(FLUSH_TIMEOUT, flush).await.ok();
        self.peer.close();
        while self.pending_event().is_some() {}
    }
}
