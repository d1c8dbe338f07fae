// A stable counting sort. Each warp takes a run of the choices. Several blocks first tell each other their counts.

#include "backend/cuda/access.cuh"
#include "backend/cuda/experts/prefix_sums.cuh"

namespace octavo::cuda {
namespace {

constexpr int64_t kChoicesInBlock = 4096;
constexpr int64_t kMostBlocks = 64;

class Sorter {
 public:
  static size_t shared_bytes(const Routing& routing) { return (kWarps + 2) * (routing.rule.experts + 1) * sizeof(int); }

  /// The whole block calls it.
  __device__ explicit Sorter(const Routing& routing)
      : routing_(routing), experts_(static_cast<int>(routing.rule.experts)) {
    for (int index = threadIdx.x; index < kWarps * (experts_ + 1); index += kThreads) line(0)[index] = 0;
    follow_earlier_kernel();
    __syncthreads();
    for_each_choice([&](int /*choice*/, int expert) {
      if (expert >= 0) atomicAdd(line(threadIdx.x / kWarp) + expert, 1);
    });
    __syncthreads();
  }

  __device__ void post_counts(const Tensor& by_block) const {
    for (int expert = threadIdx.x; expert < experts_; expert += kThreads)
      *address<int32_t>(by_block, blockIdx.x, expert) = in_block(expert);
  }

  __device__ void place(const Tensor& by_block) const {
    find_places(by_block);
    int* next = line(threadIdx.x / kWarp);
    for_each_choice([&](int choice, int expert) {
      const unsigned alike = __match_any_sync(kAllLanes, expert);
      const int earlier = __popc(alike & ((1U << lane()) - 1));
      const int slot = expert >= 0 ? offsets()[expert] + next[expert] + earlier : -1;
      __syncwarp();
      if (expert >= 0 && earlier == 0) next[expert] += __popc(alike);
      __syncwarp();
      if (choice < routing_.experts.cols) element<int32_t>(routing_.slots, choice) = slot;
      if (expert >= 0) element<int32_t>(routing_.choices, slot) = choice;
    });
    mark_empty_slots();
  }

 private:
  /// In shared memory, with a number for each expert. A warp's own has its counts, and then its next places.
  __device__ int* line(int index) const {
    extern __shared__ int lines[];
    return lines + index * (experts_ + 1);
  }
  __device__ int* counts() const { return line(kWarps); }
  __device__ int* offsets() const { return line(kWarps + 1); }

  __device__ int in_block(int expert) const {
    int count = 0;
    for (int warp = 0; warp < kWarps; ++warp) count += line(warp)[expert];
    return count;
  }

  /// Of the warp's run, in order. Lanes past the last choice get an expert of −1, so all make every call.
  template <class Visit>
  __device__ void for_each_choice(Visit visit) const {
    const auto all = static_cast<int>(routing_.experts.cols);
    const int turns = (all + gridDim.x * kThreads - 1) / (gridDim.x * kThreads);
#pragma unroll 4
    for (int turn = 0; turn < turns; ++turn) {
      const int choice = (static_cast<int>(global_warp()) * turns + turn) * kWarp + lane();
      visit(choice, choice < all ? element<int32_t>(routing_.experts, choice) : -1);
    }
  }

  __device__ void find_places(const Tensor& by_block) const {
    for (int expert = threadIdx.x; expert < experts_; expert += kThreads) {
      int all = gridDim.x == 1 ? in_block(expert) : 0;
      int before = 0;
#pragma unroll 8
      for (unsigned block = 0; gridDim.x > 1 && block < gridDim.x; ++block) {
        if (block == blockIdx.x) before = all;
        all += *address<int32_t>(by_block, block, expert);
      }
      for (int warp = 0; warp < kWarps; ++warp) {
        const int own = line(warp)[expert];
        line(warp)[expert] = before;
        before += own;
      }
      counts()[expert] = all;
      if (blockIdx.x == 0) element<int32_t>(routing_.counts, expert) = all;
    }
    __syncthreads();
    if (threadIdx.x < kWarp) {
      const auto unit = static_cast<int>(routing_.unit);
      for_each_prefix_sum(
          experts_, [&](int expert) { return (counts()[expert] + unit - 1) / unit * unit; },
          [&](int expert, int first) {
            offsets()[expert] = first;
            if (blockIdx.x == 0) element<int32_t>(routing_.offsets, expert) = first;
          });
    }
    __syncthreads();
  }

  __device__ void mark_empty_slots() const {
    for (auto expert = static_cast<int>(global_warp()); routing_.unit > 1 && expert < experts_;
         expert += gridDim.x * kWarps) {
      for (int slot = offsets()[expert] + counts()[expert] + lane(); slot < offsets()[expert + 1]; slot += kWarp)
        element<int32_t>(routing_.choices, slot) = -1;
    }
    for (int64_t slot = offsets()[experts_] + global_thread(); slot < routing_.choices.cols;
         slot += gridDim.x * kThreads)
      element<int32_t>(routing_.choices, slot) = -1;
  }

  const Routing& routing_;
  int experts_;
};

__global__ void count_choices(const __grid_constant__ Routing routing, const Tensor by_block) {
  Sorter(routing).post_counts(by_block);
}

__global__ void place_choices(const __grid_constant__ Routing routing, const Tensor by_block) {
  Sorter(routing).place(by_block);
}

}  // namespace

void execute(const SortByExpert& op, const Queue& queue) {
  const Routing& routing = op.routing;
  const int64_t blocks = std::min(ceil_div(routing.experts.cols, kChoicesInBlock), kMostBlocks);
  const Tensor by_block = queue.scratch.matrix(DType::i32, blocks, routing.rule.experts);
  const LaunchOptions options{
      .blocks = static_cast<unsigned>(blocks), .shared_bytes = Sorter::shared_bytes(routing), .follows = true};
  if (blocks > 1) launch_as(queue, options, count_choices, routing, by_block);
  launch_as(queue, options, place_choices, routing, by_block);
}

}  // namespace octavo::cuda
