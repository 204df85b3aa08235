//! Keypad events in RTP (RFC 4733). A key press is many packets, which share the timestamp of its start.

use std::collections::VecDeque;

/// In the order of their event codes.
const KEYS: &str = "0123456789*#ABCD";
/// The packets of a press may be overtaken by those of later ones.
const REMEMBERED_PRESSES: usize = 8;

#[derive(Default)]
pub struct Keypad {
    /// The timestamp and the code of each.
    presses: VecDeque<(u32, u8)>,
}

impl Keypad {
    /// The key, for whichever packet of a press comes first.
    pub fn read(&mut self, timestamp: u32, payload: &[u8]) -> Option<char> {
        let &[code, _volume, _, _duration] = payload.first_chunk()?;
        let key = KEYS.chars().nth(code.into()).filter(|_| !self.presses.contains(&(timestamp, code)))?;
        self.presses.truncate(REMEMBERED_PRESSES - 1);
        self.presses.push_front((timestamp, code));
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_press_counts_once_however_its_packets_are_lost_or_reordered() {
        let packets = [(0, 1), (0, 1), (800, 1), (0, 1), (1600, 11), (1600, 11), (2400, 16), (3200, 15)];
        let mut keypad = Keypad::default();
        let keys =
            packets.iter().filter_map(|&(timestamp, code)| keypad.read(timestamp, &[code, 10, 0, 160]));
        assert_eq!(keys.collect::<String>(), "11#D");
        assert_eq!(keypad.read(4000, &[1]), None);
    }
}
