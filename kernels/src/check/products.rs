//! Cases for linear layers and convolutions.

use super::data::Data;
use super::{Case, Outcome};
use crate::{Activation, Backend, Conv, Fusion, NormKind, Result, Segment, Segments, Storage, Write};

const ACTIVATIONS: [Activation; 5] =
    [Activation::None, Activation::Gelu, Activation::Tanh, Activation::GeluTanh, Activation::Silu];

#[derive(Clone, Copy, Debug)]
pub struct Product {
    rows: usize,
    inputs: usize,
    outputs: usize,
    margin: usize,
    biased: bool,
    activation: Activation,
    write: Write,
}

pub fn linears() -> Vec<Product> {
    let mut cases = Vec::new();
    for (rows, inputs, outputs, margin) in
        [(1, 1, 1, 0), (3, 13, 37, 3), (1, 960, 200, 0), (2, 64, 9, 3), (35, 96, 41, 8), (67, 192, 136, 8)]
    {
        for (activation, write) in
            ACTIVATIONS.into_iter().flat_map(|a| [(a, Write::Replace), (a, Write::Add)])
        {
            let case = |biased| Product { rows, inputs, outputs, margin, biased, activation, write };
            cases.extend([false, true].map(case));
        }
    }
    cases
}

/// Deep enough for cuBLAS to split.
pub fn large_linears() -> Vec<Product> {
    let (margin, biased, activation, write) = (0, false, Activation::None, Write::Add);
    [1, 8, 32, 300]
        .map(|rows| Product { rows, inputs: 4096, outputs: 2048, margin, biased, activation, write })
        .into()
}

impl Case for Product {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome> {
        let Self { rows, inputs, outputs, margin, biased, activation, write } = *self;
        let (x, mut out) =
            (data.matrix(rows, inputs, margin, 1.0)?, data.matrix(rows, outputs, margin, 1.0)?);
        let layer = data.linear(outputs, inputs, biased, Storage::Quantizable)?;
        data.backend.linear(x.input(), &layer, activation, write, out.output());
        out.read(data.backend).map(Outcome::from)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Normed {
    rows: usize,
    inputs: usize,
    outputs: usize,
    kind: NormKind,
    biased: bool,
    gated: bool,
}

/// Rows around each kernel's tile, and inputs that are less than a warp's turn and more than a block's.
pub fn normed(gated: bool) -> Vec<Normed> {
    let shapes =
        [(1, 2208, 24), (8, 32, 37), (9, 72, 5), (33, 1056, 40), (64, 96, 16), (65, 64, 24), (2, 13, 8)];
    let variants = [(NormKind::Rms, false), (NormKind::Rms, true), (NormKind::Layer, false)];
    let cases = |(rows, inputs, outputs)| {
        variants.map(|(kind, biased)| Normed { rows, inputs, outputs, kind, biased, gated })
    };
    shapes.into_iter().flat_map(cases).collect()
}

impl Case for Normed {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome> {
        let (Self { rows, inputs, outputs, kind, biased, gated }, b) = (*self, data.backend);
        // Rows of different sizes, so that one with another's norm shows.
        let mut values = data.values(rows * (inputs + 16), 1.0);
        for (row, values) in values.chunks_mut(inputs + 16).enumerate() {
            values.iter_mut().for_each(|value| *value *= (1 << (row % 5)) as f32);
        }
        let (x, mut out) = (data.holding(&values, inputs, 8)?, data.matrix(rows, outputs, 8, 1.0)?);
        let norm = data.norm(kind, inputs)?;
        let layer = data.linear(outputs << usize::from(gated), inputs, biased, Storage::Quantizable)?;
        let (mut normed, mut wide) = (b.buffer(rows * inputs)?, b.buffer(2 * rows * outputs)?);
        if gated {
            b.normed_swiglu(x.input(), &norm, &layer, [&mut normed, &mut wide], out.output());
        } else {
            let activation = if biased { Activation::Gelu } else { Activation::None };
            b.normed_linear(x.input(), &norm, &layer, activation, &mut normed, out.output());
        }
        out.read(b).map(Outcome::from)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    inputs: usize,
    outputs: usize,
    margin: usize,
    taps: usize,
    dilation: usize,
    stride: usize,
    padding: usize,
    /// With a leak, a bias, a residual and a sum into the output, and this activation.
    fused: Option<Activation>,
}

pub fn convolutions() -> Vec<Convolution> {
    let geometries = [
        [1, 1, 0, 1, 1, 1, 0],
        [5, 19, 3, 3, 2, 1, 2],
        [80, 72, 0, 3, 1, 2, 1],
        [32, 32, 8, 7, 9, 1, 27],
        [32, 1, 0, 7, 1, 1, 3],
        [22, 8, 0, 12, 1, 6, 3],
        [24, 136, 0, 2, 1, 1, 1],
    ];
    let cases =
        |([inputs, outputs, margin, taps, dilation, stride, padding], &activation): ([usize; 7], _)| {
            [None, Some(activation)].map(|fused| Convolution {
                inputs,
                outputs,
                margin,
                taps,
                dilation,
                stride,
                padding,
                fused,
            })
        };
    geometries.into_iter().zip(ACTIVATIONS.iter().cycle()).flat_map(cases).collect()
}

impl Case for Convolution {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome> {
        let (Self { inputs, outputs, margin, taps, dilation, stride, padding, fused }, b) =
            (*self, data.backend);
        // Around the sizes of tiles, then more segments than a warp looks at in one go. Gaps must stay as they are.
        let (mut segments, mut ends) = (Vec::new(), [0; 2]);
        for rows in [1, 64, 0, 129].into_iter().chain([0; 30]).chain([5]) {
            let (input, output) = (ends[0]..ends[0] + rows * stride, ends[1]..ends[1] + rows);
            ends = [input.end + rows % 3, output.end + rows % 2];
            segments.push(Segment { input, output });
        }
        let mut staged = Segments::new(b, segments.len() + 1)?;
        staged.stage(b, segments)?;
        let storage = if dilation > 1 { Storage::Winograd { taps } } else { Storage::Fine { taps } };
        let kernel = data.linear(outputs, taps * inputs, fused.is_some(), storage)?;
        let (x, residual) =
            (data.matrix(ends[0], inputs, margin, 1.0)?, data.matrix(ends[1], outputs, margin, 1.0)?);
        let fusion = fused.map_or_else(Fusion::default, |activation| Fusion {
            leak: 0.125,
            activation,
            residual: Some(residual.input()),
            write: Write::Add,
        });
        let mut out = data.matrix(ends[1], outputs, margin, 1.0)?;
        b.convolve(
            x.input(),
            &Conv { kernel, taps, dilation, stride, padding },
            &staged,
            fusion,
            out.output(),
        );
        out.read(b).map(Outcome::from)
    }
}
