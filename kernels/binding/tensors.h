// torch's tensors as the C ABI takes them, with the care that torch's own operators take.
#ifndef KERNELS_BINDING_TENSORS_H_
#define KERNELS_BINDING_TENSORS_H_

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/kernels.h"

namespace kernels::binding {

using torch::stable::Tensor;
using Sizes = torch::headeronly::IntHeaderOnlyArrayRef;

// A bad argument is a std::invalid_argument, which torch raises as ValueError.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void check(KernelsStatus status);

// As "(2, 3)".
std::string text_of(Sizes shape);

// With no data.
KernelsTensor described(const char* name, Sizes shape, int32_t dtype);
int32_t dtype_of(const char* name, const Tensor& tensor);

// "cpu" or "cuda".
const KernelsBackend* backend_for(const std::string& device_type);

// One call's device, made current, with its current stream. All tensors of the call must be on it.
class Call {
 public:
  // A dense tensor: the caller's, or a copy.
  struct Dense {
    const char* name;
    Tensor tensor;
    void* data;

    KernelsTensor shaped() const;
    KernelsTensor flat() const;
  };

  struct Scratch {
    std::optional<Tensor> owner;
    KernelsWorkspace workspace;
  };

  Call(const char* name, const Tensor& first);

  operator const KernelsContext*() const { return &context_; }

  Dense read(const char* name, const Tensor& tensor) const;
  // Before any `read`, since it moves a lazy clone to memory of its own. `write_back` must follow.
  Dense write(const char* name, const Tensor& tensor) const;
  // Uninitialized, of the first tensor's dtype.
  Dense allocate(const char* name, Sizes shape) const;
  Scratch scratch(int64_t bytes) const;

 private:
  struct Device {
    int32_t type, index;
  };

  static Device device_of(const Tensor& tensor);
  void require_here(const char* name, const Tensor& tensor) const;
  Tensor empty(Sizes shape, int32_t torch_dtype) const;

  const char* first_name_;
  const Tensor& first_;
  const Device device_;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
  KernelsContext context_{};
};

void write_back(const Call::Dense& dense, Tensor out);

}  // namespace kernels::binding

#endif  // KERNELS_BINDING_TENSORS_H_
