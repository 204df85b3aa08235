//! A SIP phone that sends what a test tells it to, and shares no SIP code with the server.

use std::net::SocketAddr;

use tokio::net::UdpSocket;
use tokio::time::timeout;

use crate::harness::PATIENCE;

pub const SDP: &str = "Content-Type: application/sdp\r\n";

pub struct Phone {
    pub socket: UdpSocket,
    pub rtp: UdpSocket,
    call_id: u64,
    sequence: u32,
    /// With the server's tag, once it has given one.
    pub to: String,
    pub ringing: Option<Message>,
}

pub struct Message(pub String);

impl Message {
    pub fn status(&self) -> u16 {
        self.0.strip_prefix("SIP/2.0 ").map_or(0, |rest| rest[..3].parse().unwrap())
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("no {name} in {}", self.0))
    }

    /// Where its SDP wants audio.
    pub fn media(&self) -> SocketAddr {
        let port = self.0.split_once("m=audio ").unwrap().1.split(' ').next().unwrap();
        ([127, 0, 0, 1], port.parse().unwrap()).into()
    }
}

impl Phone {
    pub async fn new(sip_port: u16) -> Self {
        let bind = async || UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let (socket, rtp) = (bind().await, bind().await);
        socket.connect(("127.0.0.1", sip_port)).await.unwrap();
        Self {
            socket,
            rtp,
            call_id: rand::random(),
            sequence: 0,
            ringing: None,
            to: "<sip:desk@127.0.0.1>".into(),
        }
    }

    pub fn sdp(&self, direction: &str) -> String {
        let port = self.rtp.local_addr().unwrap().port();
        format!(
            "v=0\r\no=- 1 1 IN IP4 127.0.0.1\r\ns=-\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n\
             m=audio {port} RTP/AVP 8\r\na={direction}\r\n"
        )
    }

    /// ACK and CANCEL belong to the latest request. Each of `headers` ends its line.
    pub fn text_of(&mut self, method: &str, headers: &str, body: &str) -> String {
        self.sequence += u32::from(!["ACK", "CANCEL"].contains(&method));
        let (own, Self { call_id, sequence, to, .. }) = (self.socket.local_addr().unwrap(), &*self);
        format!(
            "{method} sip:desk@127.0.0.1 SIP/2.0\r\nVia: SIP/2.0/UDP {own};branch=z9hG4bK{call_id}x{sequence}\r\n\
             From: <sip:+14155550123@127.0.0.1>;tag=1\r\nTo: {to}\r\nCall-ID: {call_id}\r\nCSeq: {sequence} {method}\r\n\
             Contact: <sip:phone@{own}>\r\n{headers}Content-Length: {}\r\n\r\n{body}",
            body.len()
        )
    }

    pub async fn send(&mut self, method: &str, headers: &str, body: &str) {
        let text = self.text_of(method, headers, body);
        self.socket.send(text.as_bytes()).await.unwrap();
    }

    pub async fn next(&self) -> Message {
        let mut buffer = [0; 4096];
        let len = timeout(PATIENCE, self.socket.recv(&mut buffer)).await.expect("no SIP came").unwrap();
        Message(String::from_utf8(buffer[..len].into()).unwrap())
    }

    /// Skips other messages, which may be retransmissions.
    pub async fn until(&self, is_wanted: impl Fn(&Message) -> bool) -> Message {
        loop {
            if let Some(message) = Some(self.next().await).filter(&is_wanted) {
                return message;
            }
        }
    }

    pub async fn final_response(&mut self, method: &str) -> Message {
        let cseq = format!("{} {method}", self.sequence);
        let response = self.until(|message| message.status() >= 200 && message.header("CSeq") == cseq).await;
        self.to = response.header("To").into();
        response
    }

    pub async fn request(&mut self, method: &str, headers: &str, body: &str) -> Message {
        self.send(method, headers, body).await;
        self.final_response(method).await
    }

    /// Offers, and acknowledges whatever comes.
    pub async fn invite(&mut self, direction: &str) -> Message {
        let response = self.request("INVITE", SDP, &self.sdp(direction)).await;
        self.send("ACK", "", "").await;
        response
    }

    /// Waits for the server's next request of this method, and answers it.
    pub async fn answer(&self, method: &str, status: &str) -> Message {
        let request = self.until(|message| message.0.starts_with(method)).await;
        let echoed = ["Via", "From", "To", "Call-ID", "CSeq"]
            .map(|name| format!("{name}: {}\r\n", request.header(name)));
        let response = format!("SIP/2.0 {status}\r\n{}Content-Length: 0\r\n\r\n", echoed.concat());
        self.socket.send(response.as_bytes()).await.unwrap();
        request
    }

    /// The payloads of the next `count` packets, from the first that is not silence.
    pub async fn hear(&self, count: usize) -> Vec<u8> {
        let (mut buffer, mut heard) = ([0; 1500], Vec::new());
        while heard.len() < count * 160 {
            let len = timeout(PATIENCE, self.rtp.recv(&mut buffer)).await.expect("no RTP came").unwrap();
            assert_eq!((len, buffer[1] & 0x7f), (172, 8), "20 ms of A-law");
            if !heard.is_empty() || buffer[12..len] != [0xd5; 160] {
                heard.extend(&buffer[12..len]);
            }
        }
        heard
    }
}
