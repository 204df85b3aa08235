//! The audio encoder's three convolutions, as products over gathered taps. A row is one pixel, in the order chunk, time,
//! band.

use antiphon_kernels::{
    Activation, BLANK, Backend, BucketRows, Graphs, Ladder, Linear, Out, RealRows, RowIndex, View, Write,
};
use anyhow::Result;

use super::audio::{AudioConfig, AudioWindow, SHRINKAGE};
use crate::loading::checkpoint::Checkpoint;
use crate::nn::conv::matrix;

/// Each convolution is 3 x 3.
const TAPS: usize = 9;
/// The first one's taps, filled to rows that a GPU can read in vectors.
const FIRST_INPUTS: usize = 16;

pub struct Stem<B: Backend> {
    pass: Pass<B>,
    /// By the rows that a window gives.
    graphs: Graphs<B>,
    /// Each row's own number.
    in_order: RowIndex<B>,
}

struct Pass<B: Backend> {
    /// Those of a whole chunk.
    chunk: Planes,
    channels: usize,
    width: usize,
    /// Their inputs are ordered by band, then time, then channel.
    convs: [Linear<B>; 3],
    flatten: Linear<B>,
    /// Those of the second and third convolutions. The host gathers the first one's.
    taps: [RowIndex<B>; 2],
    gathered: B::Buffer,
    pixels: B::Buffer,
    out: B::Buffer,
}

/// Some chunks of `steps` x `bands` pixels.
#[derive(Clone, Copy)]
struct Planes {
    steps: usize,
    bands: usize,
}

impl Planes {
    fn halved(self) -> Self {
        Self { steps: self.steps.div_ceil(2), bands: self.bands.div_ceil(2) }
    }

    /// The pixels that each convolution makes for a window of this many rows. Only the last chunk can have steps that
    /// came from filling, and those are left out at the end.
    fn pixels(self, rows: usize) -> [usize; 3] {
        let (first, second, third) = (self.halved(), self.halved().halved(), self.halved().halved().halved());
        let chunks = rows.div_ceil(third.steps);
        [chunks * first.steps * first.bands, chunks * second.steps * second.bands, rows * third.bands]
    }

    /// For the first `wanted` pixels of the halved planes, the pixel that each tap reads, if any.
    fn taps(self, wanted: usize) -> impl Iterator<Item = Option<usize>> {
        let Self { steps, bands } = self.halved();
        (0..wanted * TAPS).map(move |index| {
            let (pixel, tap) = (index / TAPS, index % TAPS);
            let (chunk, step, band) = (pixel / bands / steps, pixel / bands % steps, pixel % bands);
            let step = (2 * step + tap % 3).checked_sub(1).filter(|&step| step < self.steps)?;
            let band = (2 * band + tap / 3).checked_sub(1).filter(|&band| band < self.bands)?;
            Some((chunk * self.steps + step) * self.bands + band)
        })
    }
}

fn eager(rows: usize) -> BucketRows {
    BucketRows::eager(RealRows(rows))
}

impl<B: Backend> Stem<B> {
    pub fn load(checkpoint: &Checkpoint<B>, name: &str, config: &AudioConfig) -> Result<Self> {
        let (b, bands, channels) = (checkpoint.backend, config.num_mel_bins, config.downsample_hidden_size);
        let conv = |number: usize, inputs: usize| {
            let weight =
                checkpoint.tensor(&format!("{name}.conv2d{number}.weight"), &[channels, inputs, 3, 3])?;
            let weight = weight.permute((0, 2, 3, 1))?.flatten_from(1)?;
            let weight = if number == 1 { weight.pad_with_zeros(1, 0, FIRST_INPUTS - TAPS)? } else { weight };
            matrix(b, &weight, Some(&checkpoint.tensor(&format!("{name}.conv2d{number}.bias"), &[channels])?))
        };
        let (width, last_bands) = (config.d_model, bands.div_ceil(SHRINKAGE));
        let flatten =
            checkpoint.tensor(&format!("{name}.conv_out.weight"), &[width, channels * last_bands])?;
        let flatten = flatten.reshape((width, channels, last_bands))?.transpose(1, 2)?.flatten_from(1)?;
        let (chunk, chunk_rows) =
            (Planes { steps: config.chunk_frames(), bands }, config.chunk_frames().div_ceil(SHRINKAGE));
        let ladder = Ladder::doubling(chunk_rows, config.window_chunks() * chunk_rows);
        let (rows, [first, second, third]) = (ladder.largest(), chunk.pixels(ladder.largest().get()));
        let mut pass = Pass {
            convs: [conv(1, 1)?, conv(2, channels)?, conv(3, channels)?],
            flatten: matrix(b, &flatten, None)?,
            taps: [RowIndex::new(b, eager(second * TAPS))?, RowIndex::new(b, eager(third * TAPS))?],
            gathered: b.buffer((second * TAPS * channels).max(first * FIRST_INPUTS))?,
            pixels: b.buffer(first * channels)?,
            out: b.buffer(rows.get() * width)?,
            chunk,
            channels,
            width,
        };
        let mut in_order = RowIndex::new(b, rows)?;
        in_order.stage(b, 0..rows.get() as u32, rows)?;
        let graphs = Graphs::capture(b, ladder, |rows| pass.run(b, rows.get()))?;
        Ok(Self { pass, graphs, in_order })
    }

    /// `out` has the window's `rows`.
    pub fn convolve(&mut self, b: &B, window: &AudioWindow, rows: usize, out: Out<B>) -> Result<()> {
        let (pass, bucket) = (&mut self.pass, self.graphs.ladder().fit(b, RealRows(rows))?);
        pass.stage(b, window, rows, bucket)?;
        self.graphs.run(b, bucket, |rows| pass.run(b, rows.get()))?;
        b.gather(View::new(&pass.out, rows, pass.width), &self.in_order, Write::Replace, out);
        Ok(())
    }
}

impl<B: Backend> Pass<B> {
    /// A clip of less than a chunk may have smaller planes than the bucket has room for.
    fn stage(&mut self, b: &B, window: &AudioWindow, rows: usize, bucket: BucketRows) -> Result<()> {
        let mut planes = Planes { steps: window.chunk_frames, ..self.chunk };
        let ([first, later @ ..], [_, room @ ..]) = (planes.pixels(rows), self.chunk.pixels(bucket.get()));
        let mut values = vec![0.0; first * FIRST_INPUTS];
        for (index, tap) in planes.taps(first).enumerate() {
            values[index / TAPS * FIRST_INPUTS + index % TAPS] =
                tap.and_then(|pixel| window.mel.get(pixel)).map_or(0.0, |&value| value);
        }
        b.write(&mut self.gathered, &values);
        for ((index, pixels), room) in self.taps.iter_mut().zip(later).zip(room) {
            planes = planes.halved();
            let taps = planes.taps(pixels).map(|tap| tap.map_or(BLANK, |pixel| pixel as u32));
            index.stage(b, taps, eager(room * TAPS))?;
        }
        Ok(())
    }

    fn run(&mut self, b: &B, rows: usize) {
        let (channels, counts) = (self.channels, self.chunk.pixels(rows));
        for (layer, (conv, pixels)) in self.convs.iter().zip(counts).enumerate() {
            let inputs = layer.checked_sub(1).map_or(FIRST_INPUTS, |before| {
                let out = View::new(&mut self.gathered, pixels * TAPS, channels);
                b.gather(
                    View::new(&self.pixels, counts[before], channels),
                    &self.taps[before],
                    Write::Replace,
                    out,
                );
                TAPS * channels
            });
            let out = View::new(&mut self.pixels, pixels, channels);
            b.linear(View::new(&self.gathered, pixels, inputs), conv, Activation::Gelu, Write::Replace, out);
        }
        let x = View::new(&self.pixels, rows, counts[2] / rows * channels);
        b.linear(
            x,
            &self.flatten,
            Activation::None,
            Write::Replace,
            View::new(&mut self.out, rows, self.width),
        );
    }
}
