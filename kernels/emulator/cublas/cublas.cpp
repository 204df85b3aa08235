// cuBLAS's entry points and their rules. The work goes on the driver's streams.
#include "driver/memory.h"
#include "driver/stream.h"
#include "product.h"

#include <algorithm>

namespace emulator {
namespace {

enum class Blas : int {
    Success = 0,
    NotInitialized = 1,
    InvalidValue = 7,
    ArchMismatch = 8,
    ExecutionFailed = 13,
    NotSupported = 15
};

constexpr int R_32F = 0, R_16BF = 14;
constexpr int COMPUTE_32F = 68, COMPUTE_32F_PEDANTIC = 69;
constexpr int GEMM_DEFAULT = -1, GEMM_DEFAULT_TENSOR_OP = 99;
constexpr int DEFAULT_MATH = 0, PEDANTIC_MATH = 2, DISALLOW_REDUCED_PRECISION_REDUCTION = 16;

struct Library {
    Handle stream = 0;
    const void *workspace = nullptr;
};

auto &libraries = Handles<Library>::of("cuBLAS handle");

Blas from_driver(Status status) {
    switch (status) {
    case SUCCESS:
        return Blas::Success;
    case INVALID_VALUE:
        return Blas::InvalidValue;
    case NOT_INITIALIZED:
    case INVALID_CONTEXT:
    case CONTEXT_IS_DESTROYED:
    case INVALID_HANDLE:
        return Blas::NotInitialized;
    default:
        return Blas::ExecutionFailed;
    }
}

Blas blas_call(const char *name, const std::function<void()> &body) {
    try {
        return from_driver(call(name, body));
    } catch (const Refusal<Blas> &refusal) {
        report(name, refusal.rule);
        return refusal.status;
    }
}

void check_types(int a, int b, int c, int compute, int algorithm) {
    require(a == b && (a == R_16BF || a == R_32F) && (c == a || c == R_32F), Blas::NotSupported,
            "A and B must both be bf16 or both f32, and C of their type or f32");
    require(a != R_16BF || card().capability >= 80, Blas::ArchMismatch, "bf16 needs sm_80");
    require(compute == COMPUTE_32F || compute == COMPUTE_32F_PEDANTIC, Blas::NotSupported,
            "only CUBLAS_COMPUTE_32F is emulated");
    require(algorithm == GEMM_DEFAULT || algorithm == GEMM_DEFAULT_TENSOR_OP, Blas::NotSupported,
            "only the default algorithm is emulated");
}

// `rows` and `columns` are those of op(matrix).
Matrix checked_matrix(const char *name, void *data, int type, int operation, int rows, int columns,
                      int leading) {
    require(operation >= 0 && operation <= 2, Blas::InvalidValue, "unknown operation");
    if (operation)
        std::swap(rows, columns);
    if (leading < std::max(rows, 1))
        refuse(Blas::InvalidValue,
               text("the leading dimension of %s is %d, below its %d rows", name, leading, rows));
    Matrix matrix{data, type == R_16BF, size_t(rows), size_t(columns), size_t(leading)};
    if (reinterpret_cast<uintptr_t>(data) % matrix.element_size())
        refuse(Blas::InvalidValue, text("%s is not aligned to its elements", name));
    if (matrix.extent())
        check_span(Memory::Device, data, matrix.extent(), name);
    return matrix;
}

// Matrices with gaps between their columns may interleave, so only dense ones are judged.
bool overlap(const Matrix &x, const Matrix &y) {
    auto *x_start = static_cast<char *>(x.data), *y_start = static_cast<char *>(y.data);
    bool dense = x.leading == x.rows && y.leading == y.rows;
    return x.extent() && y.extent() &&
           (x_start == y_start ||
            (dense && x_start < y_start + y.extent() && y_start < x_start + x.extent()));
}

float host_scalar(const float *scalar) {
    require(scalar && !is_driver_address(scalar), Blas::InvalidValue, "alpha and beta must be host pointers");
    return *scalar;
}

void submit(const Library &library, const Product &product) {
    require(!overlap(product.c, product.a) && !overlap(product.c, product.b), Blas::InvalidValue,
            "C overlaps A or B");
    Stream &stream = *stream_at(library.stream);
    if (!library.workspace)
        stream.forbid_if_capturing("a product without a workspace, which may allocate,");
    stream.submit([product, workspace = library.workspace] {
        for (const Matrix &matrix : {product.a, product.b, product.c})
            if (matrix.extent())
                check_not_freed(matrix.data, "a matrix of a product");
        if (workspace)
            check_not_freed(workspace, "cuBLAS's workspace");
        if (!card().idle)
            multiply(product);
    });
}

} // namespace

extern "C" {

Blas cublasCreate_v2(Handle *handle) {
    return blas_call(__func__, [&] {
        forbid_during_capture("creating a cuBLAS handle");
        out(handle) = libraries.add({});
    });
}

Blas cublasDestroy_v2(Handle handle) {
    return blas_call(__func__, [&] {
        forbid_during_capture("destroying a cuBLAS handle");
        libraries.remove(handle);
        finish_all_streams();
    });
}

Blas cublasGetVersion_v2(Handle, int *version) {
    if (!version)
        return Blas::InvalidValue;
    *version = 130000;
    return Blas::Success;
}

Blas cublasSetStream_v2(Handle handle, Handle stream) {
    return blas_call(__func__, [&] {
        stream_at(stream);
        *libraries.at(handle) = {.stream = stream, .workspace = nullptr};
    });
}

Blas cublasSetWorkspace_v2(Handle handle, void *workspace, size_t size) {
    return blas_call(__func__, [&] {
        require(reinterpret_cast<uintptr_t>(workspace) % 256 == 0, Blas::InvalidValue,
                "the workspace must be aligned to 256 bytes");
        if (size)
            check_span(Memory::Device, workspace, size, "the workspace");
        libraries.at(handle)->workspace = size ? workspace : nullptr;
    });
}

Blas cublasSetMathMode(Handle handle, int mode) {
    return blas_call(__func__, [&] {
        libraries.at(handle);
        mode &= ~DISALLOW_REDUCED_PRECISION_REDUCTION;
        require(mode == DEFAULT_MATH || mode == PEDANTIC_MATH, Blas::InvalidValue,
                "only the default and pedantic modes are emulated");
    });
}

Blas cublasGemmEx(Handle handle, int a_operation, int b_operation, int m, int n, int k, const float *alpha,
                  void *a, int a_type, int a_leading, void *b, int b_type, int b_leading, const float *beta,
                  void *c, int c_type, int c_leading, int compute_type, int algorithm) {
    return blas_call(__func__, [&] {
        require(m >= 0 && n >= 0 && k >= 0, Blas::InvalidValue, "a dimension is negative");
        check_types(a_type, b_type, c_type, compute_type, algorithm);
        submit(*libraries.at(handle), {checked_matrix("A", a, a_type, a_operation, m, k, a_leading),
                                       checked_matrix("B", b, b_type, b_operation, k, n, b_leading),
                                       checked_matrix("C", c, c_type, 0, m, n, c_leading), a_operation != 0,
                                       b_operation != 0, host_scalar(alpha), host_scalar(beta)});
    });
}

} // extern "C"
} // namespace emulator
