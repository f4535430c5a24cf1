#include <cstring>
#include <new>

#include "devtest/device_test.h"

namespace devtest {

constexpr std::align_val_t kAlignment{256};

const char* device() { return "cpu"; }
void* stream() { return nullptr; }

void* internal::allocate(size_t bytes) { return std::memset(operator new(bytes, kAlignment), 0xff, bytes); }
void internal::release(void* data) noexcept { operator delete(data, kAlignment); }
void internal::synchronize() {}

void internal::copy(void* to, const void* from, size_t bytes) {
  if (bytes) std::memcpy(to, from, bytes);
}

}  // namespace devtest
