//! Who may call: a peer on the allow-list, the registrar, or whoever proves the credentials by digest.

use std::net::IpAddr;
use std::sync::{PoisonError, RwLock};
use std::time::Instant;

use aws_lc_rs::hmac;
use ipnet::IpNet;
use rsipstack::dialog::authenticate::verify_digest;
use rsipstack::sip::Request;
use rsipstack::sip::prelude::HeadersExt;
use rsipstack::sip::typed::Authorization;

const REALM: &str = "antiphon";
const NONCE_SECONDS: u64 = 60;

#[derive(Clone)]
pub struct Credentials {
    pub username: String,
    pub password: String,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Admitted,
    /// With the value of `WWW-Authenticate`.
    Challenged(String),
    Forbidden,
}

pub struct Access {
    allow: Vec<IpNet>,
    /// The addresses of the registrar's name, when it was last looked up.
    registrar: RwLock<Vec<IpAddr>>,
    pub credentials: Option<Credentials>,
    signer: hmac::Key,
    started: Instant,
}

impl Access {
    pub fn new(allow: Vec<IpNet>, credentials: Option<Credentials>) -> Self {
        let signer = hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>());
        Self { allow, registrar: RwLock::default(), credentials, signer, started: Instant::now() }
    }

    pub fn trust_registrar(&self, addresses: Vec<IpAddr>) {
        *self.registrar.write().unwrap_or_else(PoisonError::into_inner) = addresses;
    }

    /// With neither an allow-list nor credentials, only this machine is trusted.
    pub fn trusts(&self, peer: IpAddr) -> bool {
        let peer = peer.to_canonical();
        self.allow.iter().any(|network| network.contains(&peer))
            || self.registrar.read().unwrap_or_else(PoisonError::into_inner).contains(&peer)
            || (peer.is_loopback() && self.allow.is_empty() && self.credentials.is_none())
    }

    pub fn judge(&self, request: &Request, peer: IpAddr, now: Instant) -> Verdict {
        if self.trusts(peer) {
            return Verdict::Admitted;
        }
        let Some(Credentials { username, password }) = &self.credentials else { return Verdict::Forbidden };
        let seconds = now.duration_since(self.started).as_secs();
        let call_id = request.header_value("Call-ID").unwrap_or_default();
        // A nonce is signed and not stored, so a flood of strangers costs no memory. It is good for one peer's call.
        let nonce_at = |issued: u64| {
            let tag = hmac::sign(&self.signer, format!("{issued} {peer} {call_id}").as_bytes());
            format!("{issued}.{}", hex::encode(&tag.as_ref()[..16]))
        };
        let is_ours = |nonce: &str| {
            let issued = nonce.split('.').next().and_then(|issued| issued.parse::<u64>().ok());
            issued
                .is_some_and(|issued| seconds.abs_diff(issued) <= NONCE_SECONDS && nonce == nonce_at(issued))
        };
        let header = request.authorization_header();
        let proof =
            header.and_then(|header| Some((Authorization::parse(header.value()).ok()?, header.value())));
        match proof.filter(|(proof, _)| is_ours(&proof.nonce)) {
            Some((proof, raw))
                if proof.username == *username && verify_digest(&proof, password, &request.method, raw) =>
            {
                Verdict::Admitted
            }
            Some(_) => Verdict::Forbidden,
            None => Verdict::Challenged(format!(
                "Digest realm=\"{REALM}\", nonce=\"{}\", algorithm=MD5, qop=\"auth\"",
                nonce_at(seconds)
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rsipstack::dialog::authenticate::compute_digest;
    use rsipstack::sip::Method;
    use rsipstack::sip::headers::auth::Algorithm;

    use super::*;

    fn desk() -> Option<Credentials> {
        Some(Credentials { username: "desk".into(), password: "secret".into() })
    }

    fn invite(headers: &str) -> Request {
        format!("INVITE sip:a@192.0.2.1 SIP/2.0\r\n{headers}\r\n\r\n").try_into().unwrap()
    }

    #[test]
    fn loopback_is_trusted_only_while_nothing_is_configured() {
        let list = || vec!["192.0.2.0/24".parse().unwrap()];
        let servers = [Access::new(vec![], None), Access::new(list(), None), Access::new(vec![], desk())];
        servers[2].trust_registrar(vec!["198.51.100.7".parse().unwrap()]);
        let cases = [
            ("127.0.0.1", [true, false, false]),
            ("::ffff:192.0.2.7", [false, true, false]),
            ("198.51.100.7", [false, false, true]),
        ];
        for (peer, expected) in cases {
            assert_eq!(
                servers.each_ref().map(|access| access.trusts(peer.parse().unwrap())),
                expected,
                "{peer}"
            );
        }
    }

    #[test]
    fn a_digest_is_good_only_with_the_password_and_for_the_call_the_peer_and_the_minute_of_its_challenge() {
        let (access, now) = (Access::new(vec![], desk()), Instant::now());
        let judge = |headers: &str, peer: &str, seconds| {
            access.judge(&invite(headers), peer.parse().unwrap(), now + Duration::from_secs(seconds))
        };
        let Verdict::Challenged(challenge) = judge("Call-ID: a", "192.0.2.7", 0) else {
            panic!("no challenge")
        };
        let nonce = challenge.split('"').nth(3).unwrap();
        let signed = |call_id, user, password| {
            let uri = "sip:a@192.0.2.1";
            let digest =
                compute_digest(user, password, REALM, nonce, &Method::Invite, uri, Algorithm::Md5, None);
            format!(
                "Call-ID: {call_id}\r\nAuthorization: Digest username=\"{user}\", realm=\"{REALM}\", \
                 nonce=\"{nonce}\", uri=\"{uri}\", response=\"{digest}\""
            )
        };
        assert_eq!(judge(&signed("a", "desk", "secret"), "192.0.2.7", 30), Verdict::Admitted);
        assert_eq!(judge(&signed("a", "desk", "guess"), "192.0.2.7", 0), Verdict::Forbidden);
        assert_eq!(judge(&signed("a", "other", "secret"), "192.0.2.7", 0), Verdict::Forbidden);
        for (call_id, peer, seconds) in [("b", "192.0.2.7", 0), ("a", "192.0.2.8", 0), ("a", "192.0.2.7", 90)]
        {
            assert!(matches!(
                judge(&signed(call_id, "desk", "secret"), peer, seconds),
                Verdict::Challenged(_)
            ));
        }
    }
}
