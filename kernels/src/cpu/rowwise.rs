//! Operations that treat each row alone: norms and gates.

use super::Cpu;
use super::math::Math;
use super::memory::{Blocks, Rows, RowsMut};
use super::pool::Scratch;
use super::simd::{Kernel, LANES, Simd};
use crate::{Gate, Norm, NormKind};

pub fn norm(cpu: &Cpu, x: Rows, norm: &Norm<Cpu>, out: RowsMut) {
    assert_eq!(x.width, out.width);
    for_each_row(cpu, x, Operation::Norm(norm), out);
}

pub fn gate(cpu: &Cpu, x: Rows, gate: Gate, out: RowsMut) {
    assert_eq!(x.width, 2 * out.width);
    for_each_row(cpu, x, Operation::Gate(gate), out);
}

fn for_each_row(cpu: &Cpu, x: Rows, operation: Operation, out: RowsMut) {
    assert_eq!(x.rows, out.rows);
    let rows = Blocks::of_rows(x.rows, x.width);
    cpu.run(rows.count(), &Rowwise { x, rows, operation, out });
}

enum Operation<'a> {
    Norm(&'a Norm<Cpu>),
    Gate(Gate),
}

struct Rowwise<'a> {
    x: Rows<'a>,
    rows: Blocks,
    operation: Operation<'a>,
    out: RowsMut<'a>,
}

impl Kernel for Rowwise<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, task: usize, _: &mut Scratch) {
        for row in self.rows.get(task) {
            // SAFETY: each task has its own rows.
            let (x, out) = (self.x.row(row), unsafe { self.out.row(row) });
            match self.operation {
                Operation::Norm(norm) => {
                    out.copy_from_slice(x);
                    normalize(s, norm, out);
                }
                Operation::Gate(gate) => join_halves(s, gate, x, out),
            }
        }
    }
}

#[inline(always)]
pub fn normalize<S: Simd>(s: S, norm: &Norm<Cpu>, row: &mut [f32]) {
    let fits = |vector: &Vec<f32>| vector.len() == row.len();
    assert!(fits(&norm.gain) && norm.bias.as_ref().is_none_or(fits), "norm of another width");
    let mut sum = s.splat(0.0);
    if norm.kind == NormKind::Layer {
        for chunk in row.chunks(LANES) {
            sum = s.add(sum, s.load_some(chunk));
        }
    }
    let mean = s.sum_lanes(sum) / row.len() as f32;
    let mut squares = s.splat(0.0);
    for chunk in row.chunks(LANES) {
        let centred = s.sub(s.load_or(chunk, mean), s.splat(mean));
        squares = s.mul_add(centred, centred, squares);
    }
    let scale = 1.0 / (s.sum_lanes(squares) / row.len() as f32 + norm.epsilon).sqrt();
    for (value, gain) in row.iter_mut().zip(&norm.gain) {
        *value = (*value - mean) * scale * gain;
    }
    if let Some(bias) = &norm.bias {
        for (value, bias) in row.iter_mut().zip(bias) {
            *value += bias;
        }
    }
}

#[inline(always)]
fn join_halves<S: Simd>(s: S, gate: Gate, x: &[f32], out: &mut [f32]) {
    let (first, second) = x.split_at(out.len());
    for ((a, b), out) in first.chunks(LANES).zip(second.chunks(LANES)).zip(out.chunks_mut(LANES)) {
        let (a, b) = (s.load_some(a), s.load_some(b));
        let joined = match gate {
            Gate::SwiGlu => s.mul(s.mul(a, s.sigmoid(a)), b),
            Gate::TanhSigmoid => s.mul(s.tanh(a), s.sigmoid(b)),
        };
        s.store_some(joined, out);
    }
}
