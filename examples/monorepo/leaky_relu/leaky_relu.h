#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

// Queues out[i] = x[i] > 0 ? x[i] : slope * x[i] on `stream`. A C function, so one build serves every version of torch.
extern "C" cudaError_t leaky_relu(const float* x, float* out, int64_t count, float slope, cudaStream_t stream);
