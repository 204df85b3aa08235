//! API keys, and the short-lived `ek_` secrets that stand in for them in a browser.
//!
//! A secret carries its own expiry and session, signed with the key that minted it. So any server with that key
//! accepts it, none stores it, and withdrawing the key withdraws its secrets.

use actix_web::http::StatusCode;
use actix_web::http::header::{AUTHORIZATION, HeaderMap, SEC_WEBSOCKET_PROTOCOL};
use anyhow::{Result, ensure};
use aws_lc_rs::hmac;
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::decompress_to_vec_with_limit;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::ApiError;

const VARIABLE: &str = "ANTIPHON_API_KEYS";
const SUBPROTOCOL_PREFIX: &str = "openai-insecure-api-key.";
const SECRET_PREFIX: &str = "ek_";
const TAG_BYTES: usize = 32;
/// A secret travels in a header.
const MAX_SECRET_BYTES: usize = 32 << 10;
const MAX_SESSION_BYTES: usize = 1 << 20;

/// Only what is derived from a key is kept.
#[derive(Clone)]
pub struct Key {
    fingerprint: hmac::Tag,
    signer: hmac::Key,
}

/// What a request has authenticated with.
#[derive(Clone)]
pub enum Credential {
    Key(Box<Key>),
    /// A client secret, with the session settings that it was minted for.
    Secret {
        id: u64,
        session: Value,
    },
}

impl Credential {
    pub fn secret_id(&self) -> Option<u64> {
        match self {
            Self::Key(_) => None,
            Self::Secret { id, .. } => Some(*id),
        }
    }
}

impl From<Claims> for Credential {
    fn from(Claims { nonce, session, .. }: Claims) -> Self {
        Self::Secret { id: nonce, session }
    }
}

#[derive(Deserialize, Serialize)]
struct Claims {
    /// In Unix seconds.
    expires_at: i64,
    nonce: u64,
    session: Value,
}

/// With no keys, every request is let in.
#[derive(Default)]
pub struct Keys(Vec<Key>);

impl Keys {
    pub fn from_environment() -> Result<Self> {
        Self::parse(&std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy())
    }

    /// No error may quote `list`.
    fn parse(list: &str) -> Result<Self> {
        let keys: Vec<_> = list.split([',', '\n']).map(str::trim).filter(|key| !key.is_empty()).collect();
        ensure!(
            list.is_empty() || !keys.is_empty(),
            "{VARIABLE} holds no key: unset it to serve without one"
        );
        ensure!(
            keys.iter().all(|key| key.bytes().all(|byte| byte.is_ascii_graphic())),
            "{VARIABLE} must be keys of printable ASCII without spaces, separated by commas"
        );
        Ok(Self(keys.into_iter().map(Key::new).collect()))
    }

    pub fn are_required(&self) -> bool {
        !self.0.is_empty()
    }

    /// `now` is in Unix seconds.
    pub fn check(&self, headers: &HeaderMap, now: i64) -> Result<Credential, ApiError> {
        let values = |name| headers.get_all(name).filter_map(|value| value.to_str().ok());
        let bearer = values(AUTHORIZATION)
            .filter_map(|value| value.split_once(' '))
            .find_map(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer").then_some(token.trim()));
        let mut offers = values(SEC_WEBSOCKET_PROTOCOL).flat_map(|list| list.split(','));
        self.authenticate(
            bearer.or_else(|| offers.find_map(|offer| offer.trim().strip_prefix(SUBPROTOCOL_PREFIX))),
            now,
        )
    }

    fn authenticate(&self, token: Option<&str>, now: i64) -> Result<Credential, ApiError> {
        if !self.are_required() {
            let empty = Key::new("");
            let claims = token.and_then(|token| empty.verify(token));
            return Ok(claims.map_or_else(|| Credential::Key(empty.into()), Credential::from));
        }
        let token =
            token.ok_or_else(|| unauthorized("this server needs a key: send Authorization: Bearer KEY"))?;
        // Every key is compared, each in constant time and whatever its length.
        let presented = Key::new(token).fingerprint;
        let is_presented = |key: &&Key| {
            aws_lc_rs::constant_time::verify_slices_are_equal(key.fingerprint.as_ref(), presented.as_ref())
                .is_ok()
        };
        if let Some(key) = self.0.iter().filter(is_presented).cloned().collect::<Vec<_>>().pop() {
            return Ok(Credential::Key(key.into()));
        }
        match self.0.iter().find_map(|key| key.verify(token)) {
            Some(claims) if now < claims.expires_at => Ok(claims.into()),
            Some(_) => Err(unauthorized("the client secret has expired")),
            None => Err(unauthorized("the key is not one of this server's")),
        }
    }
}

/// Clients match this code, and do not retry.
pub fn unauthorized(message: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message)
}

impl Key {
    fn new(key: &str) -> Self {
        let derive = |purpose: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, purpose), key.as_bytes());
        let signer = hmac::Key::new(hmac::HMAC_SHA256, derive(b"antiphon client secret").as_ref());
        Self { fingerprint: derive(b"antiphon key"), signer }
    }

    pub fn mint(&self, expires_at: i64, session: Value) -> Result<String, ApiError> {
        let claims = serde_json::to_vec(&Claims { expires_at, nonce: rand::random(), session });
        let claims = claims.map_err(ApiError::internal)?;
        let packed = compress_to_vec(&claims, 6);
        let signed = [hmac::sign(&self.signer, &packed).as_ref(), &packed].concat();
        let secret = format!("{SECRET_PREFIX}{}", URL_SAFE_NO_PAD.encode(signed));
        if secret.len() > MAX_SECRET_BYTES || claims.len() > MAX_SESSION_BYTES {
            let what = "the secret, which carries its session in compressed form,";
            return Err(ApiError::too_large(what, MAX_SECRET_BYTES).at("session"));
        }
        Ok(secret)
    }

    /// Nothing is unpacked before its signature has been checked.
    fn verify(&self, token: &str) -> Option<Claims> {
        let signed = URL_SAFE_NO_PAD.decode(token.strip_prefix(SECRET_PREFIX)?).ok()?;
        let (tag, packed) = signed.split_at_checked(TAG_BYTES)?;
        hmac::verify(&self.signer, packed, tag).ok()?;
        serde_json::from_slice(&decompress_to_vec_with_limit(packed, MAX_SESSION_BYTES).ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_good_wherever_its_key_is_until_it_expires_or_is_changed() {
        let (session, [both, second, other]) =
            (json!({"instructions": "Hi"}), ["a, b\r\n", "b", "c"].map(|list| Keys::parse(list).unwrap()));
        let Ok(Credential::Key(key)) = both.authenticate(Some("b"), 0) else { panic!("a key") };
        let secret = key.mint(100, session.clone()).unwrap();
        assert!(
            matches!(second.authenticate(Some(&secret), 99), Ok(Credential::Secret { session: found, .. }) if found == session)
        );
        assert!(
            second.authenticate(Some(&secret), 100).is_err() && other.authenticate(Some(&secret), 0).is_err()
        );
        for index in 0..secret.len() {
            let mut changed = secret.clone();
            changed.replace_range(index..=index, if &secret[index..=index] == "A" { "B" } else { "A" });
            assert!(
                second.authenticate(Some(&changed), 0).is_err()
                    && second.authenticate(Some(&secret[..index]), 0).is_err()
            );
        }
        let from_an_open_server = Key::new("").mint(100, session).unwrap();
        assert!(both.authenticate(Some(&from_an_open_server), 0).is_err());
    }
}
