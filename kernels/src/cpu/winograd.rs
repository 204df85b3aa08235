//! Convolution by Winograd's minimal filtering, F(4, 4), in int16: seven products where the direct form has sixteen.
//!
//! A tile is four outputs, a dilation apart. Its seven inputs, and each group of four taps, are transformed to seven
//! points: 0 and plus and minus each of [`POINTS`]. At each point the groups then make a short direct convolution over
//! tiles, and the seven sums give the four outputs. The transforms raise the rounding noise by 9 to 16 dB. Tiles are
//! counted from a segment's start, so a row's bits depend on where its signal was cut, but not on its batch.

use super::conv::{Block, Signals};
use super::int16::{self, Pair};
use super::math::Math;
use super::pool::Scratch;
use super::simd::{Kernel, LANES, MAX_PANELS, Simd};
use super::tile::{self, Strided, with_rows};

/// The outputs of a tile, and the taps of a group.
const SPAN: usize = 4;
const PRODUCTS: usize = 2 * SPAN - 1;
const POINTS: [f32; 3] = [1.0, 2.0, 0.5];
/// The tiles of a task, whose transformed inputs must stay in the second-level cache.
const TILES: usize = 60;

/// The coefficients of `u` and of 1 in the monic quadratic whose roots are the squares of the other two points.
const fn others(pair: usize) -> [f32; 2] {
    let [a, b] = [POINTS[(pair + 1) % 3], POINTS[(pair + 2) % 3]];
    [-(a * a + b * b), a * a * b * b]
}

/// Divides a point's weights so that all points' are of a size, since they share a scale.
const fn spread(point: f32) -> f32 {
    if point > 1.0 { 9.0 } else { 1.0 + point * point }
}

/// What a pair's sums are multiplied by: its spread, over the denominator of its Lagrange polynomials.
const fn gain(pair: usize) -> f32 {
    let ([linear, constant], square) = (others(pair), POINTS[pair] * POINTS[pair]);
    spread(POINTS[pair]) / (2.0 * square * (square * square + linear * square + constant))
}

/// The taps of the transformed weights: each point's groups.
pub fn transformed_taps(taps: usize) -> usize {
    PRODUCTS * taps.div_ceil(SPAN)
}

/// The output rows of a task: whole tiles, of every phase of the dilation.
pub fn row_block(dilation: usize) -> usize {
    SPAN * TILES.next_multiple_of(dilation)
}

/// From `[tap][channel]` to `[point][group][channel]`, for one output.
pub fn transform_weights(row: &[f32], taps: usize, out: &mut Vec<f32>) {
    let channels = row.len() / taps;
    for point in [0.0].into_iter().chain(POINTS.into_iter().flat_map(|point| [point, -point])) {
        for group in row.chunks(SPAN * channels) {
            let (start, mut factor) = (out.len(), 1.0 / spread(f32::abs(point)));
            out.resize(start + channels, 0.0);
            for tap in group.chunks(channels) {
                out[start..].iter_mut().zip(tap).for_each(|(sum, weight)| *sum += factor * weight);
                factor *= point;
            }
        }
    }
}

pub struct Winograd<'a> {
    pub signals: Signals<'a>,
    pub weights: &'a [[i16; 2 * LANES]],
    pub scales: &'a [f32],
}

/// A task's transformed inputs, `[point][tile]`.
struct Window<'a> {
    pairs: &'a [Pair],
    scales: &'a [f32],
    /// In pairs, from tile to tile.
    pitch: usize,
    /// With those that only the later groups read.
    tiles: usize,
}

impl Kernel for Winograd<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, task: usize, scratch: &mut Scratch) {
        let (block, taps, width) = (self.signals.block(task), self.signals.taps, self.signals.x.width);
        let own_tiles = block.rows.len().div_ceil(SPAN * taps.dilation) * taps.dilation;
        let tiles = own_tiles + (taps.count.div_ceil(SPAN) - 1) * taps.dilation;
        let (pitch, tile_width) = (width / 2, S::PANELS * LANES);
        let floats = PRODUCTS * (tiles + own_tiles * tile_width + width) + width;
        let (floats, pairs) = scratch.floats_and_pairs(floats, PRODUCTS * tiles * pitch);
        let (scales, floats) = floats.split_at_mut(PRODUCTS * tiles);
        let (sums, floats) = floats.split_at_mut(PRODUCTS * own_tiles * tile_width);
        let (points, zeros) = floats.split_at_mut(PRODUCTS * width);
        zeros.fill(0.0);

        for tile in 0..tiles {
            let first = block.window.start + self.first_row(tile);
            let mut rows = [&*zeros; PRODUCTS];
            for (index, row) in rows.iter_mut().enumerate() {
                *row = self.signals.input(&block, first + index * taps.dilation).unwrap_or(zeros);
            }
            let squares = self.transform_inputs(s, rows, points.as_chunks_mut().0);
            for point in 0..PRODUCTS {
                let (scale, inverse) = int16::scales(s.sum_lanes(squares[point]));
                scales[point * tiles + tile] = scale;
                let whole = pairs[(point * tiles + tile) * pitch..][..pitch].as_flattened_mut();
                for (whole, values) in
                    whole.as_chunks_mut().0.iter_mut().zip(points.as_chunks::<{ PRODUCTS * LANES }>().0)
                {
                    *whole = s.to_i16(s.mul(s.load_some(&values[point * LANES..]), s.splat(inverse)));
                }
            }
        }

        let window = Window { pairs, scales, pitch, tiles };
        for column in block.columns.clone().step_by(tile_width) {
            for point in 0..PRODUCTS {
                for first in (0..own_tiles).step_by(S::F32_ROWS) {
                    let out = &mut sums[(first * PRODUCTS + point) * tile_width..];
                    let height = S::F32_ROWS.min(own_tiles - first);
                    with_rows!(height, S::F32_ROWS, self.multiply(s, &window, point, first, column, out));
                }
            }
            for (tile, sums) in sums.chunks_exact(PRODUCTS * tile_width).enumerate() {
                self.finish(s, &block, tile, column, sums);
            }
        }
    }
}

impl Winograd<'_> {
    /// A tile's first output, counted from the block's.
    #[inline(always)]
    fn first_row(&self, tile: usize) -> usize {
        let dilation = self.signals.taps.dilation;
        tile / dilation * SPAN * dilation + tile % dilation
    }

    /// Writes `[vector][point]`, and returns each point's squares, by lane.
    #[inline(always)]
    fn transform_inputs<S: Simd>(
        &self,
        s: S,
        rows: [&[f32]; PRODUCTS],
        out: &mut [[f32; PRODUCTS * LANES]],
    ) -> [S::F; PRODUCTS] {
        let (leak, mut squares) = (self.signals.leak, [s.splat(0.0); PRODUCTS]);
        for (vector, out) in out.iter_mut().enumerate() {
            let mut x = [s.splat(0.0); PRODUCTS];
            for (x, row) in x.iter_mut().zip(rows) {
                *x = s.load(&row.as_chunks().0[vector]);
                if leak != 1.0 {
                    *x = s.leaky_relu(*x, leak);
                }
            }
            let mut points = [s.mul_add(s.sub(x[4], x[2]), s.splat(5.25), s.sub(x[0], x[6])); PRODUCTS];
            for (pair, &point) in POINTS.iter().enumerate() {
                let [linear, constant] = others(pair);
                let even = s.mul_add(x[2], s.splat(constant), s.mul_add(x[4], s.splat(linear), x[6]));
                let odd = s.mul_add(x[1], s.splat(constant), s.mul_add(x[3], s.splat(linear), x[5]));
                points[2 * pair + 1] = s.mul_add(odd, s.splat(point), even);
                points[2 * pair + 2] = s.mul_add(odd, s.splat(-point), even);
            }
            for ((values, squares), out) in points.into_iter().zip(&mut squares).zip(out.as_chunks_mut().0) {
                (*squares, *out) = (s.mul_add(values, values, *squares), s.to_array(values));
            }
        }
        squares
    }

    /// Writes the sums at one point for `R` tiles, into `[tile][point][column]`.
    #[inline(always)]
    fn multiply<S: Simd, const R: usize>(
        &self,
        s: S,
        window: &Window,
        point: usize,
        first: usize,
        column: usize,
        out: &mut [f32],
    ) {
        let (taps, depth, mut sums) = (self.signals.taps, window.pitch, tile::zeros::<S, R>(s));
        let groups = taps.count.div_ceil(SPAN);
        for group in 0..groups {
            let tile = point * window.tiles + first + group * taps.dilation;
            let tap = column / LANES * PRODUCTS * groups + (point * groups + group) * S::PANELS;
            let (rows, scales) =
                (Strided(&window.pairs[tile * depth..], depth), Strided(&window.scales[tile..], 1));
            int16::accumulate(s, &mut sums, rows, scales, &self.weights[tap * depth..][..S::PANELS * depth]);
        }
        let out = out.as_chunks_mut().0;
        for (row, sums) in sums.iter().enumerate() {
            for panel in 0..S::PANELS {
                out[row * PRODUCTS * S::PANELS + panel] = s.to_array(sums[panel]);
            }
        }
    }

    /// From a tile's `[point][column]` sums to its outputs.
    #[inline(always)]
    fn finish<S: Simd>(&self, s: S, block: &Block, tile: usize, column: usize, sums: &[f32]) {
        let (sums, mut outputs) = (sums.as_chunks().0, [[s.splat(0.0); MAX_PANELS]; SPAN]);
        for panel in 0..S::PANELS {
            outputs[0][panel] = s.load(&sums[panel]);
            for (pair, &point) in POINTS.iter().enumerate() {
                let plus = s.load(&sums[(2 * pair + 1) * S::PANELS + panel]);
                let minus = s.load(&sums[(2 * pair + 2) * S::PANELS + panel]);
                let (parities, mut factor) = ([s.add(plus, minus), s.sub(plus, minus)], gain(pair));
                for (power, output) in outputs.iter_mut().enumerate() {
                    output[panel] = s.mul_add(parities[power % 2], s.splat(factor), output[panel]);
                    factor *= point;
                }
            }
            let scales = s.load_some(&self.scales[column + panel * LANES..]);
            for output in &mut outputs {
                output[panel] = s.mul(output[panel], scales);
            }
        }
        let (first, dilation) = (block.rows.start + self.first_row(tile), self.signals.taps.dilation);
        let within = block.rows.end.saturating_sub(first).div_ceil(dilation).min(SPAN);
        // SAFETY: segments do not overlap, and each task has its own rows and columns of one.
        unsafe { self.signals.epilogue.finish_every(s, &outputs[..within], first, dilation, column) };
    }
}
