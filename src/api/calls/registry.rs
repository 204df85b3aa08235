//! The calls in progress by id, and what a route or a sideband can ask of one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use actix_web::http::StatusCode;
use actix_web::web::Bytes;
use antiphon_actors::session::fresh_id;
use antiphon_protocol::SessionObject;
use antiphon_sip::TransferTarget;
use tokio::sync::{mpsc, oneshot};

use super::sideband::Events;
use crate::api::error::ApiError;
use crate::api::keys::Credential;

pub type Reply<T = ()> = oneshot::Sender<Result<T, ApiError>>;

pub enum Control {
    Accept(Box<SessionObject>, Reply),
    /// With a SIP status.
    Reject(u16, Reply),
    Refer(TransferTarget, Reply),
    HangUp(Reply),
    Join(Reply<Events>),
}

impl Control {
    /// For one that does not suit the call's state.
    pub fn refuse(self, why: &str) {
        let error = ApiError::new(StatusCode::CONFLICT, "wrong_call_state", why);
        match self {
            Self::Join(reply) => _ = reply.send(Err(error)),
            Self::Accept(_, reply) | Self::Reject(_, reply) | Self::Refer(_, reply) | Self::HangUp(reply) => {
                reply.send(Err(error)).ok();
            }
        }
    }
}

#[derive(Clone)]
pub struct CallHandle {
    controls: mpsc::Sender<Control>,
    /// For the client events of sidebands.
    pub messages: mpsc::Sender<Bytes>,
    /// The id of the client secret that opened it, if one did.
    secret: Option<u64>,
}

impl CallHandle {
    pub async fn ask<T>(&self, control: impl FnOnce(Reply<T>) -> Control) -> Result<T, ApiError> {
        let (reply, result) = oneshot::channel();
        self.controls.send(control(reply)).await.map_err(|_| not_found())?;
        result.await.map_err(|_| not_found())?
    }
}

#[derive(Clone)]
pub struct Registry {
    replica: Option<String>,
    calls: Arc<Mutex<HashMap<String, CallHandle>>>,
}

/// A call's own end of its handle. The call can be found until this is dropped.
pub struct Entry {
    pub id: String,
    pub controls: mpsc::Receiver<Control>,
    pub messages: mpsc::Receiver<Bytes>,
    registry: Registry,
}

impl Registry {
    pub fn new(replica: Option<String>) -> Self {
        Self { replica, calls: Arc::default() }
    }

    pub fn add(&self, secret: Option<u64>) -> Entry {
        let id = fresh_id(&self.replica.as_ref().map_or("rtc".into(), |replica| format!("rtc_{replica}")));
        let (controls, messages) = (mpsc::channel(1), mpsc::channel(1));
        self.calls().insert(id.clone(), CallHandle { controls: controls.0, messages: messages.0, secret });
        Entry { id, controls: controls.1, messages: messages.1, registry: self.clone() }
    }

    /// To a client secret, the calls that it did not open do not exist.
    pub fn find(&self, id: &str, credential: &Credential) -> Result<CallHandle, ApiError> {
        let may_see =
            |call: &&CallHandle| credential.secret_id().is_none_or(|secret| call.secret == Some(secret));
        self.calls().get(id).filter(may_see).cloned().ok_or_else(not_found)
    }

    fn calls(&self) -> MutexGuard<'_, HashMap<String, CallHandle>> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.registry.calls().remove(&self.id);
    }
}

fn not_found() -> ApiError {
    let message = "there is no such call here: it has ended, or another replica holds it";
    ApiError::new(StatusCode::NOT_FOUND, "call_id_not_found", message).at("call_id")
}
