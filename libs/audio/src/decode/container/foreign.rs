//! The names of the formats and codecs that are not read, so that a refusal tells the sender what they sent.

use super::bytes::{is_name, matches, tail};
use crate::DecodeError;

/// `?` stands for any byte.
const FORMATS: &[(&[u8], &str)] = &[
    (b"\x30\x26\xb2\x75\x8e\x66\xcf\x11", "Windows Media (WMA, WMV or ASF)"),
    (b"MAC ", "Monkey's Audio (APE)"),
    (b"wvpk", "WavPack"),
    (b"tBaK", "TAK"),
    (b"MPCK", "Musepack"),
    (b"MP+", "Musepack"),
    (b"TTA1", "True Audio (TTA)"),
    (b"OFR ", "OptimFROG"),
    (b"ajkg", "Shorten"),
    (b"DSD ", "DSD audio (DSF)"),
    (b"FRM8", "DSD audio (DSDIFF)"),
    (b"\x0b\x77", "Dolby Digital audio (AC-3)"),
    (b"????\xf8\x72\x6f", "Dolby TrueHD audio"),
    (b"\x7f\xfe\x80\x01", "DTS audio"),
    (b"ADIF", "AAC in an ADIF file"),
    (b"MThd", "MIDI"),
    (b"RIFF????RMID", "MIDI"),
    (b"RIFF????AVI ", "AVI"),
    (b"RIFF????QLCM", "QCELP (QCP)"),
    (b"RIFX", "big-endian WAV (RIFX)"),
    (b"riff\x2e\x91\xcf\x11", "Wave64"),
    (b"FLV\x01", "Flash Video (FLV)"),
    (b".RMF", "RealMedia"),
    (b".ra\xfd", "RealAudio"),
    (b"\x06\x0e\x2b\x34", "MXF"),
    (b"nut/multimedia", "NUT"),
    (b"#!AMR_MC", "multichannel AMR"),
    (b"#!AMR-WB_MC", "multichannel AMR"),
    (b"#!SILK", "SILK"),
    (b"\x02#!SILK", "SILK"),
    (b"#!iLBC", "iLBC"),
    (b"#!EVRC", "EVRC"),
    (b"#!EVS_MC", "EVS"),
    (b"\xc0\xde\xc2", "Codec 2"),
    (b"\x02dss", "Digital Speech Standard (DSS)"),
    (b"\x03dss", "Digital Speech Standard (DSS)"),
    (b"\x03ds2", "Digital Speech Standard (DS2)"),
    (b"MS_VOICE", "Sony voice (DVF or MSV)"),
    (b"NIST_1A", "NIST SPHERE"),
    (b"Creative Voice", "Creative Voice (VOC)"),
    (b"FORM????8SVX", "Amiga 8SVX"),
    (b"EA3", "Sony OpenMG (OMA)"),
    (b"ea3\x03", "Sony OpenMG (OMA)"),
    (b"????\x57\x90\x75\x36", "Audible (AA)"),
    (b"#EXTM3U", "a playlist (M3U)"),
];

/// Pieces of a format that is read. After a whole file they are only what is left of its end.
const PIECES: &[(&[u8], &str)] = &[
    (b"\0???moov", "QuickTime without a file type box"),
    (b"\0\0\0\x08wide", "QuickTime without a file type box"),
    (b"\0\0??moof", "a fragment of MP4 without its header"),
    (b"\0\0\0?styp", "a fragment of MP4 without its header"),
    (b"\x1f\x43\xb6\x75", "a fragment of WebM without its header"),
];

/// By their tags in MP4, CAF and AIFF, the starts of their names in Matroska, and their first bytes in Ogg.
const CODECS: &[(&[u8], &str)] = &[
    (b"ac-3", "Dolby Digital audio"),
    (b"ec-3", "Dolby Digital audio"),
    (b"A_AC3", "Dolby Digital audio"),
    (b"A_EAC3", "Dolby Digital audio"),
    (b"mlpa", "Dolby TrueHD audio"),
    (b"A_TRUEHD", "Dolby TrueHD audio"),
    (b"dts", "DTS audio"),
    (b"A_DTS", "DTS audio"),
    (b"A_WAVPACK", "WavPack"),
    (b"A_TTA", "True Audio (TTA)"),
    (b"A_REAL", "RealAudio"),
    (b"A_MS/ACM", "a Windows codec (A_MS/ACM) in Matroska"),
    (b"Speex", "Speex"),
    (b"spex", "Speex"),
    (b"CELT", "CELT"),
    (b"ilbc", "iLBC"),
    (b"sqcp", "QCELP"),
    (b"Qclp", "QCELP"),
    (b"sevc", "EVRC"),
    (b"MAC", "MACE"),
    (b"aace", "AAC-ELD"),
    (b"aacl", "AAC-LD"),
    (b"enca", "encrypted audio"),
    (b"drms", "encrypted audio"),
    (b"aavd", "encrypted audio"),
];

/// ZIP, gzip, 7-Zip, RAR, PDF, JPEG and PNG. Pieces of an audio file may lie in them, but seldom the whole.
const DOCUMENTS: [&[u8]; 7] =
    [b"PK\x03\x04", b"\x1f\x8b\x08", b"7z\xbc\xaf", b"Rar!", b"%PDF", b"\xff\xd8\xff", b"\x89PNG"];

/// Refuses an upload that is not worth searching for audio.
pub fn check_start(upload: &[u8]) -> Result<(), DecodeError> {
    if DOCUMENTS.iter().any(|magic| upload.starts_with(magic)) {
        return Err(DecodeError::UnknownFormat);
    }
    look_up(PIECES, upload).map_or(Ok(()), |name| Err(DecodeError::Unsupported(name.into())))
}

pub fn format_name(file: &[u8]) -> Option<&'static str> {
    // Every packet has a sync byte, which on a Blu-ray disc follows four bytes of time.
    let is_transport_stream = [(0, 188), (4, 192)]
        .into_iter()
        .any(|(first, step)| (0..4).all(|packet| tail(file, first + packet * step).starts_with(b"\x47")));
    look_up(FORMATS, file).or(is_transport_stream.then_some("an MPEG transport stream (MPEG-TS)"))
}

pub fn codec_name(tag: &[u8]) -> Option<&'static str> {
    look_up(CODECS, tag)
}

/// Refuses a codec by its name, or else by its tag.
pub fn refuse_codec(tag: &[u8], container: &str) -> DecodeError {
    let tag = &tag[..tag.len().min(32)];
    DecodeError::Unsupported(match codec_name(tag) {
        Some(name) => name.into(),
        None if is_name(tag) => format!("the codec \"{}\" in {container}", tag.escape_ascii()),
        None => format!("the codec {tag:02x?} in {container}"),
    })
}

fn look_up(table: &[(&[u8], &'static str)], bytes: &[u8]) -> Option<&'static str> {
    table.iter().find(|(pattern, _)| matches(bytes, pattern)).map(|&(_, name)| name)
}
