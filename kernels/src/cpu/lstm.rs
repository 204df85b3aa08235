//! A bidirectional LSTM over packed sequences.
//!
//! Each direction is a task. Its sequences advance together, so a time step reads the recurrent weights once.

use std::cmp::Reverse;
use std::ops::Range;

use super::Cpu;
use super::linear::panels;
use super::math::Math;
use super::memory::{Rows, RowsMut};
use super::pool::Scratch;
use super::simd::{Kernel, LANES, Simd};
use super::tile::{self, Strided, with_rows};
use super::weight::{Packed, Weight};

pub fn lstm(cpu: &Cpu, x: Rows, recurrent: &[Weight; 2], mut sequences: Vec<Range<usize>>, out: RowsMut) {
    let hidden = out.width / 2;
    assert_eq!((x.rows, x.width), (out.rows, 8 * hidden));
    let weights = recurrent.each_ref().map(|weight| match &weight.packed {
        Packed::F32(values) if (weight.outputs, weight.inputs) == (4 * hidden, hidden) => &values[..],
        _ => panic!("an LSTM needs exact weights of its own width"),
    });
    sequences.sort_by_key(|rows| Reverse(rows.len()));
    cpu.run(2, &Lstm { x, weights, sequences, hidden, out });
}

struct Lstm<'a> {
    x: Rows<'a>,
    weights: [&'a [f32]; 2],
    /// Longest first, so those still running are a prefix.
    sequences: Vec<Range<usize>>,
    hidden: usize,
    out: RowsMut<'a>,
}

impl Kernel for Lstm<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, direction: usize, scratch: &mut Scratch) {
        let (hidden, count, tile_width) = (self.hidden, self.sequences.len(), S::PANELS * LANES);
        let pitch = (4 * hidden).next_multiple_of(tile_width);
        let memory = scratch.floats(count * (2 * hidden + pitch));
        memory.fill(0.0);
        let (states, memory) = memory.split_at_mut(count * hidden);
        let (cells, gates) = memory.split_at_mut(count * hidden);
        for step in 0..self.sequences.first().map_or(0, Range::len) {
            let running = self.sequences.partition_point(|rows| rows.len() > step);
            for column in (0..pitch).step_by(tile_width) {
                let weights = &self.weights[direction][column * hidden..];
                for first in (0..running).step_by(S::F32_ROWS) {
                    let (states, out) = (&states[first * hidden..], &mut gates[first * pitch + column..]);
                    let height = S::F32_ROWS.min(running - first);
                    with_rows!(height, S::F32_ROWS, self.multiply(s, states, weights, Strided(out, pitch)));
                }
            }
            for (index, rows) in self.sequences[..running].iter().enumerate() {
                let row = if direction == 0 { rows.start + step } else { rows.end - 1 - step };
                let gates = &mut gates[index * pitch..][..4 * hidden];
                for (gate, input) in gates.iter_mut().zip(&self.x.row(row)[direction * 4 * hidden..]) {
                    *gate += input;
                }
                let state = &mut states[index * hidden..][..hidden];
                advance(s, gates, &mut cells[index * hidden..][..hidden], state);
                // SAFETY: each direction has its own half of a row.
                unsafe { self.out.part(row, direction * hidden..(direction + 1) * hidden) }
                    .copy_from_slice(state);
            }
        }
    }
}

impl Lstm<'_> {
    #[inline(always)]
    fn multiply<S: Simd, const R: usize>(
        &self,
        s: S,
        states: &[f32],
        weights: &[f32],
        Strided(out, pitch): Strided<&mut [f32]>,
    ) {
        let mut sums = tile::zeros::<S, R>(s);
        tile::accumulate(s, &mut sums, Strided(states, self.hidden), panels::<S>(weights), self.hidden);
        for (row, sums) in sums.iter().enumerate() {
            for (panel, &sums) in sums[..S::PANELS].iter().enumerate() {
                s.store_some(sums, &mut out[row * pitch + panel * LANES..]);
            }
        }
    }
}

#[inline(always)]
fn advance<S: Simd>(s: S, gates: &[f32], cells: &mut [f32], states: &mut [f32]) {
    let hidden = cells.len();
    for at in (0..hidden).step_by(LANES) {
        let input = s.sigmoid(s.load_some(&gates[at..]));
        let output = s.sigmoid(s.load_some(&gates[hidden + at..]));
        let forget = s.sigmoid(s.load_some(&gates[2 * hidden + at..]));
        let candidate = s.tanh(s.load_some(&gates[3 * hidden + at..]));
        let cell = s.mul_add(forget, s.load_some(&cells[at..]), s.mul(input, candidate));
        s.store_some(cell, &mut cells[at..]);
        s.store_some(s.mul(output, s.tanh(cell)), &mut states[at..]);
    }
}
