//! WebRTC and SIP calls, their sidebands and their records. tests/clients has the same with a real browser and phones.

mod browser;
mod drops;
mod phone;
mod records;
mod sip;
mod webrtc;

use std::process::Command;

use crate::harness::{Call, Server};

const GREETING: &str =
    "Thank you for calling. All of our lines are busy, so please tell me how I can help you today.";

/// Also gives its SIP port.
pub async fn with_sip(command: &mut Command) -> (Server, u16) {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    (Server::start(command.args(["--sip-port", &port.to_string()])).await, port)
}

async fn sideband(server: &Server, call_id: &str) -> Call {
    Call::dial(server, &format!("?call_id={call_id}"), &[]).await.unwrap()
}
