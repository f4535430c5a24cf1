// A caller's tensor or workspace, checked, with the name that errors call it by.
#ifndef KERNELS_SHARED_ARGUMENT_H_
#define KERNELS_SHARED_ARGUMENT_H_

#include <array>
#include <initializer_list>
#include <iosfwd>

#include "kernels/kernels.h"
#include "kernels/shared/dtype.h"

namespace kernels {

struct Shape {
  int rank;
  std::array<int64_t, 4> sizes;  // Zero past the rank.

  int64_t operator[](int axis) const { return sizes[axis]; }
};

std::ostream& operator<<(std::ostream& out, const Shape& shape);

// The number of elements. It refuses shapes for which an offset in bytes could overflow.
int64_t checked_size(const Shape& shape, const char* name);

struct Memory {
  const char* name;
  void* data;
  int64_t bytes;
};

struct Argument : Memory {
  Dtype dtype;
  Shape shape;
  int64_t size;
};

// For queries, which need no data.
Argument described(const KernelsTensor* tensor, const char* name);
Argument checked(const KernelsTensor* tensor, const char* name);
Memory checked(const KernelsWorkspace* workspace, int64_t needed);

void require_data(const Argument& tensor);
void require_rank(const Argument& tensor, int rank, const char* axes);
void require_shape(const Argument& tensor, const Shape& shape);
void require_dtype_of(const Argument& model, const Argument& tensor);
void require_apart(const Memory& written, std::initializer_list<Memory> others);

// For elementwise work: the same dtype and size, and either the same memory or none in common.
void require_elementwise(const Argument& input, const Argument& out);

// A workspace is used from its first address that is a multiple of this, so queries add as much.
constexpr int64_t kWorkspaceAlignment = 256;
constexpr int64_t with_slack(int64_t bytes) { return bytes ? bytes + kWorkspaceAlignment - 1 : 0; }
char* aligned_start(const Memory& workspace);

}  // namespace kernels

#endif  // KERNELS_SHARED_ARGUMENT_H_
