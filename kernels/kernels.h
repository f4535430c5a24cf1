// The library's C ABI. It needs neither torch nor CUDA's headers. See docs/kernels.md.
#ifndef KERNELS_KERNELS_H_
#define KERNELS_KERNELS_H_

#include <stdint.h>

#define KERNELS_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { KERNELS_OK, KERNELS_BAD_ARGUMENT, KERNELS_UNSUPPORTED, KERNELS_FAILED } KernelsStatus;
enum { KERNELS_FLOAT32, KERNELS_FLOAT64, KERNELS_FLOAT16, KERNELS_BFLOAT16 };

// Why this thread's last failed call failed.
KERNELS_API const char* kernels_last_error(void);

typedef struct KernelsBackend KernelsBackend;
KERNELS_API const KernelsBackend* kernels_cpu(void);   // In //kernels/cpu.
KERNELS_API const KernelsBackend* kernels_cuda(void);  // In //kernels/cuda. It uses the current device.

typedef struct {
  const KernelsBackend* backend;
  void* stream;  // A cudaStream_t, on which calls queue their work and return. The CPU ignores it.
} KernelsContext;

// Dense and row-major, in the back end's memory, aligned to one element.
typedef struct {
  void* data;
  int32_t dtype;
  int32_t rank;  // At most 4.
  int64_t shape[4];
} KernelsTensor;

// Scratch in the back end's memory, of any alignment and content.
typedef struct {
  void* data;
  int64_t bytes;
} KernelsWorkspace;

// These take their tensors as flat vectors. An output may be an input, but must not partly overlap one.
KERNELS_API KernelsStatus kernels_fill(const KernelsContext* context, const KernelsTensor* out, double value);
KERNELS_API KernelsStatus kernels_copy_vector(const KernelsContext* context, const KernelsTensor* x,
                                              const KernelsTensor* out);
KERNELS_API KernelsStatus kernels_elemwise_max(const KernelsContext* context, const KernelsTensor* a,
                                               const KernelsTensor* b, const KernelsTensor* out);

// x must not be empty, and out has one element.
KERNELS_API KernelsStatus kernels_reduce_workspace(const KernelsContext* context, const KernelsTensor* x,
                                                   int64_t* bytes);
KERNELS_API KernelsStatus kernels_reduce_min(const KernelsContext* context, const KernelsTensor* x,
                                             const KernelsTensor* out, const KernelsWorkspace* workspace);
KERNELS_API KernelsStatus kernels_reduce_max(const KernelsContext* context, const KernelsTensor* x,
                                             const KernelsTensor* out, const KernelsWorkspace* workspace);

// y[i] += x[i] + x[stripe + i] + ... + x[(batch - 1) * stripe + i]
KERNELS_API KernelsStatus kernels_add_striped_batch(const KernelsContext* context, const KernelsTensor* x,
                                                    const KernelsTensor* y, int64_t stripe, int64_t batch);

// c[i] = alpha * op(a[i]) * op(b[i]) + beta * c[i]. As in BLAS, beta = 0 reads no c, and alpha = 0 no a or b.
KERNELS_API KernelsStatus kernels_gemm_batched(const KernelsContext* context, const KernelsTensor* a,
                                               const KernelsTensor* b, const KernelsTensor* c, int trans_a, int trans_b,
                                               double alpha, double beta);

// Which of a convolution's tensors is written: y, x or w. Backward, y and the written one are gradients.
enum { KERNELS_FORWARD, KERNELS_BACKWARD_DATA, KERNELS_BACKWARD_FILTER };

// A cross-correlation, as in torch. Pairs are (height, width).
typedef struct {
  KernelsTensor x;  // (images, channels, height, width)
  KernelsTensor w;  // (filters, channels, height, width)
  KernelsTensor y;  // (images, filters, height, width)
  int64_t stride[2];
  int64_t padding[2];
  int64_t dilation[2];
  int64_t direction;
} KernelsConv2d;

typedef struct {
  const char* algorithm;
  int64_t workspace_bytes;
} KernelsConv2dPlan;

// The shape that y must have. It reads neither y nor any data pointer.
KERNELS_API KernelsStatus kernels_conv2d_output_shape(const KernelsConv2d* conv, int64_t shape[4]);

// The name of a back end's index-th algorithm, or NULL past the last.
KERNELS_API const char* kernels_conv2d_algorithm(const KernelsBackend* backend, int64_t index);

// What `algorithm` needs; NULL asks the heuristic. A NULL data pointer stands for one aligned to 16 bytes.
KERNELS_API KernelsStatus kernels_conv2d_plan(const KernelsContext* context, const KernelsConv2d* conv,
                                              const char* algorithm, KernelsConv2dPlan* plan);

KERNELS_API KernelsStatus kernels_conv2d(const KernelsContext* context, const KernelsConv2d* conv,
                                         const char* algorithm, const KernelsWorkspace* workspace);

#ifdef __cplusplus
}
#endif

#endif  // KERNELS_KERNELS_H_
