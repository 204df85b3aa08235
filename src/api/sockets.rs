//! The server's listening sockets: the addresses that may be bound, their TCP options, and TLS.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use socket2::{Domain, Socket, TcpKeepalive, Type};

use antiphon_config::{Config, read_text};

const BACKLOG: i32 = 2048;
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);

/// File descriptors that the server holds from its start, beside those of its threads.
const BASE_DESCRIPTORS: usize = 40;
/// For each core: the event loops of its threads, and the files and pipes of a phonemizer.
const DESCRIPTORS_PER_CORE: usize = 8;
const SPARE_SIP_CONNECTIONS: usize = 32;

/// Raises the limit on open files as far as it goes, and returns how many connections then leave the server enough
/// for its own work. Any more wait in the listen queue.
pub fn max_connections(config: &Config, cores: usize) -> usize {
    let limit = rlimit::increase_nofile_limit(u64::MAX).map_or(usize::MAX, |limit| limit as usize);
    // A connection may cause another, to the remote thinker or the encoder tier.
    let each = 1 + usize::from(config.thinker.is_remote()) + usize::from(config.encoder.url.is_some());
    // A call may hold an RTP socket, a connection to the webhook, and the two files of its record.
    let per_call = 2 * usize::from(config.sip.is_on()) + 2 * usize::from(config.records.folder.is_some());
    let own = BASE_DESCRIPTORS
        + DESCRIPTORS_PER_CORE * cores
        + per_call * config.max_sessions
        + 2 * sip_connections(config);
    let connections = (limit.saturating_sub(own) / each).max(1);
    if connections < config.max_sessions + config.max_requests {
        tracing::warn!(
            "a limit of {limit} open files (ulimit -n) allows only {connections} connections at once"
        );
    }
    connections
}

/// The most from trusted peers, and again from others. A trunk may open one for each call, and some to spare.
pub fn sip_connections(config: &Config) -> usize {
    if config.sip.is_on() { config.max_sessions + SPARE_SIP_CONNECTIONS } else { 0 }
}

/// One for each address of the host that can be bound.
pub fn bind(config: &Config, requires_key: bool) -> Result<Vec<TcpListener>> {
    let (host, port) = (&*config.host, config.port);
    let cannot = || format!("cannot listen on {host}:{port}");
    let addresses: Vec<_> = (host, port).to_socket_addrs().with_context(cannot)?.collect();
    ensure!(
        requires_key
            || config.allow_no_key
            || addresses.iter().all(|address| address.ip().to_canonical().is_loopback()),
        "anyone who can reach {host} could use this server: set ANTIPHON_API_KEYS, or to serve them all the same, \
         add --allow-no-key (or ANTIPHON_ALLOW_NO_KEY=1)"
    );
    let (mut listeners, mut failure) = (Vec::new(), None);
    for address in addresses {
        match listen(address, config.limits.stall()) {
            Ok(listener) => listeners.push(listener),
            Err(error) => failure = Some(error),
        }
    }
    failure.filter(|_| listeners.is_empty()).map_or(Ok(listeners), Err).with_context(cannot)
}

/// Connections inherit these options, by which the kernel ends one whose peer has silently gone.
pub fn listen(address: SocketAddr, stall: Duration) -> std::io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    #[cfg(unix)]
    socket.set_reuse_address(true)?;
    socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(2 * KEEPALIVE_INTERVAL).with_interval(KEEPALIVE_INTERVAL),
    )?;
    // Later than our own limit, which can still tell a slow client why.
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(stall + 2 * KEEPALIVE_INTERVAL))?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

pub fn tls(config: &Config) -> Result<Option<ServerConfig>> {
    let (certificate, key) = match (&config.tls_cert, &config.tls_key) {
        (Some(certificate), Some(key)) => (certificate, key),
        (None, None) => return Ok(None),
        _ => bail!("TLS needs both --tls-cert and --tls-key"),
    };
    let lacks = |path: &Path, what| format!("{} holds no {what} in PEM form", path.display());
    let chain =
        CertificateDer::pem_slice_iter(read_text(certificate)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain =
        chain.ok().filter(|chain| !chain.is_empty()).with_context(|| lacks(certificate, "certificate"))?;
    // The parser's error may quote the key.
    let secret = PrivateKeyDer::from_pem_slice(read_text(key)?.as_bytes()).ok();
    let secret = secret.with_context(|| lacks(key, "unencrypted private key"))?;
    let tls = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?;
    let tls = tls.with_no_client_auth().with_single_cert(chain, secret);
    tls.map(Some).with_context(|| format!("cannot use {} with {}", certificate.display(), key.display()))
}
