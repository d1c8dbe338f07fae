// A thread takes a pack of channels through a chunk, with the latest inputs in its registers.

#include "backend/cuda/delta_net/chunks.cuh"

namespace octavo::cuda {
namespace {

constexpr int kConvolutionThreads = 128;
constexpr int kTaps = kMostTaps;  ///< fewer have zeros for the oldest
constexpr int kRowsInFlight = 4;
/// Each has sums of its own for the filters' gradients.
constexpr int64_t kMostBackwardBlocks = 256;

/// A channel's oldest kept input, in the first head that has a copy.
__device__ const float* kept_inputs(const CausalConvolution& op, int32_t slot, int64_t channel) {
  const DeltaShape& shape = op.shape;
  const int64_t part = min(channel / shape.key_cols(), int64_t{2});
  const int64_t within = channel - part * shape.key_cols();
  const int64_t size = part < 2 ? shape.key_size : shape.value_size;
  const int64_t head = within / size * (part < 2 ? shape.group() : 1);
  return op.cache.head(shape, slot, head) + shape.history_offset() + part * shape.key_size + within % size;
}

template <class Access>
struct Window {
  Pack weights[kTaps];
  Pack inputs[kTaps];  ///< the oldest first

  __device__ Window(const CausalConvolution& op, int64_t col) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const float* filter = op.filters.of(op.shape, min(col + i, op.x.cols - 1));
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        const int64_t own = tap - (kTaps - op.shape.taps);
        weights[tap][i] = own >= 0 ? filter[own] : 0;
      }
    }
  }

  /// With the inputs before the chunk.
  __device__ void start(const CausalConvolution& op, const DocumentChunk& chunk, int64_t col) {
    int64_t document = chunk.document;
    while (document > 0 && op.cache.move(document).from == StateMove::kGoesOn) --document;
    const int64_t begin = start_of(op.documents, document, op.x.rows);
    const int32_t slot = op.cache.move(document).from;
#pragma unroll
    for (int tap = 1; tap < kTaps; ++tap) {
      const int64_t row = chunk.first - kTaps + tap;
      const int64_t kept = op.shape.taps - 1 + row - begin;
      inputs[tap] = row >= begin ? Access::unpack(Access::load(op.x, row, col)) : Pack{};
      if (row >= begin || slot < 0 || kept < 0) continue;
#pragma unroll
      for (int i = 0; i < kPack; ++i)
        inputs[tap][i] = kept_inputs(op, slot, min(col + i, op.x.cols - 1))[kept * op.shape.head_channels()];
    }
  }

  /// Returns the sums before SiLU.
  __device__ Pack advance(const Pack& latest) {
    Pack sums{};
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      inputs[tap] = tap + 1 < kTaps ? inputs[(tap + 1) % kTaps] : latest;
#pragma unroll
      for (int i = 0; i < kPack; ++i) sums[i] += weights[tap][i] * inputs[tap][i];
    }
    return sums;
  }
};

__device__ int64_t own_column() { return (int64_t{blockIdx.y} * kConvolutionThreads + threadIdx.x) * kPack; }

template <class Access>
__global__ void __launch_bounds__(kConvolutionThreads) convolve(const __grid_constant__ CausalConvolution op) {
  const int64_t col = own_column();
  const DocumentChunk chunk = find_chunk(op.documents, op.x.rows, blockIdx.x);
  if (col >= op.x.cols || chunk.rows() <= 0) return;
  Window<Access> window(op, col);
  window.start(op, chunk, col);
  const int64_t end = chunk.first + chunk.rows();
  for (int64_t top = chunk.first; top < end; top += kRowsInFlight) {
    typename Access::Raw loaded[kRowsInFlight];
#pragma unroll
    for (int r = 0; r < kRowsInFlight; ++r) loaded[r] = Access::load(op.x, min(top + r, end - 1), col);
#pragma unroll
    for (int r = 0; r < kRowsInFlight; ++r) {
      Pack values = window.advance(Access::unpack(loaded[r]));
#pragma unroll
      for (int i = 0; i < kPack; ++i) values[i] = silu(values[i]).value;
      if (top + r < end) Access::store(op.out, top + r, col, values);
    }
  }
}

/// A block takes one head of one sequence. It runs after `convolve`, which reads what it overwrites.
__global__ void keep_inputs(const __grid_constant__ CausalConvolution op) {
  const DeltaShape& shape = op.shape;
  const int32_t from = op.cache.move(blockIdx.x).from;
  if (from == StateMove::kGoesOn) return;
  const int64_t begin = start_of(op.documents, blockIdx.x, op.x.rows);
  for (int64_t own = threadIdx.x; own < shape.head_channels(); own += kThreads) {
    const auto kept = [&](int32_t slot, int64_t tap) -> float& {
      return op.cache.head(shape, slot, blockIdx.y)[shape.history_offset() + tap * shape.head_channels() + own];
    };
    float before[kTaps - 1] = {};
    for (int tap = 0; from >= 0 && tap < shape.taps - 1; ++tap) before[tap] = kept(from, tap);
    int64_t document = blockIdx.x;
    do {
      const int32_t to = op.cache.move(document).to;
      const int64_t oldest = start_of(op.documents, document + 1, op.x.rows) - (shape.taps - 1);
      for (int tap = 0; to >= 0 && tap < shape.taps - 1; ++tap) {
        const int64_t row = oldest + tap;
        kept(to, tap) = row >= begin ? load_one(op.x, row, shape.channel_of(blockIdx.y, own))
                                     : before[shape.taps - 1 + row - begin];
      }
    } while (goes_on_after(op.cache, document++, op.documents.count));
  }
}

/// An input's gradient comes from the outputs up to kTaps − 1 rows on, so a thread reads so far past its chunk.
template <class Access>
__global__ void __launch_bounds__(kConvolutionThreads)
    convolve_back(const __grid_constant__ CausalConvolutionBackward op, int64_t chunks, const Tensor block_sums) {
  const CausalConvolution& forward = op.forward;
  const int64_t col = own_column();
  if (col >= op.out.cols) return;
  Window<Access> window(forward, col);
  Pack filter_grads[kTaps] = {};
  for (int64_t number = blockIdx.x; number < chunks; number += gridDim.x) {
    const DocumentChunk chunk = find_chunk(forward.documents, op.out.rows, number);
    if (chunk.rows() <= 0) continue;
    window.start(forward, chunk, col);
    Pack input_grads[kTaps] = {};  // of the inputs in the window
    const int64_t end = chunk.first + chunk.rows();
    for (int64_t top = chunk.first; top < end + kTaps - 1; top += kRowsInFlight) {
      typename Access::Raw inputs[kRowsInFlight];
      typename Access::Raw grads[kRowsInFlight];
#pragma unroll
      for (int r = 0; r < kRowsInFlight; ++r) {
        inputs[r] = Access::load(forward.x, min(top + r, chunk.end - 1), col);
        grads[r] = Access::load(op.grad, min(top + r, chunk.end - 1), col);
      }
#pragma unroll
      for (int r = 0; r < kRowsInFlight; ++r) {
        const int64_t row = top + r;
        const Pack sums = window.advance(Access::unpack(inputs[r]));
        Pack grad = Access::unpack(grads[r]);
#pragma unroll
        for (int i = 0; i < kPack; ++i) grad[i] = row < chunk.end ? grad[i] * silu(sums[i]).slope : 0;
#pragma unroll
        for (int tap = 0; tap < kTaps; ++tap) {
#pragma unroll
          for (int i = 0; i < kPack; ++i) {
            input_grads[tap][i] =
                (tap + 1 < kTaps ? input_grads[(tap + 1) % kTaps][i] : 0) + grad[i] * window.weights[tap][i];
            if (row < end) filter_grads[tap][i] += grad[i] * window.inputs[tap][i];
          }
        }
        const int64_t complete = row - (kTaps - 1);
        if (complete >= chunk.first && complete < end) Access::store(op.out, complete, col, input_grads[0]);
      }
    }
  }
  if (block_sums.data == nullptr) return;
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap)
    General::store(block_sums, int64_t{blockIdx.x} * kTaps + tap, col, filter_grads[tap]);
}

__global__ void add_filter_grads(const DeltaShape shape, const Tensor block_sums, const Filters grads) {
  const int64_t channel = global_thread();
  if (channel >= block_sums.cols) return;
  float total = 0;
#pragma unroll 8
  for (int64_t row = blockIdx.y + kTaps - shape.taps; row < block_sums.rows; row += kTaps)
    total += *address<float>(block_sums, row, channel);
  grads.of(shape, channel)[blockIdx.y] += total;
}

__global__ void zero_last_rows(const Documents documents, const Tensor out) {
  for (int64_t row = start_of(documents, documents.count, out.rows) + blockIdx.x; row < out.rows; row += gridDim.x) {
    for (int64_t col = threadIdx.x; col < out.cols; col += kThreads) store_one(out, row, col, 0);
  }
}

LaunchOptions over_channels(int64_t blocks, const Tensor& x) {
  return {{static_cast<unsigned>(blocks), blocks_for(x.cols, kConvolutionThreads * kPack)}, kConvolutionThreads};
}

}  // namespace

void zero_after(const Documents& documents, const Tensor& out, const Queue& queue) {
  if (documents.starts != nullptr || documents.count * documents.longest < out.rows)
    launch(queue, zero_last_rows, 256, documents, out);
}

void execute(const CausalConvolution& op, const Queue& queue) {
  launch_as(queue, over_channels(chunk_numbers(op.documents, op.x.rows), op.x),
            Fast::suits({op.x, op.out}) ? convolve<Fast> : convolve<General>, op);
  const dim3 heads(static_cast<unsigned>(op.documents.count), static_cast<unsigned>(op.shape.value_heads));
  if (op.cache.slots) launch(queue, keep_inputs, heads, op);
  zero_after(op.documents, op.out, queue);
}

void execute(const CausalConvolutionBackward& op, const Queue& queue) {
  const CausalConvolution& forward = op.forward;
  const int64_t chunks = chunk_numbers(forward.documents, op.out.rows);
  const int64_t blocks = std::min(chunks, kMostBackwardBlocks);
  const Tensor sums = op.filter_grads.q ? queue.scratch.matrix(DType::f32, blocks * kTaps, op.out.cols) : Tensor{};
  launch_as(queue, over_channels(blocks, op.out),
            Fast::suits({forward.x, op.grad, op.out}) ? convolve_back<Fast> : convolve_back<General>, op, chunks, sums);
  const dim3 by_tap(blocks_for(op.out.cols), static_cast<unsigned>(forward.shape.taps));
  if (sums) launch(queue, add_filter_grads, by_tap, forward.shape, sums, op.filter_grads);
  zero_after(forward.documents, op.out, queue);
}

}  // namespace octavo::cuda
