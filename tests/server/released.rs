//! What releases have promised, as listed in tests/released: a program written against one keeps working.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use reqwest::Method;
use serde_json::json;

use crate::harness::{Call, QUESTION, Server, antiphon, run};

/// The words of each line that is not a comment.
fn rows(list: &str) -> Vec<Vec<&str>> {
    let lines = list.lines().filter(|line| !line.starts_with('#'));
    let rows: Vec<_> = lines.map(|line| line.split_whitespace().collect()).collect();
    assert!(!rows.is_empty());
    rows
}

#[test]
fn a_file_with_every_released_key_loads() {
    let mut pull = antiphon(&["pull", "--config", "tests/released/config.toml"]);
    let pull = run(pull.current_dir(env!("CARGO_MANIFEST_DIR")).env("HF_HUB_OFFLINE", "1"));
    assert!(pull.succeeded && pull.stdout.starts_with("tests/reference/omni: "), "{pull:?}");
}

#[test]
fn every_released_flag_keeps_its_short_form_and_variable() {
    let (mut helps, mut missing) = (BTreeMap::new(), Vec::new());
    let (option, word) = (Regex::new(r"\n +(-\w, )?--").unwrap(), Regex::new(r"[\w-]+").unwrap());
    for row in rows(include_str!("../released/flags.txt")) {
        let [command, flag, others @ ..] = &row[..] else { panic!("{row:?}") };
        let help = helps.entry(*command).or_insert_with(|| run(&mut antiphon(&[command, "--help"])).stdout);
        let starts: Vec<_> = option.find_iter(help).map(|found| found.start()).chain([help.len()]).collect();
        let is_kept = starts.windows(2).any(|entry| {
            let words: Vec<_> = word.find_iter(&help[entry[0]..entry[1]]).map(|word| word.as_str()).collect();
            words.iter().find(|word| word.starts_with("--")) == Some(flag)
                && others.iter().all(|other| words.contains(other))
        });
        missing.extend((!is_kept).then(|| row.join(" ")));
    }
    assert_eq!(missing, [""; 0]);
}

#[tokio::test]
async fn every_released_route_answers() {
    let server = Server::usual().await;
    for row in rows(include_str!("../released/routes.txt")) {
        let [method, path, status] = row[..] else { panic!("{row:?}") };
        let response = server.request(method.parse::<Method>().unwrap(), path).send().await.unwrap();
        assert_eq!(response.status().as_str(), status, "{method} {path}");
        // A route that is off for want of a model is still known.
        let body = response.text().await.unwrap();
        assert!(status == "200" || !body.contains("unknown_url"), "{method} {path}: {body}");
    }
}

#[tokio::test]
async fn every_released_metric_keeps_its_type_and_labels() {
    let server = Server::usual().await;
    let mut call = Call::open(&server, json!({})).await;
    call.write(QUESTION).await;
    call.respond(json!({})).await;
    call.hang_up().await;

    let page = server.get("/metrics").await.text().await.unwrap();
    let label = Regex::new(r#"[{,](\w+)=""#).unwrap();
    let families: BTreeSet<_> = (page.split("# TYPE ").skip(1))
        .map(|family| {
            let (name_and_type, samples) = family.split_once('\n').unwrap();
            let names = label.captures_iter(samples).map(|found| found.extract::<1>().1[0]);
            let labels: BTreeSet<_> = names.filter(|&name| name != "le").collect();
            name_and_type.split(' ').chain(labels).collect::<Vec<_>>()
        })
        .collect();
    let released = rows(include_str!("../released/metrics.txt"));
    let missing: Vec<_> = released.iter().filter(|&family| !families.contains(family)).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
