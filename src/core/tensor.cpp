#include "core/tensor.h"

#include "core/error.h"

namespace octavo {

Tensor Tensor::slice_rows(int64_t first, int64_t count) const {
  if (data == nullptr) return {};
  if (first < 0 || count < 0 || first + count > rows) fail("{} has no rows {} to {}", describe(), first, first + count);
  return {at(first), dtype, count, cols, stride};
}

Tensor Tensor::slice_cols(int64_t first, int64_t count) const {
  if (data == nullptr) return {};
  if (first < 0 || count < 0 || first + count > cols) {
    fail("{} has no columns {} to {}", describe(), first, first + count);
  }
  return {at(0, first), dtype, rows, count, stride};
}

std::string Tensor::describe() const {
  return data == nullptr ? "absent" : fmt::format("{} [{}, {}]", name_of(dtype), rows, cols);
}

}  // namespace octavo
