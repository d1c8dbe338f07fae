// A whole decoding step of a few rows as one persistent kernel, with a block on each multiprocessor.
//
// Two warp groups work through the phases. In the third, one warp keeps the gate between phases, and the others load
// weights.

#include <cooperative_groups.h>

#include "backend/cuda/hopper/persistent/attention_phase.cuh"
#include "backend/cuda/hopper/persistent/linear_phase.cuh"

namespace octavo::cuda::persistent {
namespace {

constexpr int kSharedBytes = 210 << 10;  ///< beside the static variables
constexpr int kLeastSlots = 5;
constexpr int kHeldPhases = 3;

struct Program {
  Workspace workspace;
  int rows;
  int slots;
  int posted_bytes;
  int part_bytes;
  int count;
  Phase phases[kMostPhases];
};

static_assert(sizeof(Program) < 32 << 10, "the limit of a kernel's arguments");

/// Each phase is copied here well before it starts, since the first read of an argument comes from DRAM.
using HeldPhases = Phase[kHeldPhases];

struct BlockState {
  SlotState slots;
  HeldPhases phases;
  LinearState linear;
};

/// The same address. The compiler would rather derive it anew at each use, which takes longer.
template <class Shared>
__device__ Shared* kept(Shared* pointer) {
  return static_cast<Shared*>(__cvta_shared_to_generic(__shfl_sync(kAllLanes, shared_address(pointer), 0)));
}

/// A warp's copy of a phase, on its way there.
class PhaseCopy {
 public:
  __device__ PhaseCopy(const Program& program, int index) : index_(index) {
    static_assert(sizeof(Phase) <= kWarp * sizeof(uint64_t));
    const auto* from = reinterpret_cast<const uint64_t*>(&program.phases[min(index, program.count - 1)]);
    asm volatile("" : "+l"(from));  // as a constant, each lane's word would be a load of its own
    if (has_word()) word_ = from[lane()];
  }

  __device__ void store(HeldPhases& held) const {
    if (has_word()) reinterpret_cast<uint64_t*>(&held[index_ % kHeldPhases])[lane()] = word_;
  }

 private:
  __device__ static bool has_word() { return lane() * sizeof(uint64_t) < sizeof(Phase); }

  int index_;
  uint64_t word_ = 0;
};

__device__ uint8_t* mailbox_of(const Program& program, int phase) {
  return program.workspace.mailboxes + phase % kMailboxes * kMailboxBytes;
}

__device__ void keep_gate(const Program& program, HeldPhases& held) {
  const GateKeeper keeper{program.workspace.counters};
#pragma unroll 1
  for (int index = 0; index < program.count; ++index) {
    const PhaseCopy copy(program, index + 2);
    keeper.open(index, held[index % kHeldPhases].lags);
    copy.store(held);
    make_empty(mailbox_of(program, index + 2), program.posted_bytes, blockIdx.x * kWarp + lane(), gridDim.x * kWarp);
    __syncwarp();
  }
  GateKeeper::wait_for_workers();
}

__device__ void load_weights(const Program& program, const WeightRing& ring, int warp) {
  Loader loader(ring, warp);
#pragma unroll 1
  for (int index = 0; index < program.count; ++index) {
    const Phase& phase = program.phases[index];
    phase.attends ? loader.load(phase.attention) : loader.load(phase.linear);
  }
}

template <class Pages, int kSize>
__device__ __forceinline__ void work(const Program& program, BlockState& state, WeightRing ring, uint8_t* memory) {
  const int rows = program.rows;
  const Multiplier multiplier(ring, memory, rows, state.linear.diagonals);
  Place place{};
  Cursor held;
#pragma unroll 1
  for (int left = program.count; left > 0; --left, held.advance(kHeldPhases)) {
    const Phase& phase = state.phases[held.slot];
    Gate gate(phase);
    if (phase.attends) {
      run_attention<Pages, kSize>(phase, rows, program.workspace, place, memory, gate);
    } else {
      run_linear(phase, rows, multiplier, ring, memory, state.linear, gate);
    }
    gate.end_phase();
  }
}

__device__ void clear_workspace(const Program& program) {
  const int threads = gridDim.x * blockDim.x;
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread < program.count) program.workspace.counters[thread] = 0;
  for (int phase = 0; phase < kMailboxes; ++phase)
    make_empty(mailbox_of(program, phase), program.posted_bytes, thread, threads);
  make_empty(program.workspace.parts, gridDim.x * program.part_bytes, thread, threads);
}

template <class Pages, int kSize>
__global__ void __launch_bounds__(kWorkers + kGroup, 1) run_phases(const __grid_constant__ Program program) {
  extern __shared__ __align__(kSwizzleAlignment) uint8_t swizzled_memory[];
  __shared__ BlockState shared_state;
  BlockState& state = *kept(&shared_state);
  const WeightRing ring{reinterpret_cast<Slot*>(kept(swizzled_memory)), state.slots, program.slots};
  const int warp = warp_index();
  if (threadIdx.x == 0) ring.start();
  if (warp < 2) PhaseCopy(program, warp).store(state.phases);
  clear_workspace(program);
  cooperative_groups::this_grid().sync();
  if (warp < kWorkerWarps) {
    take_registers<224>();
    work<Pages, kSize>(program, state, ring, reinterpret_cast<uint8_t*>(ring.slots + ring.count));
  } else {
    give_up_registers<56>();
    warp == kWorkerWarps + kLoaderWarps ? keep_gate(program, state.phases)
                                        : load_weights(program, ring, warp - kWorkerWarps);
  }
}

/// That fit beside the phase's own shared memory.
int slots_for(const Phase& phase, int rows) {
  const int own = phase.attends ? shared_bytes_of(phase.attention) : shared_bytes_of(phase.linear, rows);
  return (kSharedBytes - own) / int{sizeof(Slot)};
}

}  // namespace

bool fits_in_block(const Phase& phase, int rows) { return slots_for(phase, rows) >= kLeastSlots; }

void launch_phases(const Launch& launch, int rows, CacheFormat format, const Workspace& workspace, const Queue& queue) {
  Program program{workspace, rows, kMostSlots, launch.posted_bytes, 0, static_cast<int>(launch.phases.size())};
  std::ranges::copy(launch.phases, program.phases);
  for (const Phase& phase : launch.phases) {
    program.slots = std::min(program.slots, slots_for(phase, rows));
    if (phase.attends) program.part_bytes = std::max(program.part_bytes, phase.attention.part_bytes());
  }
  with_format(format.fp8, format.head_size, [&]<class Pages, class Size>(Pages, Size) {
    launch_as(queue,
              {.blocks = static_cast<unsigned>(queue.gpu.multiprocessors),
               .threads = kWorkers + kGroup,
               .shared_bytes = kSharedBytes,
               .cooperative = true},
              run_phases<Pages, Size::value>, program);
  });
}

}  // namespace octavo::cuda::persistent
