//! A scale and a shift for each channel of each segment, and the instance norm that folds into them.

use std::ops::Range;

use super::Cpu;
use super::math::Math;
use super::memory::{Disjoint, Rows, RowsMut};
use super::pool::Scratch;
use super::simd::{Kernel, LANES, Simd};
use crate::Snake;

/// The values in a task. They fit the first-level cache, since the moments read them twice.
const BLOCK_VALUES: usize = 8192;
/// In a wide signal, enough rows to be worth a row of moments.
const LEAST_BLOCK_ROWS: usize = 32;

/// Each task's segment and rows. They are counted from the segment's start, so its batch does not change its sums.
fn blocks(segments: &[Range<usize>], width: usize) -> Vec<(usize, Range<usize>)> {
    let size = (BLOCK_VALUES / width).max(LEAST_BLOCK_ROWS);
    let of_segment = |(index, rows): (usize, &Range<usize>)| {
        let end = rows.end;
        rows.clone().step_by(size).map(move |start| (index, start..end.min(start + size)))
    };
    segments.iter().enumerate().flat_map(of_segment).collect()
}

pub fn fold_instance_norm(cpu: &Cpu, x: Rows, segments: &[Range<usize>], epsilon: f32, affine: RowsMut) {
    assert_eq!((affine.rows, affine.width), (segments.len(), 2 * x.width));
    let blocks = blocks(segments, x.width);
    let mut moments = vec![0.0; blocks.len() * 2 * x.width];
    cpu.run(blocks.len(), &Moments { x, blocks: &blocks, out: Disjoint::new(&mut moments) });

    // For each segment and channel: the sum, and the sum of squares. In f64 their difference is exact enough.
    let mut sums = vec![[0.0_f64; 2]; segments.len() * x.width];
    for ((segment, rows), moments) in blocks.iter().zip(moments.chunks(2 * x.width)) {
        let ((means, squares), count) = (moments.split_at(x.width), rows.len() as f64);
        for (sums, (&mean, &squares)) in sums[segment * x.width..].iter_mut().zip(means.iter().zip(squares)) {
            sums[0] += count * f64::from(mean);
            sums[1] += count * f64::from(mean) * f64::from(mean) + f64::from(squares);
        }
    }
    for (segment, (rows, sums)) in segments.iter().zip(sums.chunks(x.width)).enumerate() {
        // SAFETY: no task is running.
        let (gains, biases) = unsafe { affine.row(segment) }.split_at_mut(x.width);
        for ((gain, bias), sums) in gains.iter_mut().zip(biases).zip(sums) {
            let [mean, mean_square] = sums.map(|sum| sum / rows.len() as f64);
            *gain /= ((mean_square - mean * mean).abs() as f32 + epsilon).sqrt();
            *bias -= *gain * mean as f32;
        }
    }
}

struct Moments<'a> {
    x: Rows<'a>,
    blocks: &'a [(usize, Range<usize>)],
    /// For each block: its means, and then its sums of squared deviations from them.
    out: Disjoint<'a, f32>,
}

impl Kernel for Moments<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, _: S, task: usize, _: &mut Scratch) {
        let (rows, width) = (&self.blocks[task].1, self.x.width);
        // SAFETY: each task has its own row of moments.
        let (means, squares) = unsafe { self.out.part(task * 2 * width, 2 * width) }.split_at_mut(width);
        for row in rows.clone() {
            for (sum, value) in means.iter_mut().zip(self.x.row(row)) {
                *sum += value;
            }
        }
        for mean in &mut *means {
            *mean /= rows.len() as f32;
        }
        for row in rows.clone() {
            for ((sum, mean), value) in squares.iter_mut().zip(&*means).zip(self.x.row(row)) {
                *sum += (value - mean) * (value - mean);
            }
        }
    }
}

pub fn modulate(
    cpu: &Cpu,
    x: Rows,
    segments: &[Range<usize>],
    affine: Rows,
    snake: Option<&Snake<Cpu>>,
    out: RowsMut,
) {
    assert_eq!(
        [(x.rows, x.width), (affine.rows, affine.width)],
        [(out.rows, out.width), (segments.len(), 2 * x.width)]
    );
    let blocks = blocks(segments, x.width);
    cpu.run(blocks.len(), &Modulate { x, blocks, affine, snake, out });
}

struct Modulate<'a> {
    x: Rows<'a>,
    blocks: Vec<(usize, Range<usize>)>,
    affine: Rows<'a>,
    snake: Option<&'a Snake<Cpu>>,
    out: RowsMut<'a>,
}

impl Kernel for Modulate<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, task: usize, _: &mut Scratch) {
        let (segment, rows) = &self.blocks[task];
        let (scales, shifts) = self.affine.row(*segment).split_at(self.x.width);
        for row in rows.clone() {
            // SAFETY: segments do not overlap, and each task has its own rows of one.
            let (x, out) = (self.x.row(row), unsafe { self.out.row(row) });
            for (out, at) in out.chunks_mut(LANES).zip((0..).step_by(LANES)) {
                let (scale, shift) = (s.load_some(&scales[at..]), s.load_some(&shifts[at..]));
                let mut value = s.mul_add(s.load_some(&x[at..]), scale, shift);
                if let Some(Snake { frequency, gain }) = self.snake {
                    value = s.snake(value, s.load_some(&frequency[at..]), s.load_some(&gain[at..]));
                }
                s.store_some(value, out);
            }
        }
    }
}
