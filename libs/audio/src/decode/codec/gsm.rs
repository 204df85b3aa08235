//! Decoding GSM 06.10 at full rate, in either of the ways in which its frames of 260 bits are packed.

use oxideav_gsm::{DecoderState, FRAME_SAMPLES, UnpackedFrame};

#[derive(Clone, Copy)]
pub enum Packing {
    /// Each frame is led by a mark of four bits, as in a `.gsm` file.
    Marked,
    /// Two frames share 65 bytes, as in a WAV file ("WAV49").
    Paired,
}

impl Packing {
    pub fn block_bytes(self) -> usize {
        match self {
            Self::Marked => oxideav_gsm::GSM_BYTE_FRAME_LEN,
            Self::Paired => oxideav_gsm::MSGSM_BLOCK_LEN,
        }
    }
}

pub struct Gsm {
    state: DecoderState,
    packing: Packing,
    /// 8 kHz on a telephone, but a WAV file may use the codec at any rate.
    pub rate_hz: u32,
}

impl Gsm {
    pub fn new(packing: Packing, rate_hz: u32) -> Self {
        Self { state: DecoderState::new(), packing, rate_hz }
    }

    /// A block that has lost its mark gives silence.
    pub fn decode(&mut self, blocks: &[u8]) -> Vec<i16> {
        let mut samples = Vec::new();
        for block in blocks.chunks_exact(self.packing.block_bytes()) {
            let frames = match self.packing {
                Packing::Marked => UnpackedFrame::from_gsm_byte_frame(block).map(|frame| vec![frame]),
                Packing::Paired => UnpackedFrame::pair_from_msgsm_block(block).map(|(a, b)| vec![a, b]),
            };
            match frames {
                Ok(frames) => samples.extend(frames.iter().flat_map(|frame| self.state.decode_frame(frame))),
                Err(_) => samples.extend([0; FRAME_SAMPLES]),
            }
        }
        samples
    }
}
