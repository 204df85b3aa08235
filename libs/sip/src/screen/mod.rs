//! The checks on every request, before the stack makes a transaction of it. A refusal is sent once and forgotten, so
//! a flood costs no memory, and a forged source address draws no retransmissions.

#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use rsipstack::dialog::DialogId;
use rsipstack::sip::prelude::{HeadersExt, ToTypedHeader};
use rsipstack::sip::{Header, Method, Request, Response, SipMessage, StatusCode, Version};
use rsipstack::transaction::endpoint::TransportEventInspector;
use rsipstack::transaction::key::TransactionRole;
use rsipstack::transaction::make_tag;
use rsipstack::transport::TransportEvent;

use crate::Peers;
use crate::access::{Access, Verdict};

pub const SDP: &str = "application/sdp";
const ALLOWED_METHODS: &str = "INVITE, ACK, CANCEL, BYE, OPTIONS, UPDATE, INFO, NOTIFY";

pub struct Screen {
    pub access: Access,
    pub peers: Peers,
    pub is_ready: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Screen {
    /// The final response, unless the request is for the stack.
    fn answer(&self, request: &Request, peer: IpAddr) -> Option<Response> {
        let respond = |status, headers| Some(response(request, status, headers));
        // An ACK is never answered, and makes no state.
        if request.method == Method::Ack {
            return None;
        }
        if request.version != Version::V2 {
            return respond(StatusCode::VersionNotSupported, vec![]);
        }
        if let Some(fault) = fault_of(request) {
            return respond(StatusCode::BadRequest, vec![warning(fault)]);
        }
        if request.method == Method::Cancel {
            return None;
        }
        let id = DialogId::try_from((request, TransactionRole::Server)).ok();
        if let Some(id) = id.filter(|id| !id.local_tag.is_empty()) {
            // Only the peer and its proxies know our tag.
            let is_known = self.peers.lock().contains_key(&id);
            return if is_known { None } else { respond(StatusCode::CallTransactionDoesNotExist, vec![]) };
        }
        match self.access.judge(request, peer, Instant::now()) {
            Verdict::Admitted => {}
            Verdict::Challenged(challenge) => {
                return respond(StatusCode::Unauthorized, vec![Header::WwwAuthenticate(challenge.into())]);
            }
            Verdict::Forbidden => return respond(StatusCode::Forbidden, vec![]),
        }
        if let Some(extensions) = request.header_value("Require") {
            return respond(StatusCode::BadExtension, vec![Header::Unsupported(extensions.into())]);
        }
        let abilities = vec![allow(), Header::Accept(SDP.into())];
        match request.method {
            Method::Invite if request.body.is_empty() || has_type(request, SDP) => None,
            Method::Invite => respond(StatusCode::UnsupportedMediaType, abilities),
            Method::Options if (self.is_ready)() => respond(StatusCode::OK, abilities),
            Method::Options => respond(StatusCode::ServiceUnavailable, vec![]),
            Method::Bye | Method::Update | Method::Info => {
                respond(StatusCode::CallTransactionDoesNotExist, vec![])
            }
            _ => respond(StatusCode::MethodNotAllowed, abilities),
        }
    }
}

/// What keeps a request from being carried out at all.
fn fault_of(request: &Request) -> Option<&'static str> {
    let cseq = request.cseq_header().ok().and_then(|cseq| cseq.typed().ok());
    let has_contact = request.typed_contact_headers().is_ok_and(|contacts| !contacts.is_empty());
    let length = request.header_value("Content-Length").map(|length| length.trim().parse::<usize>());
    let checks = [
        (
            request.from_header().is_ok_and(|from| from.tag().is_ok_and(|tag| tag.is_some())),
            "bad From, or no tag",
        ),
        (request.to_header().is_ok_and(|to| to.typed().is_ok()), "bad or missing To"),
        (request.call_id_header().is_ok(), "missing Call-ID"),
        (cseq.is_some_and(|cseq| cseq.method == request.method), "bad or missing CSeq"),
        (request.method != Method::Invite || has_contact, "bad or missing Contact"),
        (length.is_none_or(|length| length == Ok(request.body.len())), "wrong Content-Length"),
    ];
    checks.into_iter().find(|(holds, _)| !holds).map(|(_, fault)| fault)
}

/// The response to a message that the stack cannot parse, if it is a request whose headers say where to send one.
pub fn answer_unparsed(message: &[u8]) -> Option<Response> {
    let (line, headers) = message.split_at(message.iter().position(|&byte| byte == b'\n')?);
    let line = String::from_utf8_lossy(line);
    let words = Vec::from_iter(line.split_whitespace());
    let (status, fault) = match words[..] {
        [first, ..] if first == "ACK" || first.starts_with("SIP/") => return None,
        [method, _, _] if method.parse::<Method>().is_err() => (StatusCode::NotImplemented, "unknown method"),
        _ => (StatusCode::BadRequest, "bad request line"),
    };
    let request = Request::try_from(&[b"OPTIONS sip:unknown SIP/2.0\r", headers].concat()[..]).ok()?;
    request.via_header().is_ok().then(|| response(&request, status, vec![warning(fault)]))
}

fn response(request: &Request, status_code: StatusCode, extra: Vec<Header>) -> Response {
    let echoed = request.headers.iter().filter_map(|header| match header {
        Header::To(to) if to.tag().is_ok_and(|tag| tag.is_none()) => {
            Some(to.clone().with_tag(make_tag()).into())
        }
        Header::Via(_) | Header::From(_) | Header::To(_) | Header::CallId(_) | Header::CSeq(_) => {
            Some(header.clone())
        }
        _ => None,
    });
    let headers = Vec::from_iter(echoed.chain(extra).chain([Header::ContentLength(0.into())]));
    Response {
        status_code,
        wire_reason: None,
        version: Version::V2,
        headers: headers.into(),
        body: Vec::new(),
    }
}

pub fn allow() -> Header {
    Header::Allow(ALLOWED_METHODS.into())
}

pub fn warning(text: &str) -> Header {
    Header::Warning(format!("399 antiphon {}", quoted(text)).into())
}

pub fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace(|c: char| c.is_control() || "\"\\".contains(c), " "))
}

pub fn has_type(request: &Request, media_type: &str) -> bool {
    let value = request.header_value("Content-Type").unwrap_or_default();
    value.split(';').next().is_some_and(|given| given.trim().eq_ignore_ascii_case(media_type))
}

/// The stack notes an IPv6 source as `received=[[::1]]`, cannot read that back, and would respond to another address.
fn mend_received(request: &mut Request) {
    if let Some(via) = request.via_header_mut().ok().filter(|via| via.value().contains("received=[[")) {
        *via = via.value().replacen("received=[[", "received=", 1).replacen("]]", "", 1).into();
    }
}

pub struct Inspector(pub Arc<Screen>);

#[async_trait]
impl TransportEventInspector for Inspector {
    async fn handle(&self, mut event: TransportEvent) -> Option<TransportEvent> {
        let TransportEvent::Incoming(SipMessage::Request(request), connection, source) = &mut event else {
            return Some(event);
        };
        mend_received(request);
        let Some(response) = self.0.answer(request, source.get_socketaddr().ok()?.ip()) else {
            return Some(event);
        };
        tracing::debug!(%source, method = %request.method, status = response.status_code.code(), "screened");
        connection.send(response.into(), Some(source)).await.ok();
        None
    }
}
