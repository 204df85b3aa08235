//! Bare GSM frames, as Asterisk stores voicemail. They have no header, only a mark on every frame.

use oxideav_gsm::{GSM_BYTE_FRAME_LEN, GSM_BYTE_FRAME_MAGIC};

use crate::decode::codec::Decoder;
use crate::decode::codec::gsm::Packing;
use crate::decode::track::Track;

const RATE_HZ: u32 = 8_000;
/// A mark has four bits, so this many make a signature of 32.
const LEAST_FRAMES: usize = 8;

fn marked_frames(bytes: &[u8]) -> usize {
    bytes.chunks_exact(GSM_BYTE_FRAME_LEN).filter(|frame| frame[0] >> 4 == GSM_BYTE_FRAME_MAGIC).count()
}

pub fn begins_stream(bytes: &[u8]) -> bool {
    bytes.get(..LEAST_FRAMES * GSM_BYTE_FRAME_LEN).is_some_and(|start| marked_frames(start) == LEAST_FRAMES)
}

/// One frame in ten may be damaged. Cyrillic text, the nearest thing to GSM, has a mark on only one in two.
pub fn open(file: &[u8]) -> Option<Track<'_>> {
    let marked = marked_frames(file);
    let is_gsm = marked >= LEAST_FRAMES && 10 * marked >= 9 * (file.len() / GSM_BYTE_FRAME_LEN);
    is_gsm.then(|| track(file, Packing::Marked, RATE_HZ))
}

pub fn track(data: &[u8], packing: Packing, rate_hz: u32) -> Track<'_> {
    Track::of_blocks(Decoder::gsm(packing, rate_hz), data, packing.block_bytes())
}
