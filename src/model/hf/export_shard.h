#pragma once

// One safetensors file of an export.

#include "model/hf/weight_files.h"

namespace octavo {

enum class ExportFormat : uint8_t {
  fp32,
  bf16,
  fp8,        ///< compressed-tensors' FP8_DYNAMIC: a scale for each output
  fp8_block,  ///< a scale for each square block
};

constexpr int64_t kExportBlock = 128;

constexpr bool is_fp8(ExportFormat format) { return format == ExportFormat::fp8 || format == ExportFormat::fp8_block; }

/// Of the tensors that are not FP8: the embeddings, the norms, the biases and the head.
constexpr DType plain_type(ExportFormat format) { return format == ExportFormat::fp32 ? DType::f32 : DType::bf16; }

using Shard = std::vector<const WeightFiles::Entry*>;

/// With its scales.
int64_t exported_bytes(const WeightFiles::Entry& entry, ExportFormat format);

/// Calls `advance` with the size of each piece that it writes. Returns the file's tensors.
std::vector<TensorInfo> write_shard(const Shard& shard, ExportFormat format, const std::filesystem::path& file,
                                    const std::function<void(int64_t)>& advance);

}  // namespace octavo
