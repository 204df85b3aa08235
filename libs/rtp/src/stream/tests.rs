use antiphon_fuzz::{fuzz, mutate_anywhere, mutate_bytes};

use super::*;

const KEY: &str = "inline:MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5";

fn at(address: &str) -> SocketAddr {
    address.parse().unwrap()
}

fn server(requires_srtp: bool) -> Stream {
    Stream::new(at("192.0.2.1:10000"), at("192.0.2.9:5060").ip(), requires_srtp)
}

/// `media` has a `;` for each line break.
fn offer(media: &str) -> Vec<u8> {
    format!("v=0;o=- 1 1 IN IP4 192.0.2.2;s=-;c=IN IP4 192.0.2.2;t=0 0;{media};").replace(';', "\r\n").into()
}

/// The lines of the answer that depend on the offer, without its key.
fn answered(stream: &mut Stream, media: &str) -> Result<String, SdpError> {
    let answer = stream.answer(&offer(media))?;
    let lines = answer
        .lines()
        .skip(5)
        .filter(|line| !["a=ptime", "a=fmtp", "a=rtpmap"].iter().any(|it| line.starts_with(it)));
    Ok(Vec::from_iter(lines.filter_map(|line| line.split(" inline").next())).join(";"))
}

#[test]
fn an_offer_gets_its_first_g711_or_the_reason_why_not() {
    let cases = [
        ("m=audio 4000 RTP/AVP 9 8 0".into(), Ok("m=audio 10000 RTP/AVP 8;a=sendrecv")),
        (
            "m=audio 4000 RTP/AVP 97 98 96;a=rtpmap:97 pcmu/8000/1;a=rtpmap:98 telephone-event/48000;\
             a=rtpmap:96 telephone-event/8000"
                .into(),
            Ok("m=audio 10000 RTP/AVP 97 96;a=sendrecv"),
        ),
        ("a=sendonly;m=audio 4000 RTP/AVP 0".into(), Ok("m=audio 10000 RTP/AVP 0;a=recvonly")),
        ("m=audio 4000 RTP/AVP 0;c=IN IP4 0.0.0.0".into(), Ok("m=audio 10000 RTP/AVP 0;a=recvonly")),
        (
            "m=video 4002 RTP/AVP 31;m=audio 4000 RTP/AVP 0;m=image 4004 udptl t38".into(),
            Ok("m=video 0 RTP/AVP 31;m=audio 10000 RTP/AVP 0;a=sendrecv;m=image 0 udptl t38"),
        ),
        (
            format!(
                "m=audio 4000 RTP/SAVP 0;a=crypto:1 F8_128_HMAC_SHA1_80 {KEY};a=crypto:2 AES_CM_128_HMAC_SHA1_32 {KEY}|2^31"
            ),
            Ok("m=audio 10000 RTP/SAVP 0;a=crypto:2 AES_CM_128_HMAC_SHA1_32;a=sendrecv"),
        ),
        (
            format!("m=audio 4000 RTP/SAVP 0;a=crypto:1 AES_CM_128_HMAC_SHA1_80 {KEY}|2^20|1:4"),
            Err(SdpError::NoCrypto),
        ),
        ("m=audio 4000 RTP/AVP 18".into(), Err(SdpError::NoCodec)),
        ("m=audio 4000 UDP/TLS/RTP/SAVPF 0".into(), Err(SdpError::NoAudio)),
        ("m=audio 4000 RTP/AVP 0;c=IN IP6 2001:db8::1".into(), Err(SdpError::Address)),
        ("m=audio 4000 RTP/AVP 0;c=IN IP4 224.0.0.1".into(), Err(SdpError::Address)),
        ("m=audio many".to_owned(), Err(SdpError::Malformed)),
    ];
    for (media, expected) in cases {
        assert_eq!(answered(&mut server(false), &media), expected.map(String::from), "{media}");
    }
    assert_eq!(answered(&mut server(true), "m=audio 4000 RTP/AVP 0"), Err(SdpError::NoCrypto));
}

#[test]
fn a_repeated_offer_gets_the_same_answer_and_a_hold_stops_the_audio() {
    let media = format!("m=audio 4000 RTP/SAVP 0;a=crypto:1 AES_CM_128_HMAC_SHA1_80 {KEY}");
    let mut stream = server(false);
    let first = stream.answer(&offer(&media)).unwrap();
    assert_eq!(stream.answer(&offer(&media)).unwrap(), first);
    assert!(stream.answer(&offer("m=image 4000 udptl t38")).is_err() && stream.send(0, &[0; 160]).is_some());
    let held = stream.answer(&offer(&format!("{media};a=inactive"))).unwrap();
    assert!(
        held.lines().nth(1) != first.lines().nth(1)
            && stream.is_on_hold()
            && stream.send(1, &[0; 160]).is_none()
    );
}

/// A phone behind a NAT, and the server that has answered it.
fn connected(is_encrypted: bool) -> (Stream, Stream) {
    let (mut phone, mut server) =
        (Stream::new(at("10.0.0.2:4000"), at("192.0.2.1:5060").ip(), is_encrypted), server(false));
    let answer = server.answer(phone.offer().as_bytes()).unwrap();
    phone.take_answer(answer.as_bytes()).unwrap();
    (phone, server)
}

#[test]
fn replies_go_where_the_peers_packets_come_from_and_a_stranger_cannot_divert_them() {
    let (mut phone, mut server) = connected(false);
    let (datagram, _) = phone.send(0, &[1; 160]).unwrap();
    assert_eq!(server.receive(&datagram, at("198.51.100.7:4000")), None);
    assert_eq!(server.send(0, &[2; 160]).unwrap().1, at("10.0.0.2:4000"));
    assert!(matches!(server.receive(&datagram, at("192.0.2.9:777")), Some(Received::Audio(_))));
    assert_eq!(server.receive(&datagram, at("192.0.2.9:778")), None);
    assert_eq!(server.send(1, &[2; 160]).unwrap().1, at("192.0.2.9:777"));

    (2..60).for_each(|frame| _ = server.send(frame, &[2; 160]));
    assert_eq!(server.receive(&datagram, at("198.51.100.7:4000")), None);
    assert!(server.receive(&datagram, at("192.0.2.9:778")).is_some());
    assert_eq!(server.send(60, &[2; 160]).unwrap().1, at("192.0.2.9:778"));
    assert!(server.offer().contains("RTP/AVP 0 8 101"));
}

#[test]
fn srtp_hides_the_audio_refuses_forgeries_and_replays_and_survives_a_refresh_after_a_wrap() {
    let ((mut phone, mut server), source) = (connected(true), at("198.51.100.7:4000"));
    phone.sequence = u16::MAX - 2;
    for frame in 0..6 {
        let (datagram, _) = phone.send(frame, &[1; 160]).unwrap();
        let mut forged = datagram.clone();
        forged[20] ^= 1;
        assert!(datagram[12..172] != [1; 160] && server.receive(&forged, source).is_none());
        assert!(
            matches!(server.receive(&datagram, source), Some(Received::Audio(it)) if *it.payload == [1; 160])
        );
        assert_eq!(server.receive(&datagram, source), None);
        let answer = server.answer(phone.offer().as_bytes()).unwrap();
        phone.take_answer(answer.as_bytes()).unwrap();
    }
}

#[test]
fn fuzz_sdp() {
    let secure = format!(
        "m=audio 4000 RTP/SAVP 8 101;a=rtpmap:101 telephone-event/8000;a=crypto:1 AES_CM_128_HMAC_SHA1_80 {KEY}"
    );
    let corpus = ["m=video 2 RTP/AVP 31;m=audio 4000 RTP/AVP 0;a=sendonly", &secure].map(offer);
    fuzz("sdp", 5000, corpus.into(), mutate_anywhere, |input| match server(false).answer(input) {
        Ok(answer) => {
            assert!(Description::parse(answer.as_bytes(), false).is_ok(), "{answer}");
            format!("{} lines", "x".repeat(answer.lines().count()))
        }
        Err(error) => error.to_string(),
    });
}

#[test]
fn fuzz_rtp() {
    let key = [0x80, 101, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 5, 10, 0, 160];
    let corpus = vec![connected(false).0.send(0, &[1; 16]).unwrap().0, key.into()];
    let mut servers = [false, true].map(|is_encrypted| connected(is_encrypted).1);
    fuzz("rtp", 20_000, corpus, mutate_bytes, |input| {
        let [plain, encrypted] = servers.each_mut().map(|server| server.receive(input, at("10.0.0.2:4000")));
        assert_eq!(encrypted, None);
        match plain {
            Some(Received::Audio(packet)) => format!("{:?}", packet.codec),
            other => format!("{other:?}"),
        }
    });
}
