#pragma once

#include "core/error.h"
#include "ops/backend.h"
#include "ops/block_scales.h"

namespace octavo {

inline bool is_plain(DType dtype) { return dtype == DType::f32 || dtype == DType::bf16; }

/// Fails in the name of an op.
class Contract {
 public:
  explicit Contract(std::string_view op) : op_(op) {}

  void require(bool holds, std::string_view what) const {
    if (!holds) fail("{}: {}", op_, what);
  }

  void plain(std::string_view name, const Tensor& tensor) const { plain(name, tensor, tensor.rows, tensor.cols); }

  void plain(std::string_view name, const Tensor& tensor, int64_t rows, int64_t cols) const {
    shaped(name, tensor, is_plain(tensor.dtype), "bf16 or fp32", rows, cols);
  }

  void optional(std::string_view name, const Tensor& tensor, int64_t rows, int64_t cols) const {
    if (tensor) plain(name, tensor, rows, cols);
  }

  void vector(std::string_view name, const Tensor& tensor, DType dtype, int64_t size) const {
    shaped(name, tensor, tensor.dtype == dtype, name_of(dtype), 1, size);
  }

  void fp8(std::string_view name, const Tensor& tensor, int64_t rows, int64_t cols) const {
    shaped(name, tensor, is_fp8(tensor.dtype), "FP8", rows, cols);
    has_padding(name, tensor);
  }

  void has_padding(std::string_view name, const Tensor& tensor) const {
    if (tensor.stride % kPadding != 0 || reinterpret_cast<uintptr_t>(tensor.data) % 16 != 0) {
      fail("{}: {} has a stride of {}, and must be aligned and padded to {}", op_, name, tensor.stride, kPadding);
    }
  }

  void layouts(const Layouts& out, int64_t rows, int64_t cols) const {
    optional("the plain output", out.plain, rows, cols);
    if (out.fp8) fp8("the FP8 output", out.fp8, rows, cols);
    if (out.fp8_transposed) fp8("the transposed output", out.fp8_transposed, cols, rows);
    if (out.column_sums) vector("column_sums", out.column_sums, DType::f32, cols);
    if (out.blocks == Blocks::none) {
      require(out.scale != nullptr || !(out.fp8 || out.fp8_transposed || out.record_amax), "FP8 needs a scale");
    } else {
      require(out.scale == nullptr && !out.record_amax, "blocks leave no use for a scale of the whole");
      require(out.blocks != Blocks::rows || !(out.fp8_transposed || out.column_sums),
              "scales by row are for inference");
      if (out.fp8) blocks(out.scaled());
      if (out.fp8_transposed) blocks(out.scaled_transposed());
    }
    require(!out.fp8 || !out.fp8_transposed || out.fp8.dtype == out.fp8_transposed.dtype,
            "the two FP8 layouts differ in format");
  }

  /// The scales of strips may be a slice that leaves out the padding.
  void blocks(const ScaledTensor& matrix) const {
    const Tensor usual = block_scales_at(nullptr, matrix.blocks, matrix.values.rows, matrix.values.cols);
    const Tensor& scales = matrix.scales;
    const bool sliced = matrix.blocks != Blocks::squares && scales.cols == matrix.values.rows;
    shaped("the block scales", scales, scales.dtype == DType::f32, "fp32", usual.rows,
           sliced ? scales.cols : usual.cols);
    require(matrix.values.dtype == DType::e4m3, "blocks must be E4M3");
    require(matrix.blocks != Blocks::experts, "it takes no scales by expert");
  }

  void scales_of_operand(const ScaledTensor& operand) const {
    if (operand.blocks == Blocks::none) return vector("the scale", operand.scales, DType::f32, 1);
    blocks(operand);
    require(operand.scales.stride ==
                block_scales_at(nullptr, operand.blocks, operand.values.rows, operand.values.cols).stride,
            "an operand's block scales must be whole");
  }

  void wide_and_narrow(const ScaledTensor& wide, const Tensor& narrow) const {
    plain("the narrow matrix", narrow, wide.values.rows, narrow.cols);
    if (!is_fp8(wide.values.dtype)) return require(wide.values.dtype == narrow.dtype, "the matrices differ in type");
    has_padding("the wide matrix", wide.values);
    vector("the scale", wide.scales, DType::f32, 1);
    require(wide.blocks == Blocks::none && narrow.dtype == DType::bf16 &&
                suits_fp8_products(0, wide.values.cols, narrow.cols),
            "the matrices do not suit FP8");
  }

  void norm(const NormWeights& weights, const Tensor& x, const Tensor& statistics) const {
    plain("x", x);
    plain("gain", weights.gain, 1, x.cols);
    optional("bias", weights.bias, 1, x.cols);
    vector("statistics", statistics, DType::f32, 2 * x.rows);
  }

  void rotation(const Rotation& rotation, const Tensor& x) const {
    plain("x", x);
    vector("positions", rotation.positions, DType::i32, x.rows);
    require(rotation.table && rotation.table.dtype == DType::f32 && rotation.table.cols % 2 == 0,
            "the table must be FP32, with whole pairs");
    require(rotation.heads > 0 && rotation.cols() <= x.cols, "the heads that turn must lie within x");
  }

 private:
  void shaped(std::string_view name, const Tensor& tensor, bool right_type, std::string_view type, int64_t rows,
              int64_t cols) const {
    if (!tensor || !right_type || tensor.rows != rows || tensor.cols != cols) {
      fail("{}: {} is {}, and must be {} [{}, {}]", op_, name, tensor.describe(), type, rows, cols);
    }
    if (rows < 1 || cols < 1) fail("{}: {} is empty", op_, name);
  }

  std::string_view op_;
};

}  // namespace octavo
