#pragma once

// For an epilogue that writes FP8.

#include "backend/cuda/hopper/fused_gemm.cuh"
#include "backend/cuda/producers/tensor_sink.cuh"

namespace octavo::cuda {

constexpr int kRowsInPass = kGroup / kPacksAcross;

/// The scale of an output whose values are computed already scaled.
template <DType kFormat>
class Caster {
 public:
  /// Where only the amax is wanted, its last bit must not depend on an earlier scale.
  __device__ explicit Caster(const Layouts& out)
      : multiplier(out.fp8.data != nullptr || out.fp8_transposed.data != nullptr ? out.scale->multiplier : 1.0F) {}

  __device__ uint2 cast(const Pack& scaled) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) amaxes_[i % 2] = sticky_max(amaxes_[i % 2], fabsf(scaled[i]));
    return kFormat == DType::e5m2 ? encode<__NV_E5M2>(scaled, 1) : encode<__NV_E4M3>(scaled, 1);
  }

  /// `cast` has no instruction to spare for an infinity, and saturates it. So it spoils the inverse scale instead, and
  /// with that every product of this tensor, until UpdateScales mends it.
  __device__ void finish(const Layouts& out) const {
    const float amax = sticky_max(amaxes_[0], amaxes_[1]);
    if (amax == INFINITY && out.scale != nullptr) out.scale->inverse = NAN;
    if (out.record_amax) record_amax(amax / multiplier, 0, out.scale);
  }

  const float multiplier;

 private:
  float amaxes_[2] = {};
};

/// A half tile of FP8 codes on its way to the transposed layout. Each word holds a quad of rows of one column, and a
/// quad's words lie where its threads have just read the product, or else in the spare room.
struct Turning {
  static constexpr int kUnits = kTile / 4;  ///< of 16 bytes in a quad
  uint4* units;
  int pitch;

  /// One of the two that fit in a half of the product.
  __device__ static Turning within(StagedProduct& product, int half, int which) {
    return {product.packs[half][0] + which * kUnits, 2 * kUnits};
  }

  __device__ uint4& at(int quad, int unit) const { return units[quad * pitch + (unit ^ (quad / 4))]; }

  __device__ void put(int quad, int pack, const uint2 (&rows)[kQuad]) const {
    at(quad, pack) = transpose_bytes(rows[0].x, rows[1].x, rows[2].x, rows[3].x);
    at(quad, kPacksAcross + pack) = transpose_bytes(rows[0].y, rows[1].y, rows[2].y, rows[3].y);
  }

  /// A thread takes 16 rows of four columns.
  __device__ void write(const ByteRows& transposed, int first_row, int first_col) const {
    const int run = group_thread() % 8;
    const int row = first_row + 16 * run;
    if (row >= transposed.stride) return;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int pack = group_thread() / 8;
      uint4 quads[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) quads[i] = at(4 * run + i, side * kPacksAcross + pack);
      const int col = first_col + pack * kPack + 4 * side;
      transposed.store(col, row, uint4{quads[0].x, quads[1].x, quads[2].x, quads[3].x});
      transposed.store(col + 1, row, uint4{quads[0].y, quads[1].y, quads[2].y, quads[3].y});
      transposed.store(col + 2, row, uint4{quads[0].z, quads[1].z, quads[2].z, quads[3].z});
      transposed.store(col + 3, row, uint4{quads[0].w, quads[1].w, quads[2].w, quads[3].w});
    }
  }
};

__device__ inline Pack scaled_by(Pack values, float factor) {
  for (int i = 0; i < kPack; ++i) values[i] *= factor;
  return values;
}

__device__ inline int count_live(const Extent& extent) {
  return static_cast<int>(extent.live_rows != nullptr ? min(extent.rows, int64_t{*extent.live_rows}) : extent.rows);
}

inline ByteRows padded_rows(const Tensor& fp8) { return ByteRows::of(with_padding(fp8)); }

/// With one scale, and in no form but FP8 of this format.
inline bool is_only_cast(const Layouts& out, DType format) {
  const auto fits = [&](const Tensor& fp8) { return !fp8 || (fp8.dtype == format && fp8.stride == padded(fp8.cols)); };
  return !out.plain && !out.column_sums && out.blocks == Blocks::none && fits(out.fp8) && fits(out.fp8_transposed);
}

}  // namespace octavo::cuda
