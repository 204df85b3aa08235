//! A SIP user agent that answers calls, on rsipstack. It does the signalling alone: SDP is opaque to it.
//!
//! Whatever arrives passes [`screen`] first, which answers everything but a good call from a known peer, and keeps no
//! state for it. A call that passes becomes a [`Dialog`].

mod access;
mod caller;
mod dialog;
mod registration;
mod screen;
mod tls_client;
mod transport;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use ipnet::IpNet;
use rsipstack::EndpointBuilder;
use rsipstack::dialog::DialogId;
use rsipstack::dialog::dialog_layer::DialogLayer;
use rsipstack::platform::tls::set_client_connector;
use rsipstack::sip::Transport;
use rsipstack::transaction::TransactionReceiver;
use rsipstack::transaction::endpoint::EndpointOption;
use rsipstack::transport::TransportLayer;
use tokio_util::sync::CancellationToken;

use self::access::Access;
pub use self::access::Credentials;
pub use self::caller::OutgoingCall;
pub use self::dialog::{Dialog, Event, Renegotiation, TransferTarget};
pub use self::registration::Registrar;
use self::screen::Screen;

/// In the response to an INVITE. It tells the caller's side which call to join, when there is no webhook to do so.
pub const CALL_ID_HEADER: &str = "Antiphon-Call-Id";
const USER_AGENT: &str = concat!("antiphon/", env!("CARGO_PKG_VERSION"));

/// The sockets are all bound to one address, and there is at least one.
pub struct Settings {
    pub udp: Option<UdpSocket>,
    pub tcp: Option<TcpListener>,
    pub tls: Option<(TcpListener, rustls::ServerConfig)>,
    /// Where peers reach the sockets, if that is not where they are bound.
    pub public_address: Option<IpAddr>,
    /// The peers that need no credentials.
    pub allow: Vec<IpNet>,
    pub credentials: Option<Credentials>,
    /// For TCP and TLS together. Peers that are not on the allow-list have as many again, so as not to crowd them out.
    pub max_connections: usize,
}

pub struct UserAgent {
    shared: Arc<Shared>,
    requests: TransactionReceiver,
}

struct Shared {
    layer: DialogLayer,
    screen: Arc<Screen>,
    addresses: Addresses,
}

/// The dialogs in progress, each with the address that its INVITE came from.
#[derive(Default)]
struct Peers(Mutex<HashMap<DialogId, SocketAddr>>);

impl Peers {
    fn lock(&self) -> MutexGuard<'_, HashMap<DialogId, SocketAddr>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What to tell peers of where this server is.
struct Addresses {
    bound: Vec<(Transport, SocketAddr)>,
    public: Option<IpAddr>,
}

impl Addresses {
    /// A socket that is bound to all addresses is reached at the one from which this machine would send to the peer.
    fn seen_by(&self, peer: IpAddr, transport: Transport) -> SocketAddr {
        let (_, bound) = *self.bound.iter().find(|(it, _)| *it == transport).unwrap_or(&self.bound[0]);
        let routed = || {
            let socket = UdpSocket::bind((bound.ip(), 0)).ok()?;
            // Nothing is sent, so any port will do.
            socket.connect((peer, bound.port())).ok()?;
            Some(socket.local_addr().ok()?.ip().to_canonical())
        };
        SocketAddr::new(self.public.or_else(routed).unwrap_or(bound.ip()), bound.port())
    }
}

/// By default the stack would sign each `Call-ID` with its makers' domain.
fn endpoint_builder() -> EndpointBuilder {
    let mut builder = EndpointBuilder::new();
    let option = EndpointOption { callid_suffix: Some("antiphon".into()), ..EndpointOption::default() };
    builder.with_user_agent(USER_AGENT).with_option(option);
    builder
}

impl UserAgent {
    /// Its tasks run on the current runtime, for as long as that does. `is_ready` says whether a call would be answered
    /// now, which trunks ask with `OPTIONS`.
    pub async fn start(settings: Settings, is_ready: Box<dyn Fn() -> bool + Send + Sync>) -> Result<Self> {
        let Settings { udp, tcp, tls, public_address, allow, credentials, max_connections } = settings;
        let screen =
            Arc::new(Screen { access: Access::new(allow, credentials), peers: Peers::default(), is_ready });
        set_client_connector(Arc::new(tls_client::Connector));
        let endpoint = endpoint_builder()
            .with_transport_layer(TransportLayer::new(CancellationToken::new()))
            .with_transport_inspector(Box::new(screen::Inspector(Arc::clone(&screen))))
            .build();
        let mut listeners =
            transport::Listeners::new(&endpoint.inner, &screen, public_address, max_connections);
        if let Some(socket) = udp {
            listeners.add_udp(socket).await?;
        }
        for (listener, tls) in
            tcp.map(|tcp| (tcp, None)).into_iter().chain(tls.map(|(tcp, tls)| (tcp, Some(tls))))
        {
            listeners.add_stream(listener, tls).await?;
        }
        let addresses = Addresses { bound: listeners.bound, public: public_address };
        anyhow::ensure!(!addresses.bound.is_empty(), "SIP needs a socket");
        let (requests, layer) =
            (endpoint.incoming_transactions()?, DialogLayer::new(Arc::clone(&endpoint.inner)));
        tokio::spawn(async move { endpoint.serve().await });
        Ok(Self { shared: Arc::new(Shared { layer, screen, addresses }), requests })
    }

    /// The next new call. Requests within calls go to their dialogs only while this is awaited.
    pub async fn next_call(&mut self) -> Option<Dialog> {
        loop {
            if let Some(dialog) = dialog::dispatch(&self.shared, self.requests.recv().await?).await {
                return Some(dialog);
            }
        }
    }

    /// Keeps a registration at `registrar` until `stop` resolves, and then withdraws it. `is_registered` follows it.
    pub fn register<F: Future>(
        &self,
        registrar: Registrar,
        is_registered: Arc<AtomicBool>,
        stop: F,
    ) -> impl Future<Output = ()> + use<F> {
        registration::maintain(Arc::clone(&self.shared), registrar, is_registered, stop)
    }
}
