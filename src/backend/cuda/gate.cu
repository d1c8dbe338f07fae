#include "backend/cuda/head_packs.cuh"
#include "backend/cuda/producers/producer.cuh"

namespace octavo::cuda {
namespace {

struct GateInputs {
  GateBackward op;  ///< of which a forward pass has only `forward`
  /// With a norm, for each head of each row: the inverse deviation, and the gradient's mean along the normalized head.
  float2* statistics = nullptr;
  int64_t head_size = 0;  ///< the whole row without a norm
  int64_t heads = 0;

  __host__ __device__ bool has_norm() const { return op.forward.norm.gain.data != nullptr; }
  __host__ __device__ bool gates_rows() const {
    return op.forward.gate.data != nullptr && op.forward.gate.cols < op.forward.x.cols;
  }
  __host__ __device__ bool gates_columns() const { return op.forward.gate.data != nullptr && !gates_rows(); }

  bool fast() const {
    const Gate& gate = op.forward;
    return head_size % kPack == 0 &&
           Fast::suits({gate.x, gates_columns() ? gate.gate : Tensor{}, gate.norm.gain, gate.addend, op.grad});
  }
};

/// Finds the statistics, or the gradient of a gate of whole rows.
template <class Access>
__global__ void __launch_bounds__(kThreads) reduce_heads(const __grid_constant__ GateInputs in) {
  const Gate& op = in.op.forward;
  const int64_t own = global_thread() / kHeadLanes;
  const int64_t index = min(own, op.x.rows * in.heads - 1);
  const int64_t row = index / in.heads;
  const auto pack_of = [&](const Tensor& all, int64_t col) {
    return load_pack<Access>(columns_of(all, index % in.heads * in.head_size, in.head_size), row, col);
  };
  float squares = 0;
  float along = 0;
  for (int64_t col = threadIdx.x % kHeadLanes * kPack; col < in.head_size; col += kHeadLanes * kPack) {
    const Pack x = pack_of(op.x, col);
    for (int i = 0; i < kPack; ++i) squares += x[i] * x[i];
    if (in.op.grad.data == nullptr) continue;
    Pack grad = pack_of(in.op.grad, col);
    if (in.has_norm()) {
      const Pack gain = load_pack<Access>(op.norm.gain, 0, col);
      for (int i = 0; i < kPack; ++i) grad[i] *= gain[i] + op.norm.gain_offset;
    }
    if (in.gates_columns()) {
      const Pack gate = pack_of(op.gate, col);
      for (int i = 0; i < kPack; ++i) grad[i] *= gate_factor(true, gate[i]).value;
    }
    for (int i = 0; i < kPack; ++i) along += grad[i] * x[i];
  }
  squares = head_sum(squares);
  along = head_sum(along);
  if (own != index || threadIdx.x % kHeadLanes != 0) return;
  if (in.has_norm()) {
    const auto size = static_cast<float>(in.head_size);
    const float inverse = 1 / sqrtf(squares / size + op.norm.epsilon);
    in.statistics[index] = {inverse, along * inverse / size};
  } else {
    const bool is_live = op.live_rows == nullptr || row < *op.live_rows;
    store_one(in.op.gate_grad, row, 0, is_live ? along * gate_factor(false, load_one(op.gate, row, 0)).slope : 0);
  }
}

/// Backward gives the gradients of x and of the gate, the forward output, and the terms of the gain's gradient.
template <class Access, bool kBackward>
struct GateFormula : SimpleFormula {
  static constexpr int kOutputs = kBackward ? 4 : 1;
  static constexpr int kStored = kBackward ? 3 : 1;
  static constexpr unsigned kSummed = kBackward ? 0b1000 : 0;
  static constexpr int kRowsAtOnce = !Access::kFast ? 1 : kBackward ? 2 : kQuad;
  static constexpr int kHeads = Access::kFast ? 1 : kPack;  ///< that a pack may lie in
  using Raw = typename Access::Raw;
  struct Loaded {
    Raw x;
    Raw gate;
    Raw more;  ///< the gradient, or the addend
    float row_gate;
    float2 statistics[kHeads];
  };

  GateInputs in;

  __device__ Pack column(int64_t col) const {
    const NormWeights& norm = in.op.forward.norm;
    Pack gains;
    for (int i = 0; i < kPack; ++i) {
      const auto within = static_cast<uint32_t>(col + i) % static_cast<uint32_t>(in.head_size);
      gains[i] = in.has_norm() ? load_one(norm.gain, 0, within) + norm.gain_offset : 1;
    }
    return gains;
  }

  __device__ Loaded load(int64_t row, int64_t col) const {
    const Gate& op = in.op.forward;
    const Tensor& more = kBackward ? in.op.grad : op.addend;
    Loaded loaded{Access::load(op.x, row, col), in.gates_columns() ? Access::load(op.gate, row, col) : Raw{},
                  more.data != nullptr ? Access::load(more, row, col) : Raw{},
                  in.gates_rows() ? load_one(op.gate, row, 0) : 0};
    for (int i = 0; i < kHeads; ++i) {
      const auto head = static_cast<uint32_t>(min(col + i, op.x.cols - 1)) / static_cast<uint32_t>(in.head_size);
      loaded.statistics[i] = in.has_norm() ? in.statistics[row * in.heads + head] : float2{1, 0};
    }
    return loaded;
  }

  __device__ void compute(const Loaded& loaded, const Pack& gains, Pack (&out)[kOutputs]) const {
    const Pack x = Access::unpack(loaded.x);
    const Pack gates = Access::unpack(loaded.gate);
    const Pack more = Access::unpack(loaded.more);
    for (int i = 0; i < kPack; ++i) {
      const float2 statistics = loaded.statistics[i % kHeads];
      const float normalized = x[i] * statistics.x;
      const ValueAndSlope gate = in.op.forward.gate.data != nullptr
                                     ? gate_factor(in.has_norm(), gates[i] + loaded.row_gate)
                                     : ValueAndSlope{1, 0};
      const float gated = normalized * gains[i] * gate.value;
      if constexpr (kBackward) {
        out[0][i] = (more[i] * gate.value * gains[i] - normalized * statistics.y) * statistics.x;
        out[1][i] = more[i] * normalized * gains[i] * gate.slope;
        out[2][i] = gated;
        out[3][i] = more[i] * gate.value * normalized;
      } else {
        out[0][i] = gated + more[i];
      }
    }
  }
};

template <class Access>
using GateForwardFormula = GateFormula<Access, false>;
template <class Access>
using GateBackwardFormula = GateFormula<Access, true>;

GateInputs prepare_gate(const GateBackward& op, const Queue& queue) {
  const Tensor& x = op.forward.x;
  GateInputs in{op};
  in.head_size = in.has_norm() ? op.forward.norm.gain.cols : x.cols;
  in.heads = x.cols / in.head_size;
  if (in.has_norm()) in.statistics = queue.scratch.vector(DType::f32, 2 * x.rows * in.heads).as<float2>();
  if (in.has_norm() || (op.grad && in.gates_rows()))
    launch(queue, in.fast() ? reduce_heads<Fast> : reduce_heads<General>, blocks_for(x.rows * in.heads, kHeadsInBlock),
           in);
  return in;
}

__global__ void add_over_heads(const Tensor sums, const Tensor gain_grad) {
  const int64_t col = global_thread();
  if (col >= gain_grad.cols) return;
  float total = 0;
  for (int64_t at = col; at < sums.cols; at += gain_grad.cols) total += element<float>(sums, at);
  element<float>(gain_grad, col) += total;
}

bool has_fast_heads(const GatedHeads& parts) {
  return parts.head_size % kPack == 0 && Fast::suits({parts.qkv, parts.gates});
}

template <class Access>
__global__ void split_gates(const __grid_constant__ SplitGates op) {
  const int64_t packs = ceil_div(op.x.cols, kPack);
  const int64_t row = global_thread() / packs;
  const int64_t col = global_thread() % packs * kPack;
  if (row >= op.x.rows) return;
  const Pack values = Access::unpack(Access::load(op.x, row, col));
  for (int i = 0; i < (Access::kFast ? 1 : kPack) && col + i < op.x.cols; ++i) {
    const GatedHeads::Place place = op.parts.place_of(col + i);
    const Tensor& part = place.is_gate ? op.parts.gates : op.parts.qkv;
    Access::kFast ? Access::store(part, row, place.col, values) : store_one(part, row, place.col, values[i]);
  }
}

template <class Access>
struct JoinFormula : SimpleFormula {
  using Loaded = typename Access::Raw;

  GatedHeads parts;

  __device__ Loaded load(int64_t row, int64_t col) const {
    if constexpr (Access::kFast) {
      const GatedHeads::Place place = parts.place_of(col);
      return Access::load(place.is_gate ? parts.gates : parts.qkv, row, place.col);
    } else {
      Pack values;
      for (int i = 0; i < kPack; ++i) {
        const GatedHeads::Place place = parts.place_of(min(col + i, parts.qkv.cols + parts.gates.cols - 1));
        values[i] = load_one(place.is_gate ? parts.gates : parts.qkv, row, place.col);
      }
      return values;
    }
  }

  __device__ void compute(const Loaded& loaded, Column, Pack (&out)[1]) const { out[0] = Access::unpack(loaded); }
};

}  // namespace

void execute(const Gate& op, const Queue& queue) {
  if (!op.out.wanted()) return;
  const GateInputs in = prepare_gate({op}, queue);
  produce<GateForwardFormula>(queue, in, in.fast(), {Target::of(op.out, 0, op.x.cols)},
                              {op.x.rows, op.x.cols, op.live_rows});
}

void execute(const GateBackward& op, const Queue& queue) {
  const Gate& gate = op.forward;
  const GateInputs in = prepare_gate(op, queue);
  const Tensor sums = op.gain_grad ? queue.scratch.vector(DType::f32, gate.x.cols) : Tensor{};
  if (sums) execute(Fill{sums}, queue);
  const Targets<4> targets{{{.plain = op.x_grad},
                            {.plain = in.gates_columns() ? op.gate_grad : Tensor{}},
                            Target::of(gate.out, 0, gate.x.cols),
                            {.column_sums = sums}}};
  produce<GateBackwardFormula>(queue, in, in.fast(), targets, {gate.x.rows, gate.x.cols, gate.live_rows});
  if (sums) launch(queue, add_over_heads, blocks_for(op.gain_grad.cols), sums, op.gain_grad);
}

void execute(const SplitGates& op, const Queue& queue) {
  const bool fast = has_fast_heads(op.parts) && Fast::suits({op.x});
  launch(queue, fast ? split_gates<Fast> : split_gates<General>, blocks_for(op.x.rows * ceil_div(op.x.cols, kPack)),
         op);
}

void execute(const JoinGates& op, const Queue& queue) {
  const Extent extent{op.parts.qkv.rows, op.parts.qkv.cols + op.parts.gates.cols, op.live_rows};
  if (op.out.wanted())
    produce<JoinFormula>(queue, op.parts, has_fast_heads(op.parts), {Target::of(op.out, 0, extent.cols)}, extent);
}

}  // namespace octavo::cuda
