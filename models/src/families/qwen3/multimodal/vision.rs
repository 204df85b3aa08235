//! Qwen3's vision tower. Beside its output it gives the *deepstack*: the outputs of some earlier blocks, which the
//! thinker adds to its first layers.

use antiphon_actors::encoder::Embedding;
use antiphon_kernels::{
    Activation, Backend, BucketRows, Linear, Norm, NormKind, Out, RealRows, Rotary, Storage, View, Write,
};
use anyhow::{Result, ensure};
use serde::Deserialize;

use super::image_processor::Grid;
use super::tower::Tower;
use crate::loading::checkpoint::{Bias, Checkpoint};
use crate::nn::block::{Attention, Block, Dimensions, FeedForward, Mlp, Network, Workspace};
use crate::nn::conv::matrix;
use crate::nn::graph_capture::warm_up_sizes;
use crate::nn::injection::InjectionShape;
use crate::nn::packing::packed_ranges;
use crate::registry::families::llm::Architecture;

const EPSILON: f32 = 1e-6;
const ROPE_BASE: f32 = 1e4;

#[derive(Deserialize)]
pub struct VisionConfig {
    depth: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_heads: usize,
    pub out_hidden_size: usize,
    pub patch_size: usize,
    pub spatial_merge_size: usize,
    pub temporal_patch_size: usize,
    pub deepstack_visual_indexes: Vec<usize>,
    num_position_embeddings: Option<usize>,
}

impl VisionConfig {
    /// The size of a row's embedding, with its deepstack features.
    pub fn row_bytes(&self) -> usize {
        self.out_hidden_size * (1 + self.deepstack_visual_indexes.len()) * size_of::<f32>()
    }

    /// How the embeddings are injected into `thinker`, or an error if its shape does not fit them.
    pub fn injection_into(&self, thinker: &Architecture) -> Result<InjectionShape> {
        let (layers, stacked) = (thinker.num_hidden_layers, self.deepstack_visual_indexes.len());
        ensure!(
            self.out_hidden_size == thinker.hidden_size,
            "out_hidden_size must be the thinker's hidden_size"
        );
        ensure!(
            stacked < layers,
            "the thinker's {layers} layers must outnumber its {stacked} deepstack layers"
        );
        Ok(InjectionShape { deepstack_layers: stacked, hidden_states_after: None })
    }
}

/// Joins each square of patches into one row of the prompt.
struct Merger<B: Backend> {
    norm: Norm<B>,
    /// The width of a patch, or that of a square of patches.
    norm_width: usize,
    projection: Mlp<B>,
}

impl<B: Backend> Merger<B> {
    fn forward(&self, b: &B, work: &mut Workspace<B>, patches: usize, squares: usize, out: Out<B>) {
        let rows = patches * work.dimensions.width / self.norm_width;
        b.norm(
            View::new(&work.hidden, rows, self.norm_width),
            &self.norm,
            View::new(&mut work.normed, rows, self.norm_width),
        );
        self.projection.forward(b, &work.normed, squares, &mut work.wide, Write::Replace, out);
    }
}

pub struct VisionEncoder<B: Backend> {
    patch_values: usize,
    pixels: B::Buffer,
    embedding: Linear<B>,
    /// A square grid of learned positions, which is interpolated over each frame.
    positions: Vec<f32>,
    tower: Tower<B>,
    /// Each merger with the number of blocks that it follows: those of the deepstack, and last that of the
    /// output.
    mergers: Vec<(usize, Merger<B>)>,
    /// A row holds all the mergers' outputs.
    out: B::Buffer,
}

impl<B: Backend> VisionEncoder<B> {
    /// Holds `rows` of a prompt, from up to `frames`.
    pub fn load(
        checkpoint: &Checkpoint<B>,
        name: &str,
        config: &VisionConfig,
        rows: usize,
        frames: usize,
    ) -> Result<Self> {
        let (b, width, taps) = (checkpoint.backend, config.hidden_size, &config.deepstack_visual_indexes);
        let dimensions = Dimensions::even(width, config.num_heads, config.intermediate_size)?;
        ensure!(
            dimensions.head_size.is_multiple_of(4),
            "the vision tower's heads must have a multiple of 4 channels"
        );
        ensure!(
            taps.is_sorted() && taps.iter().all(|&tap| tap < config.depth),
            "deepstack_visual_indexes must name blocks in order"
        );
        let norm = |layer: String, width| checkpoint.norm(&layer, width, NormKind::Layer, EPSILON);
        let block = |layer: usize| -> Result<Block<B>> {
            let name = |part: &str| format!("{name}.blocks.{layer}.{part}");
            let linear = |part, outputs, inputs| {
                checkpoint.fused(&[(name(part), outputs)], inputs, Storage::Compact, Bias::Required)
            };
            let network = Network::Plain {
                up: linear("mlp.linear_fc1", dimensions.feed_forward, width)?,
                activation: Activation::GeluTanh,
                down: linear("mlp.linear_fc2", width, dimensions.feed_forward)?,
            };
            let (input, output) = (linear("attn.qkv", 3 * width, width)?, linear("attn.proj", width, width)?);
            Ok(Block {
                attention: Attention { norm: norm(name("norm1"), width)?, input, output },
                rotary: Some(Rotary {
                    frequencies: b.vector(&frequencies(dimensions.head_size))?,
                    head_norms: None,
                }),
                cross_attention: None,
                feed_forward: FeedForward { norm: norm(name("norm2"), width)?, network },
            })
        };
        let (square, outputs) = (config.spatial_merge_size.pow(2), config.out_hidden_size);
        let merger = |part: String, norm_width| -> Result<Merger<B>> {
            let (layers, sizes) = (
                [0, 2].map(|layer| format!("{name}.{part}.mlp.{layer}")),
                [square * width, square * width, outputs],
            );
            let projection = Mlp::load(checkpoint, layers, sizes, Activation::Gelu)?;
            Ok(Merger { norm: norm(format!("{name}.{part}.ln_q"), norm_width)?, norm_width, projection })
        };
        let deepstack = |(index, tap)| Ok((tap + 1, merger(format!("merger_list.{index}"), square * width)?));
        let mut mergers: Vec<_> = taps.iter().enumerate().map(deepstack).collect::<Result<_>>()?;
        mergers.push((config.depth, merger("merger".into(), width)?));

        let shape = [width, 3, config.temporal_patch_size, config.patch_size, config.patch_size];
        let weight =
            checkpoint.tensor(&format!("{name}.patch_embed.proj.weight"), &shape)?.flatten_from(1)?;
        let bias = checkpoint.tensor(&format!("{name}.patch_embed.proj.bias"), &[width])?;
        let (patch_values, learned) = (weight.dim(1)?, config.num_position_embeddings.unwrap_or(48 * 48));
        let blocks = (0..config.depth).map(block).collect::<Result<_>>()?;
        let mut encoder = Self {
            patch_values,
            pixels: b.buffer(rows * square * patch_values)?,
            embedding: matrix(b, &weight, Some(&bias))?,
            positions: checkpoint.values(&format!("{name}.pos_embed.weight"), &[learned, width])?,
            tower: Tower::new(b, dimensions, blocks, rows * square, frames)?,
            out: b.buffer(rows * mergers.len() * outputs)?,
            mergers,
        };
        let Self { tower, pixels, embedding, mergers, out, .. } = &mut encoder;
        tower.warm_up(b)?;
        for squares in warm_up_sizes(b, rows).into_iter().map(BucketRows::get) {
            let (patches, merger) = (squares * square, &mergers[0].1);
            let hidden = View::new(&mut tower.work.hidden, patches, width);
            b.linear(
                View::new(pixels, patches, patch_values),
                embedding,
                Activation::None,
                Write::Add,
                hidden,
            );
            merger.forward(b, &mut tower.work, patches, squares, View::new(&mut *out, squares, outputs));
        }
        Ok(encoder)
    }

    /// `pixels` holds the patches of all the grids, end to end. Attention stays within each frame.
    pub fn encode(&mut self, b: &B, grids: &[Grid], pixels: &[f32]) -> Result<Vec<Embedding>> {
        if grids.is_empty() {
            return Ok(Vec::new());
        }
        let frames = || grids.iter().flat_map(|&grid| std::iter::repeat_n(grid, grid.frames));
        let lengths: Vec<_> = frames().map(|grid| grid.rows * grid.columns).collect();
        let (patches, width) = (lengths.iter().sum(), self.tower.work.dimensions.width);
        self.tower.stage(
            b,
            &lengths,
            frames().flat_map(Grid::patches).map(|(row, column)| [0, row as u32, column as u32]),
            BucketRows::eager(RealRows(patches)),
        )?;
        let mut positions = Vec::with_capacity(patches * width);
        frames().for_each(|grid| self.interpolate_positions(grid, &mut positions));
        b.write(&mut self.tower.work.hidden, &positions);
        b.write(&mut self.pixels, pixels);
        let (x, out) = (
            View::new(&self.pixels, patches, self.patch_values),
            View::new(&mut self.tower.work.hidden, patches, width),
        );
        b.linear(x, &self.embedding, Activation::None, Write::Add, out);

        let (rows, outputs) =
            (grids.iter().map(|grid| grid.prompt_rows()).sum(), self.mergers[0].1.projection.outputs());
        let (stride, mut done) = (self.mergers.len() * outputs, 0);
        for (index, (blocks, merger)) in self.mergers.iter().enumerate() {
            self.tower.run(b, patches, done..*blocks);
            done = *blocks;
            let out = View::new(&mut self.out, rows, stride).columns(index * outputs..(index + 1) * outputs);
            merger.forward(b, &mut self.tower.work, patches, rows, out);
        }

        let mut values = vec![0.0; rows * stride];
        b.read(&self.out, &mut values)?;
        let embedding = |range| {
            let mut embedding = Embedding::default();
            for row in <[f32]>::chunks(&values[range], stride) {
                embedding.deepstack.extend(&row[..stride - outputs]);
                embedding.values.extend(&row[stride - outputs..]);
            }
            embedding
        };
        Ok(packed_ranges(grids.iter().map(|grid| grid.prompt_rows() * stride)).map(embedding).collect())
    }

    /// Bilinear, with the corners of the two grids on each other.
    fn interpolate_positions(&self, grid: Grid, out: &mut Vec<f32>) {
        let width = self.tower.work.dimensions.width;
        let side = (self.positions.len() / width).isqrt();
        let neighbours = |index: usize, count: usize| {
            let exact = (index * (side - 1)) as f64 / (count - 1).max(1) as f64;
            [
                (exact as usize, (1.0 - exact.fract()) as f32),
                ((exact as usize + 1).min(side - 1), exact.fract() as f32),
            ]
        };
        for (row, column) in grid.patches() {
            let start = out.len();
            out.resize(start + width, 0.0);
            for (y, down) in neighbours(row, grid.rows) {
                for (x, across) in neighbours(column, grid.columns) {
                    let learned = &self.positions[(y * side + x) * width..];
                    out[start..]
                        .iter_mut()
                        .zip(learned)
                        .for_each(|(sum, value)| *sum += down * across * value);
                }
            }
        }
    }
}

/// Half of the pairs turn with the row, and half with the column.
fn frequencies(head_size: usize) -> Vec<f32> {
    let half = head_size / 4;
    let (turning, still) = (
        (0..half).map(|pair| 1.0 / ROPE_BASE.powf(pair as f32 / half as f32)).collect::<Vec<_>>(),
        vec![0.0; half],
    );
    [&still, &still, &turning, &still, &still, &turning].into_iter().flatten().copied().collect()
}
