//! Registering to a PBX, as an extension does.

use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rsipstack::dialog::authenticate::Credential;
use rsipstack::dialog::registration::Registration;
use rsipstack::sip::prelude::HeadersExt;
use rsipstack::sip::{Auth, Param, Scheme, StatusCode, Transport, Uri, parse_uri};
use rsipstack::transport::SipAddr;
use tokio::net::lookup_host;
use tokio::time::{sleep, timeout};

use crate::dialog::contact;
use crate::{Credentials, Shared};

const EXPIRY_SECONDS: u32 = 120;
/// The registration is renewed at least this often, which keeps a NAT's mapping open.
const LONGEST_REFRESH: Duration = Duration::from_secs(25);
const FIRST_RETRY: Duration = Duration::from_secs(2);
/// A PBX may ban an address that keeps trying a wrong password.
const LONGEST_RETRY: Duration = Duration::from_secs(300);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
/// A shutdown waits for it.
const WITHDRAWAL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Registrar(Uri);

impl FromStr for Registrar {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_sip = |uri: &Uri| matches!(uri.scheme, Some(Scheme::Sip | Scheme::Sips)) && uri.auth.is_none();
        let mut uri = parse_uri(text)
            .ok()
            .filter(is_sip)
            .context("it must be like sip:pbx.example.com;transport=tcp")?;
        if uri.scheme == Some(Scheme::Sips) {
            (uri.scheme, uri.params) = (Some(Scheme::Sip), vec![Param::Transport(Transport::Tls)]);
        }
        let registrar = Self(uri);
        ensure!(
            [Transport::Udp, Transport::Tcp, Transport::Tls].contains(&registrar.transport()),
            "its transport must be udp, tcp or tls"
        );
        Ok(registrar)
    }
}

impl Registrar {
    fn transport(&self) -> Transport {
        SipAddr::try_from(&self.0).ok().and_then(|address| address.r#type).unwrap_or(Transport::Udp)
    }

    async fn addresses(&self) -> Result<Vec<SocketAddr>> {
        let usual = if self.transport() == Transport::Tls { 5061 } else { 5060 };
        let port = self.0.host_with_port.port.map_or(usual, |port| port.value().to_owned());
        Ok(lookup_host((self.0.host().to_string().trim_matches(['[', ']']), port)).await?.collect())
    }
}

impl From<Credentials> for Credential {
    fn from(Credentials { username, password }: Credentials) -> Self {
        Self { username, password, ..Self::default() }
    }
}

pub(crate) async fn maintain(
    shared: Arc<Shared>,
    registrar: Registrar,
    is_registered: Arc<AtomicBool>,
    stop: impl Future,
) {
    let credential = shared.screen.access.credentials.clone().map(Into::into);
    let (mut registration, name) =
        (Registration::new(Arc::clone(&shared.layer.endpoint), credential), &registrar.0);
    let renew = async {
        let mut retry = None;
        loop {
            let attempt =
                timeout(ATTEMPT_TIMEOUT, register(&shared, &mut registration, &registrar, EXPIRY_SECONDS));
            match attempt.await.context("it did not answer").flatten() {
                Ok(()) => {
                    if !is_registered.swap(true, Ordering::AcqRel) {
                        tracing::info!("registered at {name}");
                    }
                    retry = None;
                }
                Err(error) => {
                    tracing::warn!("cannot register at {name}: {error:#}");
                    is_registered.store(false, Ordering::Release);
                    retry = Some(retry.map_or(FIRST_RETRY, |last| LONGEST_RETRY.min(last * 2)));
                }
            }
            let refresh = (Duration::from_secs(registration.expires().into()) / 2)
                .clamp(FIRST_RETRY / 2, LONGEST_REFRESH);
            sleep(retry.unwrap_or(refresh)).await;
        }
    };
    tokio::select! {
        () = renew => {}
        _ = stop => {}
    }
    timeout(WITHDRAWAL_TIMEOUT, register(&shared, &mut registration, &registrar, 0)).await.ok();
    is_registered.store(false, Ordering::Release);
}

async fn register(
    shared: &Shared,
    registration: &mut Registration,
    registrar: &Registrar,
    seconds: u32,
) -> Result<()> {
    let addresses = registrar.addresses().await?;
    shared.screen.access.trust_registrar(addresses.iter().map(SocketAddr::ip).collect());
    let is_ipv4 = shared.addresses.bound[0].1.is_ipv4();
    let address = addresses.into_iter().find(|address| address.is_ipv4() || !is_ipv4);
    let (address, transport) = (address.context("it has no IPv4 address")?, registrar.transport());
    // TLS needs the name, to check the certificate against.
    registration.outbound_proxy = Some(address).filter(|_| transport != Transport::Tls);
    let auth = registration
        .credential
        .as_ref()
        .map(|credential| Auth { user: credential.username.clone(), password: None });
    let uri = || Uri { auth, ..contact(shared.addresses.seen_by(address.ip(), transport), transport) };
    registration.contact.get_or_insert_with(|| uri().into());

    // The stack would send on a connection that it only makes later, with the `Via` of UDP, and hide why it failed.
    let target = registration.outbound_proxy.map_or_else(|| registrar.0.host_with_port.clone(), Into::into);
    shared.layer.endpoint.transport_layer.lookup(&SipAddr::new(transport, target), None).await?;

    let mut response = registration.register(registrar.0.clone(), Some(seconds)).await?;
    let least = response.header_value("Min-Expires").and_then(|least| least.trim().parse().ok());
    if response.status_code == StatusCode::IntervalTooBrief && least.is_some() {
        response = registration.register(registrar.0.clone(), least).await?;
    }
    ensure!(response.status_code == StatusCode::OK, "it answered {}", response.status_code);
    Ok(())
}
