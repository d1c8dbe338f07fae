#include "model/hf/stored_matrix.h"

#include <sys/mman.h>
#include <unistd.h>

#include "core/convert.h"

namespace octavo {
namespace {

/// Large tensors move in pieces of about this many elements, so that host memory stays small.
constexpr int64_t kPieceSize = int64_t{4} << 20;

/// The mapped pages stay in the system's cache, but no longer count as this process's memory.
void release(std::span<const std::byte> bytes) {
  const size_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(bytes.data() - lead), lead + bytes.size(), MADV_DONTNEED);
}

/// Of `values` and the others' own, from the element `first` on.
void take_mean(std::span<const FileTensor> others, int64_t first, std::span<float> values) {
  std::vector<float> more(values.size());
  for (const FileTensor& other : others) {
    const DType dtype = other.dtype.value();
    const std::span<const std::byte> bytes =
        other.bytes.subspan(first * size_of(dtype), values.size() * size_of(dtype));
    load_floats(bytes.data(), dtype, more);
    release(bytes);
    for (size_t index = 0; index < values.size(); ++index) values[index] += more[index];
  }
  for (float& value : values) value /= static_cast<float>(others.size() + 1);
}

}  // namespace

void for_each_piece(int64_t rows, int64_t cols, const std::function<void(int64_t, int64_t)>& visit) {
  const int64_t step = std::max<int64_t>(kPieceSize / cols, 1);
  for (int64_t first = 0; first < rows; first += step) visit(first, std::min(step, rows - first));
}

void StoredMatrix::read_bytes(const std::function<void(int64_t, std::span<const std::byte>)>& visit) const {
  const int64_t row_bytes = std::ssize(tensor.bytes) / rows();
  for_each_piece(rows(), cols(), [&](int64_t first, int64_t count) {
    const std::span<const std::byte> piece = tensor.bytes.subspan(first * row_bytes, count * row_bytes);
    visit(first, piece);
    release(piece);
  });
}

void StoredMatrix::read_values(const std::function<void(int64_t, std::span<float>)>& visit) const {
  const DType dtype = tensor.dtype.value();
  const int64_t row_bytes = cols() * size_of(dtype);
  std::vector<float> values;
  read_bytes([&](int64_t first, std::span<const std::byte> bytes) {
    const int64_t count = std::ssize(bytes) / row_bytes;
    values.resize(count * cols());
#pragma omp parallel for if (count > 1)
    for (int64_t row = 0; row < count; ++row) {
      const std::span<float> out = std::span(values).subspan(row * cols(), cols());
      load_floats(&bytes[row * row_bytes], dtype, out);
      if (!scales) continue;
      scales->for_each_block(first + row, out, [&](std::span<float> part, int64_t block) {
        const float scale = (*scales)[block];
        for (float& value : part) value *= scale;
      });
    }
    if (!averaged_with.empty()) take_mean(averaged_with, first * cols(), values);
    for (const LowRankChange& change : changes) change.add_to(first, values);
    visit(first, values);
  });
}

}  // namespace octavo
