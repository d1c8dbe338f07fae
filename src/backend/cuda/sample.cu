// A block chooses from one row, and sorts nothing. It takes the best score with noise among the top k, and then checks
// that token against top-p. If it fails, so do all below it, and the best of those above is next. Where rows are few,
// on Hopper a cluster of blocks shares each.

#include <cooperative_groups.h>

#include "backend/cuda/access.cuh"
#include "backend/cuda/launch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kBlockThreads = 1024;
constexpr int kClusterBlocks = 8;

/// Orders floats as unsigned numbers.
__device__ uint32_t rank_of(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);  // which makes −0 equal to 0
  return bits ^ (bits >> 31 != 0 ? ~0U : 1U << 31);
}

__device__ float value_of(uint32_t rank) { return __uint_as_float(rank ^ (rank >> 31 != 0 ? 1U << 31 : ~0U)); }

/// A higher value, or an equal one with a lower id, is larger.
struct Candidate {
  uint64_t bits = 0;

  __device__ static Candidate of(float value, int id) {
    return {uint64_t{rank_of(value)} << 32 | ~static_cast<uint32_t>(id)};
  }
  __device__ float value() const { return value_of(bits >> 32); }
  __device__ int id() const { return static_cast<int>(~static_cast<uint32_t>(bits)); }
  __device__ void offer(Candidate other) { bits = max(bits, other.bits); }
};

/// The threads of one row.
template <int kBlocks>
struct Team {
  static constexpr int kSize = kBlocks * kBlockThreads;

  __device__ static int thread() { return blockIdx.x % kBlocks * kBlockThreads + threadIdx.x; }

  __device__ static void sync() {
#if __CUDA_ARCH__ >= 900
    if (kBlocks > 1) return cooperative_groups::this_cluster().sync();
#endif
    __syncthreads();
  }

  /// The same variable of shared memory in one of the blocks.
  template <class Value>
  __device__ static Value in_block(const Value& own, [[maybe_unused]] int block) {
#if __CUDA_ARCH__ >= 900
    if (kBlocks > 1) return *cooperative_groups::this_cluster().map_shared_rank(&own, block);
#endif
    return own;
  }

  template <class Value, class Combine>
  __device__ static Value reduce(Value value, Combine combine) {
    __shared__ Value by_warp[kBlockThreads / kWarp];
    value = warp_reduce(value, combine);
    if (lane() == 0) by_warp[threadIdx.x / kWarp] = value;
    sync();
    __shared__ Value all;
    if (threadIdx.x < kWarp) {
      value = in_block(by_warp[lane()], 0);
#pragma unroll
      for (int block = 1; block < kBlocks; ++block) value = combine(value, in_block(by_warp[lane()], block));
      value = warp_reduce(value, combine);
      if (lane() == 0) all = value;
    }
    sync();
    return all;
  }

  __device__ static Candidate best_of(Candidate own) {
    return {reduce(own.bits, [](uint64_t a, uint64_t b) { return max(a, b); })};
  }
  __device__ static float sum_of(float own) {
    return reduce(own, [](float a, float b) { return a + b; });
  }
};

/// With `kMasked`, those that a mask rules out read as −∞, which spares writing the row again.
template <class Team, bool kMasked = false>
struct Logits {
  static constexpr int kLoads = 4;
  const float* values;
  int size;
  const uint32_t* mask = nullptr;

  /// Calls `visit(values, id_at)` on this thread's, sixteen at a time and in the order of their ids. Past the end is
  /// −∞.
  template <class Visit>
  __device__ void for_each_run(Visit visit) const {
    for (int first = 4 * Team::thread(); first < size; first += 4 * kLoads * Team::kSize) {
      const auto id_at = [first](int i) { return first + i / 4 * 4 * Team::kSize + i % 4; };
      float run[4 * kLoads];
#pragma unroll
      for (int i = 0; i < 4 * kLoads; i += 4) {
        const int id = id_at(i) < size ? id_at(i) : first;
        const float4 four = *reinterpret_cast<const float4*>(values + id);
        run[i] = four.x, run[i + 1] = four.y, run[i + 2] = four.z, run[i + 3] = four.w;
        if constexpr (kMasked) {
          const uint32_t bits = mask[id / 32] >> id % 32;
#pragma unroll
          for (int j = 0; j < 4; ++j) run[i + j] = (bits >> j & 1) != 0 ? run[i + j] : -INFINITY;
        }
      }
#pragma unroll
      for (int i = 0; i < 4 * kLoads; ++i) run[i] = id_at(i) < size ? run[i] : -INFINITY;
      visit(run, id_at);
    }
  }

  template <class Visit>
  __device__ void for_each(Visit visit) const {
    for_each_run([&](const auto& run, auto id_at) {
#pragma unroll
      for (int i = 0; i < 4 * kLoads; ++i) visit(run[i], id_at(i));
    });
  }
};

template <class Team>
struct Summary {
  Candidate own;  ///< this thread's best
  Candidate best;
  float log_sum;

  template <bool kMasked>
  __device__ explicit Summary(const Logits<Team, kMasked>& logits) {
    float highest = -FLT_MAX;
    int id = 4 * Team::thread() < logits.size ? 4 * Team::thread() : INT32_MAX;
    float total = 0;
    logits.for_each_run([&](const auto& run, auto id_at) {
      const float before = highest;
#pragma unroll
      for (int i = 0; i < 4 * Logits<Team>::kLoads; ++i) {
        if (run[i] > highest) highest = run[i], id = id_at(i);
      }
      total *= __expf(before - highest);
#pragma unroll
      for (const float value : run) total += __expf(value - highest);
    });
    if (id != INT32_MAX) own = Candidate::of(highest, id);
    best = Team::best_of(own);
    log_sum = best.value() + logf(Team::sum_of(total * __expf(highest - best.value())));
  }
};

/// Each round takes the best of the threads' own, and then all look for the next one of the thread that had it.
template <class Team>
__device__ void write_likeliest(const Logits<Team>& logits, const Summary<Team>& summary, int count, Choice* out) {
  Candidate own = summary.own;
  for (int rank = 0; rank < count; ++rank) {
    const Candidate best = Team::best_of(own);
    if (Team::thread() == 0) out[rank] = {best.id(), best.value() - summary.log_sum};
    const int owner = best.id() / 4 % Team::kSize;
    Candidate next;
    for (int id = (Team::thread() / 4 * Team::kSize + owner) * 4 + Team::thread() % 4; id < logits.size;
         id += Team::kSize * Team::kSize) {
      const Candidate candidate = Candidate::of(fmaxf(logits.values[id], -FLT_MAX), id);
      if (candidate.bits < best.bits) next.offer(candidate);
    }
    next = Team::best_of(next);
    if (Team::thread() == owner) own = next;
  }
}

/// `room` first counts each token: twice for every time in the output, and one more if it occurs at all.
template <class Team>
__device__ Logits<Team> penalized(const Sample& op, const SampleParams& params, const Logits<Team>& logits,
                                  float* room) {
  auto* counts = reinterpret_cast<int32_t*>(room);
  for (int id = Team::thread(); id < logits.size; id += Team::kSize) counts[id] = 0;
  Team::sync();
  for (int position = Team::thread(); position < params.length; position += Team::kSize) {
    const int32_t id =
        *address<int32_t>(op.contents, op.page_lists[params.table + position / kPageSize], position % kPageSize);
    position < params.prompt_length ? atomicOr(counts + id, 1) : atomicAdd(counts + id, 2);
  }
  Team::sync();
  for (int id = Team::thread(); id < logits.size; id += Team::kSize) {
    const int32_t count = __ldcg(counts + id);
    counts[id] =
        __float_as_int(count != 0 ? params.sampling.penalize(logits.values[id], count / 2) : logits.values[id]);
  }
  Team::sync();
  return {room, logits.size};
}

/// Finds it a byte at a time. Each thread's best is one value, so the least of those bounds it and spares most atomics.
template <class Team, bool kMasked>
__device__ float kth_largest(const Logits<Team, kMasked>& logits, Candidate own, int k) {
  __shared__ int counts[256];
  __shared__ int2 found;  // the byte, and how many lie above it
  const uint32_t bound = k <= Team::kSize ? Team::reduce(static_cast<uint32_t>(own.bits >> 32),
                                                         [](uint32_t a, uint32_t b) { return min(a, b); })
                                          : 0;
  uint32_t known = 0;
  for (int shift = 24; shift >= 0; shift -= 8) {
    if (threadIdx.x < 256) counts[threadIdx.x] = 0;
    __syncthreads();
    logits.for_each([&](float value, int id) {
      const uint32_t rank = rank_of(fmaxf(value, -FLT_MAX));
      if (id < logits.size && rank >= bound && (rank ^ known) >> shift < 256)
        atomicAdd(&counts[rank >> shift & 255], 1);
    });
    Team::sync();
    int count = 0;
    for (int block = 0; threadIdx.x < 256 && block < Team::kSize / kBlockThreads; ++block)
      count += Team::in_block(counts[threadIdx.x], block);
    Team::sync();
    if (threadIdx.x < 256) counts[threadIdx.x] = count;
    __syncthreads();
    if (const int byte = threadIdx.x; byte < 256) {
      int above = 0;
      for (int higher = 255; higher > byte; --higher) above += counts[higher];
      if (above < k && above + counts[byte] >= k) found = {byte, above};
    }
    __syncthreads();
    known |= static_cast<uint32_t>(found.x) << shift;
    k -= found.y;
  }
  return value_of(known);
}

template <class Team, bool kMasked>
__device__ int choose(const Logits<Team, kMasked>& logits, const Summary<Team>& summary, const SampleParams& params) {
  if (params.sampling.temperature == 0) return summary.best.id();
  const float highest = summary.best.value();
  const auto log_weight = [highest, inverse = 1.0F / params.sampling.temperature](float value) {
    return (value - highest) * inverse;
  };
  const auto mass_of = [&](auto counts) {
    float mass = 0;
    logits.for_each([&](float value, int /*id*/) { mass += counts(value) ? __expf(log_weight(value)) : 0.0F; });
    return Team::sum_of(mass);
  };
  const bool has_k = params.sampling.top_k > 0 && params.sampling.top_k < logits.size;
  const float lowest = has_k ? kth_largest(logits, summary.own, params.sampling.top_k) : -FLT_MAX;
  const float most_above =
      params.sampling.top_p < 1 ? params.sampling.top_p * mass_of([&](float value) { return value >= lowest; }) : 0.0F;
  const float least_log_weight = logf(params.sampling.min_p);
  for (float failed = -INFINITY;;) {
    Candidate own;
    logits.for_each([&](float value, int id) {
      if (value < lowest || value <= failed || log_weight(value) < least_log_weight) return;
      own.offer(Candidate::of(log_weight(value) + params.noise(id), id));
    });
    const int id = Team::best_of(own).id();
    failed = logits.values[id];
    if (params.sampling.top_p >= 1 || failed == highest ||
        mass_of([&](float value) { return value > failed; }) < most_above)
      return id;
  }
}

/// `logits` may lie in `room` already.
template <class Team>
__device__ Logits<Team> biased(const Sample& op, const Steering& steering, const Logits<Team>& logits, float* room) {
  if (logits.values != room) {
    for (int id = Team::thread(); id < logits.size; id += Team::kSize) room[id] = logits.values[id];
    Team::sync();
  }
  for (int index = Team::thread(); index < steering.biases; index += Team::kSize) {
    const LogitBias bias = op.biases[steering.first_bias + index];
    room[bias.id] += bias.value;
  }
  Team::sync();
  return {room, logits.size};
}

template <class Team>
__device__ int choose_steered(const Sample& op, const SampleParams& params, const Steering& steering,
                              Logits<Team> logits, float* room) {
  const auto among = [&](const auto& adjusted) {
    const Summary<Team> summary(adjusted);
    return is_finite(summary.log_sum) ? choose(adjusted, summary, params) : summary.best.id();
  };
  if (params.sampling.has_penalties()) logits = penalized(op, params, logits, room);
  if (steering.biases > 0) logits = biased(op, steering, logits, room);
  if (steering.mask < 0) return among(logits);
  return among(Logits<Team, true>{logits.values, logits.size, address<uint32_t>(op.masks, steering.mask)});
}

template <class Team, bool kSteered>
__global__ void __launch_bounds__(kBlockThreads) sample_rows(const __grid_constant__ Sample op, const Tensor room) {
  const int64_t row = blockIdx.x / (Team::kSize / kBlockThreads);
  follow_earlier_kernel();
  const SampleParams params = op.params[row];
  if (params.table < 0) return;
  const Logits<Team> logits{address<float>(op.logits, row), static_cast<int>(op.logits.cols)};
  Summary<Team> summary(logits);
  const float log_sum = summary.log_sum;
  if (!is_finite(log_sum)) {
    if (Team::thread() == 0) op.chosen[row] = {0, NAN};
    return;
  }
  if (params.suppressed > 0) {  // Summary ended in a barrier, so all have read the row
    for (int index = Team::thread(); index < params.suppressed; index += Team::kSize) {
      if (const int id = op.suppressed[index]; id < logits.size) *address<float>(op.logits, row, id) = -INFINITY;
    }
    Team::sync();
    summary = Summary<Team>(logits);
    summary.log_sum = log_sum;
  }
  write_likeliest(logits, summary, params.alternatives, op.alternatives + params.first_alternative);
  int id = params.forced;
  if constexpr (kSteered) {
    if (const Steering steering = op.steering[row]; id < 0 && (steering.mask >= 0 || steering.biases > 0))
      id = choose_steered(op, params, steering, logits, address<float>(room, row));
  }
  if (id < 0) {
    const Logits<Team> adjusted =
        params.sampling.has_penalties() ? penalized(op, params, logits, address<float>(room, row)) : logits;
    if (params.sampling.has_penalties()) summary = Summary<Team>(adjusted);
    id = is_finite(summary.log_sum) ? choose(adjusted, summary, params) : summary.best.id();
  }
  if (Team::thread() == 0) op.chosen[row] = {id, logits.values[id] - log_sum};
}

}  // namespace

void execute(const Sample& op, const Queue& queue) {
  const bool shares = queue.gpu.hopper && op.logits.rows * kClusterBlocks <= queue.gpu.multiprocessors &&
                      op.logits.cols >= 2 * Team<kClusterBlocks>::kSize;
  const unsigned blocks = shares ? kClusterBlocks : 1;
  const auto plain = shares ? sample_rows<Team<kClusterBlocks>, false> : sample_rows<Team<1>, false>;
  const auto steered = shares ? sample_rows<Team<kClusterBlocks>, true> : sample_rows<Team<1>, true>;
  launch_as(queue,
            {.blocks = static_cast<unsigned>(op.logits.rows) * blocks,
             .threads = kBlockThreads,
             .cluster = blocks,
             .follows = true},
            op.steering != nullptr ? steered : plain, op,
            queue.scratch.matrix(DType::f32, op.logits.rows, op.logits.cols));
}

}  // namespace octavo::cuda
