//! Dense products, by cuBLAS.

use std::ptr::{from_ref, null_mut};
use std::rc::Rc;

use cudarc::cublas::sys::{
    self as cublas, cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasMath_t, cublasOperation_t,
    cublasStatus_t, cudaDataType,
};

use super::arguments::Matrix;
use super::context::Context;
use super::libraries::{Card, OLDEST_TOOLKIT, Version, unusable};
use super::memory::{Memory, Real};
use crate::{Error, Result, Write};

/// What NVIDIA recommends for Hopper. With a workspace of its own, a captured product allocates nothing.
const WORKSPACE_BYTES: usize = 32 << 20;

pub struct Blas {
    context: Rc<Context>,
    handle: cublasHandle_t,
    workspace: Memory,
    pub version: Version,
}

fn check(what: &str, status: cublasStatus_t) -> Result<()> {
    status.result().map_err(|_| Error::Device(format!("{what} returned {status:?}")))
}

impl Blas {
    /// cuBLAS must be present, as it is for any card that was found.
    pub fn new(context: &Rc<Context>, card: &Card) -> Result<Self> {
        let (workspace, mut handle, mut number) = (Memory::new(context, WORKSPACE_BYTES)?, null_mut(), 0);
        // SAFETY: the context is current, and the pointer is to a local. `Drop` destroys the handle.
        let status = unsafe { cublas::cublasCreate_v2(&mut handle) };
        status
            .result()
            .map_err(|_| unusable("cuBLAS", format_args!("does not start ({status:?})"), card.driver))?;
        let mut blas = Self { context: Rc::clone(context), handle, workspace, version: Version(0, 0) };
        // SAFETY: the handle is live, and the pointer is to a local.
        check("cublasGetVersion", unsafe { cublas::cublasGetVersion_v2(handle, &mut number) })?;
        blas.version = Version(number / 10_000, number % 10_000 / 100);
        if blas.version < OLDEST_TOOLKIT {
            let problem = format!("is version {}, older than {OLDEST_TOOLKIT}", blas.version);
            return Err(unusable("cuBLAS", problem, card.driver));
        }
        let workspace = blas.workspace.address(0, WORKSPACE_BYTES) as *mut _;
        // Otherwise a product that is split along its depth may add its parts up in bf16.
        let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the stream and the workspace outlive the handle. Setting the stream resets the workspace,
        // so it comes first.
        unsafe {
            check("cublasSetStream", cublas::cublasSetStream_v2(handle, context.stream.cast()))?;
            check("cublasSetWorkspace", cublas::cublasSetWorkspace_v2(handle, workspace, WORKSPACE_BYTES))?;
            check("cublasSetMathMode", cublas::cublasSetMathMode(handle, mode))?;
        }
        Ok(blas)
    }

    /// `out = x * weight^T`, or that added to `out`. The types are those of the factors and of `out`.
    ///
    /// cuBLAS is column-major, so it sees each of these matrices transposed, with the stride as its leading
    /// dimension. In its terms the product is `out^T = (weight^T)^T * x^T`.
    pub fn multiply(
        &self,
        [real, out_real]: [Real; 2],
        x: Matrix,
        weight: Matrix,
        write: Write,
        out: Matrix,
    ) {
        assert_eq!((x.rows, x.width, weight.rows), (out.rows, weight.width, out.width));
        if out.rows == 0 {
            return;
        }
        // A capture must keep the workspace too.
        self.workspace.address(0, 0);
        let (alpha, beta): (f32, f32) = (1.0, if write == Write::Add { 1.0 } else { 0.0 });
        let [kind, out_kind] = [real, out_real].map(|real| match real {
            Real::F32 => cudaDataType::CUDA_R_32F,
            Real::Bf16 => cudaDataType::CUDA_R_16BF,
        });
        self.context.stats.launches.add(1);
        // SAFETY: each matrix was bounded when it was made, and their shapes agree. `alpha` and `beta` are of
        // the compute type, and are read before the call returns.
        let status = unsafe {
            cublas::cublasGemmEx(
                self.handle,
                cublasOperation_t::CUBLAS_OP_T,
                cublasOperation_t::CUBLAS_OP_N,
                out.width,
                out.rows,
                x.width,
                from_ref(&alpha).cast(),
                weight.data as *const _,
                kind,
                weight.stride,
                x.data as *const _,
                kind,
                x.stride,
                from_ref(&beta).cast(),
                out.data as *mut _,
                out_kind,
                out.stride,
                cublasComputeType_t::CUBLAS_COMPUTE_32F,
                cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        };
        self.context.note(check("cublasGemmEx", status));
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        self.context.wait();
        // SAFETY: the handle is this value's own, and its work has finished.
        unsafe { cublas::cublasDestroy_v2(self.handle) };
    }
}
