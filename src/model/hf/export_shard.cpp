#include "model/hf/export_shard.h"

#include <algorithm>
#include <limits>

#include "core/convert.h"
#include "core/error.h"
#include "core/formats.h"

namespace octavo {
namespace {

using Entry = WeightFiles::Entry;
using Write = std::function<void(std::span<const std::byte>)>;

bool is_quantized(const Entry& entry, ExportFormat format) { return entry.in_block && is_fp8(format); }

DType plain_type_of(const Entry& entry, ExportFormat format) {
  return entry.needs_fp32 ? DType::f32 : plain_type(format);
}

TensorInfo weight_info(const Entry& entry, ExportFormat format) {
  return {entry.weight.name, is_quantized(entry, format) ? DType::e4m3 : plain_type_of(entry, format),
          entry.matrix.tensor.shape};
}

/// A loader keeps `weight_scale` in the model's type, so a wider one would be rounded behind our back.
TensorInfo scale_info(const Entry& entry, ExportFormat format) {
  const StoredMatrix& matrix = entry.matrix;
  if (format == ExportFormat::fp8) return {entry.weight.name + "_scale", DType::bf16, {matrix.rows(), 1}};
  return {entry.weight.name + "_scale_inv",
          DType::f32,
          {ceil_div(matrix.rows(), kExportBlock), ceil_div(matrix.cols(), kExportBlock)}};
}

/// transformers takes a block's size from the number of scales, and so reads 192 as 96 + 96 where the format means
/// 128 + 64. Along such a side all blocks get one scale, which makes both readings right.
ScaleBlock shared_block(const StoredMatrix& matrix, ExportFormat format) {
  if (format == ExportFormat::fp8) return {.rows = 1};
  const auto side = [](int64_t size) {
    return size % kExportBlock != 0 && size % ceil_div(size, kExportBlock) == 0 ? 0 : kExportBlock;
  };
  return {side(matrix.rows()), side(matrix.cols())};
}

void require_finite(const StoredMatrix& matrix, std::span<const float> values) {
  if (is_finite(absolute_max(values))) return;
  matrix.tensor.refuse(
      fmt::format("{} values that are not finite; export an earlier checkpoint, or copy the model again",
                  matrix.changes.empty() ? "has" : "with its adapter has"));
}

BlockScales choose_scales(const StoredMatrix& matrix, ExportFormat format) {
  BlockScales scales(matrix.rows(), matrix.cols(), shared_block(matrix, format));
  const std::span<float> amaxes = scales.values();
  matrix.read_values([&](int64_t first, std::span<float> values) {
    require_finite(matrix, values);
    for (int64_t row = 0; row < std::ssize(values) / matrix.cols(); ++row) {
      scales.for_each_block(
          first + row, values.subspan(row * matrix.cols(), matrix.cols()),
          [&](std::span<float> part, int64_t block) { amaxes[block] = absolute_max(part, amaxes[block]); });
    }
  });
  for (float& value : scales.values()) {
    value = value > 0 ? std::max(value / fp8_largest(DType::e4m3), std::numeric_limits<float>::min()) : 1.0F;
    if (format == ExportFormat::fp8) value = from_bf16(to_bf16(value));
  }
  return scales;
}

/// Repeats the scales along any side that shares one.
void write_scales(const BlockScales& scales, const TensorInfo& info, const Write& write) {
  const std::vector<int64_t> grid = scales.shape();
  std::vector<float> values;
  for (int64_t row = 0; row < info.shape[0]; ++row) {
    for (int64_t col = 0; col < info.shape[1]; ++col) values.push_back(scales[row % grid[0] * grid[1] + col % grid[1]]);
  }
  std::vector<std::byte> bytes(info.bytes());
  store_floats(values, info.dtype, bytes.data());
  write(bytes);
}

void write_fp8(const StoredMatrix& matrix, const BlockScales& scales, const Write& write) {
  const int64_t cols = matrix.cols();
  std::vector<std::byte> bytes;
  matrix.read_values([&](int64_t first, std::span<float> values) {
    const int64_t rows = std::ssize(values) / cols;
    bytes.resize(values.size());
#pragma omp parallel for
    for (int64_t row = 0; row < rows; ++row) {
      scales.for_each_block(first + row, values.subspan(row * cols, cols), [&](std::span<float> part, int64_t block) {
        store_floats(part, DType::e4m3, &bytes[part.data() - values.data()], 1 / scales[block]);
      });
    }
    write(bytes);
  });
}

void write_plain(const StoredMatrix& matrix, DType dtype, const Write& write) {
  std::vector<std::byte> bytes;
  matrix.read_values([&](int64_t /*first*/, std::span<float> values) {
    require_finite(matrix, values);
    bytes.resize(values.size() * size_of(dtype));
    store_floats(values, dtype, bytes.data());
    write(bytes);
  });
}

}  // namespace

int64_t exported_bytes(const Entry& entry, ExportFormat format) {
  return weight_info(entry, format).bytes() + (is_quantized(entry, format) ? scale_info(entry, format).bytes() : 0);
}

std::vector<TensorInfo> write_shard(const Shard& shard, ExportFormat format, const std::filesystem::path& file,
                                    const std::function<void(int64_t)>& advance) {
  Shard quantized;
  Shard plain;
  for (const Entry* entry : shard) (is_quantized(*entry, format) ? quantized : plain).push_back(entry);
  // Wide types first, so that every tensor lies aligned.
  std::ranges::stable_partition(plain, &Entry::needs_fp32);
  std::vector<TensorInfo> tensors;
  for (const Entry* entry : quantized) tensors.push_back(scale_info(*entry, format));
  for (const Entry* entry : plain) tensors.push_back(weight_info(*entry, format));
  for (const Entry* entry : quantized) tensors.push_back(weight_info(*entry, format));

  SafetensorsWriter writer(file, tensors);
  const Write write = [&](std::span<const std::byte> bytes) {
    writer.write(bytes);
    advance(std::ssize(bytes));
  };
  std::vector<BlockScales> scales;
  for (const Entry* entry : quantized) {
    write_scales(scales.emplace_back(choose_scales(entry->matrix, format)), scale_info(*entry, format), write);
  }
  for (const Entry* entry : plain) write_plain(entry->matrix, plain_type_of(*entry, format), write);
  for (size_t i = 0; i < quantized.size(); ++i) write_fp8(quantized[i]->matrix, scales[i], write);
  writer.finish();
  return tensors;
}

}  // namespace octavo
