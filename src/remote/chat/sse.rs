//! Parses server-sent events from bytes, however they are split.

use encoding_rs::{Encoding, UTF_8};

#[derive(Default)]
pub struct SseParser {
    line: Vec<u8>,
    /// The `data` lines of the event so far.
    data: Vec<u8>,
    after_return: bool,
}

impl SseParser {
    /// The data of each event that `bytes` complete.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut events = Vec::new();
        for &byte in bytes {
            match (byte, std::mem::replace(&mut self.after_return, byte == b'\r')) {
                (b'\n', true) => {}
                (b'\n' | b'\r', _) => events.extend(self.end_line()),
                _ => self.line.push(byte),
            }
        }
        events
    }

    pub fn buffered_bytes(&self) -> usize {
        self.line.len() + self.data.len()
    }

    fn end_line(&mut self) -> Option<Vec<u8>> {
        let line = std::mem::take(&mut self.line);
        // The line is not decoded, since that would hide invalid UTF-8 from the JSON parser.
        let bom = Encoding::for_bom(&line).filter(|&(encoding, _)| encoding == UTF_8);
        if let Some(data) = line[bom.map_or(0, |(_, length)| length)..].strip_prefix(b"data:") {
            self.data.extend(data.trim_ascii());
        }
        (line.is_empty() && !self.data.is_empty()).then(|| std::mem::take(&mut self.data))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_split_gives_the_events_of_the_whole() {
        let stream = "\u{feff}data: {\"a\": \"é\"}\n\n: ping\n\nevent: x\r\ndata:[1,\r\ndata: 2]\r\n\r\ndata: [DONE]\r\rdata: cut";
        for size in 1..=stream.len() {
            let mut events = SseParser::default();
            let found: Vec<_> = stream.as_bytes().chunks(size).flat_map(|bytes| events.push(bytes)).collect();
            assert_eq!(found, ["{\"a\": \"é\"}", "[1,2]", "[DONE]"].map(str::as_bytes), "{size}");
        }
    }
}
