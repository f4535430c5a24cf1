#include "kernels/binding/tensors.h"

#include <sys/mman.h>
#include <torch/csrc/stable/ops.h>
#include <unistd.h>

#include <algorithm>
#include <map>

namespace kernels::binding {
namespace {

using torch::headeronly::ScalarType;

constexpr int64_t kHugePagesFrom = 4 << 20;

[[noreturn]] void refuse(const std::string& name, const std::string& fault) {
  throw std::invalid_argument(name + " " + fault);
}

// As Python prints it.
std::string text_of(ScalarType type) {
  static const std::map<std::string, std::string> kRenamed = {{"byte", "uint8"},
                                                              {"char", "int8"},
                                                              {"short", "int16"},
                                                              {"int", "int32"},
                                                              {"long", "int64"},
                                                              {"complexhalf", "complex32"},
                                                              {"complexfloat", "complex64"},
                                                              {"complexdouble", "complex128"}};
  std::string name = torch::headeronly::toString(type);
  std::transform(name.begin(), name.end(), name.begin(), [](unsigned char c) { return std::tolower(c); });
  return "torch." + (kRenamed.count(name) ? kRenamed.at(name) : name);
}

int32_t torch_dtype_of(const Tensor& tensor) {
  int32_t dtype;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &dtype));
  return dtype;
}

// Faulting in new memory 4 KiB at a time takes several times as long as a kernel. numpy asks for the same.
void ask_for_huge_pages(void* data, int64_t bytes) {
  const int64_t page = sysconf(_SC_PAGESIZE), skipped = -reinterpret_cast<uintptr_t>(data) % page;
  madvise(static_cast<char*>(data) + skipped, (bytes - skipped) / page * page, MADV_HUGEPAGE);
}

}  // namespace

void check(KernelsStatus status) {
  if (status == KERNELS_BAD_ARGUMENT) throw std::invalid_argument(kernels_last_error());
  if (status == KERNELS_UNSUPPORTED) throw Unsupported(kernels_last_error());
  if (status != KERNELS_OK) throw std::runtime_error(kernels_last_error());
}

std::string text_of(Sizes shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "(" + text + (shape.size() == 1 ? ",)" : ")");
}

KernelsTensor described(const char* name, Sizes shape, int32_t dtype) {
  if (shape.size() > 4) refuse(name, "has " + std::to_string(shape.size()) + " dimensions, but at most 4 fit");
  KernelsTensor tensor{nullptr, dtype, static_cast<int32_t>(shape.size()), {}};
  std::copy(shape.begin(), shape.end(), tensor.shape);
  return tensor;
}

int32_t dtype_of(const char* name, const Tensor& tensor) {
  const int32_t dtype = torch_dtype_of(tensor);
  if (dtype == aoti_torch_dtype_float32()) return KERNELS_FLOAT32;
  if (dtype == aoti_torch_dtype_float64()) return KERNELS_FLOAT64;
  if (dtype == aoti_torch_dtype_float16()) return KERNELS_FLOAT16;
  if (dtype == aoti_torch_dtype_bfloat16()) return KERNELS_BFLOAT16;
  // The stable ABI's own conversion knows only some dtypes.
  refuse(name, "is " + text_of(static_cast<ScalarType>(dtype)) + ", but must be float32, float64, float16 or bfloat16");
}

const KernelsBackend* backend_for(const std::string& device_type) {
  if (device_type == "cpu") return kernels_cpu();
  if (device_type != "cuda") throw Unsupported("kernels has no back end for " + device_type + ": it has cpu and cuda.");
#ifdef WITH_CUDA
  return kernels_cuda();
#else
  throw Unsupported("kernels was built without its CUDA back end: run tools/bazel build //kernels:ops --config=cuda.");
#endif
}

KernelsTensor Call::Dense::shaped() const {
  KernelsTensor result = described(name, tensor.sizes(), dtype_of(name, tensor));
  result.data = data;
  return result;
}

KernelsTensor Call::Dense::flat() const { return {data, dtype_of(name, tensor), 1, {tensor.numel()}}; }

Call::Call(const char* name, const Tensor& first) : first_name_(name), first_(first), device_(device_of(first)) {
  if (device_.type == aoti_torch_device_type_cpu()) {
    context_.backend = kernels_cpu();
    return;
  }
  context_.backend = backend_for(device_.type == aoti_torch_device_type_cuda() ? "cuda" : "this device");
#ifdef WITH_CUDA
  guard_.emplace(device_.index);
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device_.index, &context_.stream));
#endif
}

Call::Device Call::device_of(const Tensor& tensor) {
  int32_t type;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(tensor.get(), &type));
  return {type, type == aoti_torch_device_type_cpu() ? -1 : tensor.get_device_index()};
}

void Call::require_here(const char* name, const Tensor& tensor) const {
  const Device device = device_of(tensor);
  if (device.type == device_.type && device.index == device_.index) return;
  const auto text = [](Device each) { return each.index < 0 ? "cpu" : "cuda:" + std::to_string(each.index); };
  refuse(name, "is on " + text(device) + ", but " + first_name_ + " is on " + text(device_));
}

Call::Dense Call::read(const char* name, const Tensor& tensor) const {
  require_here(name, tensor);
  Tensor dense = tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
  void* data = const_cast<void*>(dense.const_data_ptr());
  return {name, std::move(dense), data};
}

Call::Dense Call::write(const char* name, const Tensor& tensor) const {
  require_here(name, tensor);
  if (tensor.is_contiguous()) return {name, tensor, tensor.mutable_data_ptr()};
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.size(axis) > 1 && !tensor.stride(axis)) {
      refuse(name, "is expanded, so its elements share memory: pass a clone");
    }
  }
  return write(name, torch::stable::contiguous(tensor));
}

Tensor Call::empty(Sizes shape, int32_t torch_dtype) const {
  std::vector<int64_t> strides(shape.size());
  int64_t size = 1;
  for (size_t axis = shape.size(); axis--; size *= std::max<int64_t>(shape[axis], 1)) strides[axis] = size;
  AtenTensorHandle handle;
  const int64_t bytes = size * aoti_torch_dtype_element_size(torch_dtype);
  if (aoti_torch_empty_strided(shape.size(), shape.data(), strides.data(), torch_dtype, device_.type, device_.index,
                               &handle)) {
    throw std::runtime_error("out of memory: torch could not allocate " + std::to_string(bytes) + " bytes");
  }
  Tensor tensor(handle);
  if (bytes >= kHugePagesFrom && tensor.is_cpu() && tensor.numel()) ask_for_huge_pages(tensor.data_ptr(), bytes);
  return tensor;
}

Call::Dense Call::allocate(const char* name, Sizes shape) const {
  Tensor tensor = empty(shape, torch_dtype_of(first_));
  void* data = tensor.mutable_data_ptr();
  return {name, std::move(tensor), data};
}

Call::Scratch Call::scratch(int64_t bytes) const {
  if (!bytes) return {};
  const Tensor tensor = empty({bytes}, aoti_torch_dtype_uint8());
  return {tensor, {tensor.mutable_data_ptr(), bytes}};
}

void write_back(const Call::Dense& dense, Tensor out) {
  if (dense.tensor.get() != out.get()) torch::stable::copy_(out, dense.tensor);
}

}  // namespace kernels::binding
