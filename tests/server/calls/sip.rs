//! SIP's signalling, message by message.

use std::io::{Read, Write};
use std::sync::mpsc;

use serde_json::{Value, json};

use super::browser::CALLS;
use super::phone::{Phone, SDP};
use super::{GREETING, sideband, with_sip};
use crate::harness::{
    PATIENCE, antiphon, assert_fails_naming, assert_refused, mock, serve, serve_nothing, text,
};

const CALL_ID: &str = "Antiphon-Call-Id";

#[tokio::test]
async fn a_hold_cuts_the_greeting_where_it_was_and_a_shutdown_lets_the_next_reply_finish() {
    let (mut server, port) = with_sip(&mut serve(&["--sip-greeting", GREETING])).await;
    // It leaves the offer to the server, and answers in its ACK.
    let mut phone = Phone::new(port).await;
    let offer = phone.request("INVITE", "", "").await;
    let mut sideband = sideband(&server, offer.header(CALL_ID)).await;
    phone.send("ACK", SDP, &phone.sdp("sendrecv")).await;
    phone.hear(60).await;

    assert!(phone.invite("sendonly").await.0.contains("a=recvonly"));
    let truncated =
        sideband.until("conversation.item.truncated").await.first("conversation.item.truncated").clone();
    sideband.send(json!({"type": "conversation.item.retrieve", "item_id": truncated["item_id"]})).await;
    let events = sideband.until("conversation.item.retrieved").await;
    let heard = text(&events.first("conversation.item.retrieved")["item"]["content"][0]["transcript"]);
    assert!(
        truncated["audio_end_ms"].as_u64() >= Some(1200)
            && heard.starts_with("Thank you")
            && GREETING.starts_with(heard)
    );
    assert_eq!(
        phone.request("INVITE", SDP, &phone.sdp("sendrecv").replace("AVP 8", "AVP 18")).await.status(),
        488
    );
    phone.send("ACK", "", "").await;
    assert!(phone.invite("sendrecv").await.0.contains("a=sendrecv"));

    sideband.write("Name a colour.").await;
    sideband.send(json!({"type": "response.create", "response": {"max_output_tokens": 12}})).await;
    sideband.until("output_audio_buffer.started").await;
    server.terminate();
    let (events, ..) = sideband.until_closed().await;
    assert_eq!(
        [events.count("output_audio_buffer.stopped"), events.count("output_audio_buffer.cleared")],
        [1, 0]
    );
    phone.answer("BYE", "200 OK").await;
    assert_eq!(server.exit_code(), Some(0));
}

#[tokio::test]
async fn a_transfer_that_is_refused_or_fails_leaves_the_call_up() {
    let (server, port) = with_sip(&mut serve_nothing(&[])).await;
    let mut phone = Phone::new(port).await;
    let id = phone.invite("sendrecv").await.header(CALL_ID).to_owned();
    let mut sideband = sideband(&server, &id).await;
    let refer = async |target: &str| {
        server.post(&format!("{CALLS}/{id}/refer")).json(&json!({"target_uri": target})).send().await.unwrap()
    };
    assert_refused(refer("sip:a>\r\nTo: <sip:b").await, 400, "invalid_value", "target_uri").await;
    let (refused, _) = tokio::join!(refer("tel:+1"), phone.answer("REFER", "403 Forbidden"));
    assert_refused(refused, 422, "transfer_refused", "403").await;

    let notify = "Event: refer\r\nContent-Type: message/sipfrag\r\n";
    let (accepted, request) = tokio::join!(refer("tel:+2"), phone.answer("REFER", "202 Accepted"));
    assert_eq!((accepted.status().as_u16(), request.header("Refer-To")), (200, "<tel:+2>"));
    assert_eq!(phone.request("NOTIFY", notify, "SIP/2.0 486 Busy Here").await.status(), 200);
    assert_eq!(sideband.expect("error").await["error"]["code"], "transfer_failed");
    phone.request("INFO", "Content-Type: application/dtmf-relay\r\n", "Signal=#\r\n").await;
    assert_eq!(sideband.expect("input_audio_buffer.dtmf_event_received").await["event"], "#");

    tokio::join!(refer("tel:+3"), phone.answer("REFER", "202 Accepted"));
    phone.send("NOTIFY", notify, "SIP/2.0 200 OK").await;
    phone.answer("BYE", "200 OK").await;
    server.until_metric("media_calls_total{cause=\"transferred\",transport=\"sip\"}", 1.0).await;
}

#[tokio::test]
async fn a_call_rings_until_the_webhooks_owner_or_the_caller_decides() {
    let (sender, announced) = mpsc::channel();
    let webhook = mock(move |request| {
        let event: Value = serde_json::from_slice(&request.body).unwrap();
        let is_broken =
            event["data"]["sip_headers"].as_array().unwrap().iter().any(|it| it["name"] == "X-Broken");
        request.answer(if is_broken { 404 } else { 200 }, &[], b"");
        sender.send(text(&event["data"]["call_id"]).to_owned()).unwrap();
    });
    let mut command = serve_nothing(&["--sip-webhook", &webhook]);
    let (server, port) = with_sip(command.env("ANTIPHON_SIP_WEBHOOK_SECRET", "secret")).await;
    let ring = async |headers: &str| {
        let mut phone = Phone::new(port).await;
        phone.send("INVITE", &[SDP, headers].concat(), &phone.sdp("sendrecv")).await;
        phone.ringing = Some(phone.until(|message| message.status() == 180).await);
        (phone, announced.recv_timeout(PATIENCE).unwrap())
    };
    let post = async |id: &str, verb, body| {
        server.post(&format!("{CALLS}/{id}/{verb}")).json(&body).send().await.unwrap()
    };

    for (body, status) in [(json!({}), 603), (json!({"status_code": 486}), 486)] {
        let (mut phone, id) = ring("").await;
        assert_refused(
            post(&id, "reject", json!({"status_code": 200})).await,
            400,
            "invalid_value",
            "status_code",
        )
        .await;
        assert_eq!(post(&id, "reject", body).await.status(), 200);
        assert_eq!(phone.final_response("INVITE").await.status(), status);
    }
    assert_eq!(ring("X-Broken: yes\r\n").await.0.final_response("INVITE").await.status(), 503);
    let (mut phone, _) = ring("").await;
    phone.to = phone.ringing.take().unwrap().header("To").into();
    phone.send("BYE", "", "").await;
    phone.until(|message| message.status() == 487).await;
    let (mut phone, id) = ring("").await;
    phone.send("CANCEL", "", "").await;
    assert_eq!(phone.final_response("INVITE").await.status(), 487);
    server.until_metric("calls", 0.0).await;
    assert_refused(post(&id, "accept", json!({})).await, 404, "call_id_not_found", "call_id").await;

    let (mut phone, id) = ring("").await;
    assert_refused(post(&id, "accept", json!({"temperature": 9})).await, 400, "invalid_value", "temperature")
        .await;
    assert_eq!(post(&id, "accept", json!({"type": "realtime", "instructions": "Mine."})).await.status(), 200);
    assert_eq!(phone.final_response("INVITE").await.header(CALL_ID), id);
    assert_eq!(sideband(&server, &id).await.session["instructions"], "Mine.");
    assert_refused(post(&id, "reject", json!({})).await, 409, "wrong_call_state", "answered").await;
}

#[tokio::test]
async fn bad_requests_and_strangers_get_sips_own_errors() {
    let flags = ["--sip-require-srtp", "--sip-allow", "127.0.0.0/8"];
    let (server, port) = with_sip(&mut serve_nothing(&flags)).await;
    let mut phone = Phone::new(port).await;
    let malformed = phone.text_of("DANCE", "", "");
    phone.socket.send(malformed.as_bytes()).await.unwrap();
    assert_eq!(phone.next().await.status(), 501);
    let mut stream = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.write_all(malformed.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("SIP/2.0 501"), "{response}");

    for (offer, why) in [("no SDP".into(), "not SDP"), (phone.sdp("sendrecv"), "must be SRTP")] {
        let response = Phone::new(port).await.request("INVITE", SDP, &offer).await;
        assert!(response.status() == 488 && response.header("Reason").contains(why), "{}", response.0);
    }
    assert_eq!(phone.request("OPTIONS", "", "").await.status(), 200);
    server.until_metric("calls", 0.0).await;
    drop(server);

    let (_server, port) = with_sip(&mut serve_nothing(&["--sip-allow", "192.0.2.7"])).await;
    assert_eq!(Phone::new(port).await.invite("sendrecv").await.status(), 403);
    let mut open = antiphon(&["serve", "--host=0.0.0.0", "--port=0", "--allow-no-key", "--sip-port=0"]);
    assert_fails_naming(&mut open, "--sip-allow");
}
