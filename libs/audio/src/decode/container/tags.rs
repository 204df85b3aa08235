//! Passing over the ID3, APE and Lyrics3 tags that are put around files of any format. None is ever parsed.

use super::bytes::{little, tail};
use super::signature::Format;
use super::{foreign, frames, gsm};

const ID3V1_LEN: usize = 128;
/// Also that of its footer.
const ID3V2_HEADER_LEN: usize = 10;
/// Also that of its footer.
const APE_HEADER_LEN: usize = 32;
const APE: &[u8] = b"APETAGEX";

/// The length that the ID3v2 tag at the start claims.
pub fn id3v2_len(bytes: &[u8]) -> Option<usize> {
    let &[b'I', b'D', b'3', 2..=4, 0, flags, ref size @ ..] = bytes.first_chunk::<ID3V2_HEADER_LEN>()? else {
        return None;
    };
    let body_len = size.iter().fold(0, |len, &digit| len << 7 | usize::from(digit));
    let footer_len = if flags & 0x10 == 0 { 0 } else { ID3V2_HEADER_LEN };
    (flags & 0x0f == 0 && size.is_ascii()).then_some(ID3V2_HEADER_LEN + body_len + footer_len)
}

/// The length that a tag of any kind at the start claims.
fn claimed_len(bytes: &[u8]) -> Option<usize> {
    if bytes.starts_with(APE) {
        Some(APE_HEADER_LEN.saturating_add(little(bytes, 12, 4)? as usize))
    } else {
        id3v2_len(bytes).or(bytes.starts_with(b"TAG").then_some(ID3V1_LEN))
    }
}

/// What follows the tags at the start. A tag's length is believed only if something known lies there. Otherwise
/// the tag is left, to be searched like any other junk, since the audio may begin inside what it claims.
pub fn skip(mut bytes: &[u8]) -> &[u8] {
    let is_known = |after: &&[u8]| {
        after.is_empty()
            || claimed_len(after).is_some()
            || Format::of(after).is_some()
            || foreign::format_name(after).is_some()
            || frames::begins_stream(after)
            || gsm::begins_stream(after)
    };
    while let Some(after) = claimed_len(bytes).and_then(|len| bytes.get(len..)).filter(is_known) {
        bytes = after;
    }
    bytes
}

/// What precedes the tags at the end.
pub fn trim_end(mut file: &[u8]) -> &[u8] {
    while let Some(len) = trailer_len(file).filter(|len| (1..=file.len()).contains(len)) {
        file = &file[..file.len() - len];
    }
    file
}

fn trailer_len(file: &[u8]) -> Option<usize> {
    let last = |len| file.len().checked_sub(len).map_or(&[][..], |at| tail(file, at));
    if last(APE_HEADER_LEN).starts_with(APE) {
        // The length counts the footer, but not the header that a tag may also have.
        let len = little(last(APE_HEADER_LEN), 12, 4)? as usize;
        let whole_len = len.saturating_add(APE_HEADER_LEN);
        let has_header = little(last(APE_HEADER_LEN), 20, 4)? >> 31 == 1;
        Some(if !has_header {
            len
        } else if last(whole_len).starts_with(APE) {
            whole_len
        } else {
            APE_HEADER_LEN
        })
    } else if let Some(digits) = last(15).strip_suffix(b"LYRICS200") {
        let len = str::from_utf8(digits).ok()?.parse::<usize>().ok()? + 15;
        last(len).starts_with(b"LYRICSBEGIN").then_some(len)
    } else {
        last(ID3V1_LEN).starts_with(b"TAG").then_some(ID3V1_LEN)
    }
}
