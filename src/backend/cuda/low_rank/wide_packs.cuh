#pragma once

// The wide matrix of a narrow product, as the tensor cores take it: in pairs of BF16, which hold FP8 exactly.

#include <span>

#include "backend/cuda/codes.cuh"
#include "backend/cuda/fragments.cuh"

namespace octavo::cuda {

constexpr int kRankChunk = 16;
constexpr int kMostChunks = 3;    ///< that one block takes; other blocks take the rest
constexpr int kMostProducts = 4;  ///< in one launch

/// Eight neighbouring values.
template <DType kType>
struct WidePack {
  static constexpr int kBytes = kType == DType::bf16 ? 2 : 1;
  uint32_t words[2 * kBytes];

  /// Values `2 × index` and the one after it.
  __device__ uint32_t pair(int index) const {
    if constexpr (kType == DType::bf16) return words[index];
    const float2 values = floats(index);
    return joined(values.x, values.y);
  }

  /// Value `index` of this pack, and that of another.
  __device__ uint32_t pair_with(const WidePack& other, int index) const {
    if constexpr (kType == DType::bf16)
      return __byte_perm(words[index / 2], other.words[index / 2], index % 2 == 0 ? 0x5410 : 0x7632);
    const float2 own = floats(index / 2);
    const float2 others = other.floats(index / 2);
    return index % 2 == 0 ? joined(own.x, others.x) : joined(own.y, others.y);
  }

 private:
  __device__ static uint32_t joined(float low, float high) {
    return __byte_perm(__float_as_uint(low), __float_as_uint(high), 0x7632);
  }

  __device__ float2 floats(int index) const {
    const uint32_t word = words[index / 2];
    if constexpr (kType == DType::e5m2) {  // which is the upper byte of FP16
      const uint32_t halves = __byte_perm(word, 0, index % 2 == 0 ? 0x1404 : 0x3424);
      return __half22float2(reinterpret_cast<const __half2&>(halves));
    }
    return decode_two(word, index % 2);
  }
};

/// Of an aligned array or struct that nothing writes meanwhile, or zeros.
template <class Value>
__device__ Value load_if(bool wanted, const void* source) {
  using Unit = std::conditional_t<sizeof(Value) % sizeof(uint4) == 0, uint4,
                                  std::conditional_t<sizeof(Value) == 8, uint2, uint32_t>>;
  Unit units[sizeof(Value) / sizeof(Unit)];
#pragma unroll
  for (size_t i = 0; i < sizeof(Value) / sizeof(Unit); ++i)
    units[i] = wanted ? __ldg(static_cast<const Unit*>(source) + i) : Unit{};
  Value value;
  memcpy(&value, units, sizeof(Value));
  return value;
}

__device__ inline float scale_of(const ScaledTensor& wide) {
  return wide.scales.data != nullptr ? element<float>(wide.scales, 0) : 1.0F;
}

/// `narrow` is [rows, rank]. FP8 always suits, by the ops' contracts.
inline bool suits_narrow_kernels(const ScaledTensor& wide, const Tensor& narrow) {
  return (is_fp8(wide.values.dtype) || Fast::suits({wide.values})) && wide.values.cols % kPadding == 0 &&
         narrow.dtype == DType::bf16 && narrow.cols % 2 == 0 && narrow.stride % 2 == 0 &&
         reinterpret_cast<uintptr_t>(narrow.data) % 4 == 0;
}

/// How many chunks of a rank one block takes.
inline int chunks_for(int64_t rank) {
  const int64_t chunks = ceil_div(rank, kRankChunk);
  return static_cast<int>(ceil_div(chunks, ceil_div(chunks, kMostChunks)));
}

/// Calls `visit` with the type and the chunks as its template arguments.
template <class Visit>
void with_constants(DType type, int chunks, Visit visit) {
  const auto with_type = [&]<DType kType>() {
    if (chunks == 1) return visit.template operator()<kType, 1>();
    if (chunks == 2) return visit.template operator()<kType, 2>();
    visit.template operator()<kType, kMostChunks>();
  };
  if (type == DType::e4m3) return with_type.template operator()<DType::e4m3>();
  if (type == DType::e5m2) return with_type.template operator()<DType::e5m2>();
  with_type.template operator()<DType::bf16>();
}

/// Calls `launch` with runs of neighbouring products that one kernel can take together, which `rank_of` and the type of
/// their wide matrix decide.
template <class Product, class Rank, class Launch>
void for_each_run(const std::vector<Product>& products, Rank rank_of, Launch launch) {
  for (auto first = products.begin(); first != products.end();) {
    const auto last = std::find_if(
        first, first + std::min<ptrdiff_t>(kMostProducts, products.end() - first), [&](const Product& one) {
          return one.wide.values.dtype != first->wide.values.dtype || rank_of(one) != rank_of(*first) ||
                 one.wide.values.rows != first->wide.values.rows;
        });
    launch(std::span(first, last));
    first = last;
  }
}

}  // namespace octavo::cuda
