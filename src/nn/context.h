#pragma once

#include <utility>

#include "parallel/mesh.h"

namespace octavo {

/// What a pass does about FP8 scales.
enum class Scaling : uint8_t {
  record,     ///< casts with the stored scales and records amaxes: a training step
  frozen,     ///< casts with the stored scales and changes nothing: validation and recomputation
  calibrate,  ///< fits each scale to all that its tensor has held so far.
  current,    ///< fits each scale to its tensor just before the cast: inference, and validation under that recipe
  guarded,    ///< the same, and an amax that is not finite is left to skip the step: training under that recipe
};

struct Context;

/// Sees the casts of a pass, and changes none of its results.
class Inspector {
 public:
  /// Runs a producer with these in place of its outputs, and with no other effect.
  using Trial = std::function<void(std::span<const Layouts>)>;

  virtual ~Inspector() = default;
  /// Must end with `run`, which writes the outputs as they are meant to be.
  virtual void inspect(const Context& context, std::span<const Layouts> outputs, const Trial& trial,
                       const Backend::Work& run) = 0;
};

/// All that a layer needs to run, beyond the views that it is handed. Layers own no memory and no stream.
struct Context {
  Backend& backend;
  Arena& scratch;
  DType dtype = DType::bf16;  ///< of activations
  Scaling scaling = Scaling::frozen;
  int32_t margin = 0;
  const int32_t* live_rows = nullptr;  ///< on the device: rows past it are padding
  Inspector* inspector = nullptr;
  /// The ranks that split the layers, if several do. Between layers each has its own share of the rows.
  const Group* sequence_parallel = nullptr;
  const int32_t* own_live_rows = nullptr;  ///< `live_rows` within that share
  const Group* scale_sharers = nullptr;    ///< agree on an amax before a scale is fitted to it
  const Group* tensor_parallel =
      nullptr;                       ///< in place of `sequence_parallel`, where each of those ranks has all the rows
  bool ends_step = false;            ///< the backward pass is the step's last
  AdapterTiles adapters;             ///< in inference, where rows have adapters of their own
  const Routing* routing = nullptr;  ///< where the rows are the slots of a mixture of experts
  Tensor row_ids;                    ///< in inference: int32, and negative for each row that is padding

  void run(const Op& op) const { backend.run(op, scratch); }
  void run(const FusedOp& op) const { backend.run(op, scratch); }

  /// Runs a producer, and tends the scale of its output.
  template <class Producer>
  void produce(Producer op) const {
    tend_scales(op, [&](const Producer& ready) { run(ready); });
  }

  /// The same on the product of a GEMM. Calibration runs the GEMM twice, so that it needs no more memory than a step.
  template <class Producer>
  void produce(Gemm gemm, Producer op) const {
    const Arena::Scope scope(scratch);
    const bool keeps_product = scaling == Scaling::current || scaling == Scaling::guarded;
    if (keeps_product && !gemm.out) gemm.out = temporary(gemm.out.rows, gemm.out.cols);
    set_input(op, gemm.out);
    bool has_product = false;
    tend_scales(op, [&](const Producer& ready) {
      has_product ? run(ready) : run_fused(GemmThen<Producer>{gemm, ready});
      has_product = keeps_product;
    });
  }

  /// The same on attention's output.
  void produce(CausalAttention attention, Cast op) const {
    bool has_output = false;
    tend_scales(op, [&](const Cast& ready) {
      attention.cast = ready;
      std::exchange(has_output, true) ? run(ready) : run(attention);
    });
  }

  Tensor temporary(int64_t rows, int64_t cols) const { return scratch.matrix(dtype, rows, cols); }

  /// A GEMM's output that need not be kept.
  Tensor passing(int64_t rows, int64_t cols) const { return {nullptr, dtype, rows, cols, padded(cols)}; }

  /// For work beside the pass itself, which no inspector sees.
  Context with(Scaling other) const {
    Context context = *this;
    context.scaling = other;
    context.inspector = nullptr;
    return context;
  }
  Context with_live_rows(const int32_t* count, const int32_t* own_count = nullptr) const {
    Context context = *this;
    context.live_rows = count;
    context.own_live_rows = own_count;
    return context;
  }
  Context with_row_ids(const Tensor& ids) const {
    Context context = *this;
    context.row_ids = ids;
    return context;
  }
  Context with_adapters(AdapterTiles tiles) const {
    Context context = *this;
    context.adapters = tiles;
    return context;
  }
  /// Keeps a reference to it.
  Context on_slots(const Routing& of_tokens) const {
    Context context = with_live_rows(of_tokens.live_slots());
    context.routing = &of_tokens;
    return context;
  }
  /// For casts whose results those ranks will gather.
  Context sharing_scales(const Group* group) const {
    Context context = *this;
    context.scale_sharers = group;
    return context;
  }
  /// For an op on this rank's share of the rows.
  Context on_own_rows() const {
    return sequence_parallel != nullptr ? with_live_rows(own_live_rows, own_live_rows).sharing_scales(sequence_parallel)
                                        : *this;
  }
  /// For steps of few rows, where one collective is quicker than two. The activations must be planned to suit.
  Context with_whole_rows() const {
    Context context = *this;
    std::swap(context.sequence_parallel, context.tensor_parallel);
    return context;
  }
  /// The ranks that split the layers, either way. Null for one alone.
  const Group* tensor_ranks() const { return sequence_parallel != nullptr ? sequence_parallel : tensor_parallel; }
  int64_t all_rows(int64_t own_rows) const {
    return own_rows * (sequence_parallel != nullptr ? sequence_parallel->size() : 1);
  }

 private:
  template <class Producer, class Run>
  void tend_scales(Producer& op, const Run& run_op) const {
    op.live_rows = live_rows;
    std::vector<Scale*> scales;
    for_each_output(op, [&](Layouts& out) {
      out.record_amax = out.scale != nullptr && scaling == Scaling::record;
      if (out.scale != nullptr) scales.push_back(out.scale);
    });
    if (!scales.empty() && scaling != Scaling::record && scaling != Scaling::frozen) {
      run_op(probe_of(op));
      for (Scale* scale : scales) fit(scale);
    }
    if (inspector == nullptr) return run_op(op);
    std::vector<Layouts> outputs;
    for_each_output(op, [&](const Layouts& out) { outputs.push_back(out); });
    const auto trial = [&](std::span<const Layouts> others) {
      Producer tried = probe_of(op);
      auto other = others.begin();
      for_each_output(tried, [&](Layouts& out) { out = *other++; });
      run_op(tried);
    };
    inspector->inspect(*this, outputs, trial, [&] { run_op(op); });
  }

  template <class Producer>
  void run_fused(const GemmThen<Producer>& both) const {
    if constexpr (std::is_constructible_v<FusedOp, GroupedGemmThen<Producer>>) {
      if (routing != nullptr) return run(GroupedGemmThen<Producer>{both, *routing});
    }
    run(both);
  }

  /// Those that no earlier op has written.
  template <class Producer, class Visit>
  static void for_each_output(Producer& op, const Visit& visit) {
    visit(op.out);
    if constexpr (requires { op.cast_x; }) visit(op.cast_x);
  }

  /// The same op, doing nothing but recording its outputs' amaxes.
  template <class Producer>
  static Producer probe_of(Producer op) {
    for_each_output(op, [](Layouts& out) { out = {.scale = out.scale, .record_amax = out.scale != nullptr}; });
    if constexpr (requires { op.forward_out; }) op.forward_out = {};
    if constexpr (requires { op.gain_grad; }) op.gain_grad = op.bias_grad = {};
    if constexpr (requires { op.gain_grads; }) op.gain_grads = {};
    return op;
  }

  void fit(Scale* scale) const {
    if (scale_sharers != nullptr)
      scale_sharers->run(scratch, {Collective::Kind::all_reduce_max, Tensor::dense(&scale->amax, DType::f32, 1, 1)});
    run(FitScale{scale, margin, fit_mode()});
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
