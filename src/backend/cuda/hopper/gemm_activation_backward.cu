// An activation's gradient in the epilogue of the GEMM that gives the gradient of its output.

#include <optional>

#include "backend/cuda/hopper/epilogue_casts.cuh"
#include "backend/cuda/hopper/fused_grouped_gemm.cuh"

namespace octavo::cuda {
namespace {

struct BackwardArguments {
  Extent extent;
  ActivationBackward op;
  ByteRows x;
  ByteRows grad;
  ByteRows out;
  ByteRows out_transposed;
  ByteRows forward;
  ByteRows forward_transposed;
  Tensor sums;  ///< FP32: the columns' sums over each warp's rows of each tile, for the gradient of a bias
};

/// A thread takes a pack of four rows at each step, and loads those of the next step first, even in the next tile.
template <ActivationKind kKind, DType kFormat, bool kCastX>
class Backward {
 public:
  using Arguments = BackwardArguments;

  __device__ explicit Backward(const Arguments& arguments)
      : in_(arguments),
        cols_(static_cast<int>(in_.extent.cols)),
        live_(count_live(in_.extent)),
        x_scale_(kCastX ? in_.op.x_scale->inverse : 1.0F),
        grads_(in_.op.out),
        forward_(in_.op.forward_out) {}

  __device__ void prepare(TilePlace place) {
    if (upcoming_.row < 0) next_ = load({place.row, 2 * place.across}, 0);
  }

  __device__ void look_ahead(TilePlace place) { upcoming_ = {place.row, 2 * place.across}; }

  __device__ void run(TilePlace place, StagedProduct& product) {
    const int halves = (2 * place.across + 1) * kTile < cols_ ? 2 : 1;
#pragma unroll 1
    for (int index = 0; index < halves; ++index) {
      const Half half{place.row, 2 * place.across + index};
      const Half next = index + 1 < halves ? Half{half.row, half.across + 1} : upcoming_;
      const Turning turnings[] = {
          {product.spare, Turning::kUnits}, Turning::within(product, index, 0), Turning::within(product, index, 1)};
      Pack sums[kGrads] = {};
#pragma unroll 1
      for (int pass = 0; pass < kPasses; ++pass) {
        const Loaded loaded = next_;
        next_ = load(pass + 1 < kPasses ? half : next, (pass + 1) % kPasses);
        __syncwarp();  // keeps those loads up here
        compute(half, pass, loaded, product, turnings, sums);
      }
      if (in_.sums.data != nullptr) write_sums(half, sums);
      if (!transposes()) continue;
      sync_group();
      turnings[0].write(in_.forward_transposed, half.row, half.across * kTile);
#pragma unroll
      for (int n = 0; n < kGrads; ++n)
        turnings[1 + n].write(in_.out_transposed, half.row, n * cols_ + half.across * kTile);
      sync_group();
    }
  }

  __device__ void finish() const { grads_.finish(in_.op.out); }

 private:
  static constexpr int kPasses = kQuadsDown / kRowsInPass;
  static constexpr int kBytes = kCastX ? 1 : 2;
  static constexpr int kGrads = inputs_of(kKind);
  using Half = TilePlace;  ///< which counts half tiles across
  using Raw = std::conditional_t<kCastX, uint2, uint4>;
  struct Loaded {
    Raw x[kGrads][kQuad];  ///< the gates, and any values
  };

  __device__ bool transposes() const { return in_.out_transposed.rows > 0 || in_.forward_transposed.rows > 0; }
  __device__ static int quad_at(int pass) { return pass * kRowsInPass + group_thread() / kPacksAcross; }
  __device__ static int col_at(Half half) { return half.across * kTile + group_thread() % kPacksAcross * kPack; }

  __device__ Loaded load(Half half, int pass) const {
    Loaded loaded;
#pragma unroll
    for (int n = 0; n < kGrads; ++n) {
#pragma unroll
      for (int r = 0; r < kQuad; ++r) {
        const int row = half.row + quad_at(pass) * kQuad + r;
        const uint8_t* source = in_.x.at(row, (n * cols_ + col_at(half)) * kBytes);
        loaded.x[n][r] = row < live_ ? __ldcs(reinterpret_cast<const Raw*>(source)) : Raw{};
      }
    }
    return loaded;
  }

  __device__ void write_sums(Half half, Pack (&sums)[kGrads]) const {
    const int row = (half.row / kTile) * kWarpsInGroup + group_thread() / kWarp;
#pragma unroll
    for (int n = 0; n < kGrads; ++n) {
      for (float& sum : sums[n].values) sum = (sum + __shfl_xor_sync(kAllLanes, sum, kPacksAcross)) / grads_.multiplier;
      if (row >= in_.sums.rows || lane() >= kPacksAcross) continue;
      auto* to = reinterpret_cast<float4*>(address<float>(in_.sums, row, n * cols_ + col_at(half)));
      to[0] = {sums[n][0], sums[n][1], sums[n][2], sums[n][3]};
      to[1] = {sums[n][4], sums[n][5], sums[n][6], sums[n][7]};
    }
  }

  __device__ static Pack unpack(const uint2& codes) { return decode(codes, 1); }
  __device__ static Pack unpack(const uint4& raw) { return Fast::unpack(raw); }

  /// One warp for each scheduler has few instructions to spare, so gates and values stay unscaled.
  __device__ void compute(Half half, int pass, const Loaded& loaded, StagedProduct& product,
                          const Turning (&turnings)[3], Pack (&sums)[kGrads]) {
    const int quad = quad_at(pass);
    const int pack = group_thread() % kPacksAcross;
    const int top = half.row + quad * kQuad;
    const int col = col_at(half);
    uint4 raw[kQuad];
#pragma unroll
    for (int r = 0; r < kQuad; ++r) raw[r] = product.at(half.across % 2, quad * kQuad + r, pack);
    if (in_.grad.rows > 0) {
#pragma unroll
      for (int r = 0; r < kQuad; ++r) in_.grad.store(top + r, 2 * col, raw[r]);
    }
    uint2 codes[1 + kGrads][kQuad];
#pragma unroll
    for (int r = 0; r < kQuad; ++r) {
      const int row = top + r;
      const Pack grads = scaled_by(Fast::unpack(row < live_ ? raw[r] : uint4{}), grads_.multiplier * x_scale_);
      const Pack gates = unpack(loaded.x[0][r]);
      const Pack values = is_gated(kKind) ? unpack(loaded.x[kGrads - 1][r]) : Pack{{1, 1, 1, 1, 1, 1, 1, 1}};
      Pack out[3];
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        // Each activation is x × sigmoid(u), and these are u over the unscaled gate, and its derivative by that.
        float ratio = x_scale_;
        float slope = x_scale_;
        if constexpr (kKind != ActivationKind::swiglu) {
          const float square = gates[i] * gates[i];
          const float cubic = kGeluCubic * x_scale_ * x_scale_ * x_scale_;
          ratio = fmaf(square, cubic, kGeluLinear * x_scale_);
          slope = fmaf(square, 3 * cubic, kGeluLinear * x_scale_);
        }
        const float share = sigmoid(gates[i], ratio);
        const float gated = gates[i] * share;
        out[0][i] = gated * values[i] * (forward_.multiplier * x_scale_ * x_scale_);
        out[1][i] = grads[i] * values[i] * fmaf(fmaf(-gated, share, gated), slope, share);
        out[2][i] = grads[i] * gated;
      }
      codes[0][r] = forward_.cast(out[0]);
#pragma unroll
      for (int n = 0; n < kGrads; ++n) {
        in_.out.store(row, n * cols_ + col, codes[1 + n][r] = grads_.cast(out[1 + n]));
        if constexpr (!kCastX) sums[n] += out[1 + n];
      }
    }
    if (in_.forward.rows > 0) {
#pragma unroll
      for (int r = 0; r < kQuad; ++r) in_.forward.store(top + r, col, codes[0][r]);
    }
    if (!transposes()) return;
    __syncwarp();
#pragma unroll
    for (int n = 0; n <= kGrads; ++n) turnings[n].put(quad, pack, codes[n]);
  }

  const Arguments& in_;
  int cols_;
  int live_;
  float x_scale_;
  Caster<kFormat> grads_;
  Caster<DType::e4m3> forward_;
  Half upcoming_{-1};
  Loaded next_;
};

template <ActivationKind kKind, DType kFormat>
void launch_for_inputs(const Gemm& gemm, const BackwardArguments& arguments, const Queue& queue) {
  auto launch = launch_fused_gemm<Backward<kKind, kFormat, false>, kFormat>;
  if constexpr (is_gated(kKind)) {
    if (arguments.op.x_scale != nullptr) launch = launch_fused_gemm<Backward<kKind, kFormat, true>, kFormat>;
  }
  launch(queue, gemm, TileColumns::side_by_side(gemm.out.cols, kTile), arguments);
}

template <DType kFormat>
void launch_backward(const Gemm& gemm, const BackwardArguments& arguments, const Queue& queue) {
  switch (arguments.op.kind) {
    case ActivationKind::swiglu: return launch_for_inputs<ActivationKind::swiglu, kFormat>(gemm, arguments, queue);
    case ActivationKind::geglu: return launch_for_inputs<ActivationKind::geglu, kFormat>(gemm, arguments, queue);
    case ActivationKind::gelu: return launch_for_inputs<ActivationKind::gelu, kFormat>(gemm, arguments, queue);
  }
}

/// Without the room for a bias's sums.
std::optional<BackwardArguments> arguments_for(const GemmThen<ActivationBackward>& op) {
  const auto& [gemm, next] = op;
  const Layouts& forward = next.forward_out;
  Layouts casts = next.out;
  if (next.x_scale == nullptr) casts.column_sums = {};  // with x in FP8 the kernel has no registers for them
  if (gemm.out.cols % kTile != 0 || !is_only_cast(casts, gemm.a.values.dtype) || !is_only_cast(forward, DType::e4m3) ||
      forward.record_amax || (next.x_scale == nullptr && !Fast::suits({next.x}))) {
    return std::nullopt;
  }
  return BackwardArguments{{gemm.out.rows, gemm.out.cols, next.live_rows},
                           next,
                           ByteRows::of(next.x),
                           ByteRows::of(gemm.out),
                           padded_rows(next.out.fp8),
                           padded_rows(next.out.fp8_transposed),
                           padded_rows(forward.fp8),
                           padded_rows(forward.fp8_transposed)};
}

}  // namespace

bool execute_as_one(const GemmThen<ActivationBackward>& op, const Queue& queue) {
  const auto& [gemm, next] = op;
  std::optional<BackwardArguments> arguments = arguments_for(op);
  if (!arguments || !suits_fused_gemm(gemm, queue)) return false;
  Target bias{.column_sums = next.out.column_sums};
  if (bias.column_sums)
    bias.tile_sums = queue.scratch.matrix(DType::f32, ceil_div(gemm.out.rows, kTile) * kWarpsInGroup, next.x.cols);
  arguments->sums = bias.tile_sums;
  const bool is_e5m2 = gemm.a.values.dtype == DType::e5m2;
  (is_e5m2 ? launch_backward<DType::e5m2> : launch_backward<DType::e4m3>)(gemm, *arguments, queue);
  finish_targets({&bias, 1}, queue);
  return true;
}

/// Only under the default formats, since each other kernel would add to the build.
bool execute_as_one(const GroupedGemmThen<ActivationBackward>& op, const Queue& queue) {
  const std::optional<BackwardArguments> arguments = arguments_for(op);
  if (!arguments || op.next.kind != ActivationKind::swiglu || op.next.x_scale == nullptr ||
      op.gemm.a.values.dtype != DType::e5m2 || !suits_fused_gemm(op.product(), queue)) {
    return false;
  }
  launch_grouped_gemm<Backward<ActivationKind::swiglu, DType::e5m2, true>, DType::e5m2>(
      queue, op.product(), TileColumns::side_by_side(op.gemm.out.cols, kTile), *arguments);
  return true;
}

}  // namespace octavo::cuda
