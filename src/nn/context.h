#pragma once

#include "ops/backend.h"

namespace octavo {

/// What a pass does about FP8 scales.
enum class Scaling : uint8_t {
  record,     ///< casts with the stored scales and records amaxes: a training step
  frozen,     ///< casts with the stored scales and changes nothing: validation and recomputation
  calibrate,  ///< fits each scale to all that its tensor has held so far.
  current,    ///< fits each scale to its tensor just before the cast: inference, and validation under that recipe
  guarded,    ///< the same, and an amax that is not finite is left to skip the step: training under that recipe
};

/// All that a layer needs to run, beyond the views that it is handed. Layers own no memory and no stream.
struct Context {
  Backend& backend;
  Arena& scratch;
  DType dtype = DType::bf16;  ///< of activations
  Scaling scaling = Scaling::frozen;
  int32_t margin = 0;
  const int32_t* live_rows = nullptr;  ///< on the device: rows past it are padding

  void run(const Op& op) const { backend.run(op, scratch); }

  /// Runs a producer, and tends the scale of its output.
  template <class Producer>
  void produce(Producer op) const {
    op.live_rows = live_rows;
    Scale* scale = op.out.scale;
    if (scale != nullptr && scaling != Scaling::record && scaling != Scaling::frozen) {
      run(probe_of(op));
      run(FitScale{scale, margin, fit_mode()});
    }
    op.out.record_amax = scale != nullptr && scaling == Scaling::record;
    run(op);
  }

  Tensor temporary(int64_t rows, int64_t cols) const { return scratch.matrix(dtype, rows, cols); }

  Context with(Scaling other) const { return {backend, scratch, dtype, other, margin, live_rows}; }
  Context with_live_rows(const int32_t* count) const { return {backend, scratch, dtype, scaling, margin, count}; }

 private:
  /// The same op, doing nothing but recording its output's amax.
  template <class Producer>
  static Producer probe_of(Producer op) {
    op.out = {.scale = op.out.scale, .record_amax = true};
    if constexpr (requires { op.forward_out; }) op.forward_out = {};
    if constexpr (requires { op.gain_grad; }) op.gain_grad = op.bias_grad = {};
    return op;
  }

  FitScale::Mode fit_mode() const {
    if (scaling == Scaling::calibrate) return FitScale::Mode::calibrate;
    return scaling == Scaling::current ? FitScale::Mode::current : FitScale::Mode::guarded;
  }
};

/// Where a layer places what it keeps from its forward pass.
struct Room {
  Arena& arena;
  DType dtype = DType::bf16;
  int64_t rows = 0;
  bool for_backward = true;

  Tensor matrix(int64_t cols) const { return arena.matrix(dtype, rows, cols); }
};

}  // namespace octavo
