//! Quantises rows of weights into a [`Matrix`].

use half::bf16;

use super::{Format, GROUP, Geometry, Group, Matrix};
use crate::cpu::Cpu;
use crate::cpu::memory::{Blocks, Disjoint};
use crate::cpu::pool::Scratch;
use crate::cpu::simd::{Kernel, LANES, Simd};
use crate::weights::{int4_codes, int4_scalings};
use crate::{Quantization, Result, StoredMatrix};

impl Matrix {
    pub fn load(&mut self, cpu: &Cpu, first_output: usize, stored: &StoredMatrix) -> Result<()> {
        let (geometry, [outputs, inputs]) = (self.geometry, stored.shape());
        // A checkpoint's own levels may have been calibrated, and a second rounding would move them.
        let is_kept = geometry.format == Format::Int4 && stored.is_in(Quantization::Int4);
        let (values, kept_scales) =
            if is_kept { (stored.levels()?, Some(stored.group_scales())) } else { (stored.to_f32()?, None) };
        let (rows, bytes) =
            (Blocks { len: outputs, size: geometry.tile_width }, Disjoint::new(&mut self.bytes));
        let (values, kept_scales) = (&*values, kept_scales.as_deref());
        cpu.run(rows.count(), &Load { values, kept_scales, inputs, first_output, rows, geometry, bytes });
        Ok(())
    }
}

struct Load<'a> {
    values: &'a [f32],
    /// If `values` are int4's levels already, a scale for each of their groups.
    kept_scales: Option<&'a [f32]>,
    inputs: usize,
    first_output: usize,
    rows: Blocks,
    geometry: Geometry,
    bytes: Disjoint<'a, u8>,
}

impl Kernel for Load<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, task: usize, _: &mut Scratch) {
        for row in self.rows.get(task) {
            let values = &self.values[row * self.inputs..][..self.inputs];
            match self.geometry.format {
                Format::Int8 => self.int8(s, row, values),
                Format::Int4 => self.int4(row, values.as_chunks().0),
            }
        }
    }
}

impl Load<'_> {
    #[inline(always)]
    fn int8<S: Simd>(&self, s: S, row: usize, values: &[f32]) {
        for (group, values) in values.chunks(GROUP).enumerate() {
            let Group { values, scale, .. } = Group::quantize(s, values, false);
            self.store(row, group, 0, bf16::from_f32(scale), bytemuck::cast_slice(&values));
        }
    }

    #[inline(always)]
    fn int4(&self, row: usize, halves: &[[f32; crate::weights::GROUP]]) {
        for (some, first) in halves.chunks(LANES).zip((0..).step_by(LANES)) {
            let (mut scales, mut inverses) = ([0.0; LANES], [1.0; LANES]);
            match self.kept_scales {
                Some(kept) => {
                    scales[..some.len()].copy_from_slice(&kept[row * halves.len() + first..][..some.len()]);
                }
                None => (scales, inverses) = int4_scalings(some),
            }
            for (lane, values) in some.iter().enumerate() {
                let (codes, mut steps) =
                    (int4_codes(values, inverses[lane]), [[0; 4]; crate::weights::GROUP / 8]);
                for (step, eight) in steps.iter_mut().zip(codes.as_chunks::<8>().0) {
                    let [low, high]: [u32; 2] = bytemuck::cast(*eight);
                    *step = (low | high << 4).to_ne_bytes();
                }
                let half = first + lane;
                self.store(row, half / 2, half % 2, bf16::from_f32(scales[lane]), &steps);
            }
        }
    }

    /// One scale of a row, and the steps that it covers.
    #[inline(always)]
    fn store(&self, row: usize, group: usize, part: usize, scale: bf16, steps: &[[u8; 4]]) {
        let (geometry, output) = (self.geometry, self.first_output + row);
        // SAFETY: these bytes belong to this output, and the output to this task.
        let write = |at, bytes: &[u8]| unsafe { self.bytes.part(at, bytes.len()) }.copy_from_slice(bytes);
        write(geometry.scale(output, group, part), &scale.to_ne_bytes());
        let first = geometry.step(output, group, part * steps.len());
        for (index, step) in steps.iter().enumerate() {
            write(first + 4 * index * geometry.tile_width, step);
        }
    }
}
