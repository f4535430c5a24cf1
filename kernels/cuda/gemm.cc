#include <cublas_v2.h>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/borrowed_handle.h"

namespace kernels::cuda {
namespace {

void check(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS) fail(KERNELS_FAILED, what, " failed: ", cublasGetStatusString(status));
}

cublasHandle_t create_handle() {
  cublasHandle_t handle;
  check(cublasCreate(&handle), "cublasCreate");
  // The default mode has no TF32. The flag keeps the partial sums of a split k in float32.
  const int mode = int{CUBLAS_DEFAULT_MATH} | int{CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION};
  check(cublasSetMathMode(handle, static_cast<cublasMath_t>(mode)), "cublasSetMathMode");
  return handle;
}

cudaDataType type_of(Dtype dtype) {
  if (dtype == Dtype::kFloat32) return CUDA_R_32F;
  if (dtype == Dtype::kFloat64) return CUDA_R_64F;
  return dtype == Dtype::kFloat16 ? CUDA_R_16F : CUDA_R_16BF;
}

cublasOperation_t operation_of(const Factor& factor) { return factor.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

// alpha and beta must have the type that the products are summed in.
template <class Sum>
void multiply(cublasHandle_t handle, const Gemm& g, cublasComputeType_t compute_type) {
  const Sum alpha = g.alpha, beta = g.beta;
  check(cublasGemmStridedBatchedEx_64(handle, operation_of(g.a), operation_of(g.b), g.m, g.n, g.k, &alpha,  //
                                      g.a.data, type_of(g.dtype), g.a.row_stride, g.a.batch_stride,         //
                                      g.b.data, type_of(g.dtype), g.b.row_stride, g.b.batch_stride, &beta,  //
                                      g.c, type_of(g.c_dtype), g.c_row_stride, g.c_batch_stride, g.batch,   //
                                      compute_type, CUBLAS_GEMM_DEFAULT),
        "cublasGemmStridedBatchedEx_64");
}

}  // namespace

void Backend::gemm(Stream stream, const Gemm& gemm) const {
  const BorrowedHandle<cublasHandle_t> handle(create_handle);
  check(cublasSetStream(handle, cuda_stream(stream)), "cublasSetStream");
  if (gemm.dtype == Dtype::kFloat64) {
    multiply<double>(handle, gemm.column_major(), CUBLAS_COMPUTE_64F);
  } else {
    multiply<float>(handle, gemm.column_major(), CUBLAS_COMPUTE_32F);
  }
}

}  // namespace kernels::cuda
