// The scans through a document's chunks. The columns of a state do not depend on each other, so a warp keeps sixteen of
// them in its registers. It works on the transposes of all matrices: then each product's result is the left operand of
// the next as it is, and warps share only the tiles that they read. Four more warps load those.

#include "backend/cuda/delta_net/by_chunks.cuh"
#include "backend/cuda/delta_net/group_products.cuh"

namespace octavo::cuda {
namespace {

constexpr int kScanCols = kWarpsInGroup * kSide;
constexpr int kScansInHead = kHeadSize / kScanCols;

struct ScanStage {
  ChunkTile<kHeadSize, true> q;
  ChunkTile<kHeadSize, true> k;
  ChunkTile<kChunkRows, true> solved;
  ChunkTile<kChunkRows, true> scores;
  ChunkTile<kScanCols, true> input;  ///< the block's columns of the values, or of the output's gradient
  RowFactors factors[kChunkRows];
};

/// A warp's values by a chunk's tokens.
using TokenSums = Square[kRowSquares];
using TokenSquares = uint4[kRowSquares];

/// One block's way through chunks, each of which is loaded while those before it are used.
class Scan {
 public:
  Square state[kHeadSquares];  ///< or its gradient: the warp's values by all keys

  /// `input` has a column for each of all heads' values. There are two or three `stages`.
  __device__ Scan(const DeltaRule& op, const ChunkWork& work, const Tensor& input, int64_t first_input,
                  bool reads_queries, int stages)
      : op_(op),
        work_(work),
        input_(input),
        first_input_(first_input),
        reads_queries_(reads_queries),
        stages_(stages),
        warp_(warp_index()) {}

  __device__ int64_t head() const { return blockIdx.y / kScansInHead; }
  /// The warp's, within the head.
  __device__ int value_square() const { return blockIdx.y % kScansInHead * kWarpsInGroup + warp_; }
  __device__ int64_t value_col() const { return head() * kHeadSize + value_square() * kSide; }
  __device__ uint4 input(const ScanStage& stage, int token_square) const {
    return stage.input.left_transposed(token_square, warp_);
  }

  /// Calls `visit(stage, chunk)` from this chunk on, by steps of so many rows, while they lie in its document.
  template <class Visit>
  __device__ void run(DocumentChunk chunk, int step, Visit visit) {
    extern __shared__ __align__(kSwizzleAlignment) uint8_t swizzled_memory[];
    auto* stages = reinterpret_cast<ScanStage*>(swizzled_memory);
    DocumentChunk coming = chunk;
    const auto load_next = [&](int slot) {
      if (is_inside(coming)) start_load(stages[slot], coming);
      commit_copies();
      coming.first += step;
    };
#pragma unroll 1
    for (int slot = 0; loads() && slot < stages_ - 1; ++slot) load_next(slot);
    for (int slot = 0, left = stages_ - 1; is_inside(chunk); chunk.first += step) {
      if (loads()) publish_copies(stages_ > 2);
      __syncthreads();
      loads() ? load_next(left) : visit(stages[slot], chunk);
      left = slot;
      slot = slot + 1 < stages_ ? slot + 1 : 0;
    }
    __syncthreads();
  }

  /// Moves the state between the registers and a slot.
  template <bool kLoads>
  __device__ void move_state(int32_t slot) {
    if (loads()) return;
    float* values = op_.cache.head(op_.shape, slot, head()) + value_square() * kSide;
#pragma unroll
    for (int keys = 0; keys < kHeadSquares; ++keys) {
      for_each_value(state[keys], [&](float& value, int row, int col) {
        float& kept = values[(keys * kSide + col) * kHeadSize + row];
        kLoads ? value = kept : kept = value;
      });
    }
  }

  __device__ void keep(uint4* states, int64_t row, const uint4 (&squares)[kHeadSquares]) const {
#pragma unroll
    for (int keys = 0; keys < kHeadSquares; ++keys)
      states[ChunkWork::place_of(op_.shape, row, head(), keys, value_square())] = as_right(squares[keys]);
  }

  /// To the chunk's rows of a tensor, where this warp's values follow `first_col`.
  __device__ void store(const TokenSquares& squares, const Tensor& out, const DocumentChunk& chunk,
                        int64_t first_col = 0) const {
#pragma unroll
    for (int tokens = 0; tokens < kRowSquares; ++tokens)
      store_square(transposed(squares[tokens]), out, chunk, tokens, first_col + value_col());
  }

  /// Beside a running product, ptxas would wait for that first.
  __device__ void decay(const ScanStage& stage) {
    const float factor = stage.factors[0].chunk_decay;
#pragma unroll
    for (float& value : floats_of(state)) value *= factor;
  }

 private:
  __device__ bool loads() const { return warp_ >= kWarpsInGroup; }
  __device__ static bool is_inside(const DocumentChunk& chunk) {
    return chunk.first >= chunk.begin && chunk.first < chunk.end;
  }

  __device__ void start_load(ScanStage& stage, const DocumentChunk& chunk) const {
    stage.k.start_load<kGroup>(op_.qkv, chunk, op_.shape.channel_of(head(), kHeadSize));
    stage.solved.start_load<kGroup, true>(work_.solved, chunk, head() * kChunkRows);
    stage.input.start_load<kGroup>(input_, chunk, first_input_ + int64_t{blockIdx.y} * kScanCols);
    if (const int row = group_thread(); row < kChunkRows) {
      const bool is_live = row < chunk.rows();
      start_copy(&stage.factors[row],
                 &work_.factors[(chunk.first + (is_live ? row : 0)) * op_.shape.value_heads + head()], is_live);
    }
    if (!reads_queries_) return;
    stage.q.start_load<kGroup>(op_.qkv, chunk, op_.shape.channel_of(head(), 0));
    stage.scores.start_load<kGroup, true>(work_.scores, chunk, head() * kChunkRows);
  }

  const DeltaRule& op_;
  const ChunkWork& work_;
  const Tensor& input_;
  int64_t first_input_;
  bool reads_queries_;
  int stages_;
  int warp_;
};

/// Multiplies each column, which is a token, by its factor.
template <float RowFactors::*kFactor>
__device__ void weigh(TokenSums& sums, const ScanStage& stage, float sign = 1) {
#pragma unroll
  for (int tokens = 0; tokens < kRowSquares; ++tokens) {
    for_each_value(sums[tokens],
                   [&](float& value, int, int col) { value *= sign * (stage.factors[tokens * kSide + col].*kFactor); });
  }
}

template <int kCount>
__device__ void narrow(const Square (&sums)[kCount], uint4 (&squares)[kCount]) {
#pragma unroll
  for (int index = 0; index < kCount; ++index) squares[index] = narrowed(sums[index]);
}

/// For the backward pass it keeps N and the states, and gives no output.
template <bool kForBackward>
__device__ void advance(Scan& scan, const DeltaRule& op, const ChunkWork& work, const ScanStage& stage,
                        const DocumentChunk& chunk) {
  uint4 state[kHeadSquares];
  TokenSums known;
  TokenSums out;
  narrow(scan.state, state);
  scan.decay(stage);
  start_product<Depth::along, true>(known, state, stage.k);
  if (!kForBackward) start_product<Depth::along, true>(out, state, stage.q);
  if (kForBackward && !chunk.is_first()) scan.keep(work.states, chunk.first, state);

  finish_product<kForBackward ? 0 : 1>(known);
  weigh<&RowFactors::k_read>(known, stage, -1);
  TokenSquares errors;
#pragma unroll
  for (int tokens = 0; tokens < kRowSquares; ++tokens) {
    Square error = widened(scan.input(stage, tokens));
#pragma unroll
    for (int i = 0; i < 8; ++i) error.values[i / 4][i % 4] += known[tokens].values[i / 4][i % 4];
    errors[tokens] = narrowed(error);
  }
  TokenSums change;
  start_product<Depth::along, true>(change, errors, stage.solved);
  if (!kForBackward) {
    finish_product<1>(out);
    weigh<&RowFactors::q_read>(out, stage);
  }

  finish_product<0>(change);
  TokenSquares written;
  TokenSquares lasting;
  narrow(change, written);
  weigh<&RowFactors::k_write>(change, stage);
  narrow(change, lasting);
  if (!kForBackward) start_product<Depth::along>(out, written, stage.scores);
  start_product<Depth::across>(scan.state, lasting, stage.k);
  if constexpr (kForBackward) {
    scan.store(written, work.written, chunk);
  } else {
    finish_product<1>(out);
    TokenSquares outputs;
    narrow(out, outputs);
    scan.store(outputs, op.out, chunk);
  }
  finish_product<0>(scan.state);
}

template <bool kForBackward>
__global__ void __launch_bounds__(2 * kGroup, 1)
    scan_forward(const __grid_constant__ DeltaRule op, const __grid_constant__ ChunkWork work, int stages) {
  int64_t document = blockIdx.x;
  const int32_t from = op.cache.move(document).from;
  if (from == StateMove::kGoesOn) return;
  Scan scan(op, work, op.qkv, 2 * op.shape.key_cols(), !kForBackward, stages);
  if (!kForBackward && from >= 0) scan.move_state<true>(from);
  do {
    scan.run(first_chunk(op.documents, op.qkv.rows, document), kChunkRows,
             [&](const ScanStage& stage, const DocumentChunk& chunk) {
               advance<kForBackward>(scan, op, work, stage, chunk);
             });
    if (const int32_t to = op.cache.move(document).to; !kForBackward && to >= 0) scan.move_state<false>(to);
  } while (goes_on_after(op.cache, document++, op.documents.count));
}

/// With dS that of the next state:
///
///   dN = Pᵀ dOut + exp(Γ − γ) K dS;   dV = Tᵀ dN;   the dS before = exp(Γ) dS + Qᵀ exp(γ) dOut − Kᵀ exp(γ) dV
__device__ void go_back(Scan& scan, const DeltaRuleBackward& op, const ChunkWork& work, const ScanStage& stage,
                        const DocumentChunk& chunk) {
  uint4 state_grad[kHeadSquares];
  TokenSums written_grad;
  narrow(scan.state, state_grad);
  scan.decay(stage);
  start_product<Depth::along, true>(written_grad, state_grad, stage.k);
  if (!chunk.is_last()) scan.keep(work.state_grads, chunk.first + kChunkRows, state_grad);
  TokenSquares out_grads;
  TokenSums of_queries;
#pragma unroll
  for (int tokens = 0; tokens < kRowSquares; ++tokens)
    of_queries[tokens] = widened(out_grads[tokens] = scan.input(stage, tokens));
  weigh<&RowFactors::q_read>(of_queries, stage);
  TokenSquares read_by_queries;
  narrow(of_queries, read_by_queries);

  finish_product<0>(written_grad);
  weigh<&RowFactors::k_write>(written_grad, stage);
  start_product<Depth::across>(written_grad, out_grads, stage.scores);
  start_product<Depth::across>(scan.state, read_by_queries, stage.q);
  finish_product<1>(written_grad);
  TokenSquares written_grads;
  narrow(written_grad, written_grads);
  TokenSums value_grad;
  start_product<Depth::across, true>(value_grad, written_grads, stage.solved);

  finish_product<0>(value_grad);
  TokenSquares value_grads;
  TokenSquares read_by_keys;
  narrow(value_grad, value_grads);
  weigh<&RowFactors::k_read>(value_grad, stage, -1);
  narrow(value_grad, read_by_keys);
  start_product<Depth::across>(scan.state, read_by_keys, stage.k);
  scan.store(value_grads, op.qkv_grad, chunk, 2 * op.forward.shape.key_cols());
  finish_product<0>(scan.state);
}

__global__ void __launch_bounds__(2 * kGroup, 1)
    scan_backward(const __grid_constant__ DeltaRuleBackward op, const __grid_constant__ ChunkWork work, int stages) {
  Scan scan(op.forward, work, op.grad, 0, true, stages);
  DocumentChunk last = first_chunk(op.forward.documents, op.grad.rows, blockIdx.x);
  last.first += (ceil_div(last.end - last.begin, kChunkRows) - 1) * kChunkRows;
  scan.run(last, -kChunkRows,
           [&](const ScanStage& stage, const DocumentChunk& chunk) { go_back(scan, op, work, stage, chunk); });
}

template <class Kernel, class Op>
void launch_scan(Kernel kernel, const DeltaRule& forward, const Op& op, const ChunkWork& work, const Queue& queue) {
  const int stages = queue.gpu.hopper ? 3 : 2;
  const dim3 blocks(static_cast<unsigned>(forward.documents.count),
                    static_cast<unsigned>(forward.shape.value_heads * kScansInHead));
  launch_as(queue, {blocks, 2 * kGroup, stages * sizeof(ScanStage)}, kernel, op, work, stages);
}

}  // namespace

bool has_room_for_chunks() {
  int device = 0;
  int bytes = 0;
  check(cudaGetDevice(&device), "find the current GPU");
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
        "read the GPU's shared memory");
  return static_cast<size_t>(bytes) >= 2 * sizeof(ScanStage);
}

void scan_chunks(const DeltaRule& op, const ChunkWork& work, const Queue& queue) {
  launch_scan(scan_forward<false>, op, op, work, queue);
}

void scan_chunks(const DeltaRuleBackward& op, const ChunkWork& work, const Queue& queue) {
  launch_scan(scan_forward<true>, op.forward, op.forward, work, queue);
  launch_scan(scan_backward, op.forward, op, work, queue);
}

}  // namespace octavo::cuda
