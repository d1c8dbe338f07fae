#include "backend/cuda/producers/producer.cuh"
#include "backend/cuda/producers/row_producers.h"

namespace octavo::cuda {
namespace {

struct Inputs {
  Tensor gate;                   ///< all of x, for GELU
  Tensor value;                  ///< absent for GELU
  Tensor grad;                   ///< backward only
  const Scale* scale = nullptr;  ///< of gates and values in E4M3

  static Inputs of(ActivationKind kind, const Tensor& x, const Tensor& grad = {}) {
    if (!is_gated(kind)) return {x, {}, grad};
    return {x.slice_cols(0, x.cols / 2), x.slice_cols(x.cols / 2, x.cols / 2), grad};
  }

  bool fast() const { return Fast::suits({gate, value, grad}); }
};

template <class Access, ActivationKind kKind, bool kBackward>
struct Formula : SimpleFormula {
  static constexpr bool kGated = is_gated(kKind);
  /// Backward gives the gradient of each input, and then the forward output.
  static constexpr int kOutputs = kBackward ? (kGated ? 3 : 2) : 1;
  static constexpr int kStored = kOutputs;
  static constexpr unsigned kSummed = kBackward && !kGated ? 1 : 0;
  using Raw = typename Access::Raw;
  struct Loaded {
    Raw gate;
    Raw value;
    Raw grad;
  };
  Inputs in;

  __device__ Loaded load(int64_t row, int64_t col) const {
    return {Access::load(in.gate, row, col), kGated ? Access::load(in.value, row, col) : Raw{},
            kBackward ? Access::load(in.grad, row, col) : Raw{}};
  }

  __device__ void compute(const Loaded& loaded, Column, Pack (&out)[kOutputs]) const {
    const Pack gates = Access::unpack(loaded.gate);
    const Pack values = Access::unpack(loaded.value);
    const Pack grads = Access::unpack(loaded.grad);
    for (int i = 0; i < kPack; ++i) {
      const ValueAndSlope gate = activate(kKind, gates[i]);
      const float value = kGated ? values[i] : 1.0F;
      out[kOutputs - 1][i] = gate.value * value;
      if constexpr (kBackward) out[0][i] = grads[i] * value * gate.slope;
      if constexpr (kBackward && kGated) out[1][i] = grads[i] * gate.value;
    }
  }
};

template <class Access, ActivationKind kKind>
struct BackwardOfCodes : SimpleFormula {
  static constexpr int kOutputs = 3;
  static constexpr int kStored = kOutputs;
  struct Loaded {
    uint2 gate;
    uint2 value;
    typename Access::Raw grad;
  };
  Inputs in;

  __device__ float column(int64_t /*col*/) const { return in.scale->inverse; }

  __device__ Loaded load(int64_t row, int64_t col) const {
    return {load_codes<Access>(in.gate, row, col), load_codes<Access>(in.value, row, col),
            Access::load(in.grad, row, col)};
  }

  __device__ void compute(const Loaded& loaded, float inverse, Pack (&out)[kOutputs]) const {
    Formula<General, kKind, true>{}.compute(
        {decode(loaded.gate, inverse), decode(loaded.value, inverse), Access::unpack(loaded.grad)}, {}, out);
  }
};

template <ActivationKind kKind>
struct Formulas {
  template <class Access>
  using Forward = Formula<Access, kKind, false>;
  template <class Access>
  using Backward = Formula<Access, kKind, true>;
  template <class Access>
  using OfCodes = BackwardOfCodes<Access, kKind>;
};

using Swiglu = Formulas<ActivationKind::swiglu>;
using Gelu = Formulas<ActivationKind::gelu>;
using Geglu = Formulas<ActivationKind::geglu>;

template <class Gated>
void run_gated_backward(const Inputs& in, const Targets<3>& targets, const Extent& extent, const Queue& queue) {
  if (in.scale == nullptr) return produce<Gated::template Backward>(queue, in, in.fast(), targets, extent);
  produce<Gated::template OfCodes>(queue, in, Fast::suits({in.grad}) && extent.cols % kPack == 0, targets, extent);
}

}  // namespace

void execute(const Activation& op, const Queue& queue) {
  const Inputs in = Inputs::of(op.kind, op.x);
  const Extent extent{op.x.rows, in.gate.cols, op.live_rows};
  const Target target = Target::of(op.out, 0, extent.cols);
  execute(Cast{op.x, op.cast_x, op.live_rows}, queue);
  if (!op.out.wanted() || run_by_rows(op, queue)) return;
  switch (op.kind) {
    case ActivationKind::swiglu: return produce<Swiglu::Forward>(queue, in, in.fast(), {target}, extent);
    case ActivationKind::gelu: return produce<Gelu::Forward>(queue, in, in.fast(), {target}, extent);
    case ActivationKind::geglu: return produce<Geglu::Forward>(queue, in, in.fast(), {target}, extent);
  }
}

void execute(const ActivationBackward& op, const Queue& queue) {
  Inputs in = Inputs::of(op.kind, op.x, op.grad);
  in.scale = op.x_scale;
  const Extent extent{op.x.rows, in.gate.cols, op.live_rows};
  if (is_gated(op.kind) && op.out.blocks != Blocks::none && extent.cols % kBlockSize != 0) {
    // A block then holds both gates and values, which different tiles compute.
    ActivationBackward exact = op;
    exact.out = {.plain = queue.scratch.matrix(DType::f32, op.x.rows, op.x.cols)};
    execute(exact, queue);
    return execute(Cast{exact.out.plain, op.out}, queue);
  }
  const Target gate_grad = Target::of(op.out, 0, extent.cols);
  const Target forward = Target::of(op.forward_out, 0, extent.cols);
  if (!is_gated(op.kind)) return produce<Gelu::Backward>(queue, in, in.fast(), {{gate_grad, forward}}, extent);
  const Targets<3> targets{{gate_grad, Target::of(op.out, extent.cols, extent.cols), forward}};
  (op.kind == ActivationKind::swiglu ? run_gated_backward<Swiglu> : run_gated_backward<Geglu>)(in, targets, extent,
                                                                                               queue);
}

}  // namespace octavo::cuda
