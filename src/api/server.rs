//! The server's lifecycle: it listens, loads the models and serves, until a signal drains it or its device is lost.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use actix_web::dev::ServerHandle;
use actix_web::middleware::from_fn;
use actix_web::{App, HttpServer, web};
use antiphon_actors::faults;
use antiphon_config::Config;
use anyhow::{Context, Result, bail};
use tokio::time::{sleep, timeout};

use super::calls::{self, Calls, Telephone};
use super::keys::Keys;
use super::{Abort, Phase, State, chat, middleware, routes, sockets};
use crate::engine::Engine;

/// The threads that serve sockets do little, and must leave the cores to the device.
const CORES_PER_SOCKET_THREAD: usize = 8;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The time that aborted replies get to send their error, and then that sockets get to close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Server {
    pub address: SocketAddr,
    url: String,
    state: web::Data<State>,
    handle: ServerHandle,
}

/// A server for this process's own use. Returns when it is ready, and serves for as long as the system runs.
pub async fn start(config: Config) -> Result<Server> {
    let config = Config { tls_cert: None, tls_key: None, ..config };
    let server = Server::listen(&config, Keys::default()).await?;
    server.load(config).await?;
    Ok(server)
}

/// Returns once it has shut down.
pub async fn serve(config: Config, planted_faults: &[faults::Fault]) -> Result<()> {
    let (mut signals, grace) = (Signals::watch()?, Duration::from_secs(config.grace_seconds.into()));
    let server = Server::listen(&config, Keys::from_environment()?).await?;
    let engine = tokio::select! {
        engine = server.load(config) => engine?,
        () = signals.next() => return Ok(()),
    };
    faults::plant(planted_faults);
    let drain = async {
        signals.next().await;
        tracing::info!("shutting down, within {} s", grace.as_secs());
        server.state.phase.send_replace(Phase::Draining);
        tokio::select! {
            _ = timeout(grace, server.until_idle()) => {}
            () = signals.next() => {}
        }
    };
    let cause = tokio::select! {
        () = drain => Abort::Shutdown,
        reason = until_device_lost(engine) => Abort::DeviceLost(reason),
    };
    server.state.phase.send_replace(Phase::Aborted(cause.clone()));
    timeout(CLOSE_TIMEOUT, server.until_idle()).await.ok();
    server.handle.stop(true).await;
    match cause {
        Abort::Shutdown => Ok(()),
        Abort::DeviceLost(reason) => bail!(reason),
    }
}

impl Server {
    async fn listen(config: &Config, keys: Keys) -> Result<Self> {
        let (tls, listeners) = (sockets::tls(config)?, sockets::bind(config, keys.are_required())?);
        let address = listeners.first().context("the host has no address")?.local_addr()?;
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let telephone = Telephone::bind(config, address.ip())?;
        let state = web::Data::new(State::new(config, keys, Calls::bind(config, address, cores)?)?);
        let (shared, transcripts) = (state.clone(), web::Data::new(chat::TranscriptCache::default()));
        let app = move || {
            App::new()
                .app_data(shared.clone())
                .app_data(transcripts.clone())
                .configure(routes::configure)
                .wrap(from_fn(middleware::handle))
        };
        let workers = cores.div_ceil(CORES_PER_SOCKET_THREAD);
        let mut server = HttpServer::new(app)
            .workers(workers)
            .max_connections(sockets::max_connections(config, cores).div_ceil(workers))
            .tcp_nodelay(true)
            // So that a client that hangs up takes its request's compute with it.
            .h1_allow_half_closed(false)
            .shutdown_timeout(CLOSE_TIMEOUT.as_secs())
            .disable_signals();
        for listener in listeners {
            server = match &tls {
                Some(tls) => server.listen_rustls_0_23(listener, tls.clone()),
                None => server.listen(listener),
            }?;
        }
        let running = server.run();
        let handle = running.handle();
        actix::spawn(running);
        tracing::info!("listening on {url}");
        calls::listen(&state, telephone).await?;
        Ok(Self { address, url, state, handle })
    }

    async fn load(&self, config: Config) -> Result<&Engine> {
        let (began, engine) = (Instant::now(), Engine::start(config).await?);
        let engine = self.state.engine.get_or_init(|| engine.into());
        tracing::info!("ready in {:.1} s at {}/v1", began.elapsed().as_secs_f64(), self.url);
        Ok(engine)
    }

    async fn until_idle(&self) {
        let State { calls, requests, records, media, .. } = &**self.state;
        while calls.reserved() + requests.reserved() > 0 || !records.is_written() || media.is_registered() {
            sleep(POLL_INTERVAL).await;
        }
    }
}

/// A GPU that has faulted fails every later launch, and a stuck step cannot be cancelled. Only a new process helps.
async fn until_device_lost(engine: &Engine) -> String {
    let limit = engine.config.limits.step();
    loop {
        sleep(POLL_INTERVAL).await;
        if let Some(reason) = engine.stats.iter().find_map(|stats| stats.lost.get()) {
            return format!("the GPU is lost: {reason}");
        }
        if engine.stages.step_age() > limit {
            return format!("the device is stuck: a step has taken over {limit:?} (limits.step_seconds)");
        }
    }
}

/// SIGTERM and SIGINT.
struct Signals {
    #[cfg(unix)]
    terminate: tokio::signal::unix::Signal,
}

impl Signals {
    fn watch() -> Result<Self> {
        Ok(Self {
            #[cfg(unix)]
            terminate: tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?,
        })
    }

    async fn next(&mut self) {
        #[cfg(unix)]
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
        #[cfg(not(unix))]
        tokio::signal::ctrl_c().await.ok();
    }
}
