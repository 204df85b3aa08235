//! The SDP of a telephone call: one stream of G.711, with any others declined.

use std::net::{IpAddr, SocketAddr};

use sdp_types::{Media, Session};

use crate::Codec;
use crate::srtp::Crypto;

/// With the payload types that need no `a=rtpmap`.
const CODECS: [(u8, &str, Codec); 2] = [(0, "PCMU/8000", Codec::Pcmu), (8, "PCMA/8000", Codec::Pcma)];
const KEYPAD: &str = "telephone-event/8000";
const USUAL_KEYPAD_TYPE: u8 = 101;
const PLAIN: &str = "RTP/AVP";
const SECURE: &str = "RTP/SAVP";
/// Whether the writer sends, and whether it receives.
const DIRECTIONS: [(&str, (bool, bool)); 4] = [
    ("sendrecv", (true, true)),
    ("sendonly", (true, false)),
    ("recvonly", (false, true)),
    ("inactive", (false, false)),
];

/// No message quotes the peer, so each can go into a header.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum SdpError {
    #[error("the body is not SDP")]
    Malformed,
    #[error("the SDP has no audio stream over RTP/AVP or RTP/SAVP")]
    NoAudio,
    #[error("the audio must be PCMU or PCMA")]
    NoCodec,
    #[error("the audio needs a unicast IP address of the family that the server listens on")]
    Address,
    #[error("the audio must be SRTP with an a=crypto of AES_CM_128_HMAC_SHA1_80 or _32, and no MKI")]
    NoCrypto,
}

/// One side's offer or answer.
#[derive(Clone)]
pub struct Description {
    pub address: SocketAddr,
    /// With their payload types, the preferred first. There is at least one.
    pub codecs: Vec<(u8, Codec)>,
    pub keypad_type: Option<u8>,
    pub sends: bool,
    pub receives: bool,
    pub crypto: Option<Crypto>,
    /// Some phones offer a key with the plain profile, to mean that they can do without it.
    profile: &'static str,
    /// The `m=` lines that decline the streams before this one, and those after it.
    declined: [String; 2],
}

impl Description {
    pub fn first_offer(address: SocketAddr, crypto: Option<Crypto>) -> Self {
        Self {
            address,
            codecs: CODECS.map(|(payload_type, _, codec)| (payload_type, codec)).into(),
            keypad_type: Some(USUAL_KEYPAD_TYPE),
            sends: true,
            receives: true,
            profile: if crypto.is_some() { SECURE } else { PLAIN },
            crypto,
            declined: Default::default(),
        }
    }

    /// Takes the first stream that can be used, or else says what is wrong with the first of audio.
    pub fn parse(text: &[u8], requires_srtp: bool) -> Result<Self, SdpError> {
        let (session, mut error) =
            (Session::parse(text).map_err(|_| SdpError::Malformed)?, SdpError::NoAudio);
        for (index, media) in session.medias.iter().enumerate() {
            match Self::of(&session, media, requires_srtp) {
                Ok(description) => {
                    let others = [&session.medias[..index], &session.medias[index + 1..]];
                    return Ok(Self {
                        declined: others.map(|others| others.iter().map(decline).collect()),
                        ..description
                    });
                }
                Err(cause) if error == SdpError::NoAudio => error = cause,
                Err(_) => {}
            }
        }
        Err(error)
    }

    fn of(session: &Session, media: &Media, requires_srtp: bool) -> Result<Self, SdpError> {
        let profile = [PLAIN, SECURE].into_iter().find(|profile| media.proto.eq_ignore_ascii_case(profile));
        let profile =
            profile.filter(|_| media.media == "audio" && media.port != 0).ok_or(SdpError::NoAudio)?;

        let types =
            || media.fmt.split_whitespace().filter_map(|text| text.parse::<u8>().ok().filter(|&it| it < 128));
        let codec_of = |payload_type| {
            let name = encoding_of(media, payload_type);
            let known = CODECS.iter().find(|(usual, known, _)| {
                name.map_or(payload_type == *usual, |name| name.eq_ignore_ascii_case(known))
            });
            known.map(|&(_, _, codec)| (payload_type, codec))
        };
        let codecs: Vec<_> = types().filter_map(codec_of).collect();
        if codecs.is_empty() {
            return Err(SdpError::NoCodec);
        }
        let keypad_type =
            types().find(|&it| encoding_of(media, it).is_some_and(|name| name.eq_ignore_ascii_case(KEYPAD)));

        let crypto = media.get_attribute_values("crypto").flatten().find_map(Crypto::parse);
        if crypto.is_none() && (requires_srtp || profile == SECURE) {
            return Err(SdpError::NoCrypto);
        }
        let connection = media.connections.first().or(session.connection.as_ref());
        let ip = connection.and_then(|connection| connection.connection_address.parse::<IpAddr>().ok());
        let ip = ip.filter(|ip| !ip.is_multicast()).ok_or(SdpError::Address)?;
        let direction = (DIRECTIONS.iter().find(|(name, _)| media.has_attribute(name)))
            .or_else(|| DIRECTIONS.iter().find(|(name, _)| session.has_attribute(name)));
        let (sends, receives) = direction.unwrap_or(&DIRECTIONS[0]).1;
        // An address of zeros is the older way to hold a call.
        let (address, receives) = (SocketAddr::new(ip, media.port), receives && !ip.is_unspecified());
        Ok(Self {
            address,
            codecs,
            keypad_type,
            sends,
            receives,
            crypto,
            profile,
            declined: Default::default(),
        })
    }

    /// It has one codec, so that both sides use the same.
    pub fn answer(&self, address: SocketAddr, crypto: Option<Crypto>) -> Self {
        let (codecs, sends, receives) = (self.codecs[..1].into(), self.receives, self.sends);
        Self { address, codecs, sends, receives, crypto, ..self.clone() }
    }

    /// As an offer of all that can be done, since the peer may be moving the call to a party with other needs.
    pub fn reopened(&self) -> Self {
        let mut offer = Self { sends: true, receives: true, ..self.clone() };
        let is_new = |&(usual, codec): &(u8, Codec)| {
            self.keypad_type != Some(usual)
                && self.codecs.iter().all(|known| known.0 != usual && known.1 != codec)
        };
        offer.codecs.extend(CODECS.map(|(usual, _, codec)| (usual, codec)).into_iter().filter(is_new));
        offer
    }

    pub fn write(&self, session_id: u32, version: u64) -> String {
        let (ip, port, [before, after]) = (self.address.ip(), self.address.port(), &self.declined);
        let host = format!("IN {} {ip}", if ip.is_ipv4() { "IP4" } else { "IP6" });
        let name_of = |codec| CODECS.iter().find(|known| known.2 == codec).map_or("", |known| known.1);
        let codecs = self.codecs.iter().map(|&(payload_type, codec)| (payload_type, name_of(codec)));
        let formats: Vec<_> =
            codecs.chain(self.keypad_type.map(|payload_type| (payload_type, KEYPAD))).collect();
        let types: String = formats.iter().map(|(payload_type, _)| format!(" {payload_type}")).collect();

        let direction = DIRECTIONS.iter().filter(|(_, direction)| *direction == (self.sends, self.receives));
        let attributes = (formats.iter().map(|(payload_type, name)| format!("rtpmap:{payload_type} {name}")))
            .chain(self.keypad_type.map(|payload_type| format!("fmtp:{payload_type} 0-15")))
            .chain(self.crypto.iter().map(|crypto| format!("crypto:{crypto}")))
            .chain(["ptime:20".into()])
            .chain(direction.map(|(name, _)| (*name).into()));
        let attributes: String = attributes.map(|attribute| format!("a={attribute}\r\n")).collect();
        format!(
            "v=0\r\no=- {session_id} {version} {host}\r\ns=-\r\nc={host}\r\nt=0 0\r\n\
             {before}m=audio {port} {}{types}\r\n{attributes}{after}",
            self.profile
        )
    }
}

/// What `a=rtpmap` calls a payload type, if it is mono.
fn encoding_of(media: &Media, payload_type: u8) -> Option<&str> {
    let mut maps = media.get_attribute_values("rtpmap").flatten().filter_map(|map| map.split_once(' '));
    let name = maps.find(|(mapped, _)| mapped.parse() == Ok(payload_type))?.1.trim();
    Some(name.strip_suffix("/1").unwrap_or(name))
}

fn decline(Media { media, proto, fmt, .. }: &Media) -> String {
    format!("m={media} 0 {proto} {fmt}").replace(char::is_control, "") + "\r\n"
}
