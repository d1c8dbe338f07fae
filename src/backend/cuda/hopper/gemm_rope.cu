// Rotary positions, and any norms of the heads, in the epilogue of the GEMM that makes the queries and keys.

#include "backend/cuda/hopper/fused_gemm.cuh"
#include "backend/cuda/rotation.cuh"

namespace octavo::cuda {
namespace {

struct TurnArguments {
  NormedRope op;
  ByteRows x;
  ByteRows out;
};

/// Of each row that it visits, a thread takes two packs and their partners. Those of two heads turn by the same angles,
/// unless a head fills the tile. With `kNorms` the product itself is stored too, for the backward pass.
template <bool kNorms, bool kOneHead>
class Turn : public SimpleEpilogue {
 public:
  using Arguments = TurnArguments;

  __device__ explicit Turn(const Arguments& arguments)
      : in_(arguments),
        op_(in_.op),
        half_head_(static_cast<int>(op_.rotation.table.cols) / 2),
        cols_(static_cast<int>(op_.x.cols)),
        turned_cols_(2 * half_head_ * static_cast<int>(op_.rotation.heads)) {}

  __device__ void prepare(TilePlace place) {
    position_ = element<int32_t>(op_.rotation.positions, min(int64_t{place.row + group_thread()}, op_.x.rows - 1));
    if constexpr (kNorms) {
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        const bool is_query = place.across * 2 * kTile + low(n) < 2 * half_head_ * op_.query_heads;
        const Tensor& gain = is_query ? op_.weights.gain : op_.key_gain;
        for (int side = 0; side < 2; ++side) gains_[n][side] = Fast::load(gain, 0, angle(n) + side * half_head_);
      }
    }
#pragma unroll
    for (int n = 0; n < kAhead; ++n) ahead_[n] = load_angles(n);
  }

  __device__ void run(TilePlace place, StagedProduct& product) {
    if (place.across * 2 * kTile >= turned_cols_) return store_tile(product, place, in_.x, cols_);
#pragma unroll 1
    for (int first = 0; first < kPasses; first += kAhead) {
#pragma unroll
      for (int n = 0; n < kAhead; ++n) {
        take_rows(place, product, first + n, ahead_[n]);
        if (first + kAhead < kPasses) ahead_[n] = load_angles(first + kAhead + n);
      }
    }
  }

 private:
  static constexpr int kAcross = kPacksAcross / 2;  ///< lanes in a row
  static constexpr int kPasses = kAcross;
  static constexpr int kAhead = kOneHead ? 1 : 2;  ///< passes whose angles are loaded early
  struct RowAngles {
    Angles of[kOneHead ? 2 : 1];
  };

  __device__ void take_rows(TilePlace place, StagedProduct& product, int pass, const RowAngles& angles) const {
    const int left = place.across * 2 * kTile;
    const int line = group_thread() - lane() + line_in_warp(pass);
    const auto store = [&](const ByteRows& to, int limit, int n, int side, const uint4& raw) {
      to.store(left + low(n) < limit ? place.row + line : to.rows, 2 * (left + low(n) + side * half_head_), raw);
    };
    Pack pairs[2][2];
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const uint4 raw = product.across(line, (low(n / 2) + n % 2 * half_head_) / kPack);
      if (kNorms) store(in_.x, cols_, n / 2, n % 2, raw);
      pairs[n / 2][n % 2] = Fast::unpack(raw);
    }
    const auto turn = [&] {
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        if (kNorms || left + low(n) < turned_cols_) angles.of[kOneHead ? n : 0].turn(pairs[n][0], pairs[n][1]);
      }
    };
    if (!kNorms || op_.turns_first) turn();
    if constexpr (kNorms) {
      normalize(pairs);
      if (!op_.turns_first) turn();
    }
#pragma unroll
    for (int n = 0; n < 4; ++n)
      store(in_.out, kNorms ? turned_cols_ : cols_, n / 2, n % 2, Fast::pack(pairs[n / 2][n % 2]));
  }

  __device__ static int line_in_warp(int pass) { return (pass * kWarp + lane()) / kAcross; }

  /// Within the head's first half.
  __device__ int angle(int n) const { return (n * kAcross + lane() % kAcross) * kPack & (half_head_ - 1); }
  /// Within the tile.
  __device__ int low(int n) const { return 2 * (n * kAcross + lane() % kAcross) * kPack - angle(n); }

  __device__ RowAngles load_angles(int pass) const {
    const float* row = address<float>(op_.rotation.table, __shfl_sync(kAllLanes, position_, line_in_warp(pass)));
    RowAngles angles;
#pragma unroll
    for (int n = 0; n < (kOneHead ? 2 : 1); ++n) angles.of[n] = Angles::load(row + angle(n), half_head_);
    return angles;
  }

  __device__ void normalize(Pack (&pairs)[2][2]) const {
    float squares[2] = {};
#pragma unroll
    for (int i = 0; i < 4 * kPack; ++i) {
      const float value = pairs[i % 2][i / 2 % 2][i / 4];
      squares[i % 2] = fmaf(value, value, squares[i % 2]);
    }
    if (kOneHead) squares[0] = squares[1] = squares[0] + squares[1];
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      const float total = sum_of_neighbours<kAcross>(squares[n], half_head_ / kPack);
      const float inverse = rsqrtf(total * __frcp_rn(static_cast<float>(2 * half_head_)) + op_.weights.epsilon);
      const float offset = inverse * op_.weights.gain_offset;
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const Pack gains = Fast::unpack(gains_[n][side]);
        for (int i = 0; i < kPack; ++i) pairs[n][side][i] *= fmaf(gains[i], inverse, offset);
      }
    }
  }

  const Arguments& in_;
  const NormedRope& op_;
  int half_head_;
  int cols_;
  int turned_cols_;
  int32_t position_;  ///< of the row with this thread's number
  Fast::Raw gains_[2][2];
  RowAngles ahead_[kAhead];
};

template <bool kNorms>
bool try_to_turn(const Gemm& gemm, NormedRope op, const Queue& queue) {
  const int64_t head_size = op.rotation.head_size();
  if (!suits_fused_gemm(gemm, queue) || gemm.a.values.dtype != DType::e4m3 || !gemm.out ||
      !turns_whole_packs(op.rotation, gemm.out) || op.rotation.unturned > 0 || 2 * kTile % head_size != 0 ||
      gemm.out.cols % head_size != 0 || !Fast::suits({op.out, op.weights.gain, op.key_gain})) {
    return false;
  }
  op.x = gemm.out;
  const auto launch =
      head_size > kTile ? launch_fused_gemm<Turn<kNorms, true>> : launch_fused_gemm<Turn<kNorms, false>>;
  launch(queue, gemm, TileColumns::side_by_side(gemm.out.cols, kTile), {op, ByteRows::of(op.x), ByteRows::of(op.out)});
  return true;
}

}  // namespace

bool execute_as_one(const GemmThen<Rope>& op, const Queue& queue) {
  return try_to_turn<false>(op.gemm, {.rotation = op.next.rotation, .out = op.gemm.out}, queue);
}

bool execute_as_one(const GemmThen<NormedRope>& op, const Queue& queue) {
  return try_to_turn<true>(op.gemm, op.next, queue);
}

}  // namespace octavo::cuda
