//! The layers that Kokoro's networks share, over a packed batch of phrases with a style each.

use std::f64::consts::FRAC_1_SQRT_2;

use antiphon_kernels::{
    Activation, Backend, BucketRows, Conv, Fusion, In, Linear, Out, RealRows, RowIndex, Segment, Segments,
    Snake, Storage, View, Write,
};
use anyhow::Result;
use candle_core::{DType, Device, Tensor};

use super::decoder::JOINED;
use super::weights::{Module, Weights};
use super::{STYLE_WIDTH, WIDTH};
use crate::nn::conv::{ConvWeights, load, matrix};
use crate::nn::packing::packed_ranges;

pub const EPSILON: f32 = 1e-5;
pub const LEAK: f32 = 0.2;

/// Where the phrases of a step lie, and their styles.
pub struct Batch<B: Backend> {
    pub segments: Segments<B>,
    /// Each phrase's rows, at the current rate.
    lengths: Vec<usize>,
    styles: B::Buffer,
    affine: B::Buffer,
    index: RowIndex<B>,
}

impl<B: Backend> Batch<B> {
    pub fn new(b: &B, max_batch: usize, rows: usize) -> Result<Self> {
        Ok(Self {
            segments: Segments::new(b, max_batch)?,
            lengths: Vec::new(),
            styles: b.buffer(max_batch * STYLE_WIDTH)?,
            affine: b.buffer(max_batch * 2 * JOINED)?,
            index: RowIndex::new(b, BucketRows::eager(RealRows(rows)))?,
        })
    }

    pub fn set_styles<'a>(&mut self, b: &B, styles: impl Iterator<Item = &'a [f32; STYLE_WIDTH]>) {
        b.write(&mut self.styles, &styles.flatten().copied().collect::<Vec<_>>());
    }

    pub fn styles(&self) -> In<'_, B> {
        View::new(&self.styles, self.lengths.len(), STYLE_WIDTH)
    }

    pub fn rows(&self) -> usize {
        self.lengths.iter().sum()
    }

    pub fn stage(&mut self, b: &B, lengths: impl Iterator<Item = usize>) -> Result<()> {
        self.lengths = lengths.collect();
        Ok(self.segments.stage(b, packed_ranges(self.lengths.iter().copied()).map(Segment::in_place))?)
    }

    /// For a convolution that changes the rate. The batch is then at the output's, but its segments are not in place.
    pub fn stage_resampling(&mut self, b: &B, lengths: impl Iterator<Item = [usize; 2]>) -> Result<()> {
        let (inputs, outputs): (Vec<_>, Vec<_>) = lengths.map(Into::into).unzip();
        let pairs = packed_ranges(inputs.into_iter()).zip(packed_ranges(outputs.iter().copied()));
        self.segments.stage(b, pairs.map(|(input, output)| Segment { input, output }))?;
        self.lengths = outputs;
        Ok(())
    }

    /// Stages a source for each of the batch's rows.
    pub fn stage_index(&mut self, b: &B, sources: impl Iterator<Item = usize>) -> Result<()> {
        let rows = BucketRows::eager(RealRows(self.rows()));
        Ok(self.index.stage(b, sources.map(|row| row as u32), rows)?)
    }

    pub fn index(&self) -> &RowIndex<B> {
        &self.index
    }

    pub fn convolve(&self, b: &B, x: In<B>, conv: &Conv<B>, leak: f32, out: Out<B>) {
        b.convolve(x, conv, &self.segments, Fusion { leak, ..Fusion::default() }, out);
    }
}

/// A gain and a bias for each channel, which are linear in the style.
pub struct Modulation<B: Backend> {
    style: Linear<B>,
    channels: usize,
    snake: Option<Snake<B>>,
}

impl<B: Backend> Modulation<B> {
    pub fn load(b: &B, weights: &Weights, module: &Module, channels: usize) -> Result<Self> {
        let weight = weights.parameter(module, "fc.weight", &[2 * channels, STYLE_WIDTH])?;
        let halves = weights.parameter(module, "fc.bias", &[2 * channels])?.chunk(2, 0)?;
        // The gain is one plus its projection.
        let bias = Tensor::cat(&[&(&halves[0] + 1.0)?, &halves[1]], 0)?;
        Ok(Self { style: matrix(b, &weight, Some(&bias))?, channels, snake: None })
    }

    pub fn with_snake(self, b: &B, alpha: &Tensor) -> Result<Self> {
        let vector = |values: &Tensor| anyhow::Ok(b.vector(&values.flatten_all()?.to_vec1()?)?);
        Ok(Self { snake: Some(Snake { frequency: vector(alpha)?, gain: vector(&alpha.recip()?)? }), ..self })
    }

    /// Modulates rows that a layer norm has normalised.
    pub fn forward(&self, b: &B, batch: &mut Batch<B>, x: In<B>, out: Out<B>) {
        self.project(b, batch);
        self.apply(b, batch, x, out);
    }

    /// AdaIN: an instance norm, and then the modulation.
    pub fn adain(&self, b: &B, batch: &mut Batch<B>, x: &B::Buffer, out: &mut B::Buffer) {
        let (rows, phrases) = (batch.rows(), batch.lengths.len());
        self.project(b, batch);
        let affine = View::new(&mut batch.affine, phrases, 2 * self.channels);
        b.fold_instance_norm(View::new(x, rows, self.channels), &batch.segments, EPSILON, affine);
        self.apply(b, batch, View::new(x, rows, self.channels), View::new(out, rows, self.channels));
    }

    fn project(&self, b: &B, Batch { styles, affine, lengths, .. }: &mut Batch<B>) {
        let x = View::new(&*styles, lengths.len(), STYLE_WIDTH);
        let out = View::new(affine, lengths.len(), 2 * self.channels);
        b.linear(x, &self.style, Activation::None, Write::Replace, out);
    }

    fn apply(&self, b: &B, batch: &Batch<B>, x: In<B>, out: Out<B>) {
        let affine = View::new(&batch.affine, batch.lengths.len(), 2 * self.channels);
        b.modulate(x, &batch.segments, affine, self.snake.as_ref(), out);
    }
}

/// StyleTTS's residual block: `(shortcut(x) + conv(adain(conv(adain(x))))) / sqrt 2`, which may double the rate.
pub struct AdainBlock<B: Backend> {
    norms: [Modulation<B>; 2],
    /// Its output row holds two time steps, as the shortcut's then does.
    upsample: Option<Conv<B>>,
    convs: [Conv<B>; 2],
    shortcut: Conv<B>,
}

impl<B: Backend> AdainBlock<B> {
    pub fn load(
        b: &B,
        weights: &Weights,
        module: &Module,
        [inputs, outputs]: [usize; 2],
        doubles: bool,
    ) -> Result<Self> {
        let conv = |name, inputs, taps| weights.conv(&module.child(name), [outputs, inputs, taps]);
        let shortcut = match inputs == outputs {
            true => Tensor::eye(inputs, DType::F32, &Device::Cpu)?.unsqueeze(2)?,
            false => conv("conv1x1", inputs, 1)?.weight,
        };
        let shortcut = ConvWeights {
            weight: shortcut.repeat((1 + usize::from(doubles), 1, 1))?,
            bias: None,
            dilation: 1,
        };
        let scaled = |ConvWeights { weight, bias, dilation }| {
            let bias = bias.map(|bias| bias * FRAC_1_SQRT_2).transpose()?;
            ConvWeights { weight: (weight * FRAC_1_SQRT_2)?, bias, dilation }.centred(b, 1)
        };
        let norm = |name, channels| Modulation::load(b, weights, &module.child(name), channels);
        Ok(Self {
            norms: [norm("norm1", inputs)?, norm("norm2", outputs)?],
            upsample: doubles
                .then(|| Self::upsampler(b, weights, &module.child("pool"), inputs))
                .transpose()?,
            convs: [conv("conv1", inputs, 3)?.centred(b, 1)?, scaled(conv("conv2", outputs, 3)?)?],
            shortcut: scaled(shortcut)?,
        })
    }

    /// A depthwise transposed convolution, as a dense one: at this rate the zeros cost too little to earn a kernel.
    fn upsampler(b: &B, weights: &Weights, module: &Module, channels: usize) -> Result<Conv<B>> {
        let ConvWeights { weight, bias, .. } = weights.transposed_conv(module, [channels, 1, 3], channels)?;
        let mut dense = vec![0.0_f32; 4 * channels * channels];
        for (channel, taps) in weight.squeeze(1)?.to_vec2::<f32>()?.iter().enumerate() {
            // An even step reads its own row, and an odd one that row and the next.
            for (step, row, tap) in [(0, 0, 1), (1, 0, 2), (1, 1, 0)] {
                dense[((step * channels + channel) * channels + channel) * 2 + row] = taps[tap];
            }
        }
        let weight = Tensor::from_vec(dense, (2 * channels, channels, 2), &Device::Cpu)?;
        let bias = bias.map(|bias| bias.repeat(2)).transpose()?;
        Ok(Conv { padding: 0, ..ConvWeights { weight, bias, dilation: 1 }.centred(b, 1)? })
    }

    /// Writes the first columns of `out`, whose rows are `stride` long. One that doubles the rate fills its rows, and
    /// leaves the batch at the new rate.
    pub fn forward(
        &self,
        b: &B,
        batch: &mut Batch<B>,
        x: &B::Buffer,
        [normed, inner]: &mut [B::Buffer; 2],
        out: &mut B::Buffer,
        stride: usize,
    ) -> Result<()> {
        let ([inputs, outputs], rows) = (self.norms.each_ref().map(|norm| norm.channels), batch.rows());
        let steps = 1 + usize::from(self.upsample.is_some());
        let shortcut = View::new(&mut *out, rows, steps * stride).columns(0..steps * outputs);
        batch.convolve(b, View::new(x, rows, inputs), &self.shortcut, 1.0, shortcut);
        let leak = match &self.upsample {
            None => {
                self.norms[0].adain(b, batch, x, normed);
                LEAK
            }
            Some(upsample) => {
                self.norms[0].adain(b, batch, x, inner);
                let (x, out) = (View::new(&*inner, rows, inputs), View::new(&mut *normed, rows, 2 * inputs));
                batch.convolve(b, x, upsample, LEAK, out);
                batch.stage(b, batch.lengths.clone().into_iter().map(|rows| 2 * rows))?;
                1.0
            }
        };
        let rows = batch.rows();
        batch.convolve(
            b,
            View::new(normed, rows, inputs),
            &self.convs[0],
            leak,
            View::new(inner, rows, outputs),
        );
        self.norms[1].adain(b, batch, inner, normed);
        let fusion = Fusion { leak: LEAK, write: Write::Add, ..Fusion::default() };
        let out = View::new(out, rows, stride).columns(0..outputs);
        b.convolve(View::new(normed, rows, outputs), &self.convs[1], &batch.segments, fusion, out);
        Ok(())
    }
}

/// A bidirectional LSTM whose two directions together are [`WIDTH`] wide.
pub struct Lstm<B: Backend> {
    input: Conv<B>,
    recurrent: [B::Weight; 2],
}

impl<B: Backend> Lstm<B> {
    pub const GATES: usize = 4 * WIDTH;

    pub fn load(b: &B, weights: &Weights, nodes: &str, inputs: usize) -> Result<Self> {
        let (module, hidden) = (Module::new(nodes, ""), WIDTH / 2);
        let stored = |index, shape: &[usize]| weights.input(&module, "LSTM", index, shape);
        let weight = stored(1, &[2, 4 * hidden, inputs])?.reshape((Self::GATES, inputs, 1))?;
        // Each direction has a bias for the input and one for the state.
        let bias = stored(3, &[2, 8 * hidden])?.reshape((2, 2, 4 * hidden))?.sum(1)?.flatten_all()?;
        let directions = stored(2, &[2, 4 * hidden, hidden])?;
        let recurrent =
            |direction| anyhow::Ok(load(b, &directions.get(direction)?, None, Storage::Exact)?.weight);
        let input = ConvWeights { weight, bias: Some(bias), dilation: 1 }.centred(b, 1)?;
        Ok(Self { input, recurrent: [recurrent(0)?, recurrent(1)?] })
    }

    /// Reads `leaky_relu(x)`, for a `leak` other than 1.
    pub fn forward(
        &self,
        b: &B,
        batch: &Batch<B>,
        x: In<B>,
        leak: f32,
        gates: &mut B::Buffer,
        out: &mut B::Buffer,
    ) {
        let rows = batch.rows();
        batch.convolve(b, x, &self.input, leak, View::new(gates, rows, Self::GATES));
        b.lstm(
            View::new(gates, rows, Self::GATES),
            &self.recurrent,
            &batch.segments,
            View::new(out, rows, WIDTH),
        );
    }
}
