//! A server that does as a test tells it, with a thread for each connection.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{Message, WebSocket};

use crate::harness::silence;

/// Hands each call and POST to `serve`, and has no other route. Gives its address.
pub fn stand_in(serve: impl Fn(Visit) + Send + Sync + 'static) -> String {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = Arc::clone(&serve);
            std::thread::spawn(move || match Visit::read(stream) {
                visit if visit.head[0].starts_with("POST") || visit.head[0].contains("/v1/realtime") => {
                    serve(visit)
                }
                visit => visit.answer("404 Not Found", ""),
            });
        }
    });
    address
}

pub struct Visit {
    head: Vec<String>,
    stream: TcpStream,
}

impl Visit {
    fn read(stream: TcpStream) -> Self {
        let mut reader = BufReader::new(stream.try_clone().unwrap());
        let head = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let visit = Self { head, stream };
        let length = visit.header("content-length").map_or(0, |length| length.parse().unwrap());
        reader.read_exact(&mut vec![0; length]).unwrap();
        visit
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// Headers may follow the `status`.
    pub fn answer(mut self, status: &str, body: &str) {
        let response =
            format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        self.stream.write_all(response.as_bytes()).ok();
    }

    pub fn pick_up(mut self) -> Line {
        let accept = derive_accept_key(self.header("sec-websocket-key").unwrap().as_bytes());
        let upgrade = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket";
        write!(self.stream, "{upgrade}\r\nSec-WebSocket-Accept: {accept}\r\n\r\n").unwrap();
        let mut line = Line {
            socket: WebSocket::from_raw_socket(self.stream, Role::Server, None),
            items: Vec::new(),
            events: Vec::new(),
            said_goodbye: false,
        };
        line.send(&json!({"type": "session.updated"}));
        line
    }
}

/// A call from a caller that commits its turns. Dropping it is like killing the server.
pub struct Line {
    socket: WebSocket<TcpStream>,
    /// The role and text of each item that the caller made.
    pub items: Vec<String>,
    /// All that the caller sent.
    pub events: Vec<Value>,
    pub said_goodbye: bool,
}

impl Line {
    pub fn send(&mut self, event: &Value) {
        self.socket.send(Message::text(event.to_string())).ok();
    }

    /// Whether the caller asks for another reply.
    pub fn is_asked(&mut self) -> bool {
        while let Ok(message) = self.socket.read() {
            self.said_goodbye |= message.is_close();
            let Ok(event) = message.to_string().parse::<Value>() else { return false };
            self.events.push(event.clone());
            if let Some(text) = event["item"]["content"][0]["text"].as_str() {
                self.items.push(format!("{}: {text}", event["item"]["role"].as_str().unwrap()));
            } else if event["type"] == "response.create" {
                return true;
            }
        }
        false
    }

    pub fn begin_reply(&mut self) {
        self.send(
            &json!({"type": "conversation.item.input_audio_transcription.completed", "transcript": "Who?"}),
        );
        self.send(&json!({"type": "response.created"}));
        self.send(&json!({"type": "response.output_audio_transcript.delta", "delta": "Me."}));
        self.send(&json!({"type": "response.output_audio.delta", "delta": STANDARD.encode(silence(0.02))}));
    }

    pub fn reply(&mut self) {
        self.begin_reply();
        self.send(&json!({"type": "response.done", "response": {"status": "completed"}}));
    }

    pub fn reply_to_all(&mut self) {
        while self.is_asked() {
            self.reply();
        }
    }
}
