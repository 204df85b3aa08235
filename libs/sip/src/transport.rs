//! The listening sockets. They are ours and not the stack's, which drops a malformed request in silence, takes any
//! number of connections, and has TLS only with a second provider of ciphers.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytes::BytesMut;
use rsipstack::platform::net::UdpSocket as StackSocket;
use rsipstack::sip::{SipMessage, Transport};
use rsipstack::transaction::endpoint::EndpointInnerRef;
use rsipstack::transport::channel::ChannelConnection;
use rsipstack::transport::connection::{KEEPALIVE_REQUEST, KEEPALIVE_RESPONSE};
use rsipstack::transport::stream::{SipCodec, SipCodecType};
use rsipstack::transport::udp::UdpConnection;
use rsipstack::transport::{SipAddr, SipConnection, TransportEvent};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, interval_at, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::codec::Decoder;
use tokio_util::sync::CancellationToken;

use crate::screen::{Screen, answer_unparsed};

/// For a TLS handshake, and for a peer to take a message.
const STALL: Duration = Duration::from_secs(10);
/// How long a peer that is not on the allow-list may hold a connection without a call.
const STRANGERS_STAY: Duration = Duration::from_secs(30);
/// How much of a malformed message on a connection is searched for the headers that a response needs.
const SALVAGED_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Listeners {
    endpoint: EndpointInnerRef,
    screen: Arc<Screen>,
    public_address: Option<IpAddr>,
    /// Of strangers, and of trusted peers.
    connections: [Arc<Semaphore>; 2],
    pub bound: Vec<(Transport, SocketAddr)>,
}

impl Listeners {
    pub fn new(
        endpoint: &EndpointInnerRef,
        screen: &Arc<Screen>,
        public_address: Option<IpAddr>,
        max_connections: usize,
    ) -> Self {
        let connections = [(); 2].map(|()| Arc::new(Semaphore::new(max_connections)));
        Self {
            endpoint: Arc::clone(endpoint),
            screen: Arc::clone(screen),
            public_address,
            connections,
            bound: Vec::new(),
        }
    }

    /// Returns the address to put in `Via`.
    fn note(&mut self, transport: Transport, local: SocketAddr) -> SocketAddr {
        tracing::info!("listening for SIP over {transport} on {local}");
        self.bound.push((transport, local));
        self.public_address
            .map_or_else(|| SipConnection::resolve_bind_address(local), |ip| (ip, local.port()).into())
    }

    pub async fn add_udp(&mut self, socket: std::net::UdpSocket) -> Result<()> {
        socket.set_nonblocking(true)?;
        let via = self.note(Transport::Udp, socket.local_addr()?);
        let socket = Arc::new(Datagrams(UdpSocket::from_std(socket)?));
        self.endpoint
            .transport_layer
            .add_transport(UdpConnection::from_socket(socket, Some(via), None).await?.into());
        Ok(())
    }

    pub async fn add_stream(
        &mut self,
        listener: std::net::TcpListener,
        tls: Option<rustls::ServerConfig>,
    ) -> Result<()> {
        listener.set_nonblocking(true)?;
        let transport = if tls.is_some() { Transport::Tls } else { Transport::Tcp };
        let via = SipAddr::new(transport, self.note(transport, listener.local_addr()?).into());
        // The stack takes its `Via` from its listeners, so it is given one that carries nothing.
        let (sender, receiver) = mpsc::unbounded_channel();
        let placeholder = ChannelConnection::create_connection(receiver, sender, via, None).await?;
        self.endpoint.transport_layer.add_transport(placeholder.into());
        let tls = tls.map(|tls| TlsAcceptor::from(Arc::new(tls)));
        tokio::spawn(self.clone().accept(TcpListener::from_std(listener)?, tls));
        Ok(())
    }

    async fn accept(self, listener: TcpListener, tls: Option<TlsAcceptor>) {
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                // Most likely out of file descriptors.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
            let quota = &self.connections[usize::from(self.screen.access.trusts(peer.ip()))];
            let Ok(permit) = Arc::clone(quota).try_acquire_owned() else { continue };
            let (listeners, tls) = (self.clone(), tls.clone());
            tokio::spawn(async move {
                if let Err(error) = listeners.serve(stream, peer, tls).await {
                    tracing::debug!(%peer, %error, "a SIP connection failed");
                }
                drop(permit);
            });
        }
    }

    async fn serve(&self, stream: TcpStream, peer: SocketAddr, tls: Option<TlsAcceptor>) -> Result<()> {
        stream.set_nodelay(true)?;
        match tls {
            Some(tls) => self.relay(timeout(STALL, tls.accept(stream)).await??, peer, Transport::Tls).await,
            None => self.relay(stream, peer, Transport::Tcp).await,
        }
    }

    /// Carries messages between a connection and the stack. It reads nothing while a message waits to be written.
    async fn relay(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: SocketAddr,
        transport: Transport,
    ) -> Result<()> {
        let ((to_stack, incoming), (outgoing, mut from_stack)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (address, closed) = (SipAddr::new(transport, peer.into()), CancellationToken::new());
        let connection =
            ChannelConnection::create_connection(incoming, outgoing, address.clone(), Some(closed));
        let connection = SipConnection::from(connection.await?);
        self.endpoint.transport_layer.add_connection(connection.clone());
        let (mut unread, mut review) =
            (BytesMut::new(), interval_at(Instant::now() + STRANGERS_STAY, STRANGERS_STAY));
        loop {
            tokio::select! {
                biased;
                Some(TransportEvent::Incoming(message, ..)) = from_stack.recv() => write(&mut stream, &message.to_bytes()).await?,
                _ = review.tick() => {
                    let has_call = self.screen.peers.lock().values().any(|it| *it == peer);
                    if has_call {
                        // A proxy closes a connection that is idle, and the call's BYE would have no way back.
                        write(&mut stream, KEEPALIVE_REQUEST).await?;
                    } else if !self.screen.access.trusts(peer.ip()) {
                        return Ok(());
                    }
                }
                read = stream.read_buf(&mut unread) => {
                    if read? == 0 {
                        return Ok(());
                    }
                    while let Some(message) = next_message(&mut unread, &mut stream).await? {
                        let message = SipConnection::update_msg_received(message, peer, transport)?;
                        to_stack.send(TransportEvent::Incoming(message, connection.clone(), address.clone()))?;
                    }
                    // So that the stack keeps up with a peer that never pauses.
                    tokio::task::yield_now().await;
                }
            }
        }
    }
}

/// The next whole message in `unread`. It answers keep-alives, and a malformed message, after which the framing is lost.
async fn next_message(
    unread: &mut BytesMut,
    stream: &mut (impl AsyncWrite + Unpin),
) -> Result<Option<SipMessage>> {
    loop {
        // The codec consumes what it cannot parse.
        let head =
            unread[..if unread.starts_with(b"\r") { 0 } else { unread.len().min(SALVAGED_BYTES) }].to_vec();
        let decoded = SipCodec::new().decode(unread);
        if let Some(response) = decoded.as_ref().err().and_then(|_| answer_unparsed(&head)) {
            write(stream, &SipMessage::from(response).to_bytes()).await?;
        }
        match decoded? {
            Some(SipCodecType::Message(message)) => return Ok(Some(message)),
            Some(SipCodecType::KeepaliveRequest) => write(stream, KEEPALIVE_RESPONSE).await?,
            Some(SipCodecType::KeepaliveResponse) => {}
            None => return Ok(None),
        }
    }
}

async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<()> {
    let write = async { stream.write_all(bytes).await.and(stream.flush().await) };
    Ok(timeout(STALL, write).await??)
}

/// A UDP socket that answers what the stack could not parse.
struct Datagrams(UdpSocket);

#[async_trait]
impl StackSocket for Datagrams {
    async fn recv_from(&self, buffer: &mut [u8]) -> rsipstack::Result<(usize, SocketAddr)> {
        // The stack queues without bound, so it must have dealt with the last one. A flood then overflows the socket.
        tokio::task::yield_now().await;
        let (len, source) = self.0.recv_from(buffer).await?;
        let message = &buffer[..len];
        if let Some(response) = SipMessage::try_from(message).err().and_then(|_| answer_unparsed(message)) {
            self.0.send_to(&SipMessage::from(response).to_bytes(), source).await.ok();
        }
        Ok((len, SocketAddr::new(source.ip().to_canonical(), source.port())))
    }

    async fn send_to(&self, message: &[u8], destination: SocketAddr) -> rsipstack::Result<usize> {
        Ok(self.0.send_to(message, destination).await?)
    }

    fn local_addr(&self) -> rsipstack::Result<SocketAddr> {
        Ok(self.0.local_addr()?)
    }
}
