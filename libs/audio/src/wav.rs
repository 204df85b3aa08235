//! Writing WAV headers.

/// What a writer that cannot seek back puts in place of a size.
const UNKNOWN_SIZE: u32 = u32::MAX;
const INTEGER: u16 = 0x01;

/// The start of a 16-bit mono WAV file, whose length may not be known yet.
pub(super) fn mono_header(rate_hz: u32, samples: Option<usize>) -> Vec<u8> {
    header(&mono_format(rate_hz), samples.map(|samples| 2 * samples))
}

fn mono_format(rate_hz: u32) -> Vec<u8> {
    let (channels, block_bytes, bits) = (1u16, 2u16, 16u16);
    [
        &INTEGER.to_le_bytes()[..],
        &channels.to_le_bytes(),
        &rate_hz.to_le_bytes(),
        &rate_hz.saturating_mul(block_bytes.into()).to_le_bytes(),
        &block_bytes.to_le_bytes(),
        &bits.to_le_bytes(),
    ]
    .concat()
}

/// Everything before the samples. `format` is the body of the `fmt ` chunk, of even length.
pub(super) fn header(format: &[u8], data_len: Option<usize>) -> Vec<u8> {
    let size = |len: Option<usize>| len.and_then(|len| len.try_into().ok()).unwrap_or(UNKNOWN_SIZE);
    [
        &b"RIFF"[..],
        &size(data_len.map(|len| 20 + format.len() + len)).to_le_bytes(),
        b"WAVEfmt ",
        &size(Some(format.len())).to_le_bytes(),
        format,
        b"data",
        &size(data_len).to_le_bytes(),
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use crate::signals::wav_file;

    #[test]
    fn a_whole_file_has_true_sizes() {
        let expected = b"RIFF\x26\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\xc0\x5d\0\0\x80\xbb\0\0\x02\0\x10\0\
                         data\x02\0\0\0\0\x40";
        assert_eq!(wav_file(&[0.5], 24_000), expected);
    }
}
