#include <torch/extension.h>

#include "shrink/kernel.h"

static at::Tensor shrink_cpu(const at::Tensor& input, double amount) {
  TORCH_CHECK(input.is_cpu(), "x must be on the CPU");
  const at::Tensor x = input.contiguous(), out = at::empty_like(x);
  shrink_on_cpu(x.const_data_ptr<float>(), out.mutable_data_ptr<float>(), x.numel(), amount);
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("shrink", shrink_cpu, py::arg("x"), py::arg("amount")); }
