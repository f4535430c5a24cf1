// Kernels with one typical bug each, which `broken` switches on. The including file first defines `Launch` and
// `EACH_THREAD`, so the same bodies run as a C++ loop and as a CUDA grid.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>

// All take this, so that one ctypes signature serves.
struct Arguments {
  const float* x;
  void* out;
  float* work;
  int64_t rows;
  int64_t columns;
  void* stream;
  int64_t broken;
};

#define KERNEL(name) extern "C" __attribute__((visibility("default"))) int name(Arguments a)

constexpr int64_t kBlock = 128;

KERNEL(rounds_the_grid_down) {
  const int64_t count = a.rows * a.columns;
  return Launch(
      a.broken ? count / kBlock * kBlock : count, a.stream,
      EACH_THREAD(int64_t i) { static_cast<float*>(a.out)[i] = 2 * a.x[i]; });
}

KERNEL(has_no_bounds_check) {
  const int64_t count = a.rows * a.columns;
  return Launch((count + kBlock - 1) / kBlock * kBlock, a.stream, EACH_THREAD(int64_t i) {
    if (a.broken || i < count) static_cast<float*>(a.out)[i] = 2 * a.x[i];
  });
}

KERNEL(reads_its_halo_unchecked) {
  const int64_t count = a.rows * a.columns;
  return Launch(
      count, a.stream, EACH_THREAD(int64_t i) {
        static_cast<float*>(a.out)[i] = a.x[i] + (a.broken || i + 1 < count ? a.x[i + 1] : 0);
      });
}

KERNEL(casts_away_const) {
  return Launch(
      a.rows * a.columns, a.stream, EACH_THREAD(int64_t i) {
        static_cast<float*>(a.out)[i] = a.broken ? const_cast<float*>(a.x)[i] *= 2 : 2 * a.x[i];
      });
}

KERNEL(never_zeroes_its_sums) {
  return Launch(
      a.rows, a.stream, EACH_THREAD(int64_t row) {
        float* sum = static_cast<float*>(a.out) + row;
        if (!a.broken) *sum = 0;
        for (int64_t i = 0; i < a.columns; ++i) *sum += a.x[row * a.columns + i];
      });
}

KERNEL(never_zeroes_its_partial_sums) {
  return Launch(
      a.rows, a.stream, EACH_THREAD(int64_t row) {
        float* partial = a.work + 2 * row;
        if (!a.broken) partial[0] = partial[1] = 0;
        for (int64_t i = 0; i < a.columns; ++i) partial[i % 2] += a.x[row * a.columns + i];
        static_cast<float*>(a.out)[row] = partial[0] + partial[1];
      });
}

KERNEL(pads_its_workspace_rows) {
  return Launch(
      a.rows, a.stream, EACH_THREAD(int64_t row) {
        float* sum = a.work + (a.broken ? 3 : 2) * row;
        *sum = 0;
        for (int64_t i = 0; i < a.columns; ++i) *sum += a.x[row * a.columns + i];
        static_cast<float*>(a.out)[row] = *sum;
      });
}

KERNEL(takes_flt_min_for_the_lowest) {
  return Launch(
      a.rows, a.stream, EACH_THREAD(int64_t row) {
        float greatest = a.broken ? FLT_MIN : -FLT_MAX;
        for (int64_t i = 0; i < a.columns; ++i) greatest = fmaxf(greatest, a.x[row * a.columns + i]);
        static_cast<float*>(a.out)[row] = greatest;
      });
}

KERNEL(unrolls_without_a_remainder) {
  return Launch(
      a.rows, a.stream, EACH_THREAD(int64_t row) {
        float sum = 0;
        for (int64_t i = 0; i < (a.broken ? a.columns / 4 * 4 : a.columns); ++i) sum += a.x[row * a.columns + i];
        static_cast<float*>(a.out)[row] = sum;
      });
}

KERNEL(shifts_to_get_bfloat16) {
  return Launch(
      a.rows * a.columns, a.stream, EACH_THREAD(int64_t i) {
        const float value = 2 * a.x[i];
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        if (!a.broken) bits += 0x7FFF + (bits >> 16 & 1);
        static_cast<uint16_t*>(a.out)[i] = bits >> 16;
      });
}
