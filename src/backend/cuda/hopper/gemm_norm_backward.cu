// RMSNorm's gradient needs a sum over each whole row before it can write any of it. The GEMM before it finds the terms
// of those sums in its epilogue, which spares a pass over its product and the norm's input.

#include "backend/cuda/hopper/fused_gemm.cuh"
#include "backend/cuda/norm.h"

namespace octavo::cuda {
namespace {

struct Projections {
  NormBackward op;
  ByteRows x;
  ByteRows grad;
  Tensor terms;  ///< FP32 [tiles across, rows]
};

/// A lane takes one pack of each of its warp's 32 rows.
class Project : public SimpleEpilogue {
 public:
  using Arguments = Projections;

  __device__ explicit Project(const Arguments& arguments) : in_(arguments) {}

  __device__ void prepare(TilePlace place) {
    const int col = min(col_at(place), static_cast<int>(in_.op.x.cols) - kPack);
    gain_ = Fast::load(in_.op.weights.gain, 0, col);
#pragma unroll
    for (int n = 0; n < kAhead; ++n) x_[n] = load(place, n);
  }

  __device__ void run(TilePlace place, StagedProduct& product) {
    const bool is_inside = col_at(place) < in_.op.x.cols;
    Pack gains = Fast::unpack(gain_);
    for (float& gain : gains.values) gain += in_.op.weights.gain_offset;
    float terms[kWarp];
#pragma unroll
    for (int n = 0; n < kWarp; ++n) {
      const uint4 raw = product.across(line_at(n), lane());
      if (const int row = place.row + line_at(n); is_inside && row < in_.grad.rows)
        *reinterpret_cast<uint4*>(in_.grad.at(row, 2 * col_at(place))) = raw;
      const Pack grad = Fast::unpack(raw);
      const Pack x = Fast::unpack(x_[n % kAhead]);
      if (n + kAhead < kWarp) x_[n % kAhead] = load(place, n + kAhead);
      terms[n] = 0;
      for (int i = 0; i < kPack; ++i) terms[n] = fmaf(grad[i] * gains[i], x[i], terms[n]);
      if (!is_inside) terms[n] = 0;
    }
    const float total = own_total<kWarp>(terms);
    if (place.row + group_thread() < in_.grad.rows)
      *address<float>(in_.terms, place.across, place.row + group_thread()) = total;
  }

 private:
  static constexpr int kAhead = 16;

  __device__ static int line_at(int n) { return group_thread() - lane() + n; }
  __device__ static int col_at(TilePlace place) { return place.across * 2 * kTile + lane() * kPack; }

  __device__ uint4 load(TilePlace place, int n) const {
    const int col = min(col_at(place), static_cast<int>(in_.op.x.cols) - kPack);
    return __ldg(reinterpret_cast<const uint4*>(in_.x.at(min(place.row + line_at(n), in_.x.rows - 1), 2 * col)));
  }

  const Arguments& in_;
  uint4 gain_;
  uint4 x_[kAhead];
};

__global__ void add_terms(const __grid_constant__ Projections in, float2* projections) {
  const int64_t row = global_thread();
  if (row >= in.x.rows) return;
  const float inverse = element<float2>(in.op.statistics, row).y;
  float along = 0;
#pragma unroll 4
  for (int tile = 0; tile < in.terms.rows; ++tile) along += *address<float>(in.terms, tile, row);
  projections[row] = {0, along * inverse / static_cast<float>(in.op.x.cols)};
}

}  // namespace

bool execute_as_one(const GemmThen<NormBackward>& both, const Queue& queue) {
  Gemm gemm = both.gemm;
  NormBackward op = both.next;
  if (!suits_fused_gemm(gemm, queue) || op.weights.kind != NormKind::rms || op.x.cols % kPack != 0 ||
      !Fast::suits({op.x, op.weights.gain})) {
    return false;
  }
  if (!gemm.out) gemm.out = queue.scratch.matrix(gemm.out.dtype, gemm.out.rows, gemm.out.cols);
  op.grad = gemm.out;
  const TileColumns columns = TileColumns::side_by_side(op.x.cols, kTile);
  const Projections in{op, ByteRows::of(op.x), ByteRows::of(op.grad),
                       queue.scratch.matrix(DType::f32, columns.tiles, op.x.rows)};
  auto* projections = queue.scratch.vector(DType::f32, 2 * op.x.rows).as<float2>();
  {
    const Arena::Scope scope(queue.scratch);
    (gemm.a.values.dtype == DType::e5m2 ? launch_fused_gemm<Project, DType::e5m2>
                                        : launch_fused_gemm<Project>)(queue, gemm, columns, in);
  }
  launch(queue, add_terms, blocks_for(op.x.rows), in, projections);
  project_out(op, projections, queue);
  return true;
}

}  // namespace octavo::cuda
