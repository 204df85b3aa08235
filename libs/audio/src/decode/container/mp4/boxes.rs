//! The boxes of an MP4 file (ISO/IEC 14496-12).

use crate::decode::container::bytes::{big, is_name, matches, tail};
use crate::decode::container::{foreign, frames, signature};

/// A box, by QuickTime's name for it, since Rust has a `Box` of its own. Offsets are in the file.
#[derive(Clone, Copy)]
pub struct Atom<'a> {
    pub kind: &'a [u8],
    pub start: usize,
    pub body: &'a [u8],
    pub end: usize,
}

impl<'a> Atom<'a> {
    /// The box at the start of `bytes`, which lie at `start` in the file.
    fn parse(bytes: &'a [u8], start: usize) -> Option<Self> {
        let (header_len, size) = match big(bytes, 0, 4)? {
            0 => (8, bytes.len() as u64),
            1 => (16, big(bytes, 8, 8)?),
            size => (8, size),
        };
        let size = usize::try_from(size).ok()?;
        Some(Self { kind: bytes.get(4..8)?, start, body: bytes.get(header_len..size)?, end: start + size })
    }

    /// The boxes that follow `skipped` bytes of fields.
    pub fn children_after(self, skipped: usize) -> impl Iterator<Item = Atom<'a>> {
        let at =
            move |start: usize| Self::parse(tail(self.body, start - (self.end - self.body.len())), start);
        std::iter::successors(at(self.end - self.body.len() + skipped), move |child| at(child.end))
    }

    pub fn children(self) -> impl Iterator<Item = Atom<'a>> {
        self.children_after(0)
    }

    pub fn all(self, kind: &'static [u8; 4]) -> impl Iterator<Item = Atom<'a>> {
        self.children().filter(move |child| child.kind == kind)
    }

    pub fn descend(self, path: &[&'static [u8; 4]]) -> Option<Atom<'a>> {
        path.iter().try_fold(self, |parent, kind| parent.all(kind).next())
    }

    /// The bytes that a time takes: version 1 of a box has the longer ones.
    pub fn time_width(self) -> usize {
        if self.body.first() == Some(&1) { 8 } else { 4 }
    }

    /// The field after a header's two dates: the time scale of a movie or its media, or the ID of a track.
    pub fn after_dates(self) -> Option<u64> {
        big(self.body, 4 + 2 * self.time_width(), 4)
    }
}

/// The top-level boxes, until another file begins. Media data or an index that was cut short ends where the file
/// does. Any other damage is given as free space, since the index may point into it.
pub fn walk(file: &[u8]) -> impl Iterator<Item = Atom<'_>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        // The next file may begin inside a header that was cut short.
        let is_over = at > 0 && (at..at + 8).any(|at| signature::begins_file(tail(file, at)));
        let rest = file.get(at..).filter(|_| !is_over)?;
        let kind = rest.get(4..8)?;
        // A size of zero runs to the end of the file, which is not always the end of the upload.
        let whole = Atom::parse(rest, at).filter(|_| is_name(kind) && big(rest, 0, 4) != Some(0));
        let is_followed = |atom: &Atom<'_>| {
            let after = tail(file, atom.end);
            let is_box = Atom::parse(after, 0).is_some_and(|next| is_name(next.kind));
            after.is_empty() || is_box || matches(after, b"????mdat") || signature::begins_file(after)
        };
        let atom = match whole {
            Some(atom) if is_followed(&atom) => atom,
            None if frames::begins_stream(rest) || foreign::format_name(rest).is_some() => return None,
            _ => {
                let most = whole.map_or(rest.len(), |atom| atom.end - at);
                let len = (8..most).find(|&len| is_landmark(&rest[len..])).unwrap_or(most);
                let kind = if matches!(kind, b"mdat" | b"moov") { kind } else { b"free" };
                let cut = Atom { kind, start: at, body: &rest[8..len], end: at + len };
                whole.filter(|_| len == most).unwrap_or(cut)
            }
        };
        at = atom.end;
        Some(atom)
    })
}

fn is_landmark(bytes: &[u8]) -> bool {
    matches(bytes, b"????moof\0\0\0\x10mfhd")
        || matches(bytes, b"????moov\0\0\0?mvhd")
        || signature::begins_file(bytes)
}
