#pragma once

// Gathers, norms and casts a few rows. The workers hold them in registers, and so read them once. Every instruction
// after the rows arrive delays the whole step, so the common small cases have code of their own.

#include "backend/cuda/hopper/persistent/mailbox.cuh"
#include "backend/cuda/producers/block_sink.cuh"
#include "backend/cuda/producers/row_producer.cuh"

namespace octavo::cuda::persistent {

/// What each warp finds of its part of a row.
struct WarpMeasures {
  uint32_t amaxes[kWorkerWarps];
  float squares[kWorkerWarps];
};

/// A worker's row, and where it goes.
struct RowTask {
  int row;
  int threads;  ///< that share it: a power of two
  Image image;
  int end_col;  ///< up to which zeros follow the row
  uint8_t* values;
  int piece_stride;  ///< in bytes
  uint8_t* copy;     ///< optional, of plain values
  float* scales;
  int scale_stride;
  bool leaves_block;
  WarpMeasures* measures;
};

/// A worker's packs of one row.
template <int kPacks, bool kNorms>
class RowMaker {
 public:
  __device__ RowMaker(const RowSource& source, const RowTask& task)
      : source_(source), task_(task), first_col_((threadIdx.x & (task.threads - 1)) * kPack) {}

  /// Calls `meanwhile()` while the row is on its way.
  template <class Meanwhile>
  __device__ __forceinline__ void make(Gate& gate, Meanwhile meanwhile) {
    const int from = source_.ids != nullptr ? __ldg(source_.ids + task_.row) : task_.row;
    const auto at = [x = source_.x + int64_t{from} * source_.stride, this](int n) { return x + col(n); };
    Fast::Raw gains[kNorms ? kPacks : 1];
    if constexpr (kNorms)
      request(
          gains, [&](int n) { return has(n); }, [&](int n) { return source_.gain + col(n); });
    const bool polls = gate.before_input();
    request(
        raw_, [&](int n) { return from >= 0 && has(n); }, at);
    meanwhile();
    const float epsilon = source_.epsilon;
    const float inverse_cols = __fdividef(1, task_.image.cols);
    float factor = source_.factor;
    if constexpr (kNorms) unpack_gains(gains);
    if (polls) poll<Halves>(raw_, at);
    if (task_.leaves_block) gate.pass();

    float squares = 0;
    uint32_t amax = 0;  // as an integer, so that NaN is above everything
    if (kNorms || task_.image.form == Form::row_scales) measure(squares, amax);
    if constexpr (kNorms) factor = rsqrtf(fmaf(squares, inverse_cols, epsilon));
    if (task_.image.form == Form::row_scales) {
      // The codes do not depend on the factor, so they need not wait for it.
      const float reach = sticky_max(__uint_as_float(amax), 1e-30F);
      const float multiplier = __fdividef(kLargestCode, reach);
      for_each([&](int n) { write_codes(n, values(n), multiplier); });
      if (first_col_ == 0) post(task_.scales, __float_as_uint(reach * (1 / kLargestCode) * factor));
    } else if (task_.image.form == Form::strips) {
      write_strips(factor);
    } else {
      write_plain(factor);
    }
  }

 private:
  static constexpr float kLargestCode = 448;

  __device__ int col(int n) const { return first_col_ + n * task_.threads * kPack; }
  __device__ bool has(int n) const { return col(n) < task_.image.cols; }

  /// Calls `visit(n)` in all workers alike.
  template <class Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int n = 0; n < kPacks; ++n) {
      if (n < 2 || n * task_.threads * kPack < task_.end_col) visit(n);
    }
  }

  __device__ void unpack_gains(const Fast::Raw (&raw)[kPacks]) {
    const float offset = source_.gain_offset;
#pragma unroll
    for (int n = 0; n < kPacks; ++n) {
      normed_[n] = Fast::unpack(raw[n]);
      for (float& gain : normed_[n].values) gain += offset;
    }
  }

  /// Before the factor.
  __device__ Pack values(int n) const {
    if constexpr (kNorms) return normed_[n];
    return Fast::unpack(raw_[n]);
  }

  /// Over the whole row. It also applies the gains.
  __device__ void measure(float& squares, uint32_t& amax) {
    if constexpr (kNorms) {
      float2 sum{};
      float2 most{};
      for_each([&](int n) {
        const Pack x = Fast::unpack(raw_[n]);
        Pack& normed = normed_[n];
#pragma unroll
        for (int i = 0; i < kPack; i += 2) {
          sum = {fmaf(x[i], x[i], sum.x), fmaf(x[i + 1], x[i + 1], sum.y)};
          most = {sticky_max(most.x, fabsf(normed[i] *= x[i])), sticky_max(most.y, fabsf(normed[i + 1] *= x[i + 1]))};
        }
      });
      squares = sum.x + sum.y;
      amax = __float_as_uint(sticky_max(most.x, most.y));
#pragma unroll
      for (int distance = 1; distance < kWarp / 2; distance *= 2)
        squares += __shfl_xor_sync(kAllLanes, squares, distance);
    } else {
#pragma unroll
      for (const Fast::Raw& raw : raw_) amax = pack_amax(amax, raw);
      amax = __float_as_uint(larger_half(amax));
    }
    if (task_.threads < kWarp) {
#pragma unroll
      for (int distance = 1; distance < kWarp / 2; distance *= 2)
        amax = max(amax, __shfl_xor_sync(kAllLanes, amax, distance));
      return;
    }
    amax = __reduce_max_sync(kAllLanes, amax);
    if (kNorms) squares += __shfl_xor_sync(kAllLanes, squares, kWarp / 2);
    if (task_.threads == kWarp) return;
    const int warp = threadIdx.x / kWarp;
    auto& [amaxes, sums] = *task_.measures;
    amaxes[warp] = amax;
    if (kNorms) sums[warp] = squares;
    sync_workers();
    const int other = lane() % kWorkerWarps;
    const bool is_of_row = (other ^ warp) * kWarp < task_.threads;
    amax = __reduce_max_sync(kAllLanes, is_of_row ? amaxes[other] : 0);
    if (!kNorms) return;
    squares = is_of_row ? sums[other] : 0;
#pragma unroll
    for (int distance = 1; distance < kWorkerWarps; distance *= 2)
      squares += __shfl_xor_sync(kAllLanes, squares, distance);
  }

  __device__ uint8_t* place_of(unsigned byte) const {
    return task_.values + (byte / kPieceBytes * task_.piece_stride + byte % kPieceBytes);
  }

  __device__ void write_plain(float factor) const {
    Fast::Raw addends[kNorms ? kPacks : 1];
    const uint16_t* addend = source_.addend;
    request(
        addends, [&](int n) { return kNorms && addend != nullptr && has(n); },
        [&](int n) { return addend + task_.row * source_.addend_stride + col(n); });
    for_each([&](int n) {
      Pack pack = values(n);
      const Pack added = kNorms ? Fast::unpack(addends[kNorms ? n : 0]) : Pack{};
      for (int i = 0; i < kPack; ++i) pack[i] = fmaf(pack[i], factor, added[i]);
      if (col(n) >= task_.end_col) return;
      post(place_of(2 * col(n)), Fast::pack(pack));
      if (task_.copy != nullptr) post(task_.copy + 2 * col(n), Fast::pack(pack));
    });
  }

  __device__ void write_strips(float factor) const {
    for_each([&](int n) {
      const BlockScale scale = block_scale(strip_amax(values(n)) * fabsf(factor));
      write_codes(n, values(n), factor * scale.multiplier);
      if (first_col_ % kBlockSize == 0 && has(n))
        post(task_.scales + col(n) / int{kBlockSize} * task_.scale_stride, __float_as_uint(scale.inverse));
    });
  }

  __device__ void write_codes(int n, const Pack& pack, float multiplier) const {
    const uint2 codes = encode<__NV_E4M3>(pack, multiplier);
    if (col(n) < task_.end_col) post(place_of(col(n)), codes);
  }

  const RowSource& source_;
  const RowTask task_;
  int first_col_;
  Fast::Raw raw_[kPacks];
  Pack normed_[kNorms ? kPacks : 1];  ///< the gains, and then the values with them
};

template <bool kNorms, int kMostValues, class Meanwhile>
__device__ __forceinline__ void make_row(const RowSource& source, const RowTask& task, Gate& gate,
                                         Meanwhile meanwhile) {
  const int at_once = task.threads * kPack;
  if (task.end_col <= at_once) return RowMaker<1, kNorms>(source, task).make(gate, meanwhile);
  if (task.end_col <= 2 * at_once) return RowMaker<2, kNorms>(source, task).make(gate, meanwhile);
  if constexpr (!kNorms) {
    if (task.end_col <= 4 * at_once) return RowMaker<4, kNorms>(source, task).make(gate, meanwhile);
  }
  RowMaker<kMostValues / (kWorkers * kPack), kNorms>(source, task).make(gate, meanwhile);
}

/// In a phase with weights, the block makes an image of all the rows in its `memory`. Otherwise it makes one row.
template <class Meanwhile>
__device__ __forceinline__ void make_rows(const Phase& phase, int rows, uint8_t* memory, WarpMeasures& measures,
                                          Gate& gate, Meanwhile meanwhile) {
  const Image image = phase.linear.image;
  const bool leaves_block = phase.linear.product.weights == nullptr;
  const int row = leaves_block ? blockIdx.x : threadIdx.x * rows / kWorkers;
  uint8_t* start = leaves_block ? phase.post : memory;
  RowTask task{.row = row,
               .threads = leaves_block ? kWorkers : kWorkers >> log2_of(rows),
               .image = image,
               .end_col = image.pieces() * kPieceBytes >> (image.form == Form::bf16 ? 1 : 0),
               .values = start + row * kPieceBytes,
               .piece_stride = rows * kPieceBytes,
               .scales = reinterpret_cast<float*>(start + image.value_bytes(rows)) + row,
               .scale_stride = rows,
               .leaves_block = leaves_block,
               .measures = &measures};
  if (leaves_block && phase.out != nullptr) {
    task.end_col = image.cols;
    task.values = static_cast<uint8_t*>(phase.out) + 2 * row * phase.out_stride;
    task.piece_stride = kPieceBytes;
    task.copy = start != nullptr ? start + 2 * row * image.cols : nullptr;
  }
  const RowSource& source = phase.linear.source;
  source.gain != nullptr ? make_row<true, kMostNormedValues>(source, task, gate, meanwhile)
                         : make_row<false, kMostCastValues>(source, task, gate, meanwhile);
  if (leaves_block && phase.out == nullptr && threadIdx.x < 3)
    post(start + image.bytes(rows) + 4 * threadIdx.x, 0U);  // an image is received in whole packs
}

}  // namespace octavo::cuda::persistent
