//! Linear layers: by linear.cu for the few rows of a decoding step, and by cuBLAS for the rest.

use super::arguments::{self, CHUNK, Epilogue, Matrix, int};
use super::kernel::Grid;
use super::weight::{Form, ProductKernels, Weight};
use super::{Cuda, operations};
use crate::{Dtype, Error, Norm, NormKind, Write};

/// The rows of a tile, in each of the two kernels.
const FEW_ROWS: usize = 8;
const MANY_ROWS: usize = 32;
/// Each tile of rows reads the weights again, and from here on cuBLAS has enough work to use the card well.
const MOST_ROWS: usize = 2 * MANY_ROWS;

/// Whether linear.cu takes a product of aligned rows. Beyond the first tile it must spare a launch or a dequantisation.
pub fn is_skinny(weight: Form, rows: usize, is_fused: bool, prefer_cublas: bool) -> bool {
    match weight.dtype {
        Dtype::Quantized(_) => rows <= MOST_ROWS,
        Dtype::Bf16 => !prefer_cublas && rows <= if is_fused { MOST_ROWS } else { FEW_ROWS },
        Dtype::F32 | Dtype::F16 => false,
    }
}

/// Whether linear.cu can do this norm on the way.
pub fn fuses<B: crate::Backend>(norm: &Norm<B>) -> bool {
    norm.kind == NormKind::Rms && norm.bias.is_none()
}

fn skinny_kernels<'a>(
    cuda: &Cuda,
    x: Matrix,
    weight: &'a Weight,
    is_fused: bool,
) -> Option<&'a ProductKernels> {
    let is_skinny = x.is_aligned() && is_skinny(weight.form, x.rows as usize, is_fused, cuda.prefer_cublas);
    weight.kernels.as_deref().filter(|_| is_skinny)
}

/// Does the norm, the product and any SwiGLU in one launch, or does nothing and returns `false`.
pub fn try_fused(
    cuda: &Cuda,
    x: Matrix,
    norm: &Norm<Cuda>,
    weight: &Weight,
    gated: bool,
    epilogue: Epilogue,
) -> bool {
    let Some(kernels) = skinny_kernels(cuda, x, weight, true).filter(|_| fuses(norm)) else { return false };
    launch_skinny(kernels, x, arguments::Norm::new(norm, x.width as usize), weight, gated, epilogue);
    true
}

pub fn linear(cuda: &Cuda, x: Matrix, weight: &Weight, epilogue: Epilogue) {
    if let Some(kernels) = skinny_kernels(cuda, x, weight, false) {
        return launch_skinny(kernels, x, arguments::Norm::default(), weight, false, epilogue);
    }
    let Some(kernels) = weight.quantized_kernels() else {
        return by_cublas(cuda, x, weight.matrix(cuda.real), epilogue);
    };
    // As many rows of bf16 as the scratch memory holds, at a time.
    let (Form { outputs, inputs, dtype }, scratch) = (weight.form, &cuda.device.scratch);
    assert_eq!(int(outputs), epilogue.out.width);
    let row_bytes = inputs * cuda.real.bytes();
    if let refusal @ Err(_) = Error::check_capacity("bytes of weights", CHUNK * row_bytes, scratch.bytes()) {
        return cuda.device.context.note(refusal);
    }
    let at_a_time = scratch.bytes() / row_bytes / CHUNK * CHUNK;
    for rows in (0..outputs).step_by(at_a_time).map(|first| first..outputs.min(first + at_a_time)) {
        let (data, width) = (scratch.address(0, rows.len() * row_bytes), int(inputs));
        let plain = Matrix { data, rows: int(rows.len()), width, stride: width };
        let grid = Grid::covering(rows.len() * dtype.row_bytes(inputs) / 16);
        // SAFETY: both arguments are bounded, and have the same shape.
        unsafe { kernels.dequantize.launch(grid, &[&weight.rows(rows.clone()), &plain]) };
        by_cublas(cuda, x, plain, epilogue.columns(rows, cuda.real));
    }
}

fn by_cublas(cuda: &Cuda, x: Matrix, weight: Matrix, epilogue: Epilogue) {
    if epilogue.write() == Write::Add && epilogue.has_activation() {
        // The activation comes between the product and the sum, which cuBLAS does as one.
        return operations::pointwise(cuda, x, weight, epilogue);
    }
    cuda.device.blas.multiply([cuda.real; 2], x, weight, epilogue.write(), epilogue.out);
    if let Some(rest) = epilogue.after_product() {
        operations::finish_product(cuda, rest);
    }
}

fn launch_skinny(
    kernels: &ProductKernels,
    x: Matrix,
    norm: arguments::Norm,
    weight: &Weight,
    gated: bool,
    epilogue: Epilogue,
) {
    let (Form { outputs, inputs, .. }, rows, gated) = (weight.form, x.rows as usize, i32::from(gated));
    assert_eq!(
        [x.rows, x.width, int(outputs)],
        [epilogue.out.rows, int(inputs), epilogue.out.width << gated]
    );
    let (kernel, tile_rows, tile_outputs) = if rows <= FEW_ROWS {
        (&kernels.linear_few, FEW_ROWS, 16)
    } else {
        (&kernels.linear_many, MANY_ROWS, 32)
    };
    let grid = Grid::new([outputs.div_ceil(tile_outputs), rows.div_ceil(tile_rows), 1], 256);
    // SAFETY: the arguments are bounded, their shapes agree, and the rows of `x` are aligned.
    unsafe { kernel.launch(grid, &[&x, &norm, &weight.argument(), &gated, &epilogue]) };
}
