#pragma once

// A block multiplies all the rows with its share of the weights.
//
// That share may be as few as eight weight rows, and a warp group's product has 64. So each piece of a weight row
// counts as eight rows of 128 bytes, and each piece of an input row as eight columns. The diagonal of their 8 × 8 sums
// holds what is wanted. Both are read through the same swizzle, which only reorders a sum's terms, so they can lie in
// shared memory just as they do in global memory.

#include "backend/cuda/hopper/persistent/make_rows.cuh"
#include "backend/cuda/hopper/persistent/weight_ring.cuh"
#include "backend/cuda/hopper/wgmma.cuh"

namespace octavo::cuda::persistent {

/// The diagonals of as many tiles as give every worker one result: [place on the diagonal][tile][row][line].
using Diagonals = float[kStripsInPiece][kWorkers + 2];

/// The shared memory of linear phases, besides the image.
struct LinearState {
  WarpMeasures measures;
  alignas(8) Diagonals diagonals;
};

/// A warp has two lines of each tile.
class Multiplier {
 public:
  __device__ Multiplier(const WeightRing& ring, const uint8_t* inputs, int rows, Diagonals& diagonals)
      : weights_(Operand::at(ring.slots->rows[warp_group() * kTileRows / 2])),
        inputs_(inputs),
        own_(&diagonals[place()][2 * (threadIdx.x / kWarp)]),
        rows_(rows) {}

  /// Takes the next tiles from the ring.
  __device__ __forceinline__ void multiply(WeightRing& ring, Image image, int pieces, int tiles) const {
    if (image.form == Form::row_scales) return multiply<Form::row_scales>(ring, image, pieces, tiles);
    if (image.form == Form::strips) return multiply<Form::strips>(ring, image, pieces, tiles);
    multiply<Form::bf16>(ring, image, pieces, tiles);
  }

 private:
  /// On the diagonal.
  __device__ static int place() { return lane() / 4; }

  /// One row is multiplied as two, with whatever follows it in memory.
  template <Form kForm>
  __device__ __forceinline__ void multiply(WeightRing& ring, Image image, int pieces, int tiles) const {
    if (rows_ <= 2) return multiply<kForm, 2>(ring, image, pieces, tiles);
    if (rows_ == 4) return multiply<kForm, 4>(ring, image, pieces, tiles);
    if (rows_ == 8) return multiply<kForm, 8>(ring, image, pieces, tiles);
    multiply<kForm, kMostRows>(ring, image, pieces, tiles);
  }

  template <Form kForm, int kRows>
  __device__ __forceinline__ void multiply(WeightRing& ring, Image image, int pieces, int tiles) const {
    constexpr DType kType = kForm == Form::bf16 ? DType::bf16 : DType::e4m3;
    const int rows = kRows > 2 ? kRows : rows_;
    const auto* scales = reinterpret_cast<const float*>(inputs_ + pieces * rows * kPieceBytes);
    float* own = own_;
#pragma unroll 1
    do {
      float sums[4 * kRows] = {};
      float2 scaled[kRows] = {};
      float2 of_lines{1, 1};
      const auto on_diagonal = [&](int row) {
        return place() % 2 == 1 ? float2{sums[4 * row + 1], sums[4 * row + 3]}
                                : float2{sums[4 * row], sums[4 * row + 2]};
      };
      Operand x = Operand::at(inputs_);
      int piece = 0;
#pragma unroll 1
      do {
        const int slot = ring.at.slot;
        const Operand weights = weights_.plus(slot * sizeof(Slot));
        if constexpr (kForm == Form::strips) {
          for (float& sum : sums) sum = 0;
        }
        ring.state.loaded[slot].wait(ring.at.round);
        pin(sums);
        begin_products();
#pragma unroll
        for (int byte = 0; byte < kSwizzleBytes; byte += 32) add_product<kType>(sums, weights.plus(byte), x.plus(byte));
        commit_products();
        if (kForm == Form::strips || (kForm == Form::row_scales && piece == 0)) {
          of_lines = *reinterpret_cast<const float2*>(
              &ring.state.scales[slot][kForm == Form::strips ? place() : 0][2 * (threadIdx.x / kWarp)]);
        }
        ring.at.advance(ring.count);
        x = x.plus(rows * kPieceBytes);
        wait_for_products<0>();
        pin(sums);
        if (const int strip = piece * kStripsInPiece + place();
            kForm == Form::strips && strip * kBlockSize < image.cols) {
#pragma unroll
          for (int row = 0; row < kRows; ++row) {
            const float of_row = scales[strip * rows + row];
            scaled[row].x = fmaf(on_diagonal(row).x, of_lines.x * of_row, scaled[row].x);
            scaled[row].y = fmaf(on_diagonal(row).y, of_lines.y * of_row, scaled[row].y);
          }
        }
        ring.state.used[slot].arrive_as_warp();
      } while (++piece < pieces);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        if (kForm != Form::strips) scaled[row] = {on_diagonal(row).x * of_lines.x, on_diagonal(row).y * of_lines.y};
        if (lane() % 4 == place() / 2 && (row != 1 || rows > 1))
          *reinterpret_cast<float2*>(own + row * kTileRows) = scaled[row];
      }
      own += rows * kTileRows;
    } while (--tiles > 0);
  }

  Operand weights_;  ///< in slot 0
  const uint8_t* inputs_;
  float* own_;
  int rows_;
};

/// A worker's one result, of the tiles from `first_tile` on.
class Result {
 public:
  __device__ __forceinline__ void prepare(const Phase& phase, const Share& share, int rows, int first_tile) {
    const Product& product = phase.linear.product;
    const Image image = phase.linear.image;
    const int tile = first_tile + (threadIdx.x / kTileRows >> log2_of(rows));
    const int row = threadIdx.x / kTileRows & (rows - 1);
    const int line = threadIdx.x % kTileRows;
    const int output = share.output(tile, line);
    const bool has = share.has(tile, line);
    const bool writes = has && (!product.gated || line < kTileRows / 2);
    row_scale_at_ = image.form == Form::row_scales ? image.value_bytes(rows) + row * 4 : -1;
    out_at_ = writes ? row * phase.out_stride + output : -1;
    post_at_ = writes && phase.post != nullptr ? row * product.outputs + output : -1;
    addend_at_ = writes && product.addend != nullptr ? row * product.addend_stride + output : -1;
    bias_at_ = has && product.bias != nullptr ? share.weight_row(tile, line) : -1;
    compute_now(bias_at_, row_scale_at_, out_at_, post_at_, addend_at_);
  }

  /// Does not wait for them.
  __device__ void load_addends(const Product& product) {
    load_half_if(bias_at_ >= 0, bias_ = 0, product.bias + bias_at_);
    load_half_if(addend_at_ >= 0, addend_ = 0, product.addend + addend_at_);
  }

  /// Starts with a barrier, after which the diagonals are complete.
  __device__ void finish(const Phase& phase, const uint8_t* inputs, const Diagonals& diagonals) const {
    const Product& product = phase.linear.product;
    auto* box = reinterpret_cast<uint16_t*>(phase.post);
    const bool gated = product.gated;
    const ActivationKind activation = product.activation;
    const float factor =
        product.factor * (row_scale_at_ >= 0 ? *reinterpret_cast<const float*>(inputs + row_scale_at_) : 1.0F);
    sync_workers();
    const auto two = [&](int place) { return diagonals[place][threadIdx.x] + diagonals[place + 1][threadIdx.x]; };
    float value = fmaf((two(0) + two(2)) + (two(4) + two(6)), factor, half_of(bias_, 0) + half_of(addend_, 0));
    if (gated) value = activate(activation, value).value * __shfl_down_sync(kAllLanes, value, kTileRows / 2);
    const auto rounded = static_cast<uint16_t>(Fast::pair(value, 0));
    if (post_at_ >= 0) post(box + post_at_, rounded);
    if (out_at_ < 0) return;
    if (product.is_f32) {
      static_cast<float*>(phase.out)[out_at_] = soft_capped(value, product.cap);
    } else {
      static_cast<uint16_t*>(phase.out)[out_at_] = rounded;
    }
  }

 private:
  // Each is negative where there is none.
  int row_scale_at_;
  int out_at_;
  int post_at_;
  int addend_at_;
  int bias_at_;
  uint32_t bias_;
  uint32_t addend_;
};

constexpr int shared_bytes_of(const LinearPhase& phase, int rows) {
  return phase.product.weights == nullptr ? 0 : phase.image.bytes(rows) + kPieceBytes;
}

__device__ __forceinline__ void run_linear(const Phase& phase, int rows, const Multiplier& multiplier, WeightRing& ring,
                                           uint8_t* memory, LinearState& state, Gate& gate) {
  const Product& product = phase.linear.product;
  const Image image = phase.linear.image;
  const Share share(product);
  int tiles = share.tiles();
  if (product.weights != nullptr ? tiles == 0 : static_cast<int>(blockIdx.x) >= rows) return;
  int pieces = image.pieces();
  int at_once = kWorkers / kTileRows >> log2_of(rows);
  compute_now(tiles, pieces, at_once);
  Result result{};
  const auto prepare = [&]() __attribute__((always_inline)) { result.prepare(phase, share, rows, 0); };
  if (phase.linear.copies) {
    prepare();
    receive_words<8>(memory, reinterpret_cast<const uint8_t*>(phase.linear.source.x), image.bytes(rows));
  } else {
    make_rows(phase, rows, memory, state.measures, gate, prepare);
    if (tiles == 0) return;
  }
  publish_shared();
#pragma unroll 1
  for (int first = 0;;) {
    gate.sync();
    result.load_addends(product);
    multiplier.multiply(ring, image, pieces, min(at_once, tiles - first));
    result.finish(phase, memory, state.diagonals);
    if ((first += at_once) >= tiles) break;
    result.prepare(phase, share, rows, first);
  }
}

}  // namespace octavo::cuda::persistent
