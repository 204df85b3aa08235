//! The elements of a Matroska file (RFC 8794 and RFC 9559), found again after damage.

use crate::decode::container::bytes::{big, tail};
use crate::decode::container::signature::begins_file;

pub const EBML: u32 = 0x1a45_dfa3;
pub const SEGMENT: u32 = 0x1853_8067;
pub const INFO: u32 = 0x1549_a966;
pub const TRACKS: u32 = 0x1654_ae6b;
pub const CLUSTER: u32 = 0x1f43_b675;
pub const TIMESTAMP: u32 = 0xe7;
pub const SIMPLE_BLOCK: u32 = 0xa3;
pub const BLOCK_GROUP: u32 = 0xa0;
/// The seek head, cues, tags, chapters and attachments; then padding, a checksum, and a cluster's position,
/// previous size and silent tracks.
const UNREAD: [u32; 10] =
    [0x114d_9b74, 0x1c53_bb6b, 0x1254_c367, 0x1043_a770, 0x1941_a469, 0xec, 0xbf, 0xa7, 0xab, 0x5854];

#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub id: u32,
    pub body: &'a [u8],
    /// In the bytes that it was read from, as is `end`.
    pub start: usize,
    pub end: usize,
}

/// An integer whose leading zeros tell its width. Returns it without the bit that ends them, and the width.
pub fn varint(bytes: &[u8]) -> Option<(u64, usize)> {
    let width = bytes.first().filter(|&&first| first > 0)?.leading_zeros() as usize + 1;
    Some((big(bytes, 0, width)? ^ 1 << (7 * width), width))
}

impl<'a> Element<'a> {
    /// A segment or a cluster is given no body, since a live recording does not know their sizes. What they hold
    /// is met as if it followed them.
    fn at(bytes: &'a [u8], start: usize) -> Option<Self> {
        let id_width = varint(tail(bytes, start)).map(|(_, width)| width).filter(|&width| width <= 4)?;
        let id = big(bytes, start, id_width)? as u32;
        let (size, size_width) = varint(tail(bytes, start + id_width))?;
        let size = if matches!(id, SEGMENT | CLUSTER) { 0 } else { usize::try_from(size).ok()? };
        let body = tail(bytes, start + id_width + size_width).get(..size)?;
        Some(Self { id, body, start, end: start + id_width + size_width + size })
    }

    /// One that belongs in a file, a segment or a cluster.
    fn outer_at(file: &'a [u8], start: usize) -> Option<Self> {
        let read = [EBML, SEGMENT, INFO, TRACKS, CLUSTER, TIMESTAMP, SIMPLE_BLOCK, BLOCK_GROUP];
        Self::at(file, start).filter(|element| read.contains(&element.id) || UNREAD.contains(&element.id))
    }

    pub fn children(self) -> impl Iterator<Item = Element<'a>> {
        std::iter::successors(Self::at(self.body, 0), move |child| Self::at(self.body, child.end))
    }

    pub fn child(self, id: u32) -> Option<Element<'a>> {
        self.children().find(|child| child.id == id)
    }

    pub fn integer(self) -> Option<u64> {
        big(self.body, 0, self.body.len()).filter(|_| self.body.len() <= 8)
    }
}

/// Whether reading can resume here: at a new file, at an element with a long ID, or at three blocks in a row.
fn is_landmark(file: &[u8], at: usize) -> bool {
    let block_at =
        |at| Element::at(file, at).filter(|block| block.id == SIMPLE_BLOCK && block.body.len() > 3);
    match file[at] {
        0xa3 => block_at(at).and_then(|block| block_at(block_at(block.end)?.end)).is_some(),
        _ => {
            Element::at(file, at).is_some_and(|element| matches!(element.id, INFO | TRACKS | CLUSTER))
                || begins_file(&file[at..])
        }
    }
}

/// The outer elements, until another file begins.
pub fn walk(file: &[u8]) -> impl Iterator<Item = Element<'_>> {
    let is_followed = |end| end == file.len() || Element::outer_at(file, end).is_some();
    let mut at = 0;
    std::iter::from_fn(move || {
        while at == 0 || at < file.len() && !begins_file(&file[at..]) {
            let element = Element::outer_at(file, at);
            let end = element.map(|element| element.end).filter(|&end| is_followed(end));
            at = end.or_else(|| (at + 1..file.len()).find(|&at| is_landmark(file, at))).unwrap_or(file.len());
            // One that runs over a landmark was cut short, or has the wrong size.
            if let Some(element) = element.filter(|element| element.end <= at) {
                return Some(element);
            }
        }
        None
    })
}

/// Without a body, the element has an unknown size.
pub fn write(id: u32, body: Option<&[u8]>) -> Vec<u8> {
    let size = 1 << 56 | body.map_or((1 << 56) - 1, |body| body.len() as u64);
    [&id.to_be_bytes()[id.leading_zeros() as usize / 8..], &size.to_be_bytes(), body.unwrap_or_default()]
        .concat()
}
