//! Kokoro's decoder, which joins the text's features with the pitch and the energy, at the rate of frames.

use antiphon_kernels::{Backend, Conv, View, Write};
use anyhow::Result;

use super::WIDTH;
use super::layers::{AdainBlock, Batch};
use super::prosody::Prosody;
use super::weights::{Module, Weights};

/// The text's features, the pitch and the energy.
const INPUTS: usize = WIDTH + 2;
const DECODER_WIDTH: usize = 1024;
const NARROW_TEXT: usize = 64;
/// Each later block of the decoder sees the narrowed text, the pitch and the energy again. No style modulates more.
pub const JOINED: usize = DECODER_WIDTH + NARROW_TEXT + 2;
/// For a frame, roughly.
pub const DECODER_MULTIPLY_ADDS: usize = 40_000_000;

pub struct Decoder<B: Backend> {
    /// The three taps and the bias that bring the pitch down to the rate of frames, and those for the energy.
    halvers: [[f32; 4]; 2],
    narrow_text: Conv<B>,
    first: AdainBlock<B>,
    middle: Vec<AdainBlock<B>>,
    last: AdainBlock<B>,
}

impl<B: Backend> Decoder<B> {
    pub fn load(b: &B, weights: &Weights, module: &Module) -> Result<Self> {
        let halver = |name| {
            let stored = |index, shape: &[usize]| weights.input(&module.child(name), "Conv", index, shape);
            let taps: Vec<f32> = stored(1, &[1, 1, 3])?.flatten_all()?.to_vec1()?;
            anyhow::Ok([taps[0], taps[1], taps[2], stored(2, &[1])?.get(0)?.to_scalar()?])
        };
        let block =
            |name: &str, widths, doubles| AdainBlock::load(b, weights, &module.child(name), widths, doubles);
        let middle = |index| block(&format!("decode.{index}"), [JOINED, DECODER_WIDTH], false);
        let narrow_text =
            weights.conv(&module.child("asr_res").child("asr_res.0"), [NARROW_TEXT, WIDTH, 1])?;
        Ok(Self {
            halvers: [halver("F0_conv")?, halver("N_conv")?],
            narrow_text: narrow_text.centred(b, 1)?,
            first: block("encode", [INPUTS, DECODER_WIDTH], false)?,
            middle: (0..3).map(middle).collect::<Result<_>>()?,
            last: block("decode.3", [JOINED, WIDTH], true)?,
        })
    }

    /// `[frames, INPUTS]`
    fn inputs(&self, prosodies: &[Prosody]) -> Vec<f32> {
        let mut inputs = Vec::new();
        for prosody in prosodies {
            for (text, step) in prosody.by_frame(&prosody.text).zip((0_usize..).step_by(2)) {
                inputs.extend(text);
                for (contour, [before, own, after, bias]) in
                    [&prosody.pitch, &prosody.energy].iter().zip(self.halvers)
                {
                    let earlier = step.checked_sub(1).map_or(0.0, |step| contour[step]);
                    inputs.push(before * earlier + own * contour[step] + after * contour[step + 1] + bias);
                }
            }
        }
        inputs
    }

    /// Leaves two rows a frame in the last of the three signals.
    pub fn forward(
        &self,
        b: &B,
        batch: &mut Batch<B>,
        prosodies: &[Prosody],
        [input, block, sum]: [&mut B::Buffer; 3],
        spares: &mut [B::Buffer; 2],
    ) -> Result<()> {
        b.write(sum, &self.inputs(prosodies));
        batch.stage(b, prosodies.iter().map(Prosody::frames))?;
        let rows = batch.rows();
        batch.stage_index(b, 0..rows)?;
        // The blocks write these two in turn, and leave the last columns alone.
        for joined in [&mut *input, &mut *block] {
            let (text, contours) = (0..WIDTH, WIDTH..INPUTS);
            let out = View::new(&mut *joined, rows, JOINED).columns(DECODER_WIDTH..JOINED - 2);
            batch.convolve(b, View::new(&*sum, rows, INPUTS).columns(text), &self.narrow_text, 1.0, out);
            let out = View::new(joined, rows, JOINED).columns(JOINED - 2..JOINED);
            b.gather(View::new(&*sum, rows, INPUTS).columns(contours), batch.index(), Write::Replace, out);
        }
        self.first.forward(b, batch, sum, spares, input, JOINED)?;
        for middle in &self.middle {
            middle.forward(b, batch, input, spares, block, JOINED)?;
            std::mem::swap(input, block);
        }
        self.last.forward(b, batch, input, spares, sum, WIDTH)
    }
}
