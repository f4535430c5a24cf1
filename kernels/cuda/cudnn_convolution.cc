// Each direction uses cuDNN's implicit-GEMM algorithm. The others either add with atomics, so that reruns differ, or
// transform their input (FFT, Winograd), which costs precision and spreads a NaN beyond its window.
// cuDNN's heuristic would only rank those too, so it is not asked. What cuDNN refuses, such as a dilated backward data
// before 7.3, goes to `matmul`.
#include "kernels/cuda/cudnn_convolution.h"

#include <cudnn.h>

#include <algorithm>
#include <limits>
#include <memory>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/borrowed_handle.h"

namespace kernels::cuda {
namespace {

// The first is quicker, but cuDNN promises dilation only for the second.
constexpr cudnnConvolutionFwdAlgo_t kForwardAlgorithms[] = {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
                                                            CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM};
constexpr auto kDataAlgorithm = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
constexpr auto kFilterAlgorithm = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;

void check(cudnnStatus_t status, const char* what) {
  if (status != CUDNN_STATUS_SUCCESS) fail(KERNELS_FAILED, what, " failed: ", cudnnGetErrorString(status));
}

// cuDNN 9 refines its statuses into families, and some versions call an unsupported shape a bad parameter.
bool is_refusal(cudnnStatus_t status) {
#if CUDNN_MAJOR >= 9
  status = static_cast<cudnnStatus_t>(CUDNN_STATUS_CATEGORY(status));
#endif
  return status == CUDNN_STATUS_NOT_SUPPORTED || status == CUDNN_STATUS_BAD_PARAM;
}

cudnnHandle_t create_handle() {
  cudnnHandle_t handle;
  check(cudnnCreate(&handle), "cudnnCreate");
  return handle;
}

cudnnDataType_t type_of(Dtype dtype) {
  if (dtype == Dtype::kFloat32) return CUDNN_DATA_FLOAT;
  if (dtype == Dtype::kFloat64) return CUDNN_DATA_DOUBLE;
  return dtype == Dtype::kFloat16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

template <class Descriptor>
using Owned = std::unique_ptr<Descriptor, cudnnStatus_t (*)(Descriptor*)>;

template <class Descriptor>
Owned<Descriptor> owned(cudnnStatus_t (*create)(Descriptor**), cudnnStatus_t (*destroy)(Descriptor*)) {
  Descriptor* descriptor;
  check(create(&descriptor), "creating a cuDNN descriptor");
  return {descriptor, destroy};
}

Owned<cudnnTensorStruct> image_descriptor(const Argument& tensor) {
  auto descriptor = owned(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  const Shape& s = tensor.shape;
  check(cudnnSetTensor4dDescriptor(descriptor.get(), CUDNN_TENSOR_NCHW, type_of(tensor.dtype), s[0], s[1], s[2], s[3]),
        "cudnnSetTensor4dDescriptor");
  return descriptor;
}

Owned<cudnnFilterStruct> filter_descriptor(const Argument& tensor) {
  auto descriptor = owned(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  const Shape& s = tensor.shape;
  check(cudnnSetFilter4dDescriptor(descriptor.get(), type_of(tensor.dtype), CUDNN_TENSOR_NCHW, s[0], s[1], s[2], s[3]),
        "cudnnSetFilter4dDescriptor");
  return descriptor;
}

Owned<cudnnConvolutionStruct> convolution_descriptor(const Convolution& conv) {
  auto descriptor = owned(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  const Dtype dtype = conv.x.dtype;
  check(cudnnSetConvolution2dDescriptor(descriptor.get(), conv.padding[0], conv.padding[1], conv.stride[0],
                                        conv.stride[1], conv.dilation[0], conv.dilation[1], CUDNN_CROSS_CORRELATION,
                                        type_of(accumulator_of(dtype))),
        "cudnnSetConvolution2dDescriptor");
  // Under the default math, cuDNN rounds float32 to TF32.
  const auto math = size_of(dtype) == 2        ? CUDNN_TENSOR_OP_MATH
                    : dtype == Dtype::kFloat32 ? CUDNN_FMA_MATH
                                               : CUDNN_DEFAULT_MATH;
  check(cudnnSetConvolutionMathType(descriptor.get(), math), "cudnnSetConvolutionMathType");
  return descriptor;
}

class Call {
 public:
  explicit Call(const Convolution& conv)
      : direction_(conv.direction),
        handle_(create_handle),
        x_(image_descriptor(conv.x)),
        y_(image_descriptor(conv.y)),
        w_(filter_descriptor(conv.w)),
        conv_(convolution_descriptor(conv)) {}

  cudnnStatus_t workspace_bytes(size_t* bytes) const {
    if (direction_ == Direction::kForward) return forward_plan(bytes).status;
    if (direction_ == Direction::kBackwardData) {
      return cudnnGetConvolutionBackwardDataWorkspaceSize(handle_, w_.get(), y_.get(), conv_.get(), x_.get(),
                                                          kDataAlgorithm, bytes);
    }
    return cudnnGetConvolutionBackwardFilterWorkspaceSize(handle_, x_.get(), y_.get(), conv_.get(), w_.get(),
                                                          kFilterAlgorithm, bytes);
  }

  // The factors for the new and the old value are double for float64, and float for the rest.
  template <class Factor>
  cudnnStatus_t run(Stream stream, void* x, void* w, void* y, void* workspace, size_t bytes) const {
    const Factor one = 1, zero = 0;
    check(cudnnSetStream(handle_, cuda_stream(stream)), "cudnnSetStream");
    if (direction_ == Direction::kForward) {
      size_t needed;
      return cudnnConvolutionForward(handle_, &one, x_.get(), x, w_.get(), w, conv_.get(),
                                     forward_plan(&needed).algorithm, workspace, bytes, &zero, y_.get(), y);
    }
    if (direction_ == Direction::kBackwardData) {
      return cudnnConvolutionBackwardData(handle_, &one, w_.get(), w, y_.get(), y, conv_.get(), kDataAlgorithm,
                                          workspace, bytes, &zero, x_.get(), x);
    }
    return cudnnConvolutionBackwardFilter(handle_, &one, x_.get(), x, y_.get(), y, conv_.get(), kFilterAlgorithm,
                                          workspace, bytes, &zero, w_.get(), w);
  }

 private:
  struct ForwardPlan {
    cudnnConvolutionFwdAlgo_t algorithm;
    cudnnStatus_t status;
  };

  // The first algorithm that cuDNN does not refuse, or else the last.
  ForwardPlan forward_plan(size_t* bytes) const {
    ForwardPlan plan{};
    for (const auto algorithm : kForwardAlgorithms) {
      plan = {algorithm, cudnnGetConvolutionForwardWorkspaceSize(handle_, x_.get(), w_.get(), conv_.get(), y_.get(),
                                                                 algorithm, bytes)};
      if (!is_refusal(plan.status)) break;
    }
    return plan;
  }

  const Direction direction_;
  const BorrowedHandle<cudnnHandle_t> handle_;
  const Owned<cudnnTensorStruct> x_, y_;
  const Owned<cudnnFilterStruct> w_;
  const Owned<cudnnConvolutionStruct> conv_;
};

bool fits_in_int(const Convolution& conv) {
  return std::max({conv.x.size, conv.w.size, conv.y.size, conv.x.shape[2] + 2 * conv.padding[0],
                   conv.x.shape[3] + 2 * conv.padding[1]}) <= std::numeric_limits<int>::max();
}

// cuDNN's kernels may load 16 bytes at a time, so a tensor that is not so aligned goes through the workspace.
int64_t staging_bytes(const Argument& tensor) {
  return misalignment(tensor.data, 16) ? round_up(tensor.bytes, kWorkspaceAlignment) : 0;
}

std::optional<int64_t> workspace_bytes(const KernelsContext&, const Convolution& conv) {
  if (!fits_in_int(conv)) return std::nullopt;
  size_t bytes = 0;
  const cudnnStatus_t status = Call(conv).workspace_bytes(&bytes);
  if (is_refusal(status)) return std::nullopt;
  check(status, "cuDNN's workspace query");
  // An overflow inside cuDNN shows as an absurd size.
  if (bytes >> 40) return std::nullopt;
  return staging_bytes(conv.x) + staging_bytes(conv.w) + staging_bytes(conv.y) + bytes;
}

void run(const KernelsContext& context, const Convolution& conv, char* workspace, int64_t bytes) {
  const Argument& out = conv.written();
  void* staged_out = nullptr;
  const auto aligned = [&](const Argument& tensor) -> void* {
    if (!staging_bytes(tensor)) return tensor.data;
    char* copy = workspace;
    workspace += staging_bytes(tensor);
    bytes -= staging_bytes(tensor);
    if (&tensor == &out) return staged_out = copy;
    context.backend->copy(context.stream, tensor.bytes, tensor.data, copy);
    return copy;
  };
  void *x = aligned(conv.x), *w = aligned(conv.w), *y = aligned(conv.y);
  const Call call(conv);
  check(out.dtype == Dtype::kFloat64 ? call.run<double>(context.stream, x, w, y, workspace, bytes)
                                     : call.run<float>(context.stream, x, w, y, workspace, bytes),
        "cuDNN's convolution");
  if (staged_out) context.backend->copy(context.stream, out.bytes, staged_out, out.data);
}

}  // namespace

ConvAlgorithm cudnn_algorithm() { return {"cudnn", workspace_bytes, run}; }

}  // namespace kernels::cuda
