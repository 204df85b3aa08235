//! Twins of the structs that several kernels take by value. Each proves its bounds as it is made.

use std::ops::{Deref, Range};

use cudarc::driver::sys::CUdeviceptr;

use super::Cuda;
use super::memory::{Buffer, Real, Words};
use crate::{Activation, NormKind, View, Write};

/// The values that a thread moves at a time.
pub const CHUNK: usize = 8;

pub fn int(value: usize) -> i32 {
    i32::try_from(value).expect("a size beyond the kernels' 32 bits")
}

/// A vector of `len` values, or null.
pub fn optional(vector: Option<&Words>, len: usize) -> CUdeviceptr {
    vector.map_or(0, |vector| {
        assert_eq!(vector.len(), len, "vector of another width");
        vector.address(len)
    })
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Matrix {
    pub data: CUdeviceptr,
    pub rows: i32,
    pub width: i32,
    pub stride: i32,
}

impl Matrix {
    pub fn new(view: &View<impl Deref<Target = Buffer>>, real: Real) -> Self {
        assert_eq!(view.buffer.real, real, "buffer of another precision");
        let data = view.buffer.memory.address(view.offset * real.bytes(), view.extent().len() * real.bytes());
        Self { data, rows: int(view.rows), width: int(view.width), stride: int(view.stride) }
    }

    pub fn columns(self, columns: Range<usize>, real: Real) -> Self {
        assert!(columns.end <= self.width as usize, "columns outside the matrix");
        Self { data: self.data + (columns.start * real.bytes()) as u64, width: int(columns.len()), ..self }
    }

    /// Whether its rows are whole chunks that each start on 16 bytes.
    pub fn is_aligned(&self) -> bool {
        self.data.is_multiple_of(16)
            && [self.width, self.stride].iter().all(|&size| (size as usize).is_multiple_of(CHUNK))
    }

    /// For a launch with a thread for each.
    pub fn chunks(&self) -> usize {
        self.rows as usize * (self.width as usize).div_ceil(CHUNK)
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Norm {
    gain: CUdeviceptr,
    bias: CUdeviceptr,
    epsilon: f32,
    centred: i32,
}

impl Norm {
    pub fn new(norm: &crate::Norm<Cuda>, width: usize) -> Self {
        Self {
            gain: optional(Some(&norm.gain), width),
            bias: optional(norm.bias.as_ref(), width),
            epsilon: norm.epsilon,
            centred: (norm.kind == NormKind::Layer).into(),
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Epilogue {
    bias: CUdeviceptr,
    residual: Matrix,
    pub out: Matrix,
    activation: i32,
    add: i32,
}

impl Epilogue {
    pub fn new(
        bias: Option<&Words>,
        activation: Activation,
        residual: Option<Matrix>,
        write: Write,
        out: Matrix,
    ) -> Self {
        assert!(residual.is_none_or(|residual| residual.width == out.width && residual.rows >= out.rows));
        Self {
            bias: optional(bias, out.width as usize),
            residual: residual.unwrap_or_default(),
            out,
            activation: activation as i32,
            add: (write == Write::Add).into(),
        }
    }

    /// The same for some of its columns. It must have no residual.
    pub fn columns(self, columns: Range<usize>, real: Real) -> Self {
        assert_eq!(self.residual.data, 0);
        let bias = if self.bias == 0 { 0 } else { self.bias + 4 * columns.start as u64 };
        Self { bias, out: self.out.columns(columns, real), ..self }
    }

    pub fn write(&self) -> Write {
        if self.add == 0 { Write::Replace } else { Write::Add }
    }

    pub fn has_activation(&self) -> bool {
        self.activation != Activation::None as i32
    }

    /// What is left to do once cuBLAS has written or added its product.
    pub fn after_product(self) -> Option<Self> {
        (self.bias != 0 || self.has_activation()).then_some(Self { add: 0, ..self })
    }
}
