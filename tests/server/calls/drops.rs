//! WebRTC and SIP calls that are dropped at random moments, half of them without a word. `DROPS=1000` makes it the
//! long run, which prints its figures.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::browser::Browser;
use super::phone::{Phone, SDP};
use super::with_sip;
use crate::harness::{Server, serve};

const PLACES: usize = 100;
/// Below the range that Linux gives out, so that no other test's socket is in it.
const RTP_PORTS: std::ops::RangeInclusive<u16> = 20_000..=20_399;

/// Each returns whether the call was let in.
async fn drop_webrtc(server: &Server, stay: Duration, says_goodbye: bool) -> bool {
    let mut browser = Browser::new().await;
    let response = browser.post(server).send().await.unwrap();
    if response.status() == 429 {
        return false;
    }
    browser.take_answer(response).await;
    browser.send(&json!({"type": "response.create", "response": {"max_output_tokens": 4}}));
    timeout(stay, browser.until("output_audio_buffer.stopped")).await.ok();
    if says_goodbye {
        browser.hang_up().await;
    }
    true
}

async fn drop_sip(port: u16, stay: Duration, says_goodbye: bool, rng: &mut StdRng) -> bool {
    let mut phone = Phone::new(port).await;
    let response = phone.request("INVITE", SDP, &phone.sdp("sendrecv")).await;
    if response.status() == 503 {
        return false;
    }
    assert!(RTP_PORTS.contains(&response.media().port()));
    if rng.random_ratio(3, 4) {
        phone.send("ACK", "", "").await;
        sleep(stay).await;
        if rng.random_ratio(1, 3) {
            phone.invite("inactive").await;
        }
    }
    if says_goodbye {
        phone.send("BYE", "", "").await;
    }
    true
}

#[tokio::test]
async fn dropped_calls_leave_no_place_or_port_taken() {
    let drops = std::env::var("DROPS").map_or(40, |count| count.parse::<usize>().unwrap());
    let (places, ports) = (PLACES.to_string(), format!("{}-{}", RTP_PORTS.start(), RTP_PORTS.end()));
    let flags = ["--max-sessions", &places, "--sip-rtp-ports", &ports, "--sip-greeting", "Hello."];
    let (server, port) = with_sip(&mut serve(&flags)).await;
    let (descriptors, dropped) = (server.open_files(), Cell::new(0));
    let caller = async |seed: u64| {
        let mut rng = StdRng::seed_from_u64(seed);
        while dropped.replace(dropped.get() + 1) < drops {
            let (stay, says_goodbye) = (Duration::from_millis(rng.random_range(0..400)), rng.random());
            while !match seed % 2 {
                0 => drop_webrtc(&server, stay, says_goodbye).await,
                _ => drop_sip(port, stay, says_goodbye, &mut rng).await,
            } {
                sleep(Duration::from_millis(200)).await;
            }
        }
    };
    join_all((0..4).map(caller)).await;
    let last_drop = Instant::now();
    for gauge in ["calls", "held_bytes", "stage_turns{stage=\"talker\"}", "kv_pages{state=\"active\"}"] {
        server.until_metric(gauge, 0.0).await;
    }
    println!(
        "{drops} dropped, all free {:.1?} after the last: {:?} MB",
        last_drop.elapsed(),
        server.resident_megabytes().await
    );
    assert_eq!(RTP_PORTS.filter(|&port| std::net::UdpSocket::bind(("127.0.0.1", port)).is_err()).count(), 0);
    // The test's own connections to the routes stay open.
    assert!(server.open_files() <= descriptors.map(|before| before + 4));
    for transport in ["sip", "webrtc"] {
        assert!(
            server
                .metric(&format!("media_calls_total{{cause=\"vanished\",transport=\"{transport}\"}}"))
                .await
                > 0.0
        );
    }
}
