//! Mending an MP4 file that was cut short.

/// Shrinks a media box that claims to run past the end of the file, which symphonia would skip whole.
/// Any other file is left as it is.
pub(super) fn repair(file: &mut [u8]) {
    if file.get(4..8) != Some(b"ftyp") {
        return;
    }
    let mut rest = file;
    while let Some(kind) = rest.get(4..8) {
        let is_media = kind == b"mdat";
        // A size of 1 means that a 64-bit size follows the kind.
        let field = if rest[..4] == 1u32.to_be_bytes() { 8..16 } else { 0..4 };
        let Some(digits) = rest.get(field.clone()) else { return };
        let size = digits.iter().fold(0u64, |size, &byte| size << 8 | u64::from(byte));
        let available = rest.len() as u64;
        if is_media && size > available {
            rest[field.clone()].copy_from_slice(&available.to_be_bytes()[8 - field.len()..]);
        }
        if !(8..available).contains(&size) {
            return;
        }
        rest = &mut rest[size as usize..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_overrunning_media_box_changes() {
        let cases: [(&[u8], &[u8]); 6] = [
            (b"\0\0\x01\0mdatab", b"\0\0\0\x0amdatab"),
            (b"\0\0\0\x01mdat\0\0\0\x01\0\0\0\0ab", b"\0\0\0\x01mdat\0\0\0\0\0\0\0\x12ab"),
            (b"\0\0\0\x09mdatab", b"\0\0\0\x09mdatab"),
            (b"\0\0\0\0mdatab", b"\0\0\0\0mdatab"),
            (b"\0\0\0\x01mdatab", b"\0\0\0\x01mdatab"),
            (b"\0\0\x01\0moovab", b"\0\0\x01\0moovab"),
        ];
        for (last_box, expected) in cases {
            let mut file = [b"\0\0\0\x08ftyp", last_box].concat();
            repair(&mut file);
            assert_eq!(&file[8..], expected);
        }
    }
}
