// Once the scans have left each chunk its S and the next state's dS, all chunks find their other gradients at once.
// With E = D ⊙ dOut Nᵀ, and M the part of −D ⊙ dV Nᵀ below the diagonal:
//
//   dQ = exp(γ) dOut Sᵀ + E K
//   dK = (M K − exp(γ) dV Sᵀ) + (Eᵀ Q + Mᵀ K) + exp(Γ − γ) N dSᵀ
//
// The three terms of dK are what a key gets as it reads, as the chunk's later tokens read it, and as later chunks do.
// γ scales a token's query and key as they read and divides its key as it is read, so its gradient follows from these.

#include "backend/cuda/delta_net/by_chunks.cuh"

namespace octavo::cuda {
namespace {

static_assert(kWarps == kHeadSquares && kWarps == 2 * kRowSquares);

/// Of a row's query and key with the terms of their gradients.
enum Dot { kWithinChunk, kReading, kInLaterChunks, kDots };

struct GradsMemory {
  HeadTile q;
  HeadTile k;
  HeadTile out_grad;
  HeadTile value_grad;
  HeadTile written;
  PairTile pairs[2];  ///< E and M
  ChunkScalars scalars;
  float dots[kDots][kWarps][kChunkRows];
  float value_dots[kChunkRows];  ///< of the values with their gradients
};
static_assert(sizeof(GradsMemory) <= 113 << 10, "an H100's multiprocessor holds two blocks");

/// A warp takes a row of squares of E or of M.
__device__ void find_pairs(GradsMemory& shared, int warp) {
  const int part = warp / kRowSquares;
  const int down = part == 0 ? warp : kWarps - 1 - warp;
  const HeadTile& later = part == 0 ? shared.out_grad : shared.value_grad;
  for (int across = 0; across <= down; ++across) {
    Square sum;
#pragma unroll
    for (int depth = 0; depth < kHeadSquares; ++depth)
      add_product(sum, later.left(down, depth), shared.written.right_transposed(across, depth));
    for_each_value(sum, [&](float& value, int row, int col) {
      row += down * kSide;
      col += across * kSide;
      value = col + part <= row ? (part == 0 ? value : -value) * shared.scalars.between(part, row, col) : 0;
    });
    store_square(narrowed(sum), &shared.pairs[part].at[down * kSide][across * kSide], kChunkRows + kPack);
  }
}

/// Four lanes take a row.
__device__ void find_value_dots(GradsMemory& shared, const DeltaRule& op, const DocumentChunk& chunk, int64_t head) {
  const int row = threadIdx.x / 4;
  float sum = 0;
  for (int col = threadIdx.x % 4 * kPack; row < chunk.rows() && col < kHeadSize; col += 4 * kPack) {
    const Pack values =
        Fast::unpack(Fast::load(op.qkv, chunk.first + row, op.shape.channel_of(head, 2 * kHeadSize) + col));
    const Pack grads = Fast::unpack(*reinterpret_cast<const uint4*>(&shared.value_grad.at[row][col]));
    for (int i = 0; i < kPack; ++i) sum += values[i] * grads[i];
  }
  sum = row_sum(sum);
  if (threadIdx.x % 4 == 0) shared.value_dots[row] = sum;
}

/// A warp's sixteen keys of a state, or of its gradient.
struct StateColumn {
  uint4 squares[kHeadSquares];

  __device__ StateColumn(const uint4* states, bool is_there, const DeltaShape& shape, int64_t row, int64_t head,
                         int warp) {
#pragma unroll
    for (int values = 0; values < kHeadSquares; ++values)
      squares[values] = is_there ? states[ChunkWork::place_of(shape, row, head, warp, values)] : uint4{};
  }

  /// So many squares down the tile, times this.
  __device__ Square after(const HeadTile& tile, int down) const {
    Square sum;
#pragma unroll
    for (int values = 0; values < kHeadSquares; ++values) add_product(sum, tile.left(down, values), squares[values]);
    return sum;
  }

  /// The lane's share.
  __device__ float dot(const StateColumn& other) const {
    float sum = 0;
#pragma unroll
    for (int values = 0; values < kHeadSquares; ++values) {
      const Pack a = Fast::unpack(squares[values]);
      const Pack b = Fast::unpack(other.squares[values]);
      for (int i = 0; i < kPack; ++i) sum += a[i] * b[i];
    }
    return sum;
  }
};

/// One square of dQ and of dK, and its share of its rows' dots.
__device__ void find_square(GradsMemory& shared, const StateColumn& state, const StateColumn& state_grad,
                            const Tensor& out, const DocumentChunk& chunk, int64_t head, int down, int warp) {
  Square q_grad = state.after(shared.out_grad, down);
  Square reading = state.after(shared.value_grad, down);
  Square in_later_chunks = state_grad.after(shared.written, down);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const RowFactors factors = shared.scalars.factors_of(down * kSide + fragment_row(half));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      q_grad.at(half, i) *= factors.q_read;
      reading.at(half, i) *= -factors.k_read;
      in_later_chunks.at(half, i) *= factors.k_write;
    }
  }
  for (int earlier = 0; earlier <= down; ++earlier) {
    const uint4 keys = shared.k.right(earlier, warp);
    add_product(q_grad, shared.pairs[0].left(down, earlier), keys);
    add_product(reading, shared.pairs[1].left(down, earlier), keys);
  }
  Square k_grad;
  for (int later = down; later < kRowSquares; ++later) {
    add_product(k_grad, shared.pairs[0].left_transposed(later, down), shared.q.right(later, warp));
    add_product(k_grad, shared.pairs[1].left_transposed(later, down), shared.k.right(later, warp));
  }

  Square q = widened(shared.q.left(down, warp));
  Square k = widened(shared.k.left(down, warp));
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float dots[kDots] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      dots[kWithinChunk] += q.at(half, i) * q_grad.at(half, i) - k.at(half, i) * k_grad.at(half, i);
      dots[kReading] += k.at(half, i) * reading.at(half, i);
      dots[kInLaterChunks] += k.at(half, i) * in_later_chunks.at(half, i);
      k_grad.at(half, i) += reading.at(half, i) + in_later_chunks.at(half, i);
    }
#pragma unroll
    for (int dot = 0; dot < kDots; ++dot) {
      const float sum = row_sum(dots[dot]);
      if (lane() % 4 == 0) shared.dots[dot][warp][down * kSide + fragment_row(half)] = sum;
    }
  }
  store_square(narrowed(q_grad), out, chunk, down, 2 * head * kHeadSize + warp * kSide);
  store_square(narrowed(k_grad), out, chunk, down, (2 * head + 1) * kHeadSize + warp * kSide);
}

/// One warp does it. A token's log decay is in the γ of all tokens from it on, and in Γ. `of_states` is the share of Γ
/// that comes through S.
__device__ void find_gate_grads(const GradsMemory& shared, const DeltaRuleBackward& op, const HeadGrads& grads,
                                const DocumentChunk& chunk, int64_t head, float of_states) {
  constexpr int kOwnRows = kChunkRows / kWarp;
  float dots[kOwnRows][kDots] = {};
  float from_it_on = 0;  // of the lane's first row of each round, less what the lanes before it have
#pragma unroll
  for (int round = 0; round < kOwnRows; ++round) {
#pragma unroll
    for (int index = 0; index < kDots * kWarps; ++index)
      dots[round][index / kWarps] += shared.dots[index / kWarps][index % kWarps][round * kWarp + lane()];
    from_it_on += warp_sum(dots[round][kWithinChunk] + dots[round][kReading]);
  }
#pragma unroll
  for (int round = 0; round < kOwnRows; ++round) {
    const int row = round * kWarp + lane();
    // Past a token, its own γ drops out of the sum, and the decay of what it wrote comes in.
    const float change = dots[round][kInLaterChunks] - dots[round][kWithinChunk] - dots[round][kReading];
    const float so_far = ChunkScalars::running_sum(change);
    const float log_decay_grad = of_states + from_it_on + (so_far - change);
    from_it_on += __shfl_sync(kAllLanes, so_far, kWarp - 1);
    const float strength_grad = (shared.value_dots[row] + dots[round][kReading]) * (1 - shared.scalars.strengths[row]);
    if (row < chunk.rows()) {
      const float a = load_one(op.forward.gates, chunk.first + row, op.forward.shape.value_heads + head);
      grads.write_gates(op, chunk.first + row, head, strength_grad, log_decay_grad,
                        log_decay(op.forward.decay, head, a));
    }
  }
}

/// A block takes one value head of one chunk, and a warp sixteen columns of its queries and keys.
__global__ void __launch_bounds__(kThreads, 2)
    find_grads(const __grid_constant__ DeltaRuleBackward op, const __grid_constant__ ChunkWork work,
               const HeadGrads grads) {
  extern __shared__ uint4 shared_memory[];
  auto& shared = *reinterpret_cast<GradsMemory*>(shared_memory);
  const DeltaRule& forward = op.forward;
  const DeltaShape& shape = forward.shape;
  const int64_t head = blockIdx.x % shape.value_heads;
  const DocumentChunk chunk = find_chunk(forward.documents, op.grad.rows, blockIdx.x / shape.value_heads);
  if (chunk.rows() <= 0) return;
  shared.q.start_load<kThreads>(forward.qkv, chunk, shape.channel_of(head, 0));
  shared.k.start_load<kThreads>(forward.qkv, chunk, shape.channel_of(head, kHeadSize));
  shared.out_grad.start_load<kThreads>(op.grad, chunk, head * kHeadSize);
  shared.value_grad.start_load<kThreads>(op.qkv_grad, chunk, shape.channel_of(head, 2 * kHeadSize));
  shared.written.start_load<kThreads>(work.written, chunk, head * kHeadSize);
  const int warp = warp_index();
  const StateColumn state(work.states, !chunk.is_first(), shape, chunk.first, head, warp);
  const StateColumn state_grad(work.state_grads, !chunk.is_last(), shape, chunk.first + kChunkRows, head, warp);
  shared.scalars.find_gates(forward, chunk, head);
  finish_copies();
  shared.scalars.find_units(shared.q, shared.k);
  find_pairs(shared, warp);
  find_value_dots(shared, forward, chunk, head);
  __syncthreads();
#pragma unroll 1
  for (int down = 0; down < kRowSquares; ++down)
    find_square(shared, state, state_grad, grads.shared, chunk, head, down, warp);
  const float of_states = block_sum(state.dot(state_grad)) * shared.scalars.factors_of(0).chunk_decay;
  if (warp == 0) find_gate_grads(shared, op, grads, chunk, head, of_states);
}

}  // namespace

void finish_chunks(const DeltaRuleBackward& op, const ChunkWork& work, const HeadGrads& grads, const Queue& queue) {
  launch_as(queue, {grid_of_chunks(op.forward), kThreads, sizeof(GradsMemory)}, find_grads, op, work, grads);
}

}  // namespace octavo::cuda
