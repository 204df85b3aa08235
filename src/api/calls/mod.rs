//! Calls with a media track: WebRTC and SIP.
//!
//! Each is one task on a media thread, which joins a [`Leg`](leg::Leg) to a Realtime session. Routes and sidebands
//! run on other threads, and reach it by its id through the [`Registry`].

mod call;
mod leg;
mod registry;
pub mod routes;
pub mod sideband;
mod sip;
mod webrtc;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use actix::ArbiterHandle;
use actix_web::web;
use antiphon_actors::Arbiters;
use antiphon_config::Config;
use anyhow::Result;
use tokio::sync::oneshot;

use self::registry::Registry;
pub use self::sip::Telephone;
use super::State;
use super::error::ApiError;

/// A WebRTC call takes one or two hundredths of a core.
const CORES_PER_MEDIA_THREAD: usize = 4;

pub struct Calls {
    registry: Registry,
    /// They are apart from the threads for sockets, so that no large request makes a frame late.
    threads: Arbiters,
    webrtc: Arc<webrtc::Port>,
    /// Whether a PBX may still be sending calls here.
    is_registered: Arc<AtomicBool>,
}

impl Calls {
    /// `http` is where the routes are served.
    pub fn bind(config: &Config, http: SocketAddr, cores: usize) -> Result<Self> {
        Ok(Self {
            registry: Registry::new(config.replica.clone()),
            threads: Arbiters::start("media", cores.div_ceil(CORES_PER_MEDIA_THREAD)),
            webrtc: Arc::new(webrtc::Port::bind(config, http)?),
            is_registered: Arc::default(),
        })
    }

    pub fn is_registered(&self) -> bool {
        self.is_registered.load(Ordering::Acquire)
    }
}

/// Runs `work` on `thread`, to its end even if the result is no longer wanted.
async fn run_on<T: Send + 'static>(
    thread: &ArbiterHandle,
    work: impl AsyncFnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    let (sender, result) = oneshot::channel();
    thread.spawn_fn(move || _ = actix::spawn(async move { sender.send(work().await).ok() }));
    result.await.map_err(|_| ApiError::internal("the call crashed as it began"))
}

/// Starts to read the sockets. SIP's signalling has a thread of its own, so that no flood of it makes a frame late.
pub async fn listen(state: &web::Data<State>, telephone: Option<Telephone>) -> Result<()> {
    let port = Arc::clone(&state.media.webrtc);
    run_on(state.media.threads.assign(), async move || port.start()).await??;
    let (shared, Some(telephone)) = (state.clone(), telephone) else { return Ok(()) };
    run_on(Arbiters::start("sip", 1).assign(), async move || telephone.start(shared).await).await?
}

/// A socket that is bound to all of IPv6 also takes IPv4, whose peers it knows by mapped addresses.
fn unmapped(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        ip @ IpAddr::V4(_) => (ip, address.port()).into(),
        IpAddr::V6(_) => address,
    }
}
