use antiphon_fuzz::{fuzz, mutate_anywhere};
use rsipstack::sip::Transport;
use rsipstack::transaction::key::TransactionKey;
use rsipstack::transport::SipConnection;

use super::*;
use crate::Credentials;
use crate::dialog::{key_of, transfer_status};

const INVITE: &str = "INVITE sip:desk@127.0.0.1 SIP/2.0\r\n\
    Via: SIP/2.0/UDP 127.0.0.1:5070;branch=z9hG4bK1;rport\r\n\
    From: \"A\" <sip:a@127.0.0.1>;tag=1\r\n\
    To: <sip:desk@127.0.0.1>\r\n\
    Call-ID: one\r\n\
    CSeq: 1 INVITE\r\n\
    Contact: <sip:a@127.0.0.1:5070>\r\n\
    Content-Type: application/sdp\r\n\
    Content-Length: 3\r\n\r\nv=0";

fn screen(credentials: Option<Credentials>) -> Screen {
    Screen { access: Access::new(vec![], credentials), peers: Peers::default(), is_ready: Box::new(|| true) }
}

/// As a transport and the stack treat it.
fn answer(screen: &Screen, message: &[u8], peer: &str) -> Option<Response> {
    let Ok(parsed) = SipMessage::try_from(message) else { return answer_unparsed(message) };
    let source = (peer.parse::<IpAddr>().unwrap(), 5070).into();
    let SipMessage::Request(request) =
        SipConnection::update_msg_received(parsed, source, Transport::Udp).ok()?
    else {
        return None;
    };
    _ = (
        TransactionKey::from_request(&request, TransactionRole::Server),
        key_of(&request),
        transfer_status(&request),
    );
    screen.answer(&request, source.ip())
}

#[test]
fn a_request_that_is_no_good_call_gets_its_own_status() {
    let cases = [
        ("", "", None),
        ("INVITE", "OPTIONS", Some(200)),
        ("INVITE", "ACK", None),
        ("INVITE", "REGISTER", Some(405)),
        ("INVITE", "BYE", Some(481)),
        ("INVITE", "DANCE", Some(501)),
        (" SIP/2.0\r", " SIP/7.0\r", Some(505)),
        ("INVITE sip:desk@127.0.0.1", "INVITE", Some(400)),
        (";tag=1", "", Some(400)),
        ("1 INVITE", "1 BYE", Some(400)),
        ("1 INVITE", "one INVITE", Some(400)),
        ("Contact", "Subject", Some(400)),
        ("Length: 3", "Length: 300", Some(400)),
        ("application/sdp", "text/plain", Some(415)),
        ("application/sdp", "Application/SDP; charset=utf-8", None),
        ("Call-ID", "Require: 100rel\r\nCall-ID", Some(420)),
        ("desk@127.0.0.1>", "desk@127.0.0.1>;tag=2", Some(481)),
    ];
    for (old, new, expected) in cases {
        let response = answer(&screen(None), INVITE.replace(old, new).as_bytes(), "127.0.0.1");
        assert_eq!(response.map(|response| response.status_code.code()), expected, "{old} -> {new}");
    }
    assert_eq!(
        answer(&screen(None), INVITE.as_bytes(), "192.0.2.7").unwrap().status_code,
        StatusCode::Forbidden
    );
}

#[test]
fn fuzz_sip() {
    let proof = "Authorization: Digest username=\"a\", realm=\"b\", nonce=\"0.0\", uri=\"sip:a@[::1]:5\", \
                 response=\"0\", qop=auth, nc=00000001, cnonce=\"c\"\r\nCall-ID";
    let key = INVITE
        .replace("INVITE", "INFO")
        .replace("sdp", "dtmf-relay")
        .replace("3\r\n\r\nv=0", "8\r\n\r\nSignal=5");
    let corpus = [INVITE.into(), INVITE.replace("Call-ID", proof), key].map(String::into_bytes);
    let screens = [screen(None), screen(Some(Credentials { username: "a".into(), password: "b".into() }))];
    fuzz("sip", 3000, corpus.into(), mutate_anywhere, |input| {
        let outcome = screens.each_ref().map(|screen| match answer(screen, input, "127.0.0.1") {
            Some(response) => {
                let text = response.to_string();
                assert_eq!(text.find("\r\n\r\n"), Some(text.len() - 4), "{text}");
                format!(
                    "{:?} {}",
                    response.status_code,
                    response.header_value("Warning").unwrap_or_default().replace('"', "")
                )
            }
            None => "passed".into(),
        });
        outcome.join(", ")
    });
}

#[test]
fn a_response_to_an_ipv6_peer_goes_where_its_request_came_from() {
    let request = SipMessage::try_from(INVITE.replace("127.0.0.1:5070;", "phone.example;")).unwrap();
    let source = "[2001:db8::7]:777".parse().unwrap();
    let Ok(SipMessage::Request(mut request)) =
        SipConnection::update_msg_received(request, source, Transport::Udp)
    else {
        panic!("not a request")
    };
    mend_received(&mut request);
    assert_eq!(
        SipConnection::get_destination(&response(&request, StatusCode::OK, vec![]).into()).unwrap(),
        source
    );
}
