#include "model/hf/stored_codes.h"

#include <algorithm>

#include "model/arch/linear_names.h"

namespace octavo {
namespace {

bool suits(const WeightFiles::Entry& entry, Blocks blocks) {
  const StoredMatrix& matrix = entry.matrix;
  if (!matrix.scales || !matrix.changes.empty() || entry.weight.transposed) return false;
  return blocks == Blocks::rows ? matrix.scales->spans_rows() : matrix.scales->has_squares(kBlockSize);
}

/// Enters one stored tensor's scales in `all`, which is laid out as `to.block_scales`.
void gather_scales(const WeightFiles::Entry& entry, const Layouts& to, std::span<float> all) {
  const bool squares = to.blocks == Blocks::squares;
  const int64_t across = squares ? to.block_scales.cols : to.block_scales.rows;
  for (int64_t row = 0; row < entry.matrix.rows(); row += squares ? kBlockSize : 1) {
    const int64_t output = entry.weight.first + row;
    for (int64_t block = 0; block < across; ++block) {
      const int64_t index = squares ? output / kBlockSize * across + block : block * to.block_scales.cols + output;
      all[index] = entry.matrix.scales.value().at(row, block * kBlockSize);
    }
  }
}

}  // namespace

bool load_stored_codes(Backend& backend, const WeightFiles& files, const Parameter& matrix, const Layouts& to) {
  if (to.blocks == Blocks::none || to.blocks == Blocks::experts || to.fp8_transposed || to.transposed_block_scales)
    return false;
  std::vector<const WeightFiles::Entry*> parts;
  for (const WeightFiles::Entry& entry : files.entries()) {
    if (entry.weight.parameter == matrix.name) parts.push_back(&entry);
  }
  if (!std::ranges::all_of(parts, [&](const auto* part) { return suits(*part, to.blocks); })) return false;

  std::vector<float> scales(to.block_scales.size());
  for (const WeightFiles::Entry* part : parts) {
    gather_scales(*part, to, scales);
    part->matrix.read_bytes([&](int64_t first, std::span<const std::byte> bytes) {
      const int64_t rows = std::ssize(bytes) / matrix.cols;
      backend.copy(Tensor::dense(const_cast<std::byte*>(bytes.data()), DType::e4m3, rows, matrix.cols),
                   to.fp8.slice_rows(part->weight.first + first, rows));
      backend.synchronize();
    });
  }
  backend.copy(Tensor::dense(scales.data(), DType::f32, to.block_scales.rows, to.block_scales.cols), to.block_scales);
  backend.synchronize();
  return true;
}

DType lossless_type(const WeightFiles& files) {
  const auto fits_bf16 = [](const WeightFiles::Entry& entry) {
    return entry.matrix.is_vector || entry.matrix.holds(DType::bf16);
  };
  return std::ranges::all_of(files.entries(), fits_bf16) ? DType::bf16 : DType::f32;
}

Numerics suit_to_checkpoint(Numerics numerics, const WeightFiles& files, const DeviceInfo& device) {
  if (numerics.as_stored) numerics.weights = lossless_type(files);
  const auto is_fp8 = [](const WeightFiles::Entry& entry) { return entry.in_block && entry.matrix.scales; };
  if (!numerics.fp8_blocks || std::ranges::none_of(files.entries(), is_fp8)) return numerics;
  for (const WeightFiles::Entry& entry : files.entries()) {
    if (entry.in_block && !is_fp8(entry)) numerics.in_bf16.names.push_back(module_of(entry.weight));
    if (entry.in_block && suits(entry, Blocks::squares) && device.why_no_blocks.empty()) {
      numerics.recipe.kind = RecipeKind::block;
    }
  }
  return numerics;
}

}  // namespace octavo
