//! Decoding an uploaded file to mono at a chosen rate.
//!
//! [`container`] decides the format from the bytes and finds a [`track`] in each of the files that the upload may
//! be joined from. [`codec`] decodes the packets, and [`recording`] mixes and resamples each as it comes, so memory
//! follows the length of the result and not the file's rate, channels or claims about its size. [`timeline`] keeps
//! every sound at the time at which a player would play it.

mod balance;
mod codec;
mod container;
mod downmix;
mod recording;
mod timeline;
mod track;

use std::panic::{AssertUnwindSafe, catch_unwind};

use self::recording::Recording;
use super::DecodeError;

/// Decodes a file's main audio track, giving up as soon as it passes `max_seconds`.
///
/// Files that were joined end to end are heard in turn. A file that is cut short gives what it has. A late start,
/// a gap and a damaged packet become silence, which counts towards the limit. This blocks for as long as decoding
/// takes, so call it off the threads that serve sockets.
pub fn decode(bytes: Vec<u8>, rate_hz: u32, max_seconds: u32) -> Result<Vec<f32>, DecodeError> {
    decode_while(bytes, rate_hz, max_seconds, &|| true)
}

/// Stops with what it has once the result is no longer wanted.
pub fn decode_while(
    bytes: Vec<u8>,
    rate_hz: u32,
    max_seconds: u32,
    is_wanted: &dyn Fn() -> bool,
) -> Result<Vec<f32>, DecodeError> {
    if bytes.is_empty() {
        return Err(DecodeError::Empty);
    }
    // symphonia has assertions that a malformed file can reach.
    catch_unwind(AssertUnwindSafe(|| read_upload(&bytes, rate_hz, max_seconds, is_wanted)))
        .unwrap_or_else(|_| Err(DecodeError::Damaged("the decoder could not make sense of it".into())))
}

/// The balance of a stereo file is known only at its end, so the few that need it are read twice.
fn read_upload(
    upload: &[u8],
    rate_hz: u32,
    max_seconds: u32,
    is_wanted: &dyn Fn() -> bool,
) -> Result<Vec<f32>, DecodeError> {
    let read = |gains| {
        let mut recording = Recording::new(rate_hz, max_seconds, gains);
        container::read(upload, &mut |track| recording.play(track, is_wanted)).map(|()| recording)
    };
    let mut recording = read([1.0; 2])?;
    let Some(gains) = recording.better_gains() else { return recording.finish() };
    drop(recording);
    read(gains)?.finish()
}

#[cfg(test)]
mod tests;
