//! The server's life: it listens, loads, serves, and ends when it is told to or its device is lost.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use actix_web::dev::ServerHandle;
use actix_web::middleware::from_fn;
use actix_web::{App, HttpServer, web};
use antiphon_actors::faults;
use anyhow::{Context, Result, bail};
use tokio::time::{sleep, timeout};

use super::keys::Keys;
use super::{Cut, Phase, State, chat, gate, listening, routes, unknown_route};
use crate::engine::Engine;
use antiphon_config::Config;

/// The threads that serve sockets do little, and must leave the cores to the device.
const CORES_PER_SOCKET_THREAD: usize = 8;
const BETWEEN_CHECKS: Duration = Duration::from_millis(50);
/// For replies that were cut to say so, and again for sockets to close.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub struct Serving {
    pub address: SocketAddr,
    url: String,
    state: web::Data<State>,
    server: ServerHandle,
}

/// A server for this process's own use. Returns when it is ready, and serves for as long as the system runs.
pub async fn start(config: Config) -> Result<Serving> {
    let config = Config { tls_cert: None, tls_key: None, ..config };
    let serving = Serving::listen(&config, Keys::default())?;
    serving.load(config).await?;
    Ok(serving)
}

/// Returns once it has shut down.
pub async fn serve(config: Config, planted: &[faults::Fault]) -> Result<()> {
    let (mut signals, grace) = (Signals::watch()?, Duration::from_secs(config.grace_seconds.into()));
    let serving = Serving::listen(&config, Keys::from_environment()?)?;
    let engine = tokio::select! {
        engine = serving.load(config) => engine?,
        () = signals.next() => return Ok(()),
    };
    faults::plant(planted);
    let drain = async {
        signals.next().await;
        tracing::info!("shutting down, within {} s", grace.as_secs());
        serving.state.phase.send_replace(Phase::Draining);
        tokio::select! {
            _ = timeout(grace, serving.until_empty()) => {}
            () = signals.next() => {}
        }
    };
    let cause = tokio::select! {
        () = drain => Cut::ShutDown,
        reason = until_lost(engine) => Cut::Lost(reason),
    };
    serving.state.phase.send_replace(Phase::Cut(cause.clone()));
    timeout(LAST_WORDS, serving.until_empty()).await.ok();
    serving.server.stop(true).await;
    match cause {
        Cut::ShutDown => Ok(()),
        Cut::Lost(reason) => bail!(reason),
    }
}

impl Serving {
    fn listen(config: &Config, keys: Keys) -> Result<Self> {
        let (tls, listeners) = (listening::tls(config)?, listening::bind(config, keys.are_required())?);
        let address = listeners.first().context("the host has no address")?.local_addr()?;
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let state = web::Data::new(State::new(config, keys)?);
        let (shared, transcripts) = (state.clone(), web::Data::new(chat::Transcripts::default()));
        let app = move || {
            App::new()
                .app_data(shared.clone())
                .app_data(transcripts.clone())
                .configure(routes)
                .default_service(web::to(unknown_route))
                .wrap(from_fn(gate::pass))
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut server = HttpServer::new(app)
            .workers(cores.div_ceil(CORES_PER_SOCKET_THREAD))
            .tcp_nodelay(true)
            // So that a client that hangs up takes its request's compute with it.
            .h1_allow_half_closed(false)
            .shutdown_timeout(LAST_WORDS.as_secs())
            .disable_signals();
        for listener in listeners {
            server = match &tls {
                Some(tls) => server.listen_rustls_0_23(listener, tls.clone()),
                None => server.listen(listener),
            }?;
        }
        let running = server.run();
        let server = running.handle();
        actix::spawn(running);
        tracing::info!("listening on {url}");
        Ok(Self { address, url, state, server })
    }

    async fn load(&self, config: Config) -> Result<&Engine> {
        let (began, engine) = (Instant::now(), Engine::start(config).await?);
        let engine = self.state.engine.get_or_init(|| engine.into());
        tracing::info!("ready in {:.1} s at {}/v1", began.elapsed().as_secs_f64(), self.url);
        Ok(engine)
    }

    async fn until_empty(&self) {
        while self.state.calls.taken() + self.state.requests.taken() > 0 {
            sleep(BETWEEN_CHECKS).await;
        }
    }
}

/// A GPU that has faulted fails every later call, and a step cannot be taken back. Only a new process helps.
async fn until_lost(engine: &Engine) -> String {
    let limit = engine.config.limits.step();
    loop {
        sleep(BETWEEN_CHECKS).await;
        if let Some(reason) = engine.stats.lost.get() {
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
