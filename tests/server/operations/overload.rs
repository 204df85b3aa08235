//! More audio than one core can listen to.

use std::process::Command;

use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use serde_json::json;

use crate::harness::{Call, Server, config_file, serve, wrapped};

fn on_one_core(command: &Command) -> Command {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.split_once("Cpus_allowed_list:").unwrap().1.trim_start();
    let mut taskset = Command::new("taskset");
    taskset.args(["-c", allowed.split(|c: char| !c.is_ascii_digit()).next().unwrap()]);
    wrapped(taskset, command)
}

#[tokio::test]
async fn overload_refuses_new_calls_until_it_has_passed() {
    let config = config_file("max_sessions = 1000");
    let server = Server::start(&mut on_one_core(serve(&["--config"]).arg(config.path()))).await;
    let mut calls = Vec::new();
    for _ in 0..400 {
        let session = json!({"audio": {"input": {"format": {"type": "audio/pcmu"}}}});
        calls.push(Call::open(&server, session).await);
    }
    // Nine seconds each, which a network might have held up, so none of it is a call's own excess.
    let mut noise = vec![0; 9 * 8000];
    StdRng::seed_from_u64(0).fill_bytes(&mut noise);
    for call in &mut calls {
        call.append(&noise).await;
    }
    server.until_metric("overloaded", 1.0).await;
    let refusal =
        Call::dial(&server, "", &[]).await.err().map(|(status, error)| (status, error["code"].clone()));
    assert_eq!(refusal, Some((429, json!("overloaded"))));
    for call in &mut calls {
        call.catch_up().await;
    }
    server.until_metric("overloaded", 0.0).await;
    Call::open(&server, json!({})).await.assert_idle().await;
}
