//! A WebRTC client that uses only the data channel.

use std::time::Instant;

use antiphon_rtp::{Peer, PeerEvent};
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::net::UdpSocket;
use tokio::time::{sleep_until, timeout};

use crate::harness::{PATIENCE, Server};

pub const CALLS: &str = "/v1/realtime/calls";

pub struct Browser {
    socket: UdpSocket,
    peer: Peer,
    pub offer: String,
    pub call_id: String,
}

impl Browser {
    pub async fn new() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let (peer, offer) = Peer::offer(socket.local_addr().unwrap(), Instant::now()).unwrap();
        Self { socket, peer, offer, call_id: String::new() }
    }

    pub fn post(&self, server: &Server) -> RequestBuilder {
        server.post(CALLS).header("content-type", "application/sdp").body(self.offer.clone())
    }

    pub async fn take_answer(&mut self, response: Response) {
        assert_eq!(response.status(), 201);
        assert_eq!(response.headers()["content-type"], "application/sdp");
        let location = response.headers()["location"].to_str().unwrap();
        self.call_id = location.strip_prefix(CALLS).unwrap().trim_start_matches('/').into();
        self.peer.take_answer(&response.text().await.unwrap()).unwrap();
    }

    pub fn send(&mut self, event: &Value) {
        self.peer.send_message(&event.to_string());
    }

    /// The next event of this type. The end of the call is one of type `closed`.
    pub async fn until(&mut self, kind: &str) -> Value {
        let find = async {
            loop {
                let event = self.next().await;
                if event["type"] == kind {
                    return event;
                }
                assert!(event["type"] != "error" && event["type"] != "closed", "{event}");
            }
        };
        timeout(PATIENCE, find).await.unwrap_or_else(|_| panic!("no {kind} came"))
    }

    pub async fn hang_up(mut self) {
        self.peer.close();
        while let Some(event) = self.peer.next_event() {
            if let PeerEvent::Transmit(datagram, destination) = event {
                self.socket.send_to(&datagram, destination).await.unwrap();
            }
        }
    }

    async fn next(&mut self) -> Value {
        let mut buffer = [0; 2048];
        loop {
            match self.peer.next_event() {
                Some(PeerEvent::Transmit(datagram, destination)) => {
                    _ = self.socket.send_to(&datagram, destination).await
                }
                Some(PeerEvent::Message(json)) => return serde_json::from_slice(&json).unwrap(),
                Some(PeerEvent::Closed | PeerEvent::Overflowed) => return json!({"type": "closed"}),
                Some(PeerEvent::Audio(_)) => {}
                None => tokio::select! {
                    Ok((len, source)) = self.socket.recv_from(&mut buffer) => {
                        self.peer.receive(&buffer[..len], source, Instant::now());
                    }
                    () = sleep_until(self.peer.deadline().into()) => self.peer.wake(Instant::now()),
                },
            }
        }
    }
}
