//! Weights in int8 and int4, and their products with int8 activations.
//!
//! A matrix is `[tile][group]` blocks. A block has all that one tile of columns needs for [`GROUP`] inputs, so a
//! product reads memory in order: first `[step][column][4]` bytes of levels, and then `[part][column]` scales in bf16.

mod activations;
mod load;
mod product;

pub use self::activations::{GROUP, Group};
use super::Cpu;
use super::arena::Slab;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A step is four inputs, and a block has one scale for each column.
    Int8,
    /// The levels and scales of [`Quantization::Int4`](crate::Quantization::Int4). A step is eight inputs: four in the
    /// low nibbles, and the next four in the high ones. Each half of a block has its own scales.
    Int4,
}

impl Format {
    const fn steps(self) -> usize {
        match self {
            Self::Int8 => GROUP / 4,
            Self::Int4 => GROUP / 8,
        }
    }

    const fn parts(self) -> usize {
        match self {
            Self::Int8 => 1,
            Self::Int4 => GROUP / crate::weights::GROUP,
        }
    }

    const fn block_bytes(self, tile_width: usize) -> usize {
        (4 * self.steps() + 2 * self.parts()) * tile_width
    }
}

/// Where things lie in a matrix, in bytes.
#[derive(Clone, Copy)]
struct Geometry {
    format: Format,
    groups: usize,
    tile_width: usize,
}

impl Geometry {
    #[inline(always)]
    fn block(self, output: usize, group: usize) -> usize {
        (output / self.tile_width * self.groups + group) * self.format.block_bytes(self.tile_width)
    }

    #[inline(always)]
    fn step(self, output: usize, group: usize, step: usize) -> usize {
        self.block(output, group) + 4 * (step * self.tile_width + output % self.tile_width)
    }

    #[inline(always)]
    fn scale(self, output: usize, group: usize, part: usize) -> usize {
        let scales = self.block(output, group) + 4 * self.format.steps() * self.tile_width;
        scales + 2 * (part * self.tile_width + output % self.tile_width)
    }
}

pub struct Matrix {
    geometry: Geometry,
    pub bytes: Slab<u8>,
}

impl Matrix {
    pub fn zeros(cpu: &Cpu, format: Format, outputs: usize, inputs: usize) -> Self {
        let tile_width = cpu.options.isa.tile_width();
        let geometry = Geometry { format, groups: inputs.div_ceil(GROUP), tile_width };
        let bytes = cpu.arena.zeros(geometry.block(outputs.next_multiple_of(tile_width), 0));
        Self { geometry, bytes }
    }

    /// The weight from `input` to `output`, as the products see it.
    pub fn get(&self, output: usize, input: usize) -> f32 {
        let (geometry, group, within) = (self.geometry, input / GROUP, input % GROUP);
        let byte = |step| self.bytes[geometry.step(output, group, step) + within % 4];
        let level = match geometry.format {
            Format::Int8 => f32::from(byte(within / 4).cast_signed()),
            Format::Int4 => crate::Quantization::Int4.level(byte(within / 8) >> (within & 4) & 0xf),
        };
        let scale = geometry.scale(output, group, within * geometry.format.parts() / GROUP);
        level * half::bf16::from_ne_bytes([self.bytes[scale], self.bytes[scale + 1]]).to_f32()
    }
}
