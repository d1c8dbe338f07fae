#pragma once

// For an epilogue that writes FP8.

#include "backend/cuda/hopper/fused_gemm.cuh"
#include "backend/cuda/tensor_sink.cuh"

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
