#pragma once

// One head's state in the registers of a block, for the kernels that go token by token. A warp has every eighth row,
// and a lane four neighbouring columns. Rows and columns past the head's sizes are zero.

#include "backend/cuda/access.cuh"
#include "backend/cuda/launch.cuh"

namespace octavo::cuda {

constexpr int kWidestHead = kLargestDeltaHead;
constexpr int kOwnKeys = kWidestHead / kWarps;
constexpr int kOwnValues = kWidestHead / kWarp;

/// A lane's columns of one row.
struct alignas(16) Strip {
  float at[kOwnValues];

  __device__ float dot(const Strip& other) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kOwnValues; ++i) sum += at[i] * other.at[i];
    return sum;
  }

  __device__ void scale(float factor) {
#pragma unroll
    for (int i = 0; i < kOwnValues; ++i) at[i] *= factor;
  }

  __device__ void add(float factor, const Strip& other) {
#pragma unroll
    for (int i = 0; i < kOwnValues; ++i) at[i] += factor * other.at[i];
  }
};

__device__ inline int own_key(int index) { return static_cast<int>(threadIdx.x / kWarp % kWarps) + index * kWarps; }
__device__ inline int own_value(int index) { return static_cast<int>(threadIdx.x % kWarp) * kOwnValues + index; }

/// What a block shares of its token.
struct SharedToken {
  Strip parts[3][kWarp];  ///< the query, the key and the value
  Strip sums[2][kWarps][kWarp];

  __device__ float& at(int part, int index) { return parts[part][index / kOwnValues].at[index % kOwnValues]; }

  /// Once, before the first `set`.
  __device__ void clear() {
    if (threadIdx.x < 3 * kWarp) parts[threadIdx.x / kWarp][lane()] = {};
    __syncthreads();
  }

  /// Of one of the head's channels.
  __device__ void set(const DeltaShape& shape, int own, float value) {
    const auto key_size = static_cast<int>(shape.key_size);
    const int part = min(own / key_size, 2);
    at(part, own - part * key_size) = value;
  }

  /// Makes each warp's sums over its own rows those over all. The whole block calls it.
  __device__ void add_up(Strip& first, Strip& second) {
    sums[0][threadIdx.x / kWarp][lane()] = first;
    sums[1][threadIdx.x / kWarp][lane()] = second;
    __syncthreads();
    first = second = {};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      first.add(1, sums[0][warp][lane()]);
      second.add(1, sums[1][warp][lane()]);
    }
  }
};

__device__ inline float unit_factor(float squares) { return 1 / sqrtf(squares + kLengthEpsilon); }

/// The scalars of a token, which every thread finds once the token is shared.
struct TokenFactors {
  float q;  ///< to a unit vector, and then on the output
  float k;
  float overlap;  ///< of the query and the key under those
  float strength;
  ValueAndSlope log_of_decay;
  float decay;

  __device__ TokenFactors(const DeltaShape& shape, const DecayWeights& weights, const Tensor& gates, int64_t row,
                          int64_t head, const SharedToken& token) {
    const Strip query = token.parts[0][lane()];
    const Strip key = token.parts[1][lane()];
    q = unit_factor(warp_sum(query.dot(query))) / sqrtf(static_cast<float>(shape.key_size));
    k = unit_factor(warp_sum(key.dot(key)));
    overlap = warp_sum(query.dot(key)) * q * k;
    strength = sigmoid(load_one(gates, row, head));
    log_of_decay = log_decay(weights, head, load_one(gates, row, shape.value_heads + head));
    decay = expf(log_of_decay.value);
  }
};

struct HeadState {
  Strip rows[kOwnKeys];

  /// From zeros if `from` is null.
  __device__ void load(const DeltaShape& shape, const float* from) {
#pragma unroll
    for (int r = 0; r < kOwnKeys; ++r) {
      const bool is_there = from != nullptr && own_key(r) < shape.key_size && own_value(0) < shape.value_size;
      rows[r] =
          is_there ? *reinterpret_cast<const Strip*>(from + own_key(r) * shape.state_stride() + own_value(0)) : Strip{};
    }
  }

  __device__ void store(const DeltaShape& shape, float* to) const {
#pragma unroll
    for (int r = 0; r < kOwnKeys; ++r) {
      if (own_key(r) < shape.key_size && own_value(0) < shape.value_size)
        *reinterpret_cast<Strip*>(to + own_key(r) * shape.state_stride() + own_value(0)) = rows[r];
    }
  }

  /// Takes in the shared token, and returns the lane's columns of the output. The whole block calls it.
  __device__ Strip advance(SharedToken& token, const TokenFactors& factors) {
    Strip out{};
    Strip known{};
#pragma unroll
    for (int r = 0; r < kOwnKeys; ++r) {
      rows[r].scale(factors.decay);
      out.add(token.at(0, own_key(r)), rows[r]);
      known.add(token.at(1, own_key(r)), rows[r]);
    }
    token.add_up(out, known);
    Strip change = token.parts[2][lane()];
    change.add(-factors.k, known);
    change.scale(factors.strength);
#pragma unroll
    for (int r = 0; r < kOwnKeys; ++r) rows[r].add(factors.k * token.at(1, own_key(r)), change);
    out.scale(factors.q);
    out.add(factors.overlap, change);
    __syncthreads();  // before the next token takes its place
    return out;
  }
};

/// The first warp writes a head's columns of a row.
__device__ inline void store_head(const Tensor& out, int64_t row, int64_t first_col, int64_t size,
                                  const Strip& values) {
#pragma unroll
  for (int i = 0; i < kOwnValues; ++i) {
    if (threadIdx.x < kWarp && own_value(i) < size) store_one(out, row, first_col + own_value(i), values.at[i]);
  }
}

}  // namespace octavo::cuda
