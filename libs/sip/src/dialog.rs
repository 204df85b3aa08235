//! One call's signalling, from its INVITE to its BYE.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use rsipstack::dialog::dialog::{self as stack, DialogState, DialogStateReceiver, TransactionHandle};
use rsipstack::dialog::invite_dialog::InviteDialog;
use rsipstack::sip::prelude::HeadersExt;
use rsipstack::sip::{
    Header, Host, Method, Param, Request, Response, Scheme, StatusCode, StatusCodeKind, Transport, Uri,
};
use rsipstack::transaction::transaction::Transaction;
use rsipstack::transport::SipConnection;
use tokio::time::{sleep, timeout};

use crate::screen::{SDP, allow, has_type, quoted, warning};
use crate::{CALL_ID_HEADER, Shared};

/// How long a peer has to answer a request within a call.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a hang-up is waited for. The BYE is repeated after that, but nothing depends on it.
const BYE_TIMEOUT: Duration = Duration::from_millis(500);
const REQUEST_TIMEOUT: u16 = 408;
/// What a peer that is there may answer to `OPTIONS`. The other failures come from a proxy that has lost it.
const OWN_REFUSALS: [u16; 8] = [403, 405, 406, 415, 486, 488, 491, 501];
const MAX_TARGET_BYTES: usize = 1024;

pub enum Event {
    /// The peer has taken our response to an INVITE. If that held an offer, this holds the answer.
    Acknowledged(Vec<u8>),
    /// A re-INVITE or an UPDATE, such as a hold.
    Renegotiated(Renegotiation),
    /// A key in an INFO request.
    Key(char),
    /// The final status of the call that a transfer led to.
    Transferred(u16),
    /// The peer has cancelled or hung up, or never acknowledged.
    Ended,
}

/// Dropping it ends the call.
pub struct Dialog {
    shared: Arc<Shared>,
    inner: InviteDialog,
    states: DialogStateReceiver,
    invite: Request,
    peer: SocketAddr,
    local: IpAddr,
    /// A transfer's end is told once its NOTIFY has been answered, so that our BYE does not overtake that.
    transferred: Option<u16>,
    has_hung_up: bool,
}

/// Gives a request that has passed the screen to its dialog, or makes a dialog of it.
pub(crate) async fn dispatch(shared: &Arc<Shared>, mut transaction: Transaction) -> Option<Dialog> {
    let (mut inner, dialog) =
        if let Some(stack::Dialog::Invite(inner)) = shared.layer.match_dialog(&transaction) {
            (inner, None)
        } else if let Some(dialog) = Dialog::open(shared, &transaction) {
            (dialog.inner.clone(), Some(dialog))
        } else {
            transaction.reply(StatusCode::CallTransactionDoesNotExist).await.ok();
            return None;
        };
    let is_within = dialog.is_none() && transaction.original.method != Method::Bye;
    tokio::spawn(async move {
        // It has overtaken the ACK, and the stack would never answer it.
        if is_within && !inner.state().is_confirmed() {
            let retry = vec![Header::RetryAfter("1".into())];
            return transaction.reply_with(StatusCode::ServerInternalError, retry, None).await;
        }
        // The stack has no timer for a request that could not be answered, or whose dialog a BYE has ended early.
        let removed = inner.cancel_token().clone();
        tokio::select! {
            handled = inner.handle(&mut transaction) => return handled,
            () = async { removed.cancelled().await; sleep(BYE_TIMEOUT).await } => {}
        }
        if transaction
            .last_response
            .as_ref()
            .is_none_or(|last| last.status_code.kind() == StatusCodeKind::Provisional)
        {
            transaction.reply(StatusCode::RequestTerminated).await?;
        }
        timeout(RESPONSE_TIMEOUT, transaction.receive()).await.ok();
        Ok(())
    });
    dialog
}

impl Dialog {
    fn open(shared: &Arc<Shared>, transaction: &Transaction) -> Option<Self> {
        let invite = Some(&transaction.original).filter(|request| request.method == Method::Invite)?;
        let source = transaction.connection.as_ref()?.get_remote_addr()?;
        let (peer, transport) = (source.get_socketaddr().ok()?, source.r#type.unwrap_or_default());
        let local = shared.addresses.seen_by(peer.ip(), transport);
        let (sender, states) = shared.layer.new_dialog_state_channel();
        let (contact, credential) =
            (contact(local, transport), shared.screen.access.credentials.clone().map(Into::into));
        let inner =
            shared.layer.get_or_create_server_invite(transaction, sender, credential, Some(contact)).ok()?;
        let is_direct = invite.record_route_header().is_none();
        retarget(&inner, invite, is_direct);
        shared.screen.peers.lock().insert(inner.id(), peer);
        let (shared, invite) = (Arc::clone(shared), invite.clone());
        Some(Self {
            shared,
            inner,
            states,
            invite,
            peer,
            local: local.ip(),
            transferred: None,
            has_hung_up: false,
        })
    }

    /// Where the INVITE came from.
    pub fn peer(&self) -> IpAddr {
        self.peer.ip()
    }

    /// The address at which the peer reaches this server.
    pub fn local(&self) -> IpAddr {
        self.local
    }

    /// The INVITE's SDP. It is empty if the peer wants us to offer.
    pub fn offer(&self) -> &[u8] {
        &self.invite.body
    }

    /// The names and values of the INVITE's headers, in order, without those that prove a password.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let is_proof =
            |header: &&Header| matches!(header, Header::Authorization(_) | Header::ProxyAuthorization(_));
        self.invite
            .headers
            .iter()
            .filter(move |header| !is_proof(header))
            .map(|header| (header.name(), header.value()))
    }

    pub fn ring(&self) {
        self.inner.ringing(None, None).ok();
    }

    pub fn accept(&self, sdp: String, call_id: &str) {
        let headers = vec![
            Header::ContentType(SDP.into()),
            allow(),
            Header::Other(CALL_ID_HEADER.into(), call_id.into()),
        ];
        self.inner.accept(Some(headers), Some(sdp.into())).ok();
    }

    /// `status` is from 400 to 699.
    pub fn reject(&self, status: u16, why: &str) {
        self.inner.reject(Some(status.into()), Some(format!("SIP;cause={status};text={}", quoted(why)))).ok();
    }

    /// It is cancel safe. Requests that mean nothing to the call are answered here.
    pub async fn next(&mut self) -> Event {
        loop {
            let (event, handle) = match self.states.recv().await {
                None | Some(DialogState::Terminated(..)) => return Event::Ended,
                Some(DialogState::Confirmed(_, response)) if is_to_invite(&response) => {
                    return Event::Acknowledged(
                        self.inner.last_remote_ack().map(|ack| ack.body).unwrap_or_default(),
                    );
                }
                Some(DialogState::Updated(_, request, handle))
                    if request.method == Method::Invite || !request.body.is_empty() =>
                {
                    retarget(&self.inner, &request, self.invite.record_route_header().is_none());
                    return Event::Renegotiated(Renegotiation { offer: request.body, handle });
                }
                Some(DialogState::Info(_, request, handle)) => (key_of(&request).map(Event::Key), handle),
                Some(DialogState::Notify(_, request, handle)) => {
                    self.transferred = self.transferred.or(transfer_status(&request));
                    (None, handle)
                }
                Some(DialogState::Confirmed(..)) if let Some(status) = self.transferred.take() => {
                    return Event::Transferred(status);
                }
                Some(DialogState::Updated(_, _, handle) | DialogState::Options(_, _, handle)) => {
                    (None, handle)
                }
                // The stack answers 501 for a handle that is dropped.
                Some(_) => continue,
            };
            respond(handle, StatusCode::OK, Vec::new(), None);
            if let Some(event) = event {
                return event;
            }
        }
    }

    /// Asks the peer to call `target` in our place. The error is the status with which it refused.
    pub fn refer(
        &self,
        TransferTarget(target): TransferTarget,
    ) -> impl Future<Output = Result<(), u16>> + use<> {
        let inner = self.inner.clone();
        async move {
            let status = status_of(inner.refer(format!("<{target}>"), None, None)).await;
            if (200..300).contains(&status) { Ok(()) } else { Err(status) }
        }
    }

    /// Whether the peer is still in the call.
    pub fn is_alive(&self) -> impl Future<Output = bool> + use<> {
        let inner = self.inner.clone();
        async move {
            let status = status_of(inner.request(Method::Options, None, None)).await;
            status < 300 || OWN_REFUSALS.contains(&status)
        }
    }

    /// Waits briefly for the peer to take the BYE, so that a server which is shutting down has sent it.
    pub async fn hang_up(mut self) {
        timeout(BYE_TIMEOUT, self.end()).await.ok();
    }

    fn end(&mut self) -> tokio::task::JoinHandle<()> {
        self.has_hung_up = true;
        if self.inner.state().can_cancel() {
            self.reject(500, "the call failed");
        }
        let (shared, inner) = (Arc::clone(&self.shared), self.inner.clone());
        tokio::spawn(async move {
            inner.bye().await.ok();
            shared.screen.peers.lock().remove(&inner.id());
            shared.layer.remove_dialog(&inner.id());
        })
    }
}

impl Drop for Dialog {
    fn drop(&mut self) {
        if !self.has_hung_up {
            self.end();
        }
    }
}

/// A request to change the call's media.
pub struct Renegotiation {
    /// It is empty if the peer wants us to offer.
    pub offer: Vec<u8>,
    handle: TransactionHandle,
}

impl Renegotiation {
    pub fn accept(self, sdp: String) {
        respond(self.handle, StatusCode::OK, vec![Header::ContentType(SDP.into())], Some(sdp.into()));
    }

    /// The call goes on as it was.
    pub fn refuse(self, why: &str) {
        respond(self.handle, StatusCode::NotAcceptableHere, vec![warning(why)], None);
    }
}

/// A URI that is safe to put in `Refer-To`.
#[derive(Debug)]
pub struct TransferTarget(String);

impl FromStr for TransferTarget {
    type Err = &'static str;

    fn from_str(uri: &str) -> Result<Self, Self::Err> {
        let (scheme, rest) = uri.split_once(':').unwrap_or_default();
        let is_valid = ["sip", "sips", "tel"].iter().any(|known| known.eq_ignore_ascii_case(scheme))
            && (1..=MAX_TARGET_BYTES).contains(&rest.len())
            && rest.bytes().all(|byte| byte.is_ascii_graphic() && !b"<>\"\\".contains(&byte));
        is_valid
            .then(|| Self(uri.into()))
            .ok_or("expected a sip: or tel: URI of at most 1024 bytes, with no spaces")
    }
}

fn respond(handle: TransactionHandle, status: StatusCode, headers: Vec<Header>, body: Option<Vec<u8>>) {
    tokio::spawn(async move { handle.respond(status, Some(headers), body).await.ok() });
}

async fn status_of(request: impl Future<Output = rsipstack::Result<Option<Response>>>) -> u16 {
    let response = timeout(RESPONSE_TIMEOUT, request).await.ok().and_then(|sent| sent.ok()?);
    response.map_or(REQUEST_TIMEOUT, |response| response.status_code.code())
}

fn is_to_invite(response: &Response) -> bool {
    let method = response.cseq_header().ok().and_then(|cseq| cseq.method().ok());
    method == Some(Method::Invite) && response.status_code.kind() == StatusCodeKind::Successful
}

pub(crate) fn contact(address: SocketAddr, transport: Transport) -> Uri {
    let params = Vec::from_iter((transport != Transport::Udp).then_some(Param::Transport(transport)));
    Uri { scheme: Some(Scheme::Sip), host_with_port: address.into(), params, ..Uri::default() }
}

/// Has our requests go to the contact of this one. `is_direct` says that no proxy stays in the path.
fn retarget(dialog: &InviteDialog, request: &Request, is_direct: bool) {
    if let Some(target) = target_of(request, is_direct) {
        stack::Dialog::Invite(dialog.clone()).set_remote_target(target, None);
    }
}

/// A phone behind a NAT gives its private address as its contact, and can be reached only where its requests come from.
fn target_of(request: &Request, is_direct: bool) -> Option<Uri> {
    let uri = request.typed_contact_headers().ok()?.into_iter().next()?.uri;
    let (_, source) = SipConnection::parse_target_from_via(request.via_header().ok()?).ok()?;
    // The second is carriers' 100.64.0.0/10.
    let is_private = matches!(uri.host(), Host::IpAddr(IpAddr::V4(ip)) if ip.is_private() || matches!(ip.octets(), [100, 64..128, ..]));
    Some(if is_direct && is_private && *uri.host() != source.host {
        Uri { host_with_port: source, ..uri }
    } else {
        uri
    })
}

/// The key of an INFO request, which some phones send in place of RTP's events.
pub(crate) fn key_of(request: &Request) -> Option<char> {
    let body = str::from_utf8(&request.body).ok()?;
    let signal = if has_type(request, "application/dtmf-relay") {
        let mut fields = body.lines().filter_map(|line| line.split_once('='));
        fields.find(|(name, _)| name.trim().eq_ignore_ascii_case("signal"))?.1
    } else {
        has_type(request, "application/dtmf").then_some(body)?
    };
    match signal.trim() {
        "10" => Some('*'),
        "11" => Some('#'),
        key => key
            .to_ascii_uppercase()
            .parse()
            .ok()
            .filter(|key| matches!(key, '0'..='9' | '*' | '#' | 'A'..='D')),
    }
}

/// The status in a NOTIFY about a transfer, if it is final.
pub(crate) fn transfer_status(request: &Request) -> Option<u16> {
    let fragment = str::from_utf8(&request.body).ok().filter(|_| has_type(request, "message/sipfrag"))?;
    fragment.split_whitespace().nth(1)?.parse().ok().filter(|status| (200..700).contains(status))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(headers: &str, body: &str) -> Request {
        format!("INFO sip:a SIP/2.0\r\n{headers}\r\nl: {}\r\n\r\n{body}", body.len()).try_into().unwrap()
    }

    #[test]
    fn a_transfer_target_cannot_break_out_of_its_header() {
        for uri in ["tel:+14155550123", "SIP:desk@192.0.2.7:5060;transport=tcp"] {
            assert!(uri.parse::<TransferTarget>().is_ok(), "{uri}");
        }
        for uri in ["", "tel:", "+14155550123", "http://a", "sip:a>\r\nTo: <sip:b", "sip:a b", "sip:é"] {
            assert!(uri.parse::<TransferTarget>().is_err(), "{uri}");
        }
    }

    #[test]
    fn keys_and_the_end_of_a_transfer_are_read_from_their_bodies() {
        let keys = [
            ("application/dtmf-relay", "Duration=160\r\nsignal= 5\r\n", Some('5')),
            ("application/dtmf-relay", "Signal=11", Some('#')),
            ("application/dtmf", "a", Some('A')),
            ("application/dtmf", "55", None),
            ("text/plain", "5", None),
        ];
        for (media_type, body, expected) in keys {
            assert_eq!(key_of(&request(&format!("c: {media_type}"), body)), expected, "{body}");
        }
        for (body, expected) in [("SIP/2.0 180 Ringing", None), ("SIP/2.0 486 Busy Here\r\n", Some(486))] {
            assert_eq!(transfer_status(&request("c: message/sipfrag;version=2.0", body)), expected);
        }
    }

    #[test]
    fn a_private_contact_is_replaced_by_its_source_unless_a_proxy_stays_in_the_path() {
        let target = |host, is_direct| {
            let headers = format!("v: SIP/2.0/UDP {host};received=192.0.2.7;rport=777\r\nm: <sip:a@{host}>");
            target_of(&request(&headers, ""), is_direct).unwrap().to_string()
        };
        assert_eq!([target("10.0.0.2:5060", true), target("100.70.0.2", true)], ["sip:a@192.0.2.7:777"; 2]);
        assert_eq!(
            [target("192.0.2.8", true), target("10.0.0.2", false)],
            ["sip:a@192.0.2.8", "sip:a@10.0.0.2"]
        );
    }
}
