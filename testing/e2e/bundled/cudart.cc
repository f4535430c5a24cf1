#include <cuda_runtime_api.h>

// Needs NVIDIA's library, but no driver.
int main() { return *cudaGetErrorName(cudaSuccess) == 'c' ? 0 : 1; }
