//! Reading fields that a short file may not have.

/// A big-endian integer of `width` bytes, 8 at most.
pub fn big(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    Some(bytes.get(at..)?.get(..width)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// A little-endian integer of `width` bytes, 8 at most.
pub fn little(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    Some(bytes.get(at..)?.get(..width)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// Empty past the end.
pub fn tail(bytes: &[u8], at: usize) -> &[u8] {
    bytes.get(at..).unwrap_or_default()
}

/// Whether `bytes` begin with `pattern`, in which `?` stands for any byte.
pub fn matches(bytes: &[u8], pattern: &[u8]) -> bool {
    bytes.len() >= pattern.len()
        && pattern.iter().zip(bytes).all(|(&want, &byte)| want == b'?' || want == byte)
}

/// Where `pattern` first occurs, at `from` or later.
pub fn find(bytes: &[u8], from: usize, pattern: &[u8]) -> Option<usize> {
    (from..bytes.len()).find(|&at| matches(&bytes[at..], pattern))
}

/// The first place, at `from` or later, where `is_end` holds for the bytes that are left. Without one, the end.
pub fn scan_to(bytes: &[u8], from: usize, is_end: impl Fn(&[u8]) -> bool) -> usize {
    (from..bytes.len()).find(|&at| is_end(&bytes[at..])).unwrap_or(bytes.len())
}

/// Whether four bytes could name a chunk or a box.
pub fn is_name(name: &[u8]) -> bool {
    name.iter().all(|&byte| byte == b' ' || byte.is_ascii_graphic())
}
