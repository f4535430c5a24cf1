#include "kernels/shared/argument.h"

#include <algorithm>

#include "kernels/shared/arithmetic.h"
#include "kernels/shared/error.h"

namespace kernels {
namespace {

constexpr int64_t kMaxElements = int64_t{1} << 56;
constexpr const char* kDtypeNames[] = {"float32", "float64", "float16", "bfloat16"};

const char* name_of(Dtype dtype) { return kDtypeNames[static_cast<int>(dtype)]; }

}  // namespace

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  out << "(";
  for (int axis = 0; axis < shape.rank; ++axis) out << (axis ? ", " : "") << shape[axis];
  return out << ")";
}

int64_t checked_size(const Shape& shape, const char* name) {
  int64_t size = 1, extent = 1;
  for (int axis = 0; axis < shape.rank; ++axis) {
    require(shape[axis] >= 0, name, " has a negative size in its shape ", shape);
    const bool overflow = __builtin_mul_overflow(extent, std::max<int64_t>(shape[axis], 1), &extent);
    require(!overflow && extent <= kMaxElements, name, " has shape ", shape, ", past the limit of 2**56 elements");
    size *= shape[axis];
  }
  return size;
}

Argument described(const KernelsTensor* pointer, const char* name) {
  const KernelsTensor& tensor = not_null(pointer, name);
  require(tensor.dtype >= 0 && tensor.dtype <= KERNELS_BFLOAT16, name, " has the unknown dtype ", tensor.dtype);
  require(tensor.rank >= 0 && tensor.rank <= 4, name, " has ", tensor.rank, " dimensions, but at most 4 fit");
  const auto dtype = static_cast<Dtype>(tensor.dtype);
  Shape shape{tensor.rank, {}};
  std::copy_n(tensor.shape, tensor.rank, shape.sizes.begin());
  const int64_t size = checked_size(shape, name);
  require(misalignment(tensor.data, size_of(dtype)) == 0, name, " is not aligned to one ", name_of(dtype));
  return {{name, tensor.data, size * size_of(dtype)}, dtype, shape, size};
}

Argument checked(const KernelsTensor* tensor, const char* name) {
  const Argument argument = described(tensor, name);
  require_data(argument);
  return argument;
}

Memory checked(const KernelsWorkspace* workspace, int64_t needed) {
  const int64_t bytes = workspace && workspace->data ? workspace->bytes : 0;
  require(bytes >= needed, "workspace has ", bytes, " bytes, but ", needed, " are needed");
  return {"workspace", needed ? workspace->data : nullptr, needed};
}

void require_data(const Argument& tensor) { require(tensor.data || !tensor.size, tensor.name, " has no data"); }

void require_rank(const Argument& tensor, int rank, const char* axes) {
  require(tensor.shape.rank == rank, tensor.name, " has shape ", tensor.shape, ", but must be ", axes);
}

void require_shape(const Argument& tensor, const Shape& shape) {
  require(tensor.shape.rank == shape.rank && tensor.shape.sizes == shape.sizes, tensor.name, " has shape ",
          tensor.shape, ", but must be ", shape);
}

void require_dtype_of(const Argument& model, const Argument& tensor) {
  require(tensor.dtype == model.dtype, tensor.name, " is ", name_of(tensor.dtype), ", but ", model.name, " is ",
          name_of(model.dtype));
}

void require_apart(const Memory& written, std::initializer_list<Memory> others) {
  const auto begin = reinterpret_cast<uintptr_t>(written.data);
  for (const Memory& other : others) {
    const auto other_begin = reinterpret_cast<uintptr_t>(other.data);
    require(std::max(begin, other_begin) >= std::min(begin + written.bytes, other_begin + other.bytes), written.name,
            " overlaps ", other.name, " in memory: pass a copy of one");
  }
}

void require_elementwise(const Argument& input, const Argument& out) {
  require_dtype_of(input, out);
  require(out.size == input.size, out.name, " has ", out.size, " elements, but ", input.name, " has ", input.size);
  if (out.data != input.data) require_apart(out, {input});
}

char* aligned_start(const Memory& workspace) {
  const int64_t past = misalignment(workspace.data, kWorkspaceAlignment);
  return static_cast<char*>(workspace.data) + (past ? kWorkspaceAlignment - past : 0);
}

}  // namespace kernels
