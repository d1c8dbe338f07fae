#pragma once

// What inference does with a GEMM's product while it is still on the chip.

#include "backend/cuda/cache_write.cuh"
#include "backend/cuda/hopper/tile_columns.h"

namespace octavo::cuda {

/// Each kind first applies the GEMM's scales and bias.
struct ServingEpilogue {
  enum class Kind : uint8_t { store, swiglu, geglu, cache };

  Kind kind;
  Gemm gemm;
  Tensor activated;  ///< swiglu and geglu: BF16
  CacheWrite write;  ///< cache

  /// For tiles of two halves of this width.
  TileColumns columns(int half) const {
    if (kind == Kind::store || kind == Kind::cache) return TileColumns::side_by_side(gemm.out.cols, half);
    return {static_cast<int>(ceil_div(activated.cols, half)), half, static_cast<int>(activated.cols)};
  }
};

/// One thread's two packs of columns, which it finishes in any number of rows.
class PackPair {
 public:
  using Kind = ServingEpilogue::Kind;

  /// That of the epilogue. Where it is a constant, the other kinds cost nothing.
  __device__ explicit PackPair(Kind kind) : kind_(kind) {}

  /// What a row needs from memory. Loading is apart so that it can start early.
  struct Row {
    float scale;
    int32_t slot;
    int32_t position;
    Fast::Raw addends[2];
  };

  /// Takes the `index`th pair of a tile. Reads only weights.
  __device__ void place(const ServingEpilogue& epilogue, const TileColumns& columns, int half, int tile, int index) {
    const Gemm& gemm = epilogue.gemm;
    const int apart = kind_ == Kind::cache ? static_cast<int>(epilogue.write.heads.size) / 2 : half;
    within_ = index * kPack % apart;
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      in_tile_[n] = 2 * index * kPack - within_ + n * apart;
      cols_[n] = tile * columns.step + in_tile_[n] + (in_tile_[n] < half ? 0 : columns.second_half - half);
      has_[n] = cols_[n] < gemm.out.cols;
      const bool scaled = has_[n] && gemm.b.blocks == Blocks::rows;
      scales_[n] = scaled ? load_floats(address<float>(gemm.b.scales, 0, cols_[n])) : Pack{{1, 1, 1, 1, 1, 1, 1, 1}};
      biases_[n] = has_[n] && gemm.bias.data != nullptr ? Fast::load(gemm.bias, 0, cols_[n]) : Fast::Raw{};
    }
    head_ = cols_[0] / (2 * apart);
  }

  __device__ int col_in_tile(int n) const { return in_tile_[n]; }

  __device__ Row load(const ServingEpilogue& epilogue, int row) const {
    const Gemm& gemm = epilogue.gemm;
    Row loaded{1};
    if (row >= gemm.out.rows) return loaded;
    if (gemm.a.blocks == Blocks::rows) loaded.scale = element<float>(gemm.a.scales, row);
    if (kind_ == Kind::cache) {
      loaded.slot = element<int32_t>(epilogue.write.rows.slots, row);
      loaded.position = element<int32_t>(epilogue.write.rows.positions, row);
    }
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      if (kind_ == Kind::store && has_[n] && gemm.addend.data != nullptr)
        loaded.addends[n] = Fast::load(gemm.addend, row, cols_[n]);
    }
    return loaded;
  }

  __device__ void finish(const ServingEpilogue& epilogue, int row, const Row& loaded, Pack (&sums)[2]) const {
    if (row >= epilogue.gemm.out.rows || !has_[0]) return;
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      const Pack bias = Fast::unpack(biases_[n]);
      for (int i = 0; i < kPack; ++i) sums[n][i] = fmaf(sums[n][i] * loaded.scale, scales_[n][i], bias[i]);
    }
    if (kind_ == Kind::cache) {
      write_pair(epilogue.write, HeadPlace(epilogue.write, loaded.slot, head_), row, loaded.position, within_, sums);
    } else if (kind_ != Kind::store) {
      if (kind_ == Kind::swiglu) {
        for (int i = 0; i < kPack; ++i) sums[1][i] *= silu(sums[0][i]).value;
      } else {
        for (int i = 0; i < kPack; ++i) sums[1][i] *= gelu(sums[0][i]).value;
      }
      if (has_[1]) store(epilogue.activated, row, cols_[0], sums[1]);
    } else {
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        const Pack addend = Fast::unpack(loaded.addends[n]);
        for (int i = 0; i < kPack; ++i) sums[n][i] += addend[i];
        if (has_[n]) store(epilogue.gemm.out, row, cols_[n], sums[n]);
      }
    }
  }

 private:
  __device__ static void store(const Tensor& to, int row, int col, const Pack& values) {
    if (to.dtype == DType::bf16) {
      *reinterpret_cast<Fast::Raw*>(address<uint16_t>(to, row, col)) = Fast::pack(values);
      return;
    }
    auto* fours = reinterpret_cast<float4*>(address<float>(to, row, col));
    fours[0] = {values[0], values[1], values[2], values[3]};
    fours[1] = {values[4], values[5], values[6], values[7]};
  }

  Kind kind_;
  int in_tile_[2];
  int cols_[2];
  bool has_[2];
  int head_;
  int within_;  ///< the head
  Pack scales_[2];
  Fast::Raw biases_[2];
};

/// Returns false, and does nothing, unless the rows are so few that it beats cuBLASLt.
bool try_thin_gemm(const ServingEpilogue& epilogue, const Queue& queue);

}  // namespace octavo::cuda
