//! SRTP with the keys in the SDP (SDES, RFC 4568).

use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use rtc_srtp::context::Context;
use rtc_srtp::option::srtp_replay_protection;
use rtc_srtp::protection_profile::ProtectionProfile;

const SUITES: [(&str, ProtectionProfile); 2] = [
    ("AES_CM_128_HMAC_SHA1_80", ProtectionProfile::Aes128CmHmacSha1_80),
    ("AES_CM_128_HMAC_SHA1_32", ProtectionProfile::Aes128CmHmacSha1_32),
];
const KEY_BYTES: usize = 16;
const SALT_BYTES: usize = 14;
const REPLAY_WINDOW_PACKETS: usize = 128;

/// An `a=crypto` attribute: how its writer encrypts what it sends.
#[derive(Clone, PartialEq)]
pub struct Crypto {
    tag: u32,
    /// An index into [`SUITES`].
    suite: usize,
    key_and_salt: [u8; KEY_BYTES + SALT_BYTES],
}

impl Crypto {
    pub fn random() -> Self {
        Self { tag: 1, suite: 0, key_and_salt: rand::random() }
    }

    /// Nothing, if it has another suite, several keys, a key's index or any session parameter.
    pub fn parse(value: &str) -> Option<Self> {
        let &[tag, suite, key] = &*Vec::from_iter(value.split_whitespace()) else { return None };
        let key = key.strip_prefix("inline:").filter(|key| !key.contains([':', ';']))?;
        let key = key.split_once('|').map_or(key, |(key, _lifetime)| key);
        Some(Self {
            tag: tag.parse().ok()?,
            suite: SUITES.iter().position(|(name, _)| name.eq_ignore_ascii_case(suite))?,
            key_and_salt: STANDARD.decode(key).ok()?.try_into().ok()?,
        })
    }

    /// The answer to this offer. It keeps the `current` key unless the suite changes.
    pub fn answer(&self, current: Option<&Self>) -> Self {
        let kept = current.filter(|current| current.suite == self.suite);
        Self { key_and_salt: kept.map_or_else(rand::random, |kept| kept.key_and_salt), ..*self }
    }
}

impl fmt::Display for Crypto {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} {} inline:{}",
            self.tag,
            SUITES[self.suite].0,
            STANDARD.encode(self.key_and_salt)
        )
    }
}

/// One direction of a stream.
pub struct Cipher {
    pub crypto: Crypto,
    pub context: Context,
}

impl Cipher {
    /// `current` is kept if its key is, since it counts how often the sequence numbers have wrapped.
    pub fn renewed(current: Option<Self>, crypto: Crypto) -> Option<Self> {
        let is_same =
            |old: &Self| (old.crypto.suite, old.crypto.key_and_salt) == (crypto.suite, crypto.key_and_salt);
        if let Some(current) = current.filter(is_same) {
            return Some(Self { crypto, ..current });
        }
        let (key, salt) = crypto.key_and_salt.split_at(KEY_BYTES);
        let (provider, profile) = (rtc_srtp::crypto::default_provider().ok()?, SUITES[crypto.suite].1);
        let replays = Some(srtp_replay_protection(REPLAY_WINDOW_PACKETS));
        let context = Context::new(key, salt, profile, replays, None, provider.crypto()).ok()?;
        Some(Self { crypto, context })
    }
}
