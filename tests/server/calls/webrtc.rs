//! Starting a WebRTC call, and who may join or end it.

use reqwest::multipart::Form;
use serde_json::json;

use super::browser::{Browser, CALLS};
use super::sideband;
use crate::harness::{Call, Server, assert_refused, json_of, serve_nothing, text};

#[tokio::test]
async fn a_call_takes_its_session_from_the_form_and_shares_its_events_with_a_sideband() {
    let (server, mut browser) = (Server::usual().await, Browser::new().await);
    let session = json!({"type": "realtime", "instructions": "Tell long stories.", "max_output_tokens": 200});
    let form = Form::new().text("sdp", browser.offer.clone()).text("session", session.to_string());
    browser.take_answer(server.post(CALLS).multipart(form).send().await.unwrap()).await;
    assert_eq!(browser.until("session.created").await["session"]["instructions"], "Tell long stories.");

    let mut sideband = sideband(&server, &browser.call_id).await;
    assert_eq!(sideband.session["instructions"], "Tell long stories.");
    sideband.write("Tell me a very long story about a lighthouse keeper.").await;
    sideband.send(json!({"type": "response.create"})).await;
    let started = browser.until("output_audio_buffer.started").await;
    browser.send(&json!({"type": "output_audio_buffer.clear"}));
    let truncated = browser.until("conversation.item.truncated").await;
    let events = sideband.until("conversation.item.truncated").await;
    assert_eq!(
        [events.first("output_audio_buffer.started"), events.first("conversation.item.truncated")],
        [&started, &truncated]
    );
    assert_eq!(events.first("output_audio_buffer.cleared")["response_id"], started["response_id"]);
    assert!(events.audio().is_empty() && truncated["audio_end_ms"].as_u64() > Some(0));

    let refer =
        server.post(&format!("{CALLS}/{}/refer", browser.call_id)).json(&json!({"target_uri": "tel:1"}));
    assert_refused(refer.send().await.unwrap(), 409, "wrong_call_state", "SIP").await;
    browser.hang_up().await;
    assert_eq!(sideband.until_closed().await.1, 1000);
    server.until_metric("calls", 0.0).await;
}

#[tokio::test]
async fn a_bad_offer_or_session_is_refused_by_name_and_takes_no_place() {
    let (server, offer) = (Server::usual().await, Browser::new().await.offer);
    let offers = [
        (String::new(), "SDP"),
        ("v=0".into(), "SDP"),
        (offer.replace("opus/48000/2", "G729/8000"), "Opus"),
        (offer.replace("a=fingerprint", "a=thumbprint"), "fingerprint"),
    ];
    for (offer, culprit) in offers {
        assert_refused(server.post(CALLS).body(offer).send().await.unwrap(), 400, "invalid_offer", culprit)
            .await;
    }
    let forms = [
        (Form::new().text("session", "{}"), "missing_required_parameter", "sdp"),
        (
            Form::new().text("sdp", offer).text("session", r#"{"temperature": 9}"#),
            "invalid_value",
            "temperature",
        ),
    ];
    for (form, code, culprit) in forms {
        assert_refused(server.post(CALLS).multipart(form).send().await.unwrap(), 400, code, culprit).await;
    }
    server.until_metric("calls", 0.0).await;
}

#[tokio::test]
async fn a_client_secret_reaches_only_its_own_calls_and_the_limit_on_calls_holds() {
    let mut command = serve_nothing(&["--max-sessions", "1", "--replica", "east-1"]);
    let (server, mut browser) =
        (Server::start(command.env("ANTIPHON_API_KEYS", "key")).await, Browser::new().await);
    let mint = async || {
        let request =
            server.post("/v1/realtime/client_secrets").json(&json!({"session": {"instructions": "Mine."}}));
        text(&json_of(request.bearer_auth("key").send().await.unwrap()).await["value"]).to_owned()
    };
    let (own, other) = (mint().await, mint().await);
    assert_eq!(browser.post(&server).send().await.unwrap().status(), 401);
    browser.take_answer(browser.post(&server).bearer_auth(&own).send().await.unwrap()).await;
    assert_eq!(browser.until("session.created").await["session"]["instructions"], "Mine.");
    assert!(browser.call_id.starts_with("rtc_east-1_"));
    assert_eq!(browser.post(&server).bearer_auth("key").send().await.unwrap().status(), 429);

    let (query, path) = (format!("?call_id={}", browser.call_id), format!("{CALLS}/{}", browser.call_id));
    for (token, expected) in [(&*other, Some(404)), ("wrong", Some(401)), (&own, None), ("key", None)] {
        let joined = Call::dial(&server, &query, &[("authorization", &format!("Bearer {token}"))]).await;
        assert_eq!(joined.err().map(|(status, _)| status), expected);
    }
    for (verb, token, status) in
        [("hangup", &other, 404), ("refer", &own, 401), ("hangup", &own, 200), ("hangup", &own, 404)]
    {
        let response = server.post(&format!("{path}/{verb}")).bearer_auth(token).send().await.unwrap();
        assert_eq!(response.status(), status, "{verb}");
    }
    browser.until("closed").await;
    server.until_metric("media_calls_total{cause=\"hangup\",transport=\"webrtc\"}", 1.0).await;
}
