// SwiGLU's or GeGLU's gradient in the epilogue of the GEMM that gives the gradient of its output.

#include "backend/cuda/hopper/epilogue_casts.cuh"

namespace octavo::cuda {
namespace {

struct BackwardArguments {
  Extent extent;
  ActivationBackward op;
  ByteRows x;
  ByteRows grad;
  ByteRows out;
  ByteRows out_transposed;
  ByteRows forward_transposed;
};

/// A half tile of FP8 codes on its way to the transposed layout. Each word holds a quad of rows of one column, and a
/// quad's words lie where its threads have just read the product, or else in the spare room.
struct Turning {
  static constexpr int kUnits = kTile / 4;  ///< of 16 bytes in a quad
  uint4* units;
  int pitch;

  __device__ uint4& at(int quad, int unit) const { return units[quad * pitch + (unit ^ (quad / 4))]; }

  __device__ void put(int quad, int pack, const uint2 (&rows)[kQuad]) const {
    at(quad, pack) = transpose_bytes(rows[0].x, rows[1].x, rows[2].x, rows[3].x);
    at(quad, kPacksAcross + pack) = transpose_bytes(rows[0].y, rows[1].y, rows[2].y, rows[3].y);
  }

  /// A thread takes 16 rows of four columns.
  __device__ void write(const ByteRows& transposed, int first_row, int first_col) const {
    const int run = group_thread() % 8;
    const int row = first_row + 16 * run;
    if (row >= transposed.stride) return;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int pack = group_thread() / 8;
      uint4 quads[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) quads[i] = at(4 * run + i, side * kPacksAcross + pack);
      const int col = first_col + pack * kPack + 4 * side;
      transposed.store(col, row, uint4{quads[0].x, quads[1].x, quads[2].x, quads[3].x});
      transposed.store(col + 1, row, uint4{quads[0].y, quads[1].y, quads[2].y, quads[3].y});
      transposed.store(col + 2, row, uint4{quads[0].z, quads[1].z, quads[2].z, quads[3].z});
      transposed.store(col + 3, row, uint4{quads[0].w, quads[1].w, quads[2].w, quads[3].w});
    }
  }
};

/// A thread takes a pack of four rows at each step, and loads those of the next step first.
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

  __device__ void prepare(TilePlace place) { next_ = load(place, 0); }

  __device__ void run(TilePlace place, StagedProduct& product) {
    const int steps = (2 * place.across + 1) * kTile < cols_ ? 2 * kPasses : kPasses;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const Loaded loaded = next_;
      next_ = load(place, min(step + 1, steps - 1));
      __syncwarp();  // keeps those loads up here
      uint4* half = product.packs[step / kPasses][0];
      const Turning turnings[] = {
          {half, 2 * Turning::kUnits}, {half + Turning::kUnits, 2 * Turning::kUnits}, {product.spare, Turning::kUnits}};
      compute(place, step, loaded, product, turnings);
      if (step % kPasses < kPasses - 1) continue;
      const int first_col = (2 * place.across + step / kPasses) * kTile;
      sync_group();
      turnings[0].write(in_.out_transposed, place.row, first_col);
      turnings[1].write(in_.out_transposed, place.row, cols_ + first_col);
      turnings[2].write(in_.forward_transposed, place.row, first_col);
      sync_group();
    }
  }

  __device__ void finish() const { grads_.finish(in_.op.out); }

 private:
  static constexpr int kPasses = kQuadsDown / kRowsInPass;
  static constexpr int kBytes = kCastX ? 1 : 2;
  using Raw = std::conditional_t<kCastX, uint2, uint4>;
  struct Loaded {
    Raw gates[kQuad];
    Raw values[kQuad];
  };

  __device__ static int quad_at(int step) { return step % kPasses * kRowsInPass + group_thread() / kPacksAcross; }
  __device__ static int col_at(TilePlace place, int step) {
    return (2 * place.across + step / kPasses) * kTile + group_thread() % kPacksAcross * kPack;
  }

  __device__ Loaded load(TilePlace place, int step) const {
    Loaded loaded;
#pragma unroll
    for (int r = 0; r < kQuad; ++r) {
      const int row = place.row + quad_at(step) * kQuad + r;
      const uint8_t* gates = in_.x.at(row, col_at(place, step) * kBytes);
      loaded.gates[r] = row < live_ ? __ldcs(reinterpret_cast<const Raw*>(gates)) : Raw{};
      loaded.values[r] = row < live_ ? __ldcs(reinterpret_cast<const Raw*>(gates + cols_ * kBytes)) : Raw{};
    }
    return loaded;
  }

  __device__ static Pack unpack(const uint2& codes) { return decode(codes, 1); }
  __device__ static Pack unpack(const uint4& raw) { return Fast::unpack(raw); }

  /// One warp for each scheduler has few instructions to spare, so gates and values stay unscaled.
  __device__ void compute(TilePlace place, int step, const Loaded& loaded, StagedProduct& product,
                          const Turning (&turnings)[3]) {
    const int quad = quad_at(step);
    const int pack = group_thread() % kPacksAcross;
    const int col = col_at(place, step);
    uint2 codes[3][kQuad];
#pragma unroll
    for (int r = 0; r < kQuad; ++r) {
      const int row = place.row + quad * kQuad + r;
      const uint4 raw = product.at(step / kPasses, quad * kQuad + r, pack);
      in_.grad.store(row, 2 * col, raw);
      const Pack grads = scaled_by(Fast::unpack(row < live_ ? raw : uint4{}), grads_.multiplier * x_scale_);
      const Pack gates = unpack(loaded.gates[r]);
      const Pack values = unpack(loaded.values[r]);
      Pack out[3];
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        // Both activations are x × sigmoid(u), and these are u over the unscaled gate, and its derivative by that.
        float ratio = x_scale_;
        float slope = x_scale_;
        if constexpr (kKind == ActivationKind::geglu) {
          const float square = gates[i] * gates[i];
          const float cubic = kGeluCubic * x_scale_ * x_scale_ * x_scale_;
          ratio = fmaf(square, cubic, kGeluLinear * x_scale_);
          slope = fmaf(square, 3 * cubic, kGeluLinear * x_scale_);
        }
        const float share = sigmoid(gates[i], ratio);
        const float gated = gates[i] * share;
        out[0][i] = grads[i] * values[i] * fmaf(fmaf(-gated, share, gated), slope, share);
        out[1][i] = grads[i] * gated;
        out[2][i] = gated * values[i] * (forward_.multiplier * x_scale_ * x_scale_);
      }
      in_.out.store(row, col, codes[0][r] = grads_.cast(out[0]));
      in_.out.store(row, cols_ + col, codes[1][r] = grads_.cast(out[1]));
      codes[2][r] = forward_.cast(out[2]);
    }
    __syncwarp();
#pragma unroll
    for (int n = 0; n < 3; ++n) turnings[n].put(quad, pack, codes[n]);
  }

  const Arguments& in_;
  int cols_;
  int live_;
  float x_scale_;
  Caster<kFormat> grads_;
  Caster<DType::e4m3> forward_;
  Loaded next_;
};

template <ActivationKind kKind, DType kFormat>
void launch_for_inputs(const Gemm& gemm, const BackwardArguments& arguments, const Queue& queue) {
  const auto launch = arguments.op.x_scale != nullptr ? launch_fused_gemm<Backward<kKind, kFormat, true>, kFormat>
                                                      : launch_fused_gemm<Backward<kKind, kFormat, false>, kFormat>;
  launch(queue, gemm, TileColumns::side_by_side(gemm.out.cols, kTile), arguments);
}

template <DType kFormat>
void launch_backward(const Gemm& gemm, const BackwardArguments& arguments, const Queue& queue) {
  const bool is_swiglu = arguments.op.kind == ActivationKind::swiglu;
  (is_swiglu ? launch_for_inputs<ActivationKind::swiglu, kFormat>
             : launch_for_inputs<ActivationKind::geglu, kFormat>)(gemm, arguments, queue);
}

}  // namespace

bool execute_as_one(const GemmThen<ActivationBackward>& op, const Queue& queue) {
  const auto& [gemm, next] = op;
  const int64_t cols = gemm.out.cols;
  const DType format = gemm.a.values.dtype;
  const Layouts& forward = next.forward_out;
  if (!suits_fused_gemm(gemm, queue) || !is_gated(next.kind) || cols % kTile != 0 || !is_only_cast(next.out, format) ||
      !is_only_cast(forward, DType::e4m3) || forward.fp8 || forward.record_amax ||
      (next.x_scale == nullptr && !Fast::suits({next.x}))) {
    return false;
  }
  const BackwardArguments arguments{{gemm.out.rows, cols, next.live_rows},
                                    next,
                                    ByteRows::of(next.x),
                                    ByteRows::of(gemm.out),
                                    padded_rows(next.out.fp8),
                                    padded_rows(next.out.fp8_transposed),
                                    padded_rows(forward.fp8_transposed)};
  (format == DType::e5m2 ? launch_backward<DType::e5m2> : launch_backward<DType::e4m3>)(gemm, arguments, queue);
  return true;
}

}  // namespace octavo::cuda
