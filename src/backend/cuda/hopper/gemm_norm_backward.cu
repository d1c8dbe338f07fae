// RMSNorm's gradient in the epilogue of the GEMM that gives the gradient of its output. It needs a sum over each whole
// row before it can write any of it, so the tiles of a row post their terms in memory, and wait for each other's.

#include "backend/cuda/gain_sums.cuh"
#include "backend/cuda/hopper/epilogue_casts.cuh"

namespace octavo::cuda {
namespace {

/// No arithmetic gives this NaN.
constexpr uint32_t kNotPosted = ~0U;

struct NormArguments {
  Extent extent;
  NormBackward op;
  ByteRows x;
  ByteRows grad;
  ByteRows residual;
  ByteRows plain;
  ByteRows out;
  ByteRows out_transposed;
  ByteRows forward;
  ByteRows forward_transposed;
  Tensor terms;  ///< FP32 [tiles across, rows of whole tiles]
  GainSums gain_sums;
};

/// A warp takes 32 rows, whose figures each stay in one of its lanes.
template <DType kFormat>
class NormGradient {
 public:
  using Arguments = NormArguments;
  using OfWholeRows = void;

  __device__ explicit NormGradient(const Arguments& arguments)
      : in_(arguments),
        cols_(static_cast<int>(in_.extent.cols)),
        live_(count_live(in_.extent)),
        grads_(in_.op.out),
        forward_(in_.op.forward_out) {}

  __device__ void prepare(TilePlace place) {
    const int row = place.row + group_thread();
    inverse_ = row < live_ ? element<float2>(in_.op.statistics, row).y : 0.0F;
#pragma unroll
    for (int n = 0; n < kAhead; ++n) x_[n] = load_for_terms(place, n);
  }

  __device__ void run(TilePlace place, StagedProduct& product) {
    fetch_residual(place);
    post_terms(place, product);
    Loaded next = load({place.row, 2 * place.across}, 0);
    const float projection = collect_terms(place) * inverse_ / static_cast<float>(cols_);
    const int halves = (2 * place.across + 1) * kTile < cols_ ? 2 : 1;
#pragma unroll 1
    for (int index = 0; index < halves; ++index) {
      const Half half{place.row, 2 * place.across + index};
      const Pack gains = gains_at(col_at(half));
      Pack sums{};
#pragma unroll 1
      for (int pass = 0; pass < kPasses; ++pass) {
        const Loaded loaded = next;
        const int step = min(index * kPasses + pass + 1, 2 * kPasses - 1);
        next = load({place.row, 2 * place.across + step / kPasses}, step % kPasses);
        __syncwarp();  // keeps those loads up here
        compute(half, pass, loaded, gains, projection, product, sums);
      }
      finish_half(half, sums, product);
    }
  }

  __device__ void finish() const { grads_.finish(in_.op.out); }

 private:
  static constexpr int kPasses = kQuadsDown / kRowsInPass;
  static constexpr int kAhead = 16;
  using Half = TilePlace;  ///< which counts half tiles across
  struct Loaded {
    uint4 x[kQuad];
    uint4 residual[kQuad];
  };

  __device__ static int first_line() { return group_thread() - lane(); }
  __device__ static int line_in_warp(int pass) { return (2 * pass + lane() / kPacksAcross) * kQuad; }
  __device__ static int col_at(Half half) { return half.across * kTile + lane() % kPacksAcross * kPack; }
  __device__ static int col_for_terms(TilePlace place) { return place.across * 2 * kTile + lane() * kPack; }

  __device__ Pack gains_at(int col) const {
    Pack gains = Fast::unpack(Fast::load(in_.op.weights.gain, 0, min(col, cols_ - kPack)));
    for (float& gain : gains.values) gain += in_.op.weights.gain_offset;
    return gains;
  }

  __device__ uint4 load_for_terms(TilePlace place, int n) const {
    const int row = min(place.row + first_line() + n, in_.x.rows - 1);
    return __ldg(reinterpret_cast<const uint4*>(in_.x.at(row, 2 * min(col_for_terms(place), cols_ - kPack))));
  }

  /// Into L2, while the terms are found.
  __device__ void fetch_residual(TilePlace place) const {
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const int row = place.row + group_thread();
      const int col = place.across * 2 * kTile + n * kTile / 2;
      if (row < in_.residual.rows && col < cols_) prefetch(in_.residual.at(row, 2 * col));
    }
  }

  /// Of Σ grad × gain × x. Here a lane takes one pack of each of its warp's rows.
  __device__ void post_terms(TilePlace place, StagedProduct& product) {
    const bool is_inside = col_for_terms(place) < cols_;
    const Pack gains = gains_at(col_for_terms(place));
    float terms[kWarp];
#pragma unroll
    for (int n = 0; n < kWarp; ++n) {
      const Pack grad = Fast::unpack(product.across(first_line() + n, lane()));
      const Pack x = Fast::unpack(x_[n % kAhead]);
      if (n + kAhead < kWarp) x_[n % kAhead] = load_for_terms(place, n + kAhead);
      terms[n] = 0;
      for (int i = 0; i < kPack; ++i) terms[n] = fmaf(grad[i] * gains[i], x[i], terms[n]);
      if (!is_inside) terms[n] = 0;
    }
    *address<volatile float>(in_.terms, place.across, place.row + group_thread()) = own_total<kWarp>(terms);
  }

  /// Every tile of the row adds them in the same order.
  __device__ float collect_terms(TilePlace place) const {
    constexpr int kAtOnce = 4;
    const auto tiles = static_cast<int>(in_.terms.rows);
    float total = 0;
#pragma unroll 1
    for (int first = 0; first < tiles;) {
      float sum = 0;
      bool is_whole = true;
#pragma unroll
      for (int tile = first; tile < first + kAtOnce; ++tile) {
        const uint32_t bits = *address<volatile uint32_t>(in_.terms, min(tile, tiles - 1), place.row + group_thread());
        is_whole &= bits != kNotPosted;
        sum += tile < tiles ? __uint_as_float(bits) : 0.0F;
      }
      if (!__all_sync(kAllLanes, is_whole)) continue;
      total += sum;
      first += kAtOnce;
    }
    return place.row + group_thread() < live_ ? total : 0.0F;
  }

  __device__ Loaded load(Half half, int pass) const {
    Loaded loaded;
    const int col = col_at(half);
    const int live = col < cols_ ? live_ : 0;
#pragma unroll
    for (int r = 0; r < kQuad; ++r) {
      const int row = half.row + first_line() + line_in_warp(pass) + r;
      const auto from = [&](const ByteRows& source) {
        return row < min(live, source.rows) ? __ldcs(reinterpret_cast<const uint4*>(source.at(row, 2 * col))) : uint4{};
      };
      loaded.x[r] = from(in_.x);
      loaded.residual[r] = from(in_.residual);
    }
    return loaded;
  }

  __device__ void compute(Half half, int pass, const Loaded& loaded, const Pack& gains, float own_projection,
                          StagedProduct& product, Pack& sums) {
    const int line = first_line() + line_in_warp(pass);
    const int pack = lane() % kPacksAcross;
    const int col = col_at(half);
    const int top = col < cols_ ? half.row + line : INT32_MAX - kQuad;
    uint4 raw[kQuad];
#pragma unroll
    for (int r = 0; r < kQuad; ++r) raw[r] = product.at(half.across % 2, line + r, pack);
    if (in_.grad.rows > 0) {
#pragma unroll
      for (int r = 0; r < kQuad; ++r) in_.grad.store(top + r, 2 * col, raw[r]);
    }
    uint2 codes[2][kQuad];
#pragma unroll
    for (int r = 0; r < kQuad; ++r) {
      const float inverse = __shfl_sync(kAllLanes, inverse_, line_in_warp(pass) + r);
      const float projection = __shfl_sync(kAllLanes, own_projection, line_in_warp(pass) + r);
      const Pack grad = Fast::unpack(top + r < live_ ? raw[r] : uint4{});
      const Pack normalized = scaled_by(Fast::unpack(loaded.x[r]), inverse);
      Pack out = Fast::unpack(loaded.residual[r]);
      Pack again;
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        out[i] = fmaf(fmaf(grad[i], gains[i], -normalized[i] * projection), inverse, out[i]);
        again[i] = normalized[i] * gains[i] * forward_.multiplier;
        sums[i] = fmaf(grad[i], normalized[i], sums[i]);
      }
      in_.plain.store(top + r, 2 * col, Fast::pack(out));
      codes[0][r] = grads_.cast(scaled_by(out, grads_.multiplier));
      codes[1][r] = forward_.cast(again);
      in_.out.store(top + r, col, codes[0][r]);
    }
    if (in_.forward.rows > 0) {
#pragma unroll
      for (int r = 0; r < kQuad; ++r) in_.forward.store(top + r, col, codes[1][r]);
    }
    __syncwarp();
#pragma unroll
    for (int n = 0; n < 2; ++n) Turning::within(product, half.across % 2, n).put(line / kQuad, pack, codes[n]);
  }

  /// Writes what needs the rows of all the warps.
  __device__ void finish_half(Half half, Pack& sums, StagedProduct& product) const {
    // The halves take turns at two places, so a warp that runs ahead overwrites nothing that is still read.
    auto& by_warp = reinterpret_cast<float(*)[kWarpsInGroup][kTile]>(product.spare)[half.across % 2];
    for (int i = 0; i < kPack; ++i) sums[i] += __shfl_xor_sync(kAllLanes, sums[i], kPacksAcross);
    if (lane() < kPacksAcross) *reinterpret_cast<Pack*>(&by_warp[group_thread() / kWarp][lane() * kPack]) = sums;
    sync_group();
    if (const int col = half.across * kTile + group_thread(); col < cols_) {
      float total = 0;
      for (const auto& own : by_warp) total += own[group_thread()];
      in_.gain_sums.add(half.row / kTile, col, total);
    }
    if (in_.out_transposed.rows > 0)
      Turning::within(product, half.across % 2, 0).write(in_.out_transposed, half.row, half.across * kTile);
    if (in_.forward_transposed.rows > 0)
      Turning::within(product, half.across % 2, 1).write(in_.forward_transposed, half.row, half.across * kTile);
  }

  const Arguments& in_;
  int cols_;
  int live_;
  Caster<kFormat> grads_;
  Caster<DType::e4m3> forward_;
  float inverse_;  ///< of the deviation of the row with this thread's number
  uint4 x_[kAhead];
};

bool suits_epilogue(const NormBackward& op, DType format) {
  return op.weights.kind == NormKind::rms && !op.weights.bias && !op.bias_grad && op.x.cols % kPadding == 0 &&
         Fast::suits({op.x, op.weights.gain, op.residual_grad, op.out.plain}) &&
         is_only_cast(op.out.without_plain(), format) && is_only_cast(op.forward_out, DType::e4m3) &&
         !op.forward_out.record_amax;
}

}  // namespace

bool execute_as_one(const GemmThen<NormBackward>& both, const Queue& queue) {
  const auto& [gemm, op] = both;
  const DType format = gemm.a.values.dtype;
  const TileColumns columns = TileColumns::side_by_side(op.x.cols, kTile);
  const bool idles_much = 2 * pairs_for_whole_rows(queue, columns) < 0.9 * queue.gpu.multiprocessors;
  if (!suits_fused_gemm(gemm, queue) || !suits_epilogue(op, format) || idles_much) return false;
  const int64_t rows = round_up(op.x.rows, 2 * kTile);
  const NormArguments arguments{{op.x.rows, op.x.cols, op.live_rows},
                                op,
                                ByteRows::of(op.x),
                                ByteRows::of(gemm.out),
                                ByteRows::of(op.residual_grad),
                                ByteRows::of(op.out.plain),
                                padded_rows(op.out.fp8),
                                padded_rows(op.out.fp8_transposed),
                                padded_rows(op.forward_out.fp8),
                                padded_rows(op.forward_out.fp8_transposed),
                                queue.scratch.matrix(DType::f32, columns.tiles, rows),
                                GainSums::of(op.gain_grad, rows / kTile, queue)};
  if (!queue.scratch.dry()) {
    check(
        cudaMemsetAsync(arguments.terms.data, kNotPosted & 0xff, arguments.terms.size() * sizeof(float), queue.stream),
        "clear a buffer");
  }
  (format == DType::e5m2 ? launch_fused_gemm<NormGradient<DType::e5m2>, DType::e5m2>
                         : launch_fused_gemm<NormGradient<DType::e4m3>>)(queue, gemm, columns, arguments);
  arguments.gain_sums.finish(queue);
  return true;
}

}  // namespace octavo::cuda
