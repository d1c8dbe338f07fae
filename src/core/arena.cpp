#include "core/arena.h"

#include <algorithm>

#include "core/error.h"

namespace octavo {

Arena::Arena(void* memory, int64_t capacity)
    : base_(reinterpret_cast<uintptr_t>(memory)), capacity_(capacity), dry_(false) {}

void* Arena::bytes(int64_t count) {
  if (count < 0 || count > capacity_ - used_) {
    if (dry_) reject("this job needs more memory than any machine has; choose a smaller model, --batch or --seq");
    fail("the memory plan has {} bytes left, and {} are wanted", capacity_ - used_, count);
  }
  const uintptr_t address = base_ + used_;
  used_ += round_up(count, kAlignment);
  peak_ = std::max(peak_, used_);
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr): a dry arena's addresses are made up
}

Tensor Arena::matrix(DType dtype, int64_t rows, int64_t cols) {
  int64_t count = 0;
  if (__builtin_mul_overflow(padded(rows), padded(cols) * size_of(dtype), &count)) count = -1;
  return {bytes(count), dtype, rows, cols, padded(cols)};
}

Tensor Arena::vector(DType dtype, int64_t size) {
  return {bytes(padded(size) * size_of(dtype)), dtype, 1, size, padded(size)};
}

}  // namespace octavo
