#pragma once

// Weights depend on no phase. So a block's loading warps run ahead through the whole step, and keep a ring of shared
// memory full of the weights that it will need next. Memory stays busy while the workers wait, norm or attend.

#include "backend/cuda/hopper/persistent/phase_gate.cuh"

namespace octavo::cuda::persistent {

constexpr int kTileRows = 16;
constexpr int kStripsInPiece = kPieceBytes / kBlockSize;
constexpr int kLoaderWarps = 3;
constexpr int kMostSlots = 12;
constexpr int kSlotsInFlight = 3;  ///< which keeps memory busy; the workers' own loads would queue behind any more

/// A piece of each row of a tile of weights.
struct alignas(kSwizzleAlignment) Slot {
  uint8_t rows[kTileRows][kPieceBytes];
};

/// What goes with the slots.
struct SlotState {
  Barrier loaded[kMostSlots];
  Barrier used[kMostSlots];
  float scales[kMostSlots][kStripsInPiece][kTileRows + 2];  ///< of the strips, or with a tile's first piece of the rows
};

/// A place in the ring.
struct Cursor {
  int slot = 0;
  int round = 0;

  __device__ void advance(int slots) {
    if (++slot < slots) return;
    slot = 0;
    ++round;
  }
};

struct WeightRing {
  Slot* slots;
  SlotState& state;
  int count;
  Cursor at = {};

  /// By one thread.
  __device__ void start() const {
    for (int slot = 0; slot < count; ++slot) {
      state.loaded[slot].start(kLoaderWarps);
      state.used[slot].start(kWorkerWarps);
    }
  }
};

/// This block's outputs of a product, in tiles. Under a gate, a tile has eight gates and then their values.
class Share {
 public:
  __device__ explicit Share(const Product& product)
      : first_(start_of(product, blockIdx.x)),
        end_(start_of(product, blockIdx.x + 1)),
        shift_(product.gated ? 3 : 4),
        outputs_(product.outputs) {}

  __device__ int tiles() const { return (end_ - first_ + (1 << shift_) - 1) >> shift_; }
  __device__ int output(int tile, int line) const { return first_ + (tile << shift_) + (line & ((1 << shift_) - 1)); }
  __device__ bool has(int tile, int line) const { return output(tile, line) < end_; }
  __device__ int weight_row(int tile, int line) const { return output(tile, line) + (line >> shift_) * outputs_; }

 private:
  /// The last blocks have one more than the first, which also attend.
  __device__ static int start_of(const Product& product, int block) {
    const int with_least = (product.least_share + 1) * gridDim.x - product.outputs;
    return block * product.least_share + max(block - with_least, 0);
  }

  int first_;
  int end_;
  int shift_;
  int outputs_;
};

/// One of the loading warps.
class Loader {
 public:
  __device__ Loader(const WeightRing& ring, int warp)
      : ring_(ring), landed_{ring.count - kSlotsInFlight, -1}, warp_(warp) {}

  /// Has L2 fetch the constants that the workers will wait for.
  __device__ void load(const AttentionPhase& phase) const {
    for (const uint16_t* gain : phase.gains) prefetch_share(gain, 2 * phase.head_size);
    prefetch_share(phase.calibration, 8 * phase.calibration_stride);
  }

  __device__ void load(const LinearPhase& phase) {
    const Product& product = phase.product;
    const Share share(product);
    const int row_bytes = phase.image.row_bytes();
    const int line = lane() * kLoaderWarps + warp_;
    prefetch_share(phase.source.gain, 2 * phase.image.cols);
    prefetch_share(product.bias, (product.gated ? 4 : 2) * product.outputs);
#pragma unroll 1
    for (int tile = 0; tile < share.tiles(); ++tile) {
      const bool has = line < kTileRows && share.has(tile, line);
      const int lines = __popc(__ballot_sync(kAllLanes, has));
      const uint8_t* row = product.weights + int64_t{share.weight_row(tile, line)} * product.weight_stride_bytes;
#pragma unroll 1
      for (int byte = 0; byte < row_bytes; byte += kPieceBytes) {
        const int bytes = min(kPieceBytes, row_bytes - byte);
        Barrier& loaded = ring_.state.loaded[ring_.at.slot];
        ring_.state.used[ring_.at.slot].wait(ring_.at.round - 1);
        ring_.state.loaded[landed_.slot].wait(landed_.round);
        if (phase.image.form == Form::strips) load_scales(product, share, tile, byte, bytes);
        if (phase.image.form == Form::row_scales && byte == 0 && warp_ == kLoaderWarps - 1)
          load_scales(product, share, tile, 0, 1);
        if (bytes < kPieceBytes) zero_from(bytes);
        if (lane() == 0) loaded.expect(lines * bytes);
        __syncwarp();
        if (has) load_once(ring_.slots[ring_.at.slot].rows[line], row + byte, bytes, loaded);
        ring_.at.advance(ring_.count);
        landed_.advance(ring_.count);
      }
    }
  }

 private:
  /// The first warps of all blocks do so together.
  __device__ void prefetch_share(const void* optional, int bytes) const {
    const int byte = (lane() * gridDim.x + blockIdx.x) * 128;
    if (warp_ == 0 && optional != nullptr && byte < bytes) prefetch(static_cast<const uint8_t*>(optional) + byte);
  }

  /// Nothing reads them again in this step, so they are not to push the activations out of L2.
  __device__ static void load_once(void* to, const void* from, int bytes, Barrier& done) {
    OCTAVO_HOPPER_ASM(
        "{ .reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], once; "
        "}" ::"r"(shared_address(to)),
        "l"(from), "r"(bytes), "r"(done.address())
        : "memory");
  }

  /// What an earlier piece left there might be NaN.
  __device__ void zero_from(int first) const {
#pragma unroll 1
    for (int line = warp_; line < kTileRows; line += kLoaderWarps) {
      for (int byte = first + lane() * 16; byte < kPieceBytes; byte += kWarp * 16)
        *reinterpret_cast<uint4*>(&ring_.slots[ring_.at.slot].rows[line][byte]) = {};
    }
    publish_shared();
    __syncwarp();
  }

  /// Of the strips that start within so many bytes.
  __device__ void load_scales(const Product& product, const Share& share, int tile, int byte, int bytes) const {
    const int line = lane() % kTileRows;
    const float* scales = product.scales + (share.weight_row(tile, line) >> product.scale_shift) * product.scale_down;
#pragma unroll 1
    for (int strip = 2 * (kLoaderWarps - 1 - warp_) + lane() / kTileRows;
         share.has(tile, line) && strip * int{kBlockSize} < bytes; strip += 2 * kLoaderWarps) {
      OCTAVO_HOPPER_ASM("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(
                            shared_address(&ring_.state.scales[ring_.at.slot][strip][line])),
                        "l"(scales + (byte / int{kBlockSize} + strip) * product.scale_across)
                        : "memory");
    }
    OCTAVO_HOPPER_ASM(
        "cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(ring_.state.loaded[ring_.at.slot].address())
        : "memory");
    __syncwarp();
  }

  WeightRing ring_;
  Cursor landed_;
  int warp_;
};

}  // namespace octavo::cuda::persistent
