#include "ops/transfer.h"

#include "core/convert.h"
#include "core/error.h"

namespace octavo {

std::vector<float> read_floats(Backend& backend, const Tensor& from) {
  std::vector<std::byte> stored(from.rows * from.row_bytes());
  backend.copy(from, Tensor::dense(stored.data(), from.dtype, from.rows, from.cols));
  backend.synchronize();
  std::vector<float> values(from.size());
  load_floats(stored.data(), from.dtype, values);
  return values;
}

void write_floats(Backend& backend, std::span<const float> values, const Tensor& to) {
  if (std::ssize(values) != to.size()) fail("cannot write {} values to {}", values.size(), to.describe());
  std::vector<std::byte> stored(to.rows * to.row_bytes());
  store_floats(values, to.dtype, stored.data());
  backend.copy(Tensor::dense(stored.data(), to.dtype, to.rows, to.cols), to);
  backend.synchronize();
}

}  // namespace octavo
