// The transposed layout wants 128 rows at once, and that many whole rows do not fit in a multiprocessor. So where it is
// wanted, one kernel reduces the rows and a producer writes the tiles.

#include "backend/cuda/producers/producer.cuh"
#include "backend/cuda/producers/row_producers.h"

namespace octavo::cuda {
namespace {

/// Calls `visit(col)` for this lane's packs of a row.
template <class Visit>
__device__ void for_each_pack(int64_t cols, Visit visit) {
#pragma unroll 4
  for (int col = lane() * kPack; col < cols; col += kWarp * kPack) visit(col);
}

/// A warp for each row.
template <class Access>
__global__ void row_statistics(const __grid_constant__ Norm op) {
  const int64_t row = global_warp();
  if (row >= op.x.rows) return;
  float mean = 0;
  if (op.weights.kind == NormKind::layer) {
    for_each_pack(op.x.cols, [&](int col) {
      const Pack x = load_pack<Access>(op.x, row, col);
      for (int i = 0; i < kPack; ++i) mean += x[i];
    });
    mean = warp_sum(mean) / op.x.cols;
  }
  float squares = 0;
  for_each_pack(op.x.cols, [&](int col) {
    const Pack x = load_pack<Access>(op.x, row, col, mean);
    for (int i = 0; i < kPack; ++i) squares += (x[i] - mean) * (x[i] - mean);
  });
  const float variance = warp_sum(squares) / op.x.cols;
  if (lane() == 0) element<float2>(op.statistics, row) = {mean, 1.0F / sqrtf(variance + op.weights.epsilon)};
}

/// For each row, the means of grad × gain, and of that times the normalized input.
template <class Access>
__global__ void row_projections(const __grid_constant__ NormBackward op, float2* projections) {
  const int64_t row = global_warp();
  if (row >= op.x.rows) return;
  const float2 statistics = element<float2>(op.statistics, row);
  float shift = 0;
  float along = 0;
  for_each_pack(op.x.cols, [&](int col) {
    const Pack x = load_pack<Access>(op.x, row, col);
    const Pack grad = load_pack<Access>(op.grad, row, col);
    const Pack gain = load_pack<Access>(op.weights.gain, 0, col);
    for (int i = 0; i < kPack; ++i) {
      const float pull = grad[i] * (gain[i] + op.weights.gain_offset);
      shift += pull;
      along += pull * (x[i] - statistics.x);
    }
  });
  shift = op.weights.kind == NormKind::layer ? warp_sum(shift) / op.x.cols : 0.0F;
  along = warp_sum(along) * statistics.y / op.x.cols;
  if (lane() == 0) projections[row] = {shift, along};
}

template <class Access>
struct Affine {
  typename Access::Raw gain;
  typename Access::Raw bias;

  __device__ static Affine load(const NormWeights& weights, int64_t col) {
    return {Access::load(weights.gain, 0, col),
            weights.bias.data != nullptr ? Access::load(weights.bias, 0, col) : typename Access::Raw{}};
  }

  __device__ Pack real_gains(const NormWeights& weights) const {
    Pack gains = Access::unpack(gain);
    for (float& value : gains.values) value += weights.gain_offset;
    return gains;
  }

  __device__ Pack apply(const NormWeights& weights, const Pack& normalized) const {
    const Pack gains = real_gains(weights);
    Pack out = Access::unpack(bias);
    for (int i = 0; i < kPack; ++i) out[i] = fmaf(normalized[i], gains[i], out[i]);
    return out;
  }
};

__device__ Pack normalize(Pack x, float2 statistics) {
  for (int i = 0; i < kPack; ++i) x[i] = (x[i] - statistics.x) * statistics.y;
  return x;
}

constexpr int kMostHeldPacks = 16;

/// A warp holds a whole row, of whole packs, and so reads it once.
template <int kPacks, bool kAdds>
__global__ void __launch_bounds__(kThreads, kAdds&& kPacks > 8    ? 1
                                            : kAdds || kPacks > 4 ? 2
                                                                  : 5)
    norm_of_rows(const __grid_constant__ Norm op, const __grid_constant__ Target target) {
  // From the end, which the kernel before has left in L2, to the start, where the next one begins.
  const int64_t row = int64_t{gridDim.x} * kWarps - 1 - global_warp();
  const auto for_each_held = [&](auto visit) {
#pragma unroll
    for (int n = 0; n < kPacks; ++n) {
      if (const int col = (n * kWarp + lane()) * kPack; col < op.x.cols) visit(n, col);
    }
  };
  if (row >= op.x.rows) return for_each_held([&](int /*n*/, int col) { store_codes<Fast>(target.fp8, row, col, {}); });
  Fast::Raw held[kPacks];
  [[maybe_unused]] Fast::Raw addends[kPacks];
  for_each_held([&](int n, int col) { held[n] = Fast::load(op.x, row, col); });
  if constexpr (kAdds) for_each_held([&](int n, int col) { addends[n] = Fast::load(op.addend, row, col); });
  const auto mean_of = [&](auto term) {
    float sum = 0;
    for_each_held([&](int n, int /*col*/) {
      const Pack x = Fast::unpack(held[n]);
      for (int i = 0; i < kPack; ++i) sum += term(x[i]);
      asm volatile("" : "+r"(held[n].x), "+r"(held[n].y), "+r"(held[n].z), "+r"(held[n].w));  // or they stay unpacked
    });
    return warp_sum(sum) / op.x.cols;
  };
  const Scale scale = target.scale != nullptr ? *target.scale : Scale{};
  const bool live = op.live_rows == nullptr || row < *op.live_rows;
  const float mean = op.weights.kind == NormKind::layer ? mean_of([](float x) { return x; }) : 0.0F;
  const float2 statistics{mean,
                          1.0F / sqrtf(mean_of([&](float x) { return (x - mean) * (x - mean); }) + op.weights.epsilon)};
  if (lane() == 0) element<float2>(op.statistics, row) = statistics;

  float amax = 0;
  for_each_held([&](int n, int col) {
    Pack out = live
                   ? Affine<Fast>::load(op.weights, col).apply(op.weights, normalize(Fast::unpack(held[n]), statistics))
                   : Pack{};
    if constexpr (kAdds) out += live ? Fast::unpack(addends[n]) : Pack{};
    if (target.plain.data != nullptr)
      *reinterpret_cast<Fast::Raw*>(address<uint16_t>(target.plain, row, col)) = Fast::pack(out);
    for (int i = 0; i < kPack; ++i) amax = sticky_max(amax, fabsf(out[i]));
    store_codes<Fast>(target.fp8, row, col, encode<__NV_E4M3>(scaled_for_cast(out, scale.multiplier), 1));
  });
  if (target.record_amax) record_amax(amax, scale.amax, target.scale);
}

template <bool kAdds>
auto kernel_for_rows(int64_t cols) {
  const int64_t packs = ceil_div(cols, kWarp * kPack);
  if (packs <= 4) return norm_of_rows<4, kAdds>;
  return packs <= 8 ? norm_of_rows<8, kAdds> : norm_of_rows<kMostHeldPacks, kAdds>;
}

bool suits_whole_rows(const Norm& op) {
  const Layouts& out = op.out;
  return op.x.cols % kPadding == 0 && op.x.cols <= kMostHeldPacks * kWarp * kPack && Fast::suits({out.plain}) &&
         !out.fp8_transposed && !out.column_sums && out.blocks == Blocks::none && out.fp8.dtype != DType::e5m2;
}

template <class Access>
struct NormFormula : SimpleFormula {
  struct Loaded {
    typename Access::Raw x;
    typename Access::Raw addend;
    float2 statistics;
  };
  Norm op;

  __device__ Affine<Access> column(int64_t col) const { return Affine<Access>::load(op.weights, col); }

  __device__ Loaded load(int64_t row, int64_t col) const {
    return {Access::load(op.x, row, col),
            op.addend.data != nullptr ? Access::load(op.addend, row, col) : typename Access::Raw{},
            element<float2>(op.statistics, row)};
  }

  __device__ void compute(const Loaded& loaded, const Affine<Access>& affine, Pack (&out)[1]) const {
    out[0] = affine.apply(op.weights, normalize(Access::unpack(loaded.x), loaded.statistics));
    out[0] += Access::unpack(loaded.addend);
  }
};

struct BackwardInputs {
  NormBackward op;
  const float2* projections;
};

/// Its outputs are the gradient of x, the forward output, and the terms of the gain's and the bias's gradients.
template <class Access, bool kBiases>
struct BackwardFormula : SimpleFormula {
  static constexpr int kOutputs = 4;
  static constexpr int kStored = 2;
  static constexpr unsigned kSummed = kBiases ? 0b1101 : 0b0100;
  static constexpr int kRowsAtOnce = kBiases ? 2 : kQuad;
  using Raw = typename Access::Raw;
  struct Loaded {
    Raw x;
    Raw grad;
    Raw residual_grad;
    int32_t row;
  };
  BackwardInputs in;

  __device__ Affine<Access> column(int64_t col) const { return Affine<Access>::load(in.op.weights, col); }

  __device__ Loaded load(int64_t row, int64_t col) const {
    const NormBackward& op = in.op;
    return {Access::load(op.x, row, col), Access::load(op.grad, row, col),
            op.residual_grad.data != nullptr ? Access::load(op.residual_grad, row, col) : Raw{},
            static_cast<int32_t>(row)};
  }

  __device__ void compute(const Loaded& loaded, const Affine<Access>& affine, Pack (&out)[kOutputs]) const {
    const float2 statistics = __ldg(&element<float2>(in.op.statistics, loaded.row));
    const float2 projection = __ldg(in.projections + loaded.row);
    const Pack normalized = normalize(Access::unpack(loaded.x), statistics);
    const Pack grad = Access::unpack(loaded.grad);
    const Pack gain = affine.real_gains(in.op.weights);
    out[0] = Access::unpack(loaded.residual_grad);
    out[1] = affine.apply(in.op.weights, normalized);
    out[3] = grad;
    for (int i = 0; i < kPack; ++i) {
      out[0][i] += (grad[i] * gain[i] - projection.x - normalized[i] * projection.y) * statistics.y;
      out[2][i] = grad[i] * normalized[i];
    }
  }
};

template <class Access>
using BackwardWithBiases = BackwardFormula<Access, true>;

/// Saves the Fast kernel sixteen registers. The General one is the same for both.
template <class Access>
using BackwardWithoutBiases = BackwardFormula<Access, !Access::kFast>;

}  // namespace

void execute(const Norm& op, const Queue& queue) {
  if (run_by_rows(op, queue)) return;
  const bool fast = Fast::suits({op.x, op.weights.gain, op.weights.bias, op.addend});
  if (fast && suits_whole_rows(op)) {
    return launch(queue, op.addend ? kernel_for_rows<true>(op.x.cols) : kernel_for_rows<false>(op.x.cols),
                  blocks_for(padded(op.x.rows), kWarps), op, Target::of(op.out, 0, op.x.cols));
  }
  launch(queue, fast ? row_statistics<Fast> : row_statistics<General>, blocks_for(op.x.rows, kWarps), op);
  produce<NormFormula>(queue, op, fast, {Target::of(op.out, 0, op.x.cols)}, {op.x.rows, op.x.cols, op.live_rows});
}

void execute(const NormBackward& op, const Queue& queue) {
  auto* projections = queue.scratch.vector(DType::f32, 2 * op.x.rows).as<float2>();
  launch(queue, Fast::suits({op.x, op.grad, op.weights.gain}) ? row_projections<Fast> : row_projections<General>,
         blocks_for(op.x.rows, kWarps), op, projections);
  const bool fast = Fast::suits({op.x, op.grad, op.residual_grad, op.weights.gain, op.weights.bias});
  const Targets<4> targets{{Target::of(op.out, 0, op.x.cols),
                            Target::of(op.forward_out, 0, op.x.cols),
                            {.column_sums = op.gain_grad},
                            {.column_sums = op.bias_grad}}};
  const Extent extent{op.x.rows, op.x.cols, op.live_rows};
  if (op.bias_grad || op.out.column_sums) {
    produce<BackwardWithBiases>(queue, BackwardInputs{op, projections}, fast, targets, extent);
  } else {
    produce<BackwardWithoutBiases>(queue, BackwardInputs{op, projections}, fast, targets, extent);
  }
}

}  // namespace octavo::cuda
