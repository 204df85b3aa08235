//! The one UDP port of all WebRTC calls.
//!
//! ICE's checks name their call. Any other datagram goes to the call that a check from the same address has proved
//! its right to, so a stranger's is dropped here.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use antiphon_config::Config;
use antiphon_rtp::addressed_ufrag;
use anyhow::{Context, Result};
use tokio::sync::mpsc;

use crate::api::calls::unmapped;

/// For a call that is busy. It is over two seconds of audio, or a burst of a large message.
const QUEUED_DATAGRAMS: usize = 256;
/// A client has one for each of its networks, and more as it moves.
const ADDRESSES_PER_CALL: usize = 16;
const MAX_DATAGRAM_BYTES: usize = 2048;
/// The kernel may grant less. Its default holds only a few frames from each of a hundred calls.
const RECEIVE_BUFFER_BYTES: usize = 4 << 20;

type Datagram = (Vec<u8>, SocketAddr);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Ufrag(String),
    Address(SocketAddr),
}

pub struct Port {
    socket: UdpSocket,
    /// What each answer offers as its candidates.
    pub addresses: Vec<SocketAddr>,
    routes: Mutex<HashMap<Key, mpsc::Sender<Datagram>>>,
}

impl Port {
    /// Unless a port is set, it takes the number of `http`'s, or any if that is in use.
    pub fn bind(config: &Config, http: SocketAddr) -> Result<Self> {
        let bind = |port| UdpSocket::bind((http.ip(), port));
        let socket = config.webrtc.port.map_or_else(|| bind(http.port()).or_else(|_| bind(0)), bind);
        let socket = socket.with_context(|| format!("cannot open a UDP port on {} for WebRTC", http.ip()))?;
        socket.set_nonblocking(true)?;
        socket2::SockRef::from(&socket).set_recv_buffer_size(RECEIVE_BUFFER_BYTES).ok();
        let local = socket.local_addr()?;
        let ips = match config.public_address {
            Some(public) => vec![public],
            None if local.ip().is_unspecified() => own_addresses(local.is_ipv6()),
            None => vec![local.ip()],
        };
        let addresses = ips.into_iter().map(|ip| (ip, local.port()).into()).collect();
        Ok(Self { socket, addresses, routes: Mutex::default() })
    }

    /// Reads on the current thread from now on.
    pub fn start(self: Arc<Self>) -> Result<()> {
        let socket = tokio::net::UdpSocket::from_std(self.socket.try_clone()?)?;
        tracing::info!("WebRTC's media is on UDP port {}", socket.local_addr()?.port());
        actix::spawn(async move {
            let mut buffer = [0; MAX_DATAGRAM_BYTES];
            loop {
                let Ok((len, source)) = socket.recv_from(&mut buffer).await else { continue };
                let (datagram, source) = (&buffer[..len], unmapped(source));
                let key = addressed_ufrag(datagram).map_or(Key::Address(source), Key::Ufrag);
                if let Some(call) = self.routes().get(&key) {
                    call.try_send((datagram.into(), source)).ok();
                }
            }
        });
        Ok(())
    }

    pub fn route(self: &Arc<Self>, ufrag: String) -> Route {
        let (sender, datagrams) = mpsc::channel(QUEUED_DATAGRAMS);
        self.routes().insert(Key::Ufrag(ufrag.clone()), sender.clone());
        Route { port: Arc::clone(self), ufrag, addresses: VecDeque::new(), sender, datagrams }
    }

    fn routes(&self) -> MutexGuard<'_, HashMap<Key, mpsc::Sender<Datagram>>> {
        self.routes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Loopback comes last, so that a browser prefers any other.
fn own_addresses(with_ipv6: bool) -> Vec<IpAddr> {
    let interfaces =
        if_addrs::get_if_addrs().unwrap_or_default().into_iter().filter(|it| !it.is_link_local());
    let mut ips: Vec<_> = interfaces.map(|it| it.ip()).filter(|ip| ip.is_ipv4() || with_ipv6).collect();
    ips.sort_by_key(|ip| (ip.is_loopback(), ip.is_ipv6()));
    ips
}

/// One call's share of the port, until it is dropped.
pub struct Route {
    port: Arc<Port>,
    ufrag: String,
    addresses: VecDeque<SocketAddr>,
    sender: mpsc::Sender<Datagram>,
    pub datagrams: mpsc::Receiver<Datagram>,
}

impl Route {
    /// A datagram that the kernel has no room for is lost, as on any other hop.
    pub fn send(&self, datagram: &[u8], destination: SocketAddr) {
        self.port.socket.send_to(datagram, destination).ok();
    }

    /// Has datagrams from this address come here.
    pub fn claim(&mut self, address: SocketAddr) {
        if self.addresses.contains(&address) {
            return;
        }
        if self.addresses.len() == ADDRESSES_PER_CALL {
            self.addresses.pop_front().into_iter().for_each(|oldest| self.release(&Key::Address(oldest)));
        }
        self.addresses.push_back(address);
        self.port.routes().insert(Key::Address(address), self.sender.clone());
    }

    /// A newer call may have claimed it since.
    fn release(&self, key: &Key) {
        let mut routes = self.port.routes();
        if routes.get(key).is_some_and(|sender| sender.same_channel(&self.sender)) {
            routes.remove(key);
        }
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        let addresses = self.addresses.iter().copied().map(Key::Address);
        addresses.chain([Key::Ufrag(self.ufrag.clone())]).for_each(|key| self.release(&key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_leaves_no_route_behind_and_takes_none_of_a_newer_calls() {
        let address = |port| SocketAddr::from(([127, 0, 0, 1], port));
        let port = Arc::new(Port::bind(&Config::layered("tiny", "").unwrap(), address(0)).unwrap());
        let (mut older, mut newer) = (port.route("a".into()), port.route("b".into()));
        (1..=40).for_each(|number| older.claim(address(number)));
        newer.claim(address(40));
        assert_eq!(port.routes().len(), 2 + ADDRESSES_PER_CALL);
        drop(older);
        assert!(port.routes().len() == 2 && port.routes().contains_key(&Key::Address(address(40))));
        drop(newer);
        assert!(port.routes().is_empty());
    }
}
