//! Qwen3's audio encoder: a graph for each window's convolutions, then one for the transformer over all the windows.

use antiphon_actors::encoder::Embedding;
use antiphon_kernels::{
    Activation, Backend, Graphs, Ladder, Norm, NormKind, RealRows, RowIndex, View, Write,
};
use anyhow::{Result, ensure};

use super::STEP_ROWS;
use super::audio::{AudioConfig, AudioWindow, SHRINKAGE, rows_of};
use super::audio_stem::Stem;
use super::tower::Tower;
use crate::loading::checkpoint::{Bias, Checkpoint};
use crate::nn::block::{Dimensions, Mlp};
use crate::nn::conv::matrix;
use crate::nn::packing::packed_ranges;
use crate::nn::whisper_layers;

pub struct AudioEncoder<B: Backend> {
    bands: usize,
    stem: Stem<B>,
    transformer: Transformer<B>,
    graphs: Graphs<B>,
}

struct Transformer<B: Backend> {
    positions: B::Weight,
    position_rows: RowIndex<B>,
    tower: Tower<B>,
    norm: Norm<B>,
    projection: Mlp<B>,
    out: B::Buffer,
}

impl<B: Backend> AudioEncoder<B> {
    pub fn load(
        checkpoint: &Checkpoint<B>,
        name: &str,
        config: &AudioConfig,
        max_batch: usize,
    ) -> Result<Self> {
        let (b, width) = (checkpoint.backend, config.d_model);
        ensure!(width > 2 && width.is_multiple_of(2), "d_model must be even");
        let dimensions = Dimensions::even(width, config.encoder_attention_heads, config.encoder_ffn_dim)?;
        let block = |layer| {
            whisper_layers::block(checkpoint, &format!("{name}.layers.{layer}"), dimensions, Bias::Required)
        };
        let blocks = (0..config.encoder_layers).map(block).collect::<Result<_>>()?;
        let steps = config.chunk_frames().div_ceil(SHRINKAGE);
        let ladder = Ladder::tokens(STEP_ROWS.max(config.window_chunks() * steps));
        let (rows, layers) = (ladder.largest(), ["proj1", "proj2"].map(|layer| format!("{name}.{layer}")));
        let mut transformer = Transformer {
            positions: matrix(b, &sinusoids(steps, width)?, None)?.weight,
            position_rows: RowIndex::new(b, rows)?,
            tower: Tower::new(b, dimensions, blocks, rows.get(), max_batch)?,
            norm: checkpoint.norm(&format!("{name}.ln_post"), width, NormKind::Layer, 1e-5)?,
            projection: Mlp::load(checkpoint, layers, [width, width, config.output_dim], Activation::Gelu)?,
            out: b.buffer(rows.get() * config.output_dim)?,
        };
        let graphs = Graphs::capture(b, ladder, |rows| transformer.run(b, rows.get()))?;
        Ok(Self {
            bands: config.num_mel_bins,
            stem: Stem::load(checkpoint, name, config)?,
            transformer,
            graphs,
        })
    }

    pub fn encode(&mut self, b: &B, windows: &[&AudioWindow]) -> Result<Vec<Embedding>> {
        if windows.is_empty() {
            return Ok(Vec::new());
        }
        let Self { bands, stem, transformer, graphs } = self;
        let lengths: Vec<_> =
            windows.iter().map(|window| rows_of(window.mel.len() / *bands, window.chunk_frames)).collect();
        let (rows, outputs) = (lengths.iter().sum(), transformer.projection.outputs());
        let bucket = graphs.ladder().fit(b, RealRows(rows))?;
        transformer.tower.stage(b, &lengths, [], bucket)?;
        // Positions start again in every chunk.
        let steps = windows.iter().map(|window| window.chunk_frames.div_ceil(SHRINKAGE));
        let positions =
            steps.zip(&lengths).flat_map(|(steps, &rows)| (0..rows).map(move |row| (row % steps) as u32));
        transformer.position_rows.stage(b, positions, bucket)?;

        let work = &mut transformer.tower.work;
        for (window, range) in windows.iter().zip(packed_ranges(lengths.iter().copied())) {
            stem.convolve(
                b,
                window,
                range.len(),
                View::new(&mut work.hidden, rows, work.dimensions.width).rows(range),
            )?;
        }
        graphs.run(b, bucket, |rows| transformer.run(b, rows.get()))?;

        let mut values = vec![0.0; rows * outputs];
        b.read(&transformer.out, &mut values)?;
        let ranges = packed_ranges(lengths.iter().map(|rows| rows * outputs));
        Ok(ranges.map(|range| Embedding { values: values[range].to_vec(), deepstack: Vec::new() }).collect())
    }
}

impl<B: Backend> Transformer<B> {
    fn run(&mut self, b: &B, rows: usize) {
        let width = self.tower.work.dimensions.width;
        b.embed(
            &self.positions,
            &self.position_rows,
            Write::Add,
            View::new(&mut self.tower.work.hidden, rows, width),
        );
        self.tower.run(b, rows, 0..self.tower.blocks.len());
        let work = &mut self.tower.work;
        b.norm(View::new(&work.hidden, rows, width), &self.norm, View::new(&mut work.normed, rows, width));
        let out = View::new(&mut self.out, rows, self.projection.outputs());
        self.projection.forward(b, &work.normed, rows, &mut work.wide, Write::Replace, out);
    }
}

/// All the sines of a position, then all its cosines.
fn sinusoids(positions: usize, width: usize) -> Result<candle_core::Tensor> {
    let half = width / 2;
    let value = |index: usize| {
        let (position, channel) = (index / width, index % width);
        let angle = position as f64 * 1e4_f64.powf(-((channel % half) as f64) / (half - 1) as f64);
        (if channel < half { angle.sin() } else { angle.cos() }) as f32
    };
    let values = (0..positions * width).map(value).collect();
    Ok(candle_core::Tensor::from_vec(values, (positions, width), &candle_core::Device::Cpu)?)
}
