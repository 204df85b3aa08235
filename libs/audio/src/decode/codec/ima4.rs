//! Decoding Apple's IMA ADPCM.
//!
//! Each block opens with only the top 9 bits of its first sample. symphonia starts afresh from those, which lays a
//! buzz over quiet speech. This decoder carries on from the block before.

use audio_codec_algorithms::{AdpcmImaState, decode_adpcm_ima_ima4};

use crate::DecodeError;

pub struct Ima4 {
    states: Vec<AdpcmImaState>,
    pub rate_hz: u32,
}

impl Ima4 {
    /// The channels take turns, with a block each.
    const BLOCK_BYTES: usize = 34;
    const BLOCK_LEN: usize = 64;

    pub fn new(rate_hz: u32, channels: u32) -> Result<Self, DecodeError> {
        if !(1..=2).contains(&channels) {
            return Err(DecodeError::Unsupported(format!("IMA4 with {channels} channels")));
        }
        Ok(Self { states: (0..channels).map(|_| AdpcmImaState::new()).collect(), rate_hz })
    }

    pub fn decode(&mut self, blocks: &[u8]) -> Vec<Vec<i16>> {
        let mut channels = vec![Vec::new(); self.states.len()];
        for turn in blocks.as_chunks::<{ Self::BLOCK_BYTES }>().0.chunks_exact(self.states.len()) {
            for ((block, state), channel) in turn.iter().zip(&mut self.states).zip(&mut channels) {
                let mut samples = [0; Self::BLOCK_LEN];
                decode_adpcm_ima_ima4(block, state, &mut samples);
                channel.extend(samples);
            }
        }
        channels
    }
}
