#include "backend/cuda/delta_net/by_chunks.cuh"

namespace octavo::cuda {
namespace {

constexpr int kPrepareThreads = kRowSquares * kWarp;

struct PrepareMemory {
  HeadTile q;
  HeadTile k;
  alignas(16) float columns[kChunkRows][kChunkRows + 4];  ///< of the part below the diagonal
  ChunkScalars scalars;
};

/// A thread finds one column of T, by forward substitution in FP32.
__device__ void solve(const PrepareMemory& shared, const DocumentChunk& chunk, const Tensor& solved,
                      int64_t first_col) {
  const int own = threadIdx.x;
  float column[kChunkRows];
#pragma unroll
  for (int row = 0; row < kChunkRows; ++row) column[row] = row == own ? shared.scalars.strengths[own] : 0;
#pragma unroll
  for (int known = 0; known < kChunkRows; ++known) {
#pragma unroll
    for (int row = known + 1; row < kChunkRows; ++row) column[row] -= shared.columns[known][row] * column[known];
    if (known < chunk.rows())
      *address<__nv_bfloat16>(solved, chunk.first + known, first_col + own) = __float2bfloat16_rn(column[known]);
  }
}

/// A block takes one value head of one chunk, and a warp a row of squares.
__global__ void __launch_bounds__(kPrepareThreads)
    prepare(const __grid_constant__ DeltaRule op, const __grid_constant__ ChunkWork work) {
  extern __shared__ uint4 shared_memory[];
  auto& shared = *reinterpret_cast<PrepareMemory*>(shared_memory);
  const int64_t head = blockIdx.x % op.shape.value_heads;
  const DocumentChunk chunk = find_chunk(op.documents, op.qkv.rows, blockIdx.x / op.shape.value_heads);
  if (chunk.rows() <= 0) return;
  shared.q.start_load<kPrepareThreads>(op.qkv, chunk, op.shape.channel_of(head, 0));
  shared.k.start_load<kPrepareThreads>(op.qkv, chunk, op.shape.channel_of(head, kHeadSize));
  ChunkScalars& scalars = shared.scalars;
  scalars.find_gates(op, chunk, head);
  finish_copies();
  scalars.find_units(shared.q, shared.k);

  const int down = warp_index();
  for (int across = 0; across <= down; ++across) {
    Square scores;
    Square overlaps;
#pragma unroll
    for (int depth = 0; depth < kHeadSquares; ++depth) {
      const uint4 keys = shared.k.right_transposed(across, depth);
      add_product(scores, shared.q.left(down, depth), keys);
      add_product(overlaps, shared.k.left(down, depth), keys);
    }
    for_each_value(scores, [&](float& value, int row, int col) {
      row += down * kSide;
      col += across * kSide;
      value = col <= row ? value * scalars.between(0, row, col) : 0;
    });
    store_square(narrowed(scores), work.scores, chunk, down, head * kChunkRows + across * kSide);
    for_each_value(overlaps, [&](float& value, int row, int col) {
      row += down * kSide;
      col += across * kSide;
      shared.columns[col][row] = value * scalars.between(1, row, col) * scalars.strengths[row];
    });
  }
  __syncthreads();
  if (threadIdx.x < kChunkRows) return solve(shared, chunk, work.solved, head * kChunkRows);
  if (const int row = threadIdx.x - kChunkRows; row < chunk.rows())
    work.factors[(chunk.first + row) * op.shape.value_heads + head] = scalars.factors_of(row);
}

ChunkWork place_work(const DeltaRule& op, Arena& scratch) {
  const int64_t rows = op.qkv.rows;
  const int64_t heads = op.shape.value_heads;
  return {scratch.matrix(DType::bf16, rows, heads * kChunkRows), scratch.matrix(DType::bf16, rows, heads * kChunkRows),
          static_cast<RowFactors*>(scratch.bytes(rows * heads * int64_t{sizeof(RowFactors)}))};
}

void prepare_chunks(const DeltaRule& op, const ChunkWork& work, const Queue& queue) {
  launch_as(queue, {grid_of_chunks(op), kPrepareThreads, sizeof(PrepareMemory)}, prepare, op, work);
}

}  // namespace

void run_by_chunks(const DeltaRule& op, const Queue& queue) {
  const ChunkWork work = place_work(op, queue.scratch);
  prepare_chunks(op, work, queue);
  scan_chunks(op, work, queue);
}

void run_by_chunks(const DeltaRuleBackward& op, const HeadGrads& grads, const Queue& queue) {
  const DeltaShape& shape = op.forward.shape;
  ChunkWork work = place_work(op.forward, queue.scratch);
  work.written = queue.scratch.matrix(DType::bf16, op.grad.rows, shape.value_cols());
  for (uint4** states : {&work.states, &work.state_grads})
    *states = queue.scratch.vector(DType::bf16, ceil_div(op.grad.rows, kChunkRows) * shape.value_cols() * kHeadSize)
                  .as<uint4>();
  prepare_chunks(op.forward, work, queue);
  scan_chunks(op, work, queue);
  finish_chunks(op, work, grads, queue);
}

}  // namespace octavo::cuda
