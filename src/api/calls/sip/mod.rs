//! Calls over SIP: the sockets, and each call from its INVITE until it is answered.

mod leg;
mod webhook;

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use actix_web::web;
use antiphon_config::{Config, SipConfig};
use antiphon_protocol::SessionObject;
use antiphon_sip::{Credentials, Dialog, Registrar, Settings, UserAgent};
use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use tokio::time::sleep;
use tracing::Instrument;

use self::leg::SipLeg;
use self::webhook::Webhook;
use super::call::MediaCall;
use super::leg::{Leg, LegEvent};
use super::registry::{Control, Entry, Reply};
use crate::api::admission::Reservation;
use crate::api::error::ApiError;
use crate::api::{Phase, State, sockets};
use crate::logging::TRAFFIC;

/// How long a call rings for the webhook's owner to accept it.
const RING_TIMEOUT: Duration = Duration::from_secs(25);

const TEMPORARILY_UNAVAILABLE: u16 = 480;
const BUSY_HERE: u16 = 486;
const NOT_ACCEPTABLE_HERE: u16 = 488;
const SERVER_ERROR: u16 = 500;
const SERVICE_UNAVAILABLE: u16 = 503;
const DECLINE: u16 = 603;

/// The sockets and settings, checked before any model loads.
pub struct Telephone {
    settings: Settings,
    registrar: Option<Registrar>,
    answerer: Answerer,
}

struct Answerer {
    config: SipConfig,
    /// What RTP's sockets are bound to.
    host: IpAddr,
    webhook: Option<Webhook>,
}

/// Why a call is not answered.
struct Rejection {
    status: u16,
    /// For the metrics and the log.
    code: &'static str,
    why: String,
}

impl Rejection {
    fn new(status: u16, code: &'static str, why: impl ToString) -> Self {
        Self { status, code, why: why.to_string() }
    }

    fn send(self, dialog: &Dialog, state: &State) {
        state.metrics.count_cause_of_refusal(self.code);
        tracing::info!(target: TRAFFIC, status = self.status, code = self.code, "the call was not answered");
        dialog.reject(self.status, &self.why);
    }
}

impl Telephone {
    /// Nothing, unless SIP is on.
    pub fn bind(config: &Config, host: IpAddr) -> Result<Option<Self>> {
        let Some(sip) = Some(&config.sip).filter(|sip| sip.is_on()) else { return Ok(None) };
        let credentials = sip.username.clone().zip(sip.password.as_ref());
        let credentials = credentials
            .map(|(username, password)| Credentials { username, password: password.secret().into() });
        ensure!(
            host.to_canonical().is_loopback() || !sip.allow.is_empty() || credentials.is_some(),
            "anyone who can reach {host} could call this server: name its peers with --sip-allow, or set \
             --sip-username and ANTIPHON_SIP_PASSWORD"
        );
        let cannot = |port| move || format!("cannot listen for SIP on {}", SocketAddr::new(host, port));
        let listen =
            |port| sockets::listen((host, port).into(), config.limits.stall()).with_context(cannot(port));
        // With a port of 0, UDP takes the number that TCP was given.
        let tcp = sip.port.map(listen).transpose()?;
        let port =
            tcp.as_ref().map(std::net::TcpListener::local_addr).transpose()?.map(|address| address.port());
        let settings = Settings {
            udp: port.map(|port| UdpSocket::bind((host, port)).with_context(cannot(port))).transpose()?,
            tcp,
            tls: sip.tls_port.map(listen).transpose()?.zip(sockets::tls(config)?),
            public_address: config.public_address,
            allow: sip.allow.iter().map(|network| network.0).collect(),
            credentials,
            max_connections: sockets::sip_connections(config),
        };
        let registrar =
            sip.registrar.as_deref().map(str::parse).transpose().context("cannot use sip.registrar")?;
        let answerer = Answerer { config: sip.clone(), host, webhook: Webhook::of(sip)? };
        Ok(Some(Self { settings, registrar, answerer }))
    }

    /// Listens on the current thread from now on.
    pub async fn start(self, state: web::Data<State>) -> Result<()> {
        let (shared, answerer) = (state.clone(), Arc::new(self.answerer));
        let mut agent =
            UserAgent::start(self.settings, Box::new(move || shared.check_ready().is_ok())).await?;
        if let Some(registrar) = self.registrar {
            let (state, draining) = (state.clone(), until_draining(state.clone()));
            let registration = agent.register(registrar, Arc::clone(&state.media.is_registered), draining);
            actix::spawn(async move {
                while state.engine().is_err() {
                    sleep(Duration::from_millis(100)).await;
                }
                registration.await;
            });
        }
        actix::spawn(async move {
            while let Some(dialog) = agent.next_call().await {
                let (shared, answerer) = (state.clone(), Arc::clone(&answerer));
                let span = tracing::info_span!(target: TRAFFIC, "sip", peer = %dialog.peer(), call = tracing::field::Empty);
                let answer = move || _ = actix::spawn(answerer.take(shared, dialog).instrument(span));
                state.media.threads.assign().spawn_fn(answer);
            }
        });
        Ok(())
    }
}

async fn until_draining(state: web::Data<State>) {
    state.phase.subscribe().wait_for(|phase| !matches!(phase, Phase::Open)).await.ok();
}

impl Answerer {
    async fn take(self: Arc<Self>, state: web::Data<State>, dialog: Dialog) {
        let admitted = self
            .admit(&state)
            .and_then(|reservation| Ok((reservation, leg::Media::negotiate(&self, &dialog)?)));
        let (reservation, mut leg) = match admitted {
            Ok((reservation, media)) => (reservation, SipLeg::new(dialog, media)),
            Err(rejection) => return rejection.send(&dialog, &state),
        };
        let mut entry = state.media.registry.add(None);
        let (object, reply) = match self.decide(&state, &mut leg, &mut entry).await {
            Ok(accepted) => accepted,
            Err(rejection) => return rejection.send(leg.dialog(), &state),
        };
        let (id, parties) = (entry.id.clone(), ["From", "To"].map(|name| leg.header(name)));
        match MediaCall::open(state.clone(), leg, entry, object, Some(parties)) {
            Ok((mut call, shutdown)) => {
                call.leg().answer(&id);
                call.greeting = self.config.greeting.clone().filter(|text| !text.trim().is_empty());
                reply.map(|reply| reply.send(Ok(())));
                call.serve(shutdown, reservation).await;
            }
            Err((leg, error)) => {
                Rejection::new(SERVER_ERROR, error.code(), &error).send(leg.dialog(), &state);
                reply.map(|reply| reply.send(Err(error)));
            }
        }
    }

    /// A trunk tries its next server after a 503. A PBX has no other, and takes a busy extension to voicemail.
    fn admit(&self, state: &State) -> Result<Reservation, Rejection> {
        let is_extension = self.config.registrar.is_some() && state.check_ready().is_ok();
        let status = if is_extension { BUSY_HERE } else { SERVICE_UNAVAILABLE };
        state.admit_call().map_err(|error| Rejection::new(status, error.code(), error))
    }

    /// The session to answer with, and whoever waits to hear that it was.
    async fn decide(
        &self,
        state: &web::Data<State>,
        leg: &mut SipLeg,
        entry: &mut Entry,
    ) -> Result<(SessionObject, Option<Reply>), Rejection> {
        let Some(webhook) = &self.webhook else {
            let engine = state
                .engine()
                .map_err(|error: ApiError| Rejection::new(SERVER_ERROR, error.code(), error))?;
            return Ok((SessionObject::new(&**engine), None));
        };
        leg.dialog().ring();
        // A handler often accepts the call before it responds, and must not lose its connection when it does.
        let delivery = actix::spawn(webhook.announce(&entry.id, leg).in_current_span());
        let undelivered = delivery.map(|delivered| delivered.unwrap_or(false)).then(async |delivered| {
            if delivered {
                std::future::pending::<()>().await;
            }
        });
        let (mut undelivered, mut rung_out) =
            (std::pin::pin!(undelivered), std::pin::pin!(sleep(RING_TIMEOUT)));
        let rejected = |status, reply: Reply| {
            reply.send(Ok(())).ok();
            Rejection::new(status, "rejected", "the call was rejected")
        };
        loop {
            return Err(tokio::select! {
                Some(control) = entry.controls.recv() => match control {
                    Control::Accept(object, reply) => return Ok((*object, Some(reply))),
                    Control::Reject(status, reply) => rejected(status, reply),
                    Control::HangUp(reply) => rejected(DECLINE, reply),
                    Control::Join(_) | Control::Refer(..) => {
                        control.refuse("the call is ringing: accept it first");
                        continue;
                    }
                },
                event = leg.next() => match event {
                    LegEvent::Ended(_) => Rejection::new(487, "cancelled", "the caller gave up"),
                    _ => continue,
                },
                () = &mut undelivered => Rejection::new(SERVICE_UNAVAILABLE, "webhook_failed", "the webhook failed"),
                () = &mut rung_out => Rejection::new(TEMPORARILY_UNAVAILABLE, "not_accepted", "nobody accepted the call"),
                () = until_draining(state.clone()) => {
                    Rejection::new(SERVICE_UNAVAILABLE, "server_draining", "the server is shutting down")
                }
            });
        }
    }
}
