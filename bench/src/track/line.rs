//! The sockets of a WebRTC or SIP call.

use std::net::SocketAddr;
use std::time::Instant;

use antiphon_rtp::{Codec, Packet, Peer, PeerEvent, Received, Stream};
use antiphon_sip::OutgoingCall;
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::net::UdpSocket;
use tokio::time::sleep_until;

use super::hung_up;
use crate::socket::{Outgoing, WebSocket, parse_event};

const MAX_DATAGRAM_BYTES: usize = 2048;

/// With its destination.
pub type Datagram = (Vec<u8>, SocketAddr);

pub enum Arrival {
    Audio(Packet),
    Event(Value),
}

pub struct Line {
    socket: UdpSocket,
    kind: Kind,
}

enum Kind {
    WebRtc(Box<Peer>),
    Sip(Box<Phone>),
}

struct Phone {
    call: OutgoingCall,
    stream: Stream,
    sideband: WebSocket,
}

/// A socket at the address from which this machine reaches `server`.
async fn bind_towards(server: SocketAddr) -> Result<UdpSocket> {
    let any: SocketAddr = if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }.parse()?;
    let probe = UdpSocket::bind(any).await?;
    probe.connect(server).await?;
    Ok(UdpSocket::bind((probe.local_addr()?.ip(), 0)).await?)
}

impl Line {
    /// `post` takes the offer to the server, and brings its answer.
    pub async fn webrtc(
        server: SocketAddr,
        post: impl AsyncFnOnce(String) -> Result<String>,
    ) -> Result<Self> {
        let socket = bind_towards(server).await?;
        let (mut peer, offer) = Peer::offer(socket.local_addr()?, Instant::now())?;
        peer.take_answer(&post(offer).await?).context("cannot use the server's answer")?;
        Ok(Self { socket, kind: Kind::WebRtc(peer.into()) })
    }

    /// `join` opens the sideband of the call, if it was answered.
    pub async fn sip(
        server: SocketAddr,
        join: impl AsyncFnOnce(&OutgoingCall) -> Result<WebSocket>,
    ) -> Result<Self> {
        let socket = bind_towards(server).await?;
        let local = socket.local_addr()?;
        let mut stream = Stream::new(local, server.ip(), false);
        let call = OutgoingCall::place((local.ip(), 0).into(), server, stream.offer()).await?;
        let sideband = join(&call).await?;
        stream.take_answer(call.answer()).context("cannot use the server's answer")?;
        Ok(Self { socket, kind: Kind::Sip(Phone { call, stream, sideband }.into()) })
    }

    pub fn codec(&self) -> Codec {
        match &self.kind {
            Kind::WebRtc(_) => Codec::Opus,
            Kind::Sip(phone) => phone.stream.codec(),
        }
    }

    /// The datagrams that carry a frame, for [`transmit`](Self::transmit).
    pub fn packetize(&mut self, frame: u32, payload: &[u8]) -> Vec<Datagram> {
        match &mut self.kind {
            Kind::WebRtc(peer) => {
                peer.send_frame(frame, payload, Instant::now());
                peer.take_rtp()
            }
            Kind::Sip(phone) => phone.stream.send(frame, payload).into_iter().collect(),
        }
    }

    pub fn transmit(&self, (bytes, destination): &Datagram) {
        self.socket.try_send_to(bytes, *destination).ok();
    }

    pub async fn send_event(&mut self, event: Outgoing) -> Result<()> {
        match &mut self.kind {
            Kind::WebRtc(peer) => {
                ensure!(
                    peer.send_message(event.message.to_text()?),
                    "an event is too large for a data channel"
                );
            }
            // If it has closed, the next read says so.
            Kind::Sip(phone) => _ = phone.sideband.send(event.message).await,
        }
        Ok(())
    }

    /// It is cancel safe.
    pub async fn receive(&mut self) -> Result<Arrival> {
        let (socket, mut buffer) = (&self.socket, [0; MAX_DATAGRAM_BYTES]);
        socket.writable().await?;
        loop {
            match &mut self.kind {
                Kind::WebRtc(peer) => match peer.next_event() {
                    Some(PeerEvent::Transmit(bytes, destination)) => {
                        _ = socket.try_send_to(&bytes, destination)
                    }
                    Some(PeerEvent::Audio(packet)) => return Ok(Arrival::Audio(packet)),
                    Some(PeerEvent::Message(json)) => return parse_event(&json).map(Arrival::Event),
                    Some(PeerEvent::Closed | PeerEvent::Overflowed) => return Err(hung_up()),
                    None => tokio::select! {
                        Ok((len, source)) = socket.recv_from(&mut buffer) => {
                            peer.receive(&buffer[..len], source, Instant::now());
                        }
                        () = sleep_until(peer.deadline().into()) => peer.wake(Instant::now()),
                    },
                },
                Kind::Sip(phone) => tokio::select! {
                    biased;
                    Ok((len, source)) = socket.recv_from(&mut buffer) => {
                        if let Some(Received::Audio(packet)) = phone.stream.receive(&buffer[..len], source) {
                            return Ok(Arrival::Audio(packet));
                        }
                    }
                    event = phone.sideband.receive() => return event.map(Arrival::Event),
                    () = phone.call.ended() => return Err(hung_up()),
                },
            }
        }
    }

    pub async fn hang_up(self) {
        match self.kind {
            Kind::WebRtc(mut peer) => {
                peer.close();
                while let Some(event) = peer.next_event() {
                    if let PeerEvent::Transmit(bytes, destination) = event {
                        self.socket.send_to(&bytes, destination).await.ok();
                    }
                }
            }
            Kind::Sip(phone) => phone.call.hang_up().await,
        }
    }
}
