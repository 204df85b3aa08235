//! Corners of HTTP that probes, proxies and old clients reach, and a server that has run out of file descriptors.

use std::io::Read;
use std::process::Command;

use flate2::Compression;
use flate2::read::GzEncoder;
use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::chat_of;
use crate::harness::{
    Call, PATIENCE, Server, assert_refused, config_file, json_of, serve, serve_nothing, wrapped,
};

/// All that the server sends until it closes the connection.
async fn until_closed(server: &Server, request: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(&server.address).await.unwrap(), String::new());
    stream.write_all(request.as_bytes()).await.unwrap();
    timeout(PATIENCE, stream.read_to_string(&mut answer)).await.expect("the socket stayed open").unwrap();
    answer
}

#[tokio::test]
async fn head_has_the_headers_of_get_and_no_body() {
    let server = Server::usual().await;
    for path in ["/", "/healthz", "/readyz", "/metrics", "/v1/models"] {
        let answer =
            until_closed(&server, &format!("HEAD {path} HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n"))
                .await;
        let is_right = answer.starts_with("HTTP/1.1 200") && answer.ends_with("\r\n\r\n");
        assert!(
            is_right && answer.contains("content-type") && !answer.contains("content-length: 0"),
            "{answer}"
        );
    }
    assert_eq!(server.request(Method::HEAD, "/v1/chat/completions").send().await.unwrap().status(), 405);
}

#[tokio::test]
async fn a_stream_to_an_http_1_0_client_has_no_chunks() {
    let (server, mut body) = (Server::usual().await, chat_of("Hi", 2));
    body["stream"] = true.into();
    let body = body.to_string();
    let request =
        format!("POST /v1/chat/completions HTTP/1.0\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let answer = until_closed(&server, &request).await;
    assert!(answer.contains("\r\n\r\ndata: {") && answer.ends_with("\n\ndata: [DONE]\n\n"), "{answer}");
}

#[tokio::test]
async fn a_compressed_body_is_inflated_within_the_limit() {
    let server = Server::usual().await;
    let post = async |encoding, plain: &[u8]| {
        let mut body = Vec::new();
        GzEncoder::new(plain, Compression::fast()).read_to_end(&mut body).unwrap();
        server
            .post("/v1/chat/completions")
            .header("content-encoding", encoding)
            .body(body)
            .send()
            .await
            .unwrap()
    };
    let chat = chat_of("Hi", 2).to_string().into_bytes();
    assert_eq!(json_of(post("gzip", &chat).await).await["usage"]["completion_tokens"], 2);
    assert_refused(post("gzip", &vec![b' '; 33 << 20]).await, 413, "too_large", "body_bytes").await;
    assert_refused(post("deflate", &chat).await, 400, "invalid_body", "cannot read").await;
    for encoding in ["br", "gzip, gzip"] {
        assert_refused(post(encoding, &chat).await, 415, "unsupported_encoding", "gzip").await;
    }
    let mislabelled = server.post("/v1/chat/completions").header("content-encoding", "UTF-8").body(chat);
    assert_eq!(mislabelled.send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_chunked_body_that_goes_quiet_loses_its_connection() {
    let config = config_file("[limits]\nstall_seconds = 1");
    let server =
        Server::start(serve_nothing(&["--config"]).arg(config.path()).env("ANTIPHON_API_KEYS", "key")).await;
    let cases = [
        ("POST /v1/audio/speech", "key", 408),
        ("POST /v1/audio/speech", "wrong", 401),
        ("GET /healthz", "", 200),
    ];
    for (route, key, status) in cases {
        let head = format!(
            "{route} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {key}\r\ntransfer-encoding: chunked"
        );
        let answer = until_closed(&server, &format!("{head}\r\n\r\n1\r\n{{\r\n")).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
    }
}

#[tokio::test]
async fn a_call_still_speaks_when_connections_have_taken_all_the_descriptors_they_may() {
    let limit = 64 + 8 * std::thread::available_parallelism().unwrap().get();
    let mut limited = Command::new("sh");
    limited.args(["-c", &format!("ulimit -n {limit} && exec \"$@\""), "sh"]);
    let server = Server::start(&mut wrapped(limited, &serve(&["--asr", "none"]))).await;
    let (mut call, mut crowd) = (Call::open(&server, json!({"max_output_tokens": 4})).await, Vec::new());
    for _ in 0..limit {
        crowd.push(TcpStream::connect(&server.address).await.unwrap());
    }
    call.write("Hello.").await;
    assert!(!call.respond(json!({})).await.audio().is_empty());
}
