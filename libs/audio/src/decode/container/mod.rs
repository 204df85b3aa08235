//! Finding the audio in an upload, which may be several files joined end to end.
//!
//! Each format says where its file ends, from its own structure as far as that can be trusted, and opens the track
//! to be heard. symphonia's probe is not used, since it takes any two sync words for MP3. Its readers are shown
//! only what describes the audio, since they refuse a whole file for one bad tag.

mod aiff;
mod amr;
mod au;
mod bytes;
mod caf;
mod flac;
mod foreign;
mod frames;
mod gsm;
mod iff;
mod matroska;
mod mp4;
mod ogg;
mod program_stream;
mod signature;
mod tags;
mod wav;

use self::signature::Format;
use super::track::Track;
use crate::DecodeError;

/// Making a decoder costs as much as decoding many packets, so an upload may not be all headers.
const MOST_PARTS: usize = 5_000;

/// Is given each track in turn.
type Play<'p> = &'p mut dyn FnMut(Track<'_>) -> Result<(), DecodeError>;

/// Plays every file in the upload. Bytes that hold no audio are passed over, unless there is nothing else.
pub(super) fn read(upload: &[u8], play: Play<'_>) -> Result<(), DecodeError> {
    foreign::check_start(upload)?;
    let too_many = || DecodeError::Unsupported(format!("a file joined from more than {MOST_PARTS} parts"));
    let (mut rest, mut played, mut cause) = (upload, 0, DecodeError::UnknownFormat);
    let mut play = |track: Track<'_>| {
        played += 1;
        if played > MOST_PARTS { Err(too_many()) } else { play(track) }
    };
    for _ in 0..=MOST_PARTS {
        rest = tags::skip(rest);
        if rest.is_empty() {
            return if played > 0 { Ok(()) } else { Err(cause) };
        }
        let format = Format::of(rest);
        if let (None, Some(name)) = (format, foreign::format_name(rest)) {
            return Err(DecodeError::Unsupported(name.into()));
        }
        let file;
        (file, rest) = rest.split_at(file_len(format, rest).clamp(1, rest.len()));
        match read_file(format, file, &mut play) {
            Ok(()) | Err(DecodeError::UnknownFormat) => {}
            Err(fault @ (DecodeError::CutHeader | DecodeError::NoAudioTrack)) => cause = fault,
            Err(fault) => return Err(fault),
        }
    }
    Err(too_many())
}

fn file_len(format: Option<Format>, bytes: &[u8]) -> usize {
    match format {
        Some(Format::Aiff) => aiff::len(bytes),
        Some(Format::Amr(_)) => bytes::scan_to(bytes, 1, signature::begins_file_or_stream),
        Some(Format::Au) => au::len(bytes),
        Some(Format::Caf) => caf::len(bytes),
        Some(Format::Flac) => flac::len(bytes),
        Some(Format::Matroska) => matroska::len(bytes),
        Some(Format::Mp4) => mp4::len(bytes),
        Some(Format::Ogg) => ogg::len(bytes),
        Some(Format::ProgramStream) => program_stream::len(bytes),
        Some(Format::Wav) => wav::len(bytes),
        None => signature::next_file(bytes, 1),
    }
}

fn read_file(format: Option<Format>, file: &[u8], play: Play<'_>) -> Result<(), DecodeError> {
    match format {
        Some(Format::Aiff) => play(aiff::open(file)?),
        Some(Format::Amr(band)) => play(amr::open(tags::trim_end(file), band)?),
        Some(Format::Au) => play(au::open(file)?),
        Some(Format::Caf) => play(caf::open(file)?),
        Some(Format::Flac) => play(flac::open(tags::trim_end(file))?),
        Some(Format::Matroska) => play(matroska::open(file)?),
        Some(Format::Mp4) => play(mp4::open(file)?),
        Some(Format::Ogg) => play(ogg::open(file)?),
        Some(Format::ProgramStream) => program_stream::read(file, play),
        Some(Format::Wav) => wav::read(file, play),
        None => match gsm::open(tags::trim_end(file)) {
            Some(track) => play(track),
            None => frames::read(tags::trim_end(file), &[], play),
        },
    }
}
