//! A log that cannot be written.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::harness::{PATIENCE, serve_nothing};

/// Enough lines to fill a pipe and the queue behind it.
const REQUESTS: usize = 6000;

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[tokio::test]
async fn a_log_that_is_closed_or_unread_costs_only_lines_and_they_are_counted() {
    for is_closed in [true, false] {
        let mut server = Killed(serve_nothing(&[]).stderr(Stdio::piped()).spawn().unwrap());
        let mut log = BufReader::new(server.0.stderr.take().unwrap()).lines().map(Result::unwrap);
        let url =
            log.find_map(|line| Some(line.split_once(" s at ")?.1.strip_suffix("/v1")?.to_owned())).unwrap();
        let _unread = (!is_closed).then_some(log);

        let http = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
        for _ in 0..if is_closed { 3 } else { REQUESTS } {
            let request = http.get(format!("{url}/v1/models")).header("x-request-id", "x".repeat(128));
            assert_eq!(request.send().await.unwrap().status(), 200);
        }
        let counts_losses = async {
            let metrics =
                async || http.get(format!("{url}/metrics")).send().await.unwrap().text().await.unwrap();
            while metrics().await.lines().all(|line| {
                line.strip_prefix("antiphon_log_lines_lost_total ").is_none_or(|lost| lost == "0")
            }) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(PATIENCE, counts_losses).await.expect("no line was counted as lost");

        Command::new("sh").args(["-c", "kill -TERM $0", &server.0.id().to_string()]).status().unwrap();
        let exits = async {
            while server.0.try_wait().unwrap().is_none() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(PATIENCE, exits).await.expect("it ignores SIGTERM");
        assert!(server.0.wait().unwrap().success());
    }
}
