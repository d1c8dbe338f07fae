#include "backend/cuda/producers/producer.cuh"
#include "backend/cuda/rope/turn_back.h"
#include "backend/cuda/rotation.cuh"

namespace octavo::cuda {
namespace {

__device__ const float* angles_of(const Rotation& rotation, int64_t row) {
  return address<float>(rotation.table, element<int32_t>(rotation.positions, row));
}

/// A thread turns one pair, or with Fast one pack of pairs. Each row has blocks of its own.
template <class Access>
__global__ void turn(const __grid_constant__ Rope op) {
  const int half = static_cast<int>(op.rotation.table.cols / 2);
  const int pair = (blockIdx.y * kThreads + threadIdx.x) * (Access::kFast ? kPack : 1);
  if (pair >= op.rotation.heads * half) return;
  const int64_t row = blockIdx.x;
  const int col = pair / half * static_cast<int>(op.rotation.head_size()) + pair % half;
  const float* angles = angles_of(op.rotation, row) + pair % half;
  if constexpr (Access::kFast) {
    Pack low = Fast::unpack(Fast::load(op.x, row, col));
    Pack high = Fast::unpack(Fast::load(op.x, row, col + half));
    Angles::load(angles, half).turn(low, high);
    Fast::store(op.x, row, col, low);
    Fast::store(op.x, row, col + half, high);
  } else {
    const float low = load_one(op.x, row, col);
    const float high = load_one(op.x, row, col + half);
    store_one(op.x, row, col, low * angles[0] - high * angles[half]);
    store_one(op.x, row, col + half, high * angles[0] + low * angles[half]);
  }
}

/// Where one column finds the other half of its pair, and its angle.
struct Pairing {
  int partner;
  int angle;
  float sign;  ///< of the partner's share; 0 where the column does not turn

  __device__ static Pairing of(const Rotation& rotation, int col) {
    const int half = static_cast<int>(rotation.table.cols / 2);
    const int size = static_cast<int>(rotation.head_size());
    const int within = col % size;
    if (col >= rotation.heads * size || within >= 2 * half) return {col, 0, 0.0F};
    return within < half ? Pairing{col + half, within, 1.0F} : Pairing{col - half, within - half, -1.0F};
  }
};

template <class Access>
struct BackwardFormula;

template <>
struct BackwardFormula<Fast> : SimpleFormula {
  static constexpr unsigned kSummed = 1;
  struct Loaded {
    Fast::Raw own;
    Fast::Raw partner;
    Angles angles;
  };
  RopeBackward op;

  __device__ Pairing column(int64_t col) const { return Pairing::of(op.rotation, static_cast<int>(col)); }

  __device__ Loaded load(int64_t row, int64_t col) const {
    const Pairing pairing = column(col);
    return {Fast::load(op.grad, row, col), Fast::load(op.grad, row, pairing.partner),
            Angles::load(angles_of(op.rotation, row) + pairing.angle, op.rotation.table.cols / 2)};
  }

  __device__ void compute(const Loaded& loaded, const Pairing& pairing, Pack (&out)[1]) const {
    const Pack own = Fast::unpack(loaded.own);
    const Pack partner = Fast::unpack(loaded.partner);
    const auto& [cosines, sines] = loaded.angles;
    for (int i = 0; i < kPack; ++i)
      out[0][i] = pairing.sign == 0 ? own[i] : own[i] * cosines[i] + pairing.sign * partner[i] * sines[i];
  }
};

template <>
struct BackwardFormula<General> : SimpleFormula {
  using Loaded = Pack;
  RopeBackward op;

  __device__ Pack load(int64_t row, int64_t col) const {
    const float* angles = angles_of(op.rotation, row);
    Pack pack = General::load(op.grad, row, col);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const Pairing pairing = Pairing::of(op.rotation, static_cast<int>(col + i));
      if (pairing.sign == 0) continue;
      const float sine = angles[op.rotation.table.cols / 2 + pairing.angle];
      pack[i] = pack[i] * angles[pairing.angle] + pairing.sign * load_one(op.grad, row, pairing.partner) * sine;
    }
    return pack;
  }

  __device__ void compute(const Pack& loaded, Column, Pack (&out)[1]) const { out[0] = loaded; }
};

__global__ void fill_rotation(const __grid_constant__ FillRotation op) {
  follow_earlier_kernel();
  const int64_t row = global_thread() / op.frequencies.cols;
  if (row < op.table.rows) fill_angle(op, row, global_thread() % op.frequencies.cols);
}

}  // namespace

void execute(const FillRotation& op, const Queue& queue) {
  launch_as(queue, {.blocks = blocks_for(op.table.rows * op.frequencies.cols), .follows = true}, fill_rotation, op);
}

void execute(const Rope& op, const Queue& queue) {
  const bool fast = turns_whole_packs(op.rotation, op.x);
  const dim3 grid{static_cast<unsigned>(op.x.rows),
                  blocks_for(op.rotation.heads * op.rotation.table.cols / 2 / (fast ? kPack : 1))};
  launch(queue, fast ? turn<Fast> : turn<General>, grid, op);
}

void execute(const RopeBackward& op, const Queue& queue) {
  if (try_to_turn_back(op, queue)) return;
  produce<BackwardFormula>(queue, op, turns_whole_packs(op.rotation, op.grad), {Target::of(op.out, 0, op.grad.cols)},
                           {op.grad.rows, op.grad.cols, op.live_rows});
}

}  // namespace octavo::cuda
