#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tensor.h"

namespace octavo {

/// Hands out views of one block of memory, as a stack. A dry arena has no memory and only measures: the same code
/// runs once on it to plan, and then on the real one.
class Arena {
 public:
  /// Gives back, when it ends, everything taken since it began.
  class Scope {
   public:
    explicit Scope(Arena& arena) : arena_(arena), mark_(arena.used()) {}
    ~Scope() { arena_.rewind(mark_); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Arena& arena_;
    int64_t mark_;
  };

  static constexpr int64_t kAlignment = 256;

  /// A dry arena. Its views are never null, and must never be read.
  Arena() = default;
  Arena(void* memory, int64_t capacity);

  void* bytes(int64_t count);
  /// Has room for the rows and columns up to the next multiple of kPadding.
  Tensor matrix(DType dtype, int64_t rows, int64_t cols);
  Tensor vector(DType dtype, int64_t size);

  bool dry() const { return dry_; }
  int64_t used() const { return used_; }
  int64_t peak() const { return peak_; }

  /// Hands out the same memory again, from an earlier value of `used`.
  void rewind(int64_t mark) { used_ = mark; }

 private:
  uintptr_t base_ = uintptr_t{1} << 20;
  int64_t capacity_ = int64_t{1} << 60;
  int64_t used_ = 0;
  int64_t peak_ = 0;
  bool dry_ = true;
};

}  // namespace octavo
