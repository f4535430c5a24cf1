#include "kernels/shared/error.h"

#include <cstdio>

namespace {
// A fixed buffer, so that running out of memory can be reported too.
thread_local char last_error[512];
}  // namespace

void kernels::set_last_error(const char* message) noexcept {
  std::snprintf(last_error, sizeof last_error, "%s", message);
}

const char* kernels_last_error() { return last_error; }
