#pragma once

// The delta rule as matrix products. Within a chunk that starts from the state S, let γ be the running sum of the log
// decays, Γ its last value, D[i][j] = exp(γ[i] − γ[j]) for j ≤ i, and β the strengths. With unit queries and keys:
//
//   T = (I + the part of β D ⊙ K Kᵀ below the diagonal)⁻¹ β      P = D ⊙ Q Kᵀ
//   N = T (V − exp(γ) K S)                                        what each token writes
//   out = exp(γ) Q S + P N                                        the next S = exp(Γ) S + Kᵀ exp(Γ − γ) N
//
// T and P do not depend on S, so all chunks find them at once, and then a scan carries S through each document. The
// tiles hold the queries and keys as they are: the factors that make them unit vectors go with the other scalars.

#include "backend/cuda/delta_net/delta_rule.cuh"
#include "backend/cuda/delta_net/tiles.cuh"

namespace octavo::cuda {

/// What a scan multiplies a row by.
struct alignas(16) RowFactors {
  float q_read;       ///< exp(γ)
  float k_read;       ///< likewise
  float k_write;      ///< exp(Γ − γ)
  float chunk_decay;  ///< exp(Γ)
};

struct ChunkWork {
  Tensor solved;        ///< T: [rows, value heads × kChunkRows]
  Tensor scores;        ///< P, likewise; its squares above the diagonal are not written
  RowFactors* factors;  ///< [rows, value heads]

  // Backward only.
  Tensor written;      ///< N: [rows, value columns]
  uint4* states;       ///< Sᵀ wherever one chunk of a document ends and the next starts
  uint4* state_grads;  ///< likewise

  /// Such places lie at least kChunkRows apart. Each has squares by key and then by value, as right operands.
  __device__ static int64_t place_of(const DeltaShape& shape, int64_t row, int64_t head, int key_square,
                                     int value_square) {
    return (((row / kChunkRows * shape.value_heads + head) * kHeadSquares + key_square) * kHeadSquares + value_square) *
               kWarp +
           lane();
  }
};

/// One value head's scalars in a chunk, in shared memory. Rows past its last decay nothing and have no strength.
struct ChunkScalars {
  float units[2][kChunkRows];  ///< of the queries, with the output's scale, and of the keys
  float strengths[kChunkRows];
  float log_decays[kChunkRows];  ///< γ

  /// The first warp finds the gates' part, which needs no tile.
  __device__ void find_gates(const DeltaRule& op, const DocumentChunk& chunk, int64_t head) {
    if (threadIdx.x >= kWarp) return;
    float before = 0;
#pragma unroll
    for (int row = lane(); row < kChunkRows; row += kWarp) {
      const bool is_live = row < chunk.rows();
      const auto gate = [&](int64_t col) { return load_one(op.gates, chunk.first + row, col); };
      strengths[row] = is_live ? sigmoid(gate(head)) : 0;
      float sum = is_live ? log_decay(op.decay, head, gate(op.shape.value_heads + head)).value : 0;
      sum = before + running_sum(sum);
      log_decays[row] = sum;
      before = __shfl_sync(kAllLanes, sum, kWarp - 1);
    }
  }

  /// The whole block calls it, once the tiles are there.
  __device__ void find_units(const HeadTile& q, const HeadTile& k) {
    if (const int part = threadIdx.x / kChunkRows; part < 2) {
      const auto* row = reinterpret_cast<const uint4*>((part == 0 ? q : k).at[threadIdx.x % kChunkRows]);
      float squares = kLengthEpsilon;
#pragma unroll 4
      for (int pack = 0; pack < kHeadSize / kPack; ++pack) {
        const Pack values = Fast::unpack(row[pack]);
        for (int i = 0; i < kPack; ++i) squares += values[i] * values[i];
      }
      units[part][threadIdx.x % kChunkRows] = rsqrtf(squares * (part == 0 ? kHeadSize : 1));
    }
    __syncthreads();
  }

  /// Over the lanes up to its own.
  __device__ static float running_sum(float value) {
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const float earlier = __shfl_up_sync(kAllLanes, value, distance);
      if (lane() >= distance) value += earlier;
    }
    return value;
  }

  /// D, with the unit factors of the later row's query (0) or key (1) and of the earlier one's key.
  __device__ float between(int part, int later, int earlier) const {
    return __expf(fminf(log_decays[later] - log_decays[earlier], 0)) * units[part][later] * units[1][earlier];
  }

  __device__ RowFactors factors_of(int row) const {
    const float so_far = expf(log_decays[row]);
    const float whole = log_decays[kChunkRows - 1];
    return {so_far * units[0][row], so_far * units[1][row], expf(whole - log_decays[row]) * units[1][row], expf(whole)};
  }
};

/// Writes the output, and moves the cache's states.
void scan_chunks(const DeltaRule& op, const ChunkWork& work, const Queue& queue);
/// Writes N, the states, their gradients, and the gradient of the values.
void scan_chunks(const DeltaRuleBackward& op, const ChunkWork& work, const Queue& queue);
/// From those, the other gradients.
void finish_chunks(const DeltaRuleBackward& op, const ChunkWork& work, const HeadGrads& grads, const Queue& queue);

inline dim3 grid_of_chunks(const DeltaRule& op) {
  return {static_cast<unsigned>(chunk_numbers(op.documents, op.qkv.rows) * op.shape.value_heads)};
}

}  // namespace octavo::cuda
