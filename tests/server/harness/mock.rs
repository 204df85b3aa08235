//! An HTTP server on loopback that answers as a test likes, down to the byte.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

pub struct Request {
    pub method: String,
    pub path: String,
    pub body: Vec<u8>,
    head: Vec<String>,
    pub socket: TcpStream,
}

impl Request {
    fn read(socket: TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(socket.try_clone().ok()?);
        let head: Vec<_> =
            (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let [method, path, _] =
            head.first()?.split(' ').map(String::from).collect::<Vec<_>>().try_into().ok()?;
        let mut request = Self { method, path, body: Vec::new(), head, socket };
        request.body = vec![0; request.header("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut request.body).ok().map(|()| request)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// Each of `headers` is a whole line. The body need not be as long as they say.
    pub fn answer(&self, status: u16, headers: &[String], body: &[u8]) {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let head = format!("HTTP/1.1 {status} Mock\r\n{headers}connection: close\r\n\r\n");
        (&self.socket)
            .write_all(&[head.as_bytes(), if self.method == "HEAD" { &[] } else { body }].concat())
            .ok();
    }

    /// Returns once the client has closed its end.
    pub fn wait_for_hang_up(&self) {
        (&self.socket).read_to_end(&mut Vec::new()).ok();
    }
}

/// Handles each request on a thread of its own, and then closes its connection. Returns the server's URL.
pub fn mock(handle: impl Fn(Request) + Send + Sync + 'static) -> String {
    let (listener, handle) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(handle));
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().map(Result::unwrap) {
            let handle = Arc::clone(&handle);
            std::thread::spawn(move || Request::read(socket).map(&*handle));
        }
    });
    url
}
