#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/macros.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include "shrink/kernel.cuh"

using torch::stable::Tensor;

static Tensor shrink_cuda(const Tensor& input, double amount) {
  const torch::stable::accelerator::DeviceGuard guard(input.get_device_index());
  void* stream;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(input.get_device_index(), &stream));
  const Tensor x = torch::stable::contiguous(input), out = torch::stable::empty_like(x);
  STD_CUDA_CHECK(shrink_on_cuda(x.const_data_ptr<float>(), out.mutable_data_ptr<float>(), x.numel(), amount,
                                static_cast<cudaStream_t>(stream)));
  return out;
}

STABLE_TORCH_LIBRARY_IMPL(shrink, CUDA, m) { m.impl("stable", TORCH_BOX(&shrink_cuda)); }
