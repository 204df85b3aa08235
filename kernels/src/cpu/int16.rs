//! Products in 16-bit integers: twice the multiplications of f32 in an instruction, with noise about 70 dB down.
//!
//! A row of inputs, and each tap of a column of weights, is scaled to a Euclidean length of at most [`LENGTH`].
//! So every value fits 16 bits, and by Cauchy-Schwarz no sum over a tap can leave 32, whatever the data.

use super::math::Math;
use super::simd::{LANES, MAX_PANELS, Simd};
use super::tile::{Strided, Tile};

/// Leaves room for the rounding of the length itself.
const LENGTH: f32 = 32_700.0;

/// Two neighbouring inputs.
pub type Pair = [i16; 2];

/// The scale for values with this sum of squares, and its inverse. A NaN stays in the scale.
#[inline(always)]
pub fn scales(squares: f32) -> (f32, f32) {
    let scale = squares.sqrt() * (1.0 / LENGTH);
    (scale, if squares.is_normal() { 1.0 / scale } else { 0.0 })
}

/// One output's weights, as a scale and whole numbers.
pub fn quantize_weights(row: &[f32], taps: usize) -> (f32, impl Iterator<Item = Pair>) {
    let squares = row.chunks(row.len() / taps).map(|tap| tap.iter().map(|value| value * value).sum::<f32>());
    let (scale, inverse) = scales(squares.map(f32::abs).max_by(f32::total_cmp).unwrap_or(0.0));
    let round = move |value: f32| (value * inverse + 0.5_f32.copysign(value)) as i16;
    (scale, row.as_chunks().0.iter().map(move |pair: &[f32; 2]| pair.map(round)))
}

/// Writes `leaky_relu(row)` as whole numbers, in whole vectors, and returns their scale.
#[inline(always)]
pub fn quantize_row<S: Simd>(s: S, row: &[f32], leak: f32, out: &mut [Pair]) -> f32 {
    let mut squares = s.splat(0.0);
    for chunk in row.chunks(LANES) {
        let values = s.leaky_relu(s.load_some(chunk), leak);
        squares = s.mul_add(values, values, squares);
    }
    let (scale, inverse) = scales(s.sum_lanes(squares));
    for (chunk, out) in row.chunks(LANES).zip(out.as_flattened_mut().as_chunks_mut().0) {
        *out = s.to_i16(s.mul(s.leaky_relu(s.load_some(chunk), leak), s.splat(inverse)));
    }
    scale
}

/// `tile[r][p] += scales[r] * sum over d of rows[r][d] * weights[d][p]`, for one tap.
#[inline(always)]
pub fn accumulate<S: Simd, const R: usize>(
    s: S,
    tile: &mut Tile<S, R>,
    Strided(rows, row_stride): Strided<&[Pair]>,
    Strided(scales, scale_stride): Strided<&[f32]>,
    weights: &[[i16; 2 * LANES]],
) {
    assert!((R - 1) * row_stride + weights.len() / S::PANELS <= rows.len());
    let mut sums = [[s.dot_start(0); MAX_PANELS]; R];
    for (d, weights) in weights.chunks_exact(S::PANELS).enumerate() {
        let mut columns = [s.dot_start(0); MAX_PANELS];
        for p in 0..S::PANELS {
            columns[p] = s.load_pairs(&weights[p]);
        }
        for (r, sums) in sums.iter_mut().enumerate() {
            // SAFETY: asserted above for the last `r` and `d`.
            let pair = unsafe { *rows.get_unchecked(r * row_stride + d) };
            for p in 0..S::PANELS {
                sums[p] = s.dot_pairs(sums[p], columns[p], pair);
            }
        }
    }
    for r in 0..R {
        let scale = s.splat(scales[r * scale_stride]);
        for p in 0..S::PANELS {
            tile[r][p] = s.mul_add(s.to_float(sums[r][p]), scale, tile[r][p]);
        }
    }
}
