// Attention goes to cuDNN, unless a kernel of ours is faster or cuDNN cannot take it. For packed documents, the kernels
// here do what cuDNN leaves to its caller.

#include "backend/cuda/access.cuh"
#include "backend/cuda/attention/band_attention.h"
#include "backend/cuda/attention/plain_attention.h"
#include "backend/cuda/hopper/attention/attention.h"
#include "backend/cuda/hopper/attention/tiled_attention.h"
#include "backend/cuda/hopper/fp8_attention/fp8_attention.h"
#include "backend/cuda/launch.cuh"
#include "backend/cuda/vendor/cudnn_attention.h"

namespace octavo::cuda {
namespace {

struct Strides {
  int64_t of[kMostAttentionTensors];
};

__global__ void index_documents(const Documents documents, const __grid_constant__ Strides strides,
                                const DocumentIndex index) {
  const int64_t document = global_thread();
  if (document > documents.count) return;
  const int32_t start = documents.starts[document];
  if (document < documents.count) index.lengths[document] = documents.starts[document + 1] - start;
  for (int tensor = 0; tensor < kMostAttentionTensors; ++tensor) {
    index.offsets[tensor * index.pitch + document] = start * strides.of[tensor];
  }
}

__global__ void zero_tail(const Documents documents, const Tensor tensor) {
  for (int64_t row = documents.starts[documents.count] + blockIdx.x; row < tensor.rows; row += gridDim.x) {
    for (int64_t col = threadIdx.x; col < tensor.cols; col += kThreads) store_one(tensor, row, col, 0);
  }
}

/// From cuDNN's order for documents of equal length to that of our kernels.
__global__ void order_log_sums(const __grid_constant__ CausalAttention op, const Tensor by_row) {
  const int64_t index = global_thread();
  if (index >= by_row.cols) return;
  const int64_t heads = op.heads.queries;
  const int64_t length = op.documents.longest;
  const int64_t row = index / heads;
  element<float>(by_row, index) =
      element<float>(op.log_sums, (row / length * heads + index % heads) * length + row % length);
}

/// A column of blocks takes each head. Floats that are not negative compare as integers do.
__global__ void raise_peaks(const __grid_constant__ CausalAttention op, bool by_document, const Tensor peaks) {
  const int64_t heads = op.heads.queries;
  const int64_t length = op.documents.longest;
  const int64_t rows = op.documents.starts != nullptr ? op.documents.starts[op.documents.count] : op.q.rows;
  float peak = 0;
  for (int64_t row = global_thread(); row < rows; row += gridDim.x * kThreads) {
    const int64_t at =
        by_document ? (row / length * heads + blockIdx.y) * length + row % length : row * heads + blockIdx.y;
    peak = fmaxf(peak, element<float>(op.log_sums, at));
  }
  peak = block_reduce(peak, [](float a, float b) { return fmaxf(a, b); });
  if (threadIdx.x == 0) atomicMax(&element<int>(peaks, blockIdx.y), __float_as_int(peak));
}

void zero_tails(const Documents& documents, std::initializer_list<Tensor> outputs, const Queue& queue) {
  if (documents.starts == nullptr) return;
  for (const Tensor& output : outputs) launch(queue, zero_tail, 256, documents, output);
}

template <class Attention>
void run_cudnn(const Attention& op, const Documents& documents, const Queue& queue) {
  if (documents.starts == nullptr) return queue.cudnn.run(op, {}, queue.scratch);
  const int64_t pitch = padded(documents.count + 1);
  const DocumentIndex index{queue.scratch.vector(DType::i32, documents.count).as<int32_t>(),
                            static_cast<int64_t*>(queue.scratch.bytes(kMostAttentionTensors * pitch * sizeof(int64_t))),
                            pitch};
  Strides strides{};
  int next = 0;
  for (const Tensor& tensor : tensors_of(op)) strides.of[next++] = tensor.stride;
  launch(queue, index_documents, blocks_for(documents.count + 1), documents, strides, index);
  queue.cudnn.run(op, index, queue.scratch);
}

bool has_short_documents(const CausalAttention& op) {
  // On an H100 the band kernels tie with cuDNN at a mean length of 128 and a longest of 256. It pays for the longest.
  return op.documents.starts != nullptr && op.q.rows / op.documents.count * op.documents.longest <= int64_t{128} * 256;
}

bool takes_cudnn(const CausalAttention& op, const Queue& queue) {
  return !(has_short_documents(op) && suits_band_attention(op, queue)) && queue.cudnn.accepts(op);
}

template <class Attention>
void run_own(const Attention& op, const CausalAttention& forward, bool is_aligned, const Queue& queue) {
  if (!is_aligned || !suits_band_attention(forward, queue)) return run_plain_attention(op, queue);
  const bool takes_tiles =
      suits_tiled_attention(forward, queue) && (forward.heads.size > 128 || !has_short_documents(forward));
  takes_tiles ? run_tiled_attention(op, queue) : run_band_attention(op, queue);
}

/// After cuDNN has run the forward pass of equal documents.
Tensor log_sums_by_row(const CausalAttention& op, const Queue& queue) {
  const Tensor by_row = queue.scratch.vector(DType::f32, op.q.rows * op.heads.queries);
  launch(queue, order_log_sums, blocks_for(by_row.cols), op, by_row);
  return by_row;
}

void find_peaks(const CausalAttentionBackward& op, const Queue& queue) {
  if (!op.peaks) return;
  const CausalAttention& forward = op.forward;
  const bool by_document =
      forward.documents.starts == nullptr && (suits_fp8_attention(forward, queue) || takes_cudnn(forward, queue));
  const dim3 grid(blocks_for(forward.q.rows, 2 * kThreads), static_cast<unsigned>(forward.heads.queries));
  launch(queue, raise_peaks, grid, forward, by_document, op.peaks);
}

/// Returns whether it has run the op's cast too.
bool attend(const CausalAttention& op, const Queue& queue) {
  const Arena::Scope scope(queue.scratch);
  bool has_cast = false;
  if (suits_fp8_attention(op, queue)) {
    run_fp8_attention(op, queue);
  } else if (!takes_cudnn(op, queue)) {
    run_own(op, op, true, queue);
  } else {
    if (suits_hopper_tiles(op, queue) && op.documents.longest >= 128) {
      has_cast = run_hopper_attention(op, queue);
    } else {
      run_cudnn(op, op.documents, queue);
    }
    zero_tails(op.documents, {op.out}, queue);
  }
  return has_cast;
}

}  // namespace

void execute(const CausalAttention& op, const Queue& queue) {
  if (!attend(op, queue)) execute(op.cast, queue);
}

void execute(const CausalAttentionBackward& op, const Queue& queue) {
  const CausalAttention& forward = op.forward;
  const bool is_aligned = Fast::suits({op.grad, op.q_grad, op.k_grad, op.v_grad});
  find_peaks(op, queue);
  CausalAttentionBackward own = op;
  if (suits_fp8_attention(forward, queue)) {
    if (is_aligned) return run_fp8_attention(op, queue);
    // Its log sums are those of other scores, so the forward pass runs again.
    own.forward.out = queue.scratch.matrix(forward.out.dtype, forward.out.rows, forward.out.cols);
    own.forward.log_sums = queue.scratch.vector(DType::f32, forward.log_sums.cols);
    run_own(own.forward, forward, true, queue);
  } else if (takes_cudnn(forward, queue)) {
    const bool takes_hopper = suits_hopper_attention(op, queue);
    if (takes_hopper || queue.cudnn.accepts(op)) {
      takes_hopper ? run_hopper_attention(op, queue) : run_cudnn(op, forward.documents, queue);
      return zero_tails(forward.documents, {op.q_grad, op.k_grad, op.v_grad}, queue);
    }
    if (forward.documents.starts == nullptr) own.forward.log_sums = log_sums_by_row(forward, queue);
  }
  run_own(own, forward, is_aligned, queue);
}

bool execute_as_one(const GemmThen<CausalAttentionBackward>& both, const Queue& queue) {
  auto [gemm, op] = both;
  if (suits_fp8_attention(op.forward, queue) || !takes_cudnn(op.forward, queue) || !suits_hopper_attention(op, queue) ||
      !suits_gemm_with_pulls(gemm, op, queue)) {
    return false;
  }
  if (!gemm.out) gemm.out = queue.scratch.matrix(gemm.out.dtype, gemm.out.rows, gemm.out.cols);
  op.grad = gemm.out;
  find_peaks(op, queue);
  run_hopper_attention(op, queue, run_gemm_with_pulls(gemm, op, queue));
  zero_tails(op.forward.documents, {op.q_grad, op.k_grad, op.v_grad}, queue);
  return true;
}

}  // namespace octavo::cuda
