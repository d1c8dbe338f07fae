// The scans through a document's chunks. The columns of a state do not depend on each other, so a warp keeps sixteen of
// them in its registers. It works on the transposes of all matrices: then each product's result is the left operand of
// the next as it is, and warps share only the tiles that they read.

#include "backend/cuda/delta_net/by_chunks.cuh"

namespace octavo::cuda {
namespace {

constexpr int kScanWarps = 4;
constexpr int kScanThreads = kScanWarps * kWarp;
constexpr int kScanCols = kScanWarps * kSide;
constexpr int kScansInHead = kHeadSize / kScanCols;

struct ScanStage {
  HeadTile q;
  HeadTile k;
  PairTile solved;
  PairTile scores;
  ChunkTile<kScanCols> input;  ///< the block's columns of the values, or of the output's gradient
  RowFactors factors[kChunkRows];
};

/// One block's way through chunks, each of which is loaded while the one before it is used.
class Scan {
 public:
  Square state[kHeadSquares];  ///< or its gradient: the warp's values by all keys

  /// `input` has a column for each of all heads' values.
  __device__ Scan(const DeltaRule& op, const ChunkWork& work, const Tensor& input, int64_t first_input,
                  bool reads_queries)
      : op_(op),
        work_(work),
        input_(input),
        first_input_(first_input),
        reads_queries_(reads_queries),
        warp_(warp_index()) {}

  __device__ int64_t head() const { return blockIdx.y / kScansInHead; }
  /// The warp's, within the head.
  __device__ int value_square() const { return blockIdx.y % kScansInHead * kScanWarps + warp_; }
  __device__ int64_t value_col() const { return head() * kHeadSize + value_square() * kSide; }
  __device__ uint4 input(const ScanStage& stage, int token_square) const {
    return stage.input.left_transposed(token_square, warp_);
  }

  /// Calls `visit(stage, chunk)` from this chunk on, by steps of so many rows, while they lie in its document.
  template <class Visit>
  __device__ void run(DocumentChunk chunk, int step, Visit visit) {
    extern __shared__ uint4 shared_memory[];
    auto* stages = reinterpret_cast<ScanStage*>(shared_memory);
    const auto is_inside = [](const DocumentChunk& one) { return one.first >= one.begin && one.first < one.end; };
    if (is_inside(chunk)) start_load(stages[0], chunk);
    for (int turn = 0; is_inside(chunk); turn ^= 1, chunk.first += step) {
      finish_copies();  // after which every warp has also left the other stage
      DocumentChunk next = chunk;
      next.first += step;
      if (is_inside(next)) start_load(stages[turn ^ 1], next);
      visit(stages[turn], chunk);
    }
    __syncthreads();
  }

  /// Moves the state between the registers and a slot.
  template <bool kLoads>
  __device__ void move_state(int32_t slot) {
    float* values = op_.cache.head(op_.shape, slot, head()) + value_square() * kSide;
#pragma unroll
    for (int keys = 0; keys < kHeadSquares; ++keys) {
      for_each_value(state[keys], [&](float& value, int row, int col) {
        float& kept = values[(keys * kSide + col) * kHeadSize + row];
        kLoads ? value = kept : kept = value;
      });
    }
  }

  __device__ void keep(uint4* states, int64_t row, int key_square, const uint4& square) const {
    states[ChunkWork::place_of(op_.shape, row, head(), key_square, value_square())] = as_right(square);
  }

  __device__ void decay(const ScanStage& stage) {
    const float factor = stage.factors[0].chunk_decay;
#pragma unroll
    for (int keys = 0; keys < kHeadSquares; ++keys)
      for_each_value(state[keys], [&](float& value, int, int) { value *= factor; });
  }

  /// state += left · so many squares down the tile
  __device__ void add(const uint4& left, const HeadTile& tile, int token_square) {
#pragma unroll
    for (int keys = 0; keys < kHeadSquares; ++keys) add_product(state[keys], left, tile.right(token_square, keys));
  }

 private:
  __device__ void start_load(ScanStage& stage, const DocumentChunk& chunk) const {
    stage.k.start_load<kScanThreads>(op_.qkv, chunk, op_.shape.channel_of(head(), kHeadSize));
    stage.solved.start_load<kScanThreads>(work_.solved, chunk, head() * kChunkRows);
    stage.input.start_load<kScanThreads>(input_, chunk, first_input_ + int64_t{blockIdx.y} * kScanCols);
    if (const int row = threadIdx.x; row < kChunkRows) {
      const bool is_live = row < chunk.rows();
      start_copy(&stage.factors[row],
                 &work_.factors[(chunk.first + (is_live ? row : 0)) * op_.shape.value_heads + head()], is_live);
    }
    if (!reads_queries_) return;
    stage.q.start_load<kScanThreads>(op_.qkv, chunk, op_.shape.channel_of(head(), 0));
    stage.scores.start_load<kScanThreads>(work_.scores, chunk, head() * kChunkRows);
  }

  const DeltaRule& op_;
  const ChunkWork& work_;
  const Tensor& input_;
  int64_t first_input_;
  bool reads_queries_;
  int warp_;
};

/// Each column, which is a token, times its factor.
template <float RowFactors::*kFactor>
__device__ Square weighted(Square square, const ScanStage& stage, int token_square, float sign = 1) {
  for_each_value(square, [&](float& value, int, int col) {
    value *= sign * (stage.factors[token_square * kSide + col].*kFactor);
  });
  return square;
}

/// For the backward pass it keeps N and the states, and gives no output.
template <bool kForBackward>
__device__ void advance(Scan& scan, const DeltaRule& op, const ChunkWork& work, const ScanStage& stage,
                        const DocumentChunk& chunk) {
  Square known[kRowSquares];
  Square out[kRowSquares];
#pragma unroll
  for (int keys = 0; keys < kHeadSquares; ++keys) {
    const uint4 state = narrowed(scan.state[keys]);
    if (kForBackward && !chunk.is_first()) scan.keep(work.states, chunk.first, keys, state);
#pragma unroll
    for (int tokens = 0; tokens < kRowSquares; ++tokens) {
      add_product(known[tokens], state, stage.k.right_transposed(tokens, keys));
      if (!kForBackward) add_product(out[tokens], state, stage.q.right_transposed(tokens, keys));
    }
  }
  scan.decay(stage);

  uint4 errors[kRowSquares];
  uint4 written[kRowSquares];
#pragma unroll
  for (int tokens = 0; tokens < kRowSquares; ++tokens) {
    Square error = weighted<&RowFactors::k_read>(known[tokens], stage, tokens, -1);
    const Square values = widened(scan.input(stage, tokens));
#pragma unroll
    for (int i = 0; i < 8; ++i) error.values[i / 4][i % 4] += values.values[i / 4][i % 4];
    errors[tokens] = narrowed(error);

    Square change;
#pragma unroll
    for (int earlier = 0; earlier <= tokens; ++earlier)
      add_product(change, errors[earlier], stage.solved.right_transposed(tokens, earlier));
    written[tokens] = narrowed(change);
    scan.add(narrowed(weighted<&RowFactors::k_write>(change, stage, tokens)), stage.k, tokens);

    if constexpr (kForBackward) {
      store_square(transposed(written[tokens]), work.written, chunk, tokens, scan.value_col());
    } else {
      Square sum = weighted<&RowFactors::q_read>(out[tokens], stage, tokens);
#pragma unroll
      for (int earlier = 0; earlier <= tokens; ++earlier)
        add_product(sum, written[earlier], stage.scores.right_transposed(tokens, earlier));
      store_square(transposed(narrowed(sum)), op.out, chunk, tokens, scan.value_col());
    }
  }
}

template <bool kForBackward>
__global__ void __launch_bounds__(kScanThreads)
    scan_forward(const __grid_constant__ DeltaRule op, const __grid_constant__ ChunkWork work) {
  int64_t document = blockIdx.x;
  const int32_t from = op.cache.move(document).from;
  if (from == StateMove::kGoesOn) return;
  Scan scan(op, work, op.qkv, 2 * op.shape.key_cols(), !kForBackward);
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
  Square from_state[kRowSquares];
#pragma unroll
  for (int keys = 0; keys < kHeadSquares; ++keys) {
    const uint4 grad = narrowed(scan.state[keys]);
    if (!chunk.is_last()) scan.keep(work.state_grads, chunk.first + kChunkRows, keys, grad);
#pragma unroll
    for (int tokens = 0; tokens < kRowSquares; ++tokens)
      add_product(from_state[tokens], grad, stage.k.right_transposed(tokens, keys));
  }
  scan.decay(stage);

  uint4 out_grads[kRowSquares];
  uint4 written_grads[kRowSquares];
#pragma unroll
  for (int tokens = kRowSquares - 1; tokens >= 0; --tokens) {
    out_grads[tokens] = scan.input(stage, tokens);
    Square sum = weighted<&RowFactors::k_write>(from_state[tokens], stage, tokens);
#pragma unroll
    for (int later = tokens; later < kRowSquares; ++later)
      add_product(sum, out_grads[later], stage.scores.right(later, tokens));
    written_grads[tokens] = narrowed(sum);

    Square value_grad;
#pragma unroll
    for (int later = tokens; later < kRowSquares; ++later)
      add_product(value_grad, written_grads[later], stage.solved.right(later, tokens));
    store_square(transposed(narrowed(value_grad)), op.qkv_grad, chunk, tokens,
                 2 * op.forward.shape.key_cols() + scan.value_col());
    scan.add(narrowed(weighted<&RowFactors::q_read>(widened(out_grads[tokens]), stage, tokens)), stage.q, tokens);
    scan.add(narrowed(weighted<&RowFactors::k_read>(value_grad, stage, tokens, -1)), stage.k, tokens);
  }
}

__global__ void __launch_bounds__(kScanThreads)
    scan_backward(const __grid_constant__ DeltaRuleBackward op, const __grid_constant__ ChunkWork work) {
  Scan scan(op.forward, work, op.grad, 0, true);
  DocumentChunk last = first_chunk(op.forward.documents, op.grad.rows, blockIdx.x);
  last.first += (ceil_div(last.end - last.begin, kChunkRows) - 1) * kChunkRows;
  scan.run(last, -kChunkRows,
           [&](const ScanStage& stage, const DocumentChunk& chunk) { go_back(scan, op, work, stage, chunk); });
}

LaunchOptions over_documents(const DeltaRule& op) {
  return {{static_cast<unsigned>(op.documents.count), static_cast<unsigned>(op.shape.value_heads * kScansInHead)},
          kScanThreads,
          2 * sizeof(ScanStage)};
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
  launch_as(queue, over_documents(op), scan_forward<false>, op, work);
}

void scan_chunks(const DeltaRuleBackward& op, const ChunkWork& work, const Queue& queue) {
  launch_as(queue, over_documents(op.forward), scan_forward<true>, op.forward, work);
  launch_as(queue, over_documents(op.forward), scan_backward, op, work);
}

}  // namespace octavo::cuda
