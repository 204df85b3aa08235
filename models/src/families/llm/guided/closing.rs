//! Finds a short completion of partial JSON that its grammar accepts.

use llguidance::Matcher;
use llguidance::toktrie::TokTrie;

/// Enough for the names of as many required properties as a schema may have.
const LONGEST_CLOSING_BYTES: usize = 32 << 10;
/// A value that will not end in this many bytes is circling.
const LONGEST_VALUE_BYTES: usize = 2048;
/// The bytes of numbers and literals. Those that start the shortest values come first.
const SCALAR_BYTES: &[u8] = b"n0f\"t123456789-.";

/// Where in JSON the bytes so far have led.
#[derive(Clone, Copy, Default)]
pub struct Nesting {
    pub depth: usize,
    pub in_string: bool,
    escaped: bool,
}

impl Nesting {
    /// Returns whether `byte` ends a value.
    pub fn push(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.escaped = byte == b'\\',
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        !self.in_string && ends_value(byte)
    }
}

pub fn ends_value(byte: u8) -> bool {
    matches!(byte, b'}' | b']' | b',')
}

/// Ends whatever can be ended, a byte at a time. Where nothing can, it takes the byte it has used least, so that
/// it does not circle in a pattern or a recursive schema. A pattern such as `\.json$` can still defeat it.
pub fn find(mut matcher: Matcher, mut nesting: Nesting, trie: &TokTrie) -> Option<Vec<u8>> {
    let (mut closing, mut in_strings, mut in_scalar) = (Vec::new(), [0u16; 256], [0u16; 256]);
    let mut value_start = 0;
    let mut printable: Vec<u8> = (b' '..=b'~').collect();
    printable.sort_by_key(|byte| (!byte.is_ascii_lowercase(), !byte.is_ascii_alphanumeric()));
    while !matcher.is_accepting().ok()? {
        let (enders, fillers, uses): (&[u8], &[u8], _) = match nesting.in_string {
            true => (b"\"", &printable, &mut in_strings),
            false => (b"}],: ", SCALAR_BYTES, &mut in_scalar),
        };
        let mut fillers = fillers.to_vec();
        fillers.sort_by_key(|&byte| uses[usize::from(byte)]);
        let (byte, token) = (enders.iter().copied().chain(fillers).chain(b' '..=u8::MAX))
            .filter_map(|byte| Some((byte, trie.token_id(&[byte])?)))
            .find(|&(_, token)| matcher.validate_tokens(&[token]).is_ok_and(|valid| valid == 1))?;
        matcher.consume_token(token).ok()?;
        uses[usize::from(byte)] += 1;
        if nesting.push(byte) || byte == b':' {
            in_scalar.fill(0);
            value_start = closing.len();
        }
        closing.push(byte);
        if closing.len() > LONGEST_CLOSING_BYTES.min(value_start + LONGEST_VALUE_BYTES) {
            return None;
        }
    }
    Some(closing)
}
