#pragma once

// The CPU back end works on FP32 copies of rows. Work is divided by shape and never by the number of threads, so
// that results do not depend on it.

#include <functional>
#include <span>
#include <vector>

#include "core/convert.h"
#include "ops/attention.h"
#include "ops/norm.h"

namespace octavo::cpu {

using Row = std::span<float>;

inline void load_row(const Tensor& tensor, int64_t row, Row out) { load_floats(tensor.at(row), tensor.dtype, out); }

inline void store_row(std::span<const float> values, const Tensor& tensor, int64_t row) {
  store_floats(values, tensor.dtype, tensor.at(row));
}

/// A whole tensor, row after row. An absent one gives `size` zeros.
std::vector<float> load_all(const Tensor& tensor, int64_t size = 0);

inline std::vector<float> load_gain(const NormWeights& weights) {
  std::vector<float> gain = load_all(weights.gain);
  for (float& value : gain) value += weights.gain_offset;
  return gain;
}

/// Calls `task(0)` to `task(count − 1)` on all threads.
void parallel_for(int64_t count, const std::function<void(int64_t)>& task);

/// Calls `task(row, spare)` for each row on all threads. `spare` is `spare_size` floats for the task's own use.
void for_each_row(int64_t rows, int64_t spare_size, const std::function<void(int64_t, Row)>& task);

/// Zeroes the rows past the last document.
void zero_after(const Documents& documents, const Tensor& out);

struct Extent {
  int64_t rows = 0;
  int64_t cols = 0;
  const int32_t* live_rows = nullptr;
};

/// Writes every form that `out` asks for, given `make(row, values, spare)`. `spare` is twice as long as `values`.
void produce(const Layouts& out, const Extent& extent, const std::function<void(int64_t, Row, Row)>& make);

}  // namespace octavo::cpu
