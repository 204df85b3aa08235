//! A weight matrix on the card, and the kernels that read its format.

use std::ops::Range;
use std::rc::Rc;

use cudarc::driver::sys::CUdeviceptr;

use super::Cuda;
use super::arguments::{Matrix, int};
use super::compiler::Unit;
use super::device::Device;
use super::kernel::Kernel;
use super::memory::{Memory, Real};
use crate::weights::GROUP;
use crate::{Dtype, Precision, Quantization, Result, Storage};

/// A weight's shape and type. Its rows come first, each filled with zeros to whole 16-byte vectors, and then any scales.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    pub outputs: usize,
    pub inputs: usize,
    pub dtype: Dtype,
}

impl Form {
    pub fn new(precision: Precision, outputs: usize, inputs: usize, storage: Storage) -> Self {
        let plain = if precision == Precision::F32 { Dtype::F32 } else { Dtype::Bf16 };
        Self {
            outputs,
            inputs,
            dtype: precision.quantization(storage, inputs).map_or(plain, Dtype::Quantized),
        }
    }

    pub fn quantization(self) -> Option<Quantization> {
        if let Dtype::Quantized(format) = self.dtype { Some(format) } else { None }
    }

    pub fn row_bytes(self) -> usize {
        self.dtype.row_bytes(self.inputs).next_multiple_of(16)
    }

    fn row_scale_bytes(self) -> usize {
        self.quantization().map_or(0, |_| self.inputs / GROUP * 2)
    }

    pub fn bytes(self) -> usize {
        self.outputs * (self.row_bytes() + self.row_scale_bytes())
    }
}

/// Those of linear.cu and quantized.cu, for one format. They need the tensor cores, so f32 has none.
pub struct ProductKernels {
    pub linear_few: Kernel,
    pub linear_many: Kernel,
    quantized: Option<QuantizedKernels>,
}

pub struct QuantizedKernels {
    pub experts_few: Kernel,
    pub experts_many: Kernel,
    pub dequantize: Kernel,
}

impl ProductKernels {
    fn load(device: &Device, format: Option<Quantization>) -> Result<Self> {
        let unit = |file| Unit::new(file, Real::Bf16).with("BITS", format.map_or(16, Quantization::bits));
        let quantized = |_| {
            let module = device.module(unit("quantized.cu"))?;
            Ok(QuantizedKernels {
                experts_few: module.kernel(c"experts_few")?,
                experts_many: module.kernel(c"experts_many")?,
                dequantize: module.kernel(c"dequantize")?,
            })
        };
        let linear = device.module(unit("linear.cu"))?;
        Ok(Self {
            linear_few: linear.kernel(c"linear_few")?,
            linear_many: linear.kernel(c"linear_many")?,
            quantized: format.map(quantized).transpose()?,
        })
    }
}

pub struct Weight {
    memory: Memory,
    pub(super) form: Form,
    pub(super) kernels: Option<Rc<ProductKernels>>,
}

/// As in weights.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WeightArgument {
    pub data: CUdeviceptr,
    scales: CUdeviceptr,
    rows: i32,
    width: i32,
    row_bytes: i32,
}

impl Weight {
    pub(super) fn zeros(cuda: &Cuda, form: Form) -> Result<Self> {
        let (format, mut loaded) = (form.quantization(), cuda.product_kernels.borrow_mut());
        if cuda.real == Real::Bf16 && !loaded.contains_key(&format) {
            loaded.insert(format, ProductKernels::load(&cuda.device, format)?.into());
        }
        let kernels = loaded.get(&format).cloned();
        Ok(Self { memory: Memory::zeroed(&cuda.device.context, form.bytes())?, form, kernels })
    }

    pub(super) fn quantized_kernels(&self) -> Option<&QuantizedKernels> {
        self.kernels.as_ref()?.quantized.as_ref()
    }

    /// For cuBLAS, and the kernels that take no quantised weights.
    pub(super) fn matrix(&self, real: Real) -> Matrix {
        let expected = if real == Real::F32 { Dtype::F32 } else { Dtype::Bf16 };
        assert_eq!(self.form.dtype, expected, "a weight of another type");
        let WeightArgument { data, rows, width, row_bytes, .. } = self.argument();
        Matrix { data, rows, width, stride: row_bytes / int(real.bytes()) }
    }

    pub(super) fn argument(&self) -> WeightArgument {
        self.rows(0..self.form.outputs)
    }

    pub(super) fn rows(&self, rows: Range<usize>) -> WeightArgument {
        let form @ Form { outputs, inputs, .. } = self.form;
        assert!(rows.end <= outputs, "rows outside the weight");
        let part =
            |start: usize, each: usize| self.memory.address(start + rows.start * each, rows.len() * each);
        WeightArgument {
            data: part(0, form.row_bytes()),
            scales: form
                .quantization()
                .map_or(0, |_| part(outputs * form.row_bytes(), form.row_scale_bytes())),
            rows: int(rows.len()),
            width: int(inputs),
            row_bytes: int(form.row_bytes()),
        }
    }
}
