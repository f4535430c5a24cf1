// Errors are exceptions inside the library, and a status with a message at its C boundary.
#ifndef KERNELS_SHARED_ERROR_H_
#define KERNELS_SHARED_ERROR_H_

#include <sstream>
#include <stdexcept>
#include <string>

#include "kernels/kernels.h"

namespace kernels {

struct Error : std::runtime_error {
  Error(KernelsStatus status, const std::string& message) : std::runtime_error(message), status(status) {}
  KernelsStatus status;
};

template <class... Words>
[[noreturn]] __attribute__((noinline, cold)) void fail(KernelsStatus status, const Words&... words) {
  std::ostringstream message;
  (message << ... << words);
  throw Error(status, message.str());
}

template <class... Words>
void require(bool condition, const Words&... words) {
  if (!condition) fail(KERNELS_BAD_ARGUMENT, words...);
}

template <class T>
T& not_null(T* pointer, const char* name) {
  require(pointer != nullptr, name, " is null");
  return *pointer;
}

void set_last_error(const char* message) noexcept;

template <class Body>
KernelsStatus status_of(Body body) noexcept {
  try {
    body();
    return KERNELS_OK;
  } catch (const Error& error) {
    set_last_error(error.what());
    return error.status;
  } catch (const std::exception& error) {
    set_last_error(error.what());
    return KERNELS_FAILED;
  }
}

}  // namespace kernels

#endif  // KERNELS_SHARED_ERROR_H_
