// Gives torch's dispatcher the kernels of torch.ops.kernels.
#include <torch/csrc/stable/library.h>

#include "kernels/binding/operators.h"

#define REGISTER(name) library.impl(#name, TORCH_BOX(&kernels::binding::name));

STABLE_TORCH_LIBRARY_IMPL(kernels, CPU, library){KERNELS_FOR_EACH_OPERATOR(REGISTER)}
// Also without --config=cuda, so that the error says how to get that back end.
STABLE_TORCH_LIBRARY_IMPL(kernels, CUDA, library) {
  KERNELS_FOR_EACH_OPERATOR(REGISTER)
}
