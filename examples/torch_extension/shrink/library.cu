#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include "shrink/kernel.cuh"

static at::Tensor shrink_cuda(const at::Tensor& input, double amount) {
  const c10::cuda::CUDAGuard guard(input.device());
  const at::Tensor x = input.contiguous(), out = at::empty_like(x);
  C10_CUDA_CHECK(shrink_on_cuda(x.const_data_ptr<float>(), out.mutable_data_ptr<float>(), x.numel(), amount,
                                at::cuda::getCurrentCUDAStream()));
  return out;
}

TORCH_LIBRARY_IMPL(shrink, CUDA, m) { m.impl("library", shrink_cuda); }
