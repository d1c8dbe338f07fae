// Highway compiles this file once for each instruction set. Only its headers are used, since the distributions have no
// static library, so the choice among the sets is made here.

#include "backend/cpu/vector_gemm.h"

#include <algorithm>
#include <atomic>
#include <vector>

#define HWY_IS_DEBUG_BUILD 0  // its assertions call the library
#define HWY_COMPILE_ALL_ATTAINABLE
#define HWY_DISABLE_PCLMUL_AES
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/vector_gemm.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle)
#include <hwy/highway.h>

#if HWY_TARGET & (HWY_AVX3 | HWY_AVX2 | HWY_SSSE3 | HWY_NEON)
HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
using Bf16 = uint16_t;

constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr int64_t kStep = 2 * kLanes;
constexpr int64_t kCacheLine = 64;

// The largest tiles whose sums and operands fit in the registers.
constexpr bool kHas32Registers = (HWY_TARGET & (HWY_AVX3 | HWY_NEON)) != 0;
constexpr int kTileRows = kHas32Registers ? 4 : 3;
constexpr int kTileCols = kHas32Registers ? 6 : 3;

HWY_INLINE Vector load_half(const float* step, int half) { return hn::LoadU(Floats(), step + half * kLanes); }

/// The even values, or the odd ones: either takes one instruction, and no shuffle.
HWY_INLINE Vector load_half(const Bf16* step, int half) {
  const hn::RebindToUnsigned<Floats> words;
  const auto pairs = hn::BitCast(words, hn::LoadU(hn::ScalableTag<Bf16>(), step));
  return hn::BitCast(Floats(), half == 0 ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, hn::Set(words, 0xffff0000U)));
}

void pack(std::span<const float> row, DType weights, float* to) {
  const Floats floats;
  const int64_t size = VectorGemm::packed_size(std::ssize(row));
  std::fill(std::ranges::copy(row, to).out, to + size, 0.0F);
  for (int64_t i = 0; weights == DType::bf16 && i < size; i += kStep) {
    const Vector low = load_half(to + i, 0);
    const Vector high = load_half(to + i, 1);
    hn::StoreU(hn::ConcatEven(floats, high, low), floats, to + i);
    hn::StoreU(hn::ConcatOdd(floats, high, low), floats, to + i + kLanes);
  }
}

template <int Rows, int Cols, class Weight>
HWY_INLINE void add_step(const float* a, int64_t a_stride, const Weight* b, int64_t b_stride, Vector* sums) {
#pragma GCC unroll 2
  for (int half = 0; half < 2; ++half) {
    // Keeps the compiler from holding the first half's loads for the second, which would spill the sums.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    Vector weights[Cols];
#pragma GCC unroll 8
    for (int col = 0; col < Cols; ++col) weights[col] = load_half(b + col * b_stride, half);
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      const Vector x = load_half(a + row * a_stride, half);
#pragma GCC unroll 8
      for (int col = 0; col < Cols; ++col) sums[row * Cols + col] = hn::MulAdd(x, weights[col], sums[row * Cols + col]);
    }
  }
}

/// Writes the total of each vector's lanes, adding neighbours first, and pads them to whole vectors.
template <int Count, int64_t Width = kLanes>
HWY_INLINE void store_totals(const Vector* sums, float* totals) {
  const Floats floats;
  if constexpr (Width == 1) {
    for (int i = 0; i < Count; ++i) hn::StoreU(sums[i], floats, totals + i * kLanes);
  } else {
    Vector merged[(Count + 1) / 2];
#pragma GCC unroll 16
    for (int i = 0; i < Count; i += 2) {
      const Vector next = sums[std::min(i + 1, Count - 1)];
      merged[i / 2] = hn::Add(hn::ConcatEven(floats, next, sums[i]), hn::ConcatOdd(floats, next, sums[i]));
    }
    store_totals<(Count + 1) / 2, Width / 2>(merged, totals);
  }
}

template <class Weight>
struct Tile {
  const float* a;
  int64_t a_stride;
  const Weight* b;
  int64_t b_stride;
  int64_t depth;
  float factor;
  float* out;
  int64_t out_stride;
  uintptr_t ahead;     ///< the address of later weights, which are fetched meanwhile
  int64_t ahead_step;  ///< bytes of them for each step
};

template <int Rows, int Cols, class Weight>
HWY_NOINLINE void multiply_tile(const Tile<Weight>& tile) {
  Vector sums[Rows * Cols];
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Cols; ++i) sums[i] = hn::Zero(Floats());

  // What follows a row of weights may be NaN, or not be there.
  const int64_t whole = tile.depth / kStep * kStep;
  if (whole < tile.depth) {
    Weight rest[Cols * kStep] = {};
    for (int col = 0; col < Cols; ++col)
      std::copy_n(tile.b + col * tile.b_stride + whole, tile.depth - whole, rest + col * kStep);
    add_step<Rows, Cols>(tile.a + whole, tile.a_stride, rest, kStep, sums);
  }
  uintptr_t ahead = tile.ahead;
  for (int64_t i = 0; i < whole; i += kStep, ahead += tile.ahead_step) {
    for (int64_t byte = 0; byte < tile.ahead_step; byte += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const void*>(ahead + byte), 0, 2);  // NOLINT(performance-no-int-to-ptr)
    add_step<Rows, Cols>(tile.a + i, tile.a_stride, tile.b + i, tile.b_stride, sums);
  }

  float totals[Rows * Cols + kLanes];
  store_totals<Rows * Cols>(sums, totals);
  for (int row = 0; row < Rows; ++row) {
    for (int col = 0; col < Cols; ++col) tile.out[row * tile.out_stride + col] = tile.factor * totals[row * Cols + col];
  }
}

/// Takes all the rows past the same few weights, which stay in the nearest cache.
template <int Cols, int Rows = kTileRows, class Weight>
void multiply_strip(Tile<Weight> tile, int64_t rows) {
  for (; rows >= Rows; rows -= Rows) {
    multiply_tile<Rows, Cols>(tile);
    tile.a += Rows * tile.a_stride;
    tile.out += Rows * tile.out_stride;
    tile.ahead += tile.depth / kStep * tile.ahead_step;
  }
  if constexpr (Rows > 1) multiply_strip<Cols, Rows - 1>(tile, rows);
}

template <class Weight>
void multiply_as(const Tensor& packed, const Tensor& weights, float factor, const Tensor& out) {
  // A strip's tiles share the fetching of the next strip, so that memory works all the while.
  constexpr int64_t kSize = sizeof(Weight);
  const int64_t ahead_step = ceil_div(kTileCols * kStep * kSize, ceil_div(out.rows, kTileRows));
  const auto strip_at = [&](int64_t col) {
    const auto* b = static_cast<const Weight*>(weights.at(col));
    return Tile<Weight>{.a = packed.as<float>(),
                        .a_stride = packed.stride,
                        .b = b,
                        .b_stride = weights.stride,
                        .depth = weights.cols,
                        .factor = factor,
                        .out = out.as<float>() + col,
                        .out_stride = out.stride,
                        .ahead = reinterpret_cast<uintptr_t>(b) + kTileCols * weights.stride * kSize,
                        .ahead_step = ahead_step};
  };
  int64_t col = 0;
  for (; col + kTileCols <= out.cols; col += kTileCols) multiply_strip<kTileCols>(strip_at(col), out.rows);
  for (; col < out.cols; ++col) multiply_strip<1>(strip_at(col), out.rows);
}

void multiply(const Tensor& packed, const Tensor& weights, float factor, const Tensor& out) {
  (weights.dtype == DType::bf16 ? multiply_as<Bf16> : multiply_as<float>)(packed, weights, factor, out);
}

}  // namespace
}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace octavo::cpu {

std::span<const VectorGemm> vector_gemms() {
  static const std::vector<VectorGemm> usable = [] {
    std::vector<VectorGemm> found;
#if HWY_TARGETS & HWY_AVX3
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw"))
      found.push_back({"AVX-512", N_AVX3::pack, N_AVX3::multiply});
#endif
#if HWY_TARGETS & HWY_AVX2
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))
      found.push_back({"AVX2", N_AVX2::pack, N_AVX2::multiply});
#endif
#if HWY_TARGETS & HWY_SSSE3
    if (__builtin_cpu_supports("ssse3")) found.push_back({"SSSE3", N_SSSE3::pack, N_SSSE3::multiply});
#endif
#if HWY_TARGETS & HWY_NEON
    found.push_back({"NEON", N_NEON::pack, N_NEON::multiply});
#endif
    return found;
  }();
  return usable;
}

}  // namespace octavo::cpu
#endif
