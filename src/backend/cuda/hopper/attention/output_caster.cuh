#pragma once

// Casts attention's output to E4M3 in warps that have nothing else to do, while it is still in L2.

#include "backend/cuda/producers/tensor_sink.cuh"

namespace octavo::cuda::attention {

/// A warp takes 32 rows of 32 columns at a time, so that both layouts are written in whole sectors. A document may
/// begin at any row, so other blocks may own some rows of a quad.
template <int kSize>
class OutputCaster {
 public:
  /// It is one of so many `warps`, which all make the same calls.
  __device__ OutputCaster(const Tensor& x, const Target& out, int warp, int warps)
      : x_(x), out_(out), warp_(warp), warps_(warps), multiplier_(out.scale->multiplier) {}

  /// Of one head's rows from `first` to `end`. Those from `live` on become zeros.
  __device__ void cast(int head, int first, int end, int live) {
    constexpr int kAcross = kSize / kWarp;
#pragma unroll 1
    for (int square = first / kWarp * kAcross + warp_; square / kAcross * kWarp < end; square += warps_) {
      const int top = square / kAcross * kWarp + lane() / 4 * kQuad;
      const int col = head * kSize + square % kAcross * kWarp + lane() % 4 * kPack;
      const auto is_own = [&](int r) { return top + r >= first && top + r < end; };
      uint4 raw[kQuad];
#pragma unroll
      for (int r = 0; r < kQuad; ++r) raw[r] = is_own(r) && top + r < live ? Fast::load(x_, top + r, col) : uint4{};
      uint2 codes[kQuad];
#pragma unroll
      for (int r = 0; r < kQuad; ++r) {
        const Pack values = Fast::unpack(raw[r]);
#pragma unroll
        for (int i = 0; i < kPack; ++i) amax_ = sticky_max(amax_, fabsf(values[i]));
        codes[r] = encode<__NV_E4M3>(scaled_for_cast(values, multiplier_), 1);
        if (is_own(r)) *reinterpret_cast<uint2*>(address<uint8_t>(out_.fp8, top + r, col)) = codes[r];
      }
      if (out_.fp8_transposed.data == nullptr) continue;
      const uint4 low = transpose_bytes(codes[0].x, codes[1].x, codes[2].x, codes[3].x);
      const uint4 high = transpose_bytes(codes[0].y, codes[1].y, codes[2].y, codes[3].y);
      const uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
      uint8_t* to = address<uint8_t>(out_.fp8_transposed, col, top);
      const int64_t stride = out_.fp8_transposed.stride;
      if (is_own(0) && is_own(kQuad - 1)) {
#pragma unroll
        for (int i = 0; i < kPack; ++i) *reinterpret_cast<uint32_t*>(to + i * stride) = words[i];
        continue;
      }
#pragma unroll 1
      for (int r = max(first - top, 0); r < min(end - top, kQuad); ++r) {
#pragma unroll
        for (int i = 0; i < kPack; ++i) to[i * stride + r] = static_cast<uint8_t>(words[i] >> 8 * r);
      }
    }
  }

  __device__ void finish() const {
    if (out_.record_amax) record_amax(amax_, 0, out_.scale);
  }

 private:
  const Tensor& x_;
  const Target& out_;
  int warp_;
  int warps_;
  float multiplier_;
  float amax_ = 0;
};

inline bool suits_output_caster(const Layouts& out) {
  return out.fp8 && out.fp8.dtype == DType::e4m3 && out.blocks == Blocks::none && !out.plain && !out.column_sums;
}

}  // namespace octavo::cuda::attention
