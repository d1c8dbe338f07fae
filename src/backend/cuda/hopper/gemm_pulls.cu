// What attention's backward kernel needs before it starts, in the epilogue of the GEMM that gives the gradient of its
// output: each query's pull, which is its output times that gradient, and zeros to add its own gradient to.

#include "backend/cuda/hopper/attention/attention.h"
#include "backend/cuda/hopper/fused_gemm.cuh"

namespace octavo::cuda {
namespace {

struct PullArguments {
  ByteRows out;
  ByteRows grad;
  ByteRows q_grad;
  Tensor pulls;
};

/// A lane takes one pack of each of its warp's 32 rows.
template <int kSize>
class Pulls : public SimpleEpilogue {
 public:
  using Arguments = PullArguments;

  __device__ explicit Pulls(const Arguments& arguments)
      : in_(arguments), cols_(static_cast<int>(in_.pulls.rows) * kSize) {}

  __device__ void prepare(TilePlace place) {
#pragma unroll
    for (int n = 0; n < kAhead; ++n) outs_[n] = load(place, n);
  }

  __device__ void run(TilePlace place, StagedProduct& product) {
    const int col = col_at(place);
    const int top = col < cols_ ? place.row : in_.grad.rows;  // which stores nothing
#pragma unroll
    for (int first = 0; first < kWarp; first += kLanes) {
      float terms[kLanes] = {};
#pragma unroll
      for (int n = first; n < first + kLanes; ++n) {
        const uint4 raw = product.across(line_at(n), lane());
        in_.grad.store(top + line_at(n), 2 * col, raw);
        in_.q_grad.store(top + line_at(n), 2 * col, uint4{});
        const Pack grad = Fast::unpack(raw);
        const Pack out = Fast::unpack(outs_[n % kAhead]);
        if (n + kAhead < kWarp) outs_[n % kAhead] = load(place, n + kAhead);
        for (int i = 0; i < kPack; ++i) terms[n - first] = fmaf(grad[i], out[i], terms[n - first]);
      }
      const float pull = own_total<kLanes>(terms);
      if (const int row = top + line_at(first + lane() % kLanes); row < in_.grad.rows)
        *address<float>(in_.pulls, col / kSize, row) = pull;
    }
  }

 private:
  static constexpr int kLanes = kSize / kPack;  ///< in a head
  static constexpr int kAhead = 16;

  __device__ static int line_at(int n) { return group_thread() - lane() + n; }
  __device__ static int col_at(TilePlace place) { return place.across * 2 * kTile + lane() * kPack; }

  __device__ uint4 load(TilePlace place, int n) const {
    const int row = min(place.row + line_at(n), in_.out.rows - 1);
    return __ldcs(reinterpret_cast<const uint4*>(in_.out.at(row, 2 * min(col_at(place), cols_ - kPack))));
  }

  const Arguments& in_;
  int cols_;
  uint4 outs_[kAhead];
};

template <int kSize>
auto launcher_for(DType format) {
  return format == DType::e5m2 ? launch_fused_gemm<Pulls<kSize>, DType::e5m2> : launch_fused_gemm<Pulls<kSize>>;
}

}  // namespace

bool suits_gemm_with_pulls(const Gemm& gemm, const CausalAttentionBackward& op, const Queue& queue) {
  return sums_in_place(op) && suits_fused_gemm(gemm, queue);
}

Tensor run_gemm_with_pulls(const Gemm& gemm, const CausalAttentionBackward& op, const Queue& queue) {
  const Heads& heads = op.forward.heads;
  const Tensor pulls = queue.scratch.matrix(DType::f32, heads.queries, gemm.out.rows);
  const Arena::Scope scope(queue.scratch);
  const DType format = gemm.a.values.dtype;
  const auto launch = heads.size == 64 ? launcher_for<64>(format) : launcher_for<128>(format);
  launch(queue, gemm, TileColumns::side_by_side(gemm.out.cols, kTile),
         {ByteRows::of(op.forward.out), ByteRows::of(gemm.out), ByteRows::of(op.q_grad), pulls});
  return pulls;
}

}  // namespace octavo::cuda
