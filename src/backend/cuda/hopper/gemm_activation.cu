// An activation in the epilogue of the GEMM before it.

#include <optional>

#include "backend/cuda/hopper/epilogue_casts.cuh"
#include "backend/cuda/hopper/fused_grouped_gemm.cuh"
#include "backend/cuda/hopper/serving_gemm.h"

namespace octavo::cuda {
namespace {

struct ForwardArguments {
  Extent extent;
  Activation op;
  ByteRows out;
  ByteRows x;
  ByteRows cast_x;
};

/// A tile's halves are gates and their values.
template <ActivationKind kKind>
class Forward : public SimpleEpilogue {
 public:
  using Arguments = ForwardArguments;

  __device__ explicit Forward(const Arguments& arguments)
      : in_(arguments), live_(count_live(in_.extent)), out_(in_.op.out), cast_x_(in_.op.cast_x) {}

  __device__ void run(TilePlace place, StagedProduct& product) {
    const int pack = group_thread() % kPacksAcross;
    const int col = place.across * kTile + pack * kPack;
#pragma unroll 2
    for (int line = group_thread() / kPacksAcross; line < kTile; line += kRowsInPass) {
      const int row = place.row + line;
      Pack halves[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int x_col = col + half * static_cast<int>(in_.extent.cols);
        const uint4 raw = product.at(half, line, pack);
        in_.x.store(row, 2 * x_col, raw);
        halves[half] = Fast::unpack(row < live_ ? raw : uint4{});
        in_.cast_x.store(row, x_col, cast_x_.cast(scaled_by(halves[half], cast_x_.multiplier)));
      }
#pragma unroll
      for (int i = 0; i < kPack; ++i) halves[1][i] *= activate(kKind, halves[0][i]).value;
      in_.out.store(row, col, out_.cast(scaled_by(halves[1], out_.multiplier)));
    }
  }

  __device__ void finish() const {
    out_.finish(in_.op.out);
    cast_x_.finish(in_.op.cast_x);
  }

 private:
  const Arguments& in_;
  int live_;
  Caster<DType::e4m3> out_;
  Caster<DType::e4m3> cast_x_;
};

/// Without a gate, a tile's halves lie side by side.
class Gelu : public SimpleEpilogue {
 public:
  using Arguments = ForwardArguments;

  __device__ explicit Gelu(const Arguments& arguments)
      : in_(arguments), live_(count_live(in_.extent)), out_(in_.op.out) {}

  __device__ void run(TilePlace place, StagedProduct& product) {
    const int col = place.across * 2 * kTile + lane() * kPack;
    if (col >= in_.extent.cols) return;
#pragma unroll 4
    for (int line = group_thread() / kWarp; line < kTile; line += kWarpsInGroup) {
      const int row = place.row + line;
      const uint4 raw = product.across(line, lane());
      in_.x.store(row, 2 * col, raw);
      Pack values = Fast::unpack(row < live_ ? raw : uint4{});
      for (float& value : values.values) value = gelu(value).value * out_.multiplier;
      in_.out.store(row, col, out_.cast(values));
    }
  }

  __device__ void finish() const { out_.finish(in_.op.out); }

 private:
  const Arguments& in_;
  int live_;
  Caster<DType::e4m3> out_;
};

std::optional<ForwardArguments> arguments_for(const GemmThen<Activation>& op) {
  const auto& [gemm, next] = op;
  const int64_t cols = gemm.out.cols / inputs_of(next.kind);
  const auto is_rowwise = [](const Layouts& out) { return is_only_cast(out, DType::e4m3) && !out.fp8_transposed; };
  if (gemm.a.values.dtype != DType::e4m3 || (!is_gated(next.kind) && next.cast_x.wanted()) || cols % kTile != 0 ||
      !is_rowwise(next.out) || !is_rowwise(next.cast_x)) {
    return std::nullopt;
  }
  return ForwardArguments{{gemm.out.rows, cols, next.live_rows},
                          next,
                          padded_rows(next.out.fp8),
                          ByteRows::of(gemm.out),
                          padded_rows(next.cast_x.fp8)};
}

TileColumns gates_and_values(const ForwardArguments& arguments) {
  const auto cols = static_cast<int>(arguments.extent.cols);
  return {cols / kTile, kTile, cols};
}

}  // namespace

bool execute_as_one(const GemmThen<Activation>& op, const Queue& queue) {
  if (run_for_serving(op, queue)) return true;
  const std::optional<ForwardArguments> arguments = arguments_for(op);
  if (!arguments || !suits_fused_gemm(op.gemm, queue)) return false;
  if (!is_gated(op.next.kind)) {
    launch_fused_gemm<Gelu>(queue, op.gemm, TileColumns::side_by_side(op.gemm.out.cols, kTile), *arguments);
    return true;
  }
  const auto launch = op.next.kind == ActivationKind::swiglu ? launch_fused_gemm<Forward<ActivationKind::swiglu>>
                                                             : launch_fused_gemm<Forward<ActivationKind::geglu>>;
  launch(queue, op.gemm, gates_and_values(*arguments), *arguments);
  return true;
}

bool execute_as_one(const GroupedGemmThen<Activation>& op, const Queue& queue) {
  const std::optional<ForwardArguments> arguments = arguments_for(op);
  if (!arguments || op.next.kind != ActivationKind::swiglu || !suits_fused_gemm(op.product(), queue)) return false;
  launch_grouped_gemm<Forward<ActivationKind::swiglu>>(queue, op.product(), gates_and_values(*arguments), *arguments);
  return true;
}

}  // namespace octavo::cuda
