// Rotary positions in the epilogue of the GEMM that makes the queries and keys.

#include "backend/cuda/hopper/fused_gemm.cuh"
#include "backend/cuda/rotation.cuh"

namespace octavo::cuda {
namespace {

/// A thread takes a pack and its partner in both halves of a tile, which all turn by the same angles.
class Turn : public SimpleEpilogue {
 public:
  using Arguments = Rope;

  __device__ explicit Turn(const Rope& op) : op_(op) {}

  __device__ void prepare(TilePlace place) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      positions_[pass] =
          element<int32_t>(op_.rotation.positions, min(int64_t{place.row + line_at(pass)}, op_.x.rows - 1));
    }
  }

  __device__ void run(TilePlace place, StagedProduct& product) const {
    const int half_head = static_cast<int>(op_.rotation.table.cols) / 2;
    const int first = group_thread() % kAcross * kPack;
    const int angle = first % half_head;
    const int low = 2 * first - angle;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int line = line_at(pass);
      const Angles angles = Angles::load(address<float>(op_.rotation.table, positions_[pass], angle), half_head);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int col = (2 * place.across + half) * kTile + low;
        Pack pair[] = {Fast::unpack(product.at(half, line, low / kPack)),
                       Fast::unpack(product.at(half, line, (low + half_head) / kPack))};
        if (col < op_.rotation.heads * 2 * half_head) angles.turn(pair[0], pair[1]);
        if (place.row + line >= op_.x.rows || col >= op_.x.cols) continue;
        auto* to = reinterpret_cast<uint4*>(address<uint16_t>(op_.x, place.row + line, col));
        to[0] = Fast::pack(pair[0]);
        to[half_head / kPack] = Fast::pack(pair[1]);
      }
    }
  }

 private:
  static constexpr int kAcross = kPacksAcross / 2;
  static constexpr int kPasses = kTile * kAcross / kGroup;

  __device__ static int line_at(int pass) { return (pass * kGroup + group_thread()) / kAcross; }

  const Rope& op_;
  int32_t positions_[kPasses];
};

}  // namespace

bool execute_as_one(const GemmThen<Rope>& op, const Queue& queue) {
  const auto& [gemm, next] = op;
  const int64_t head_size = next.rotation.head_size();
  if (!suits_fused_gemm(gemm, queue) || gemm.a.values.dtype != DType::e4m3 || !gemm.out ||
      !turns_whole_packs(next.rotation, gemm.out) || next.rotation.unturned > 0 || kTile % head_size != 0 ||
      gemm.out.cols % head_size != 0) {
    return false;
  }
  launch_fused_gemm<Turn>(queue, gemm, TileColumns::side_by_side(gemm.out.cols, kTile), {next.rotation, gemm.out});
  return true;
}

}  // namespace octavo::cuda
