// A block holds 128 keys and values, and meets every 64 queries that see them, in all the heads that share them. Two
// warp groups each sum the gradients of 64 keys and values in registers. A third multiplies out the queries' gradients,
// adds them up in memory, and loads. docs/kernels.md explains the order of the work.

#include "backend/cuda/hopper/attention_backward.h"
#include "backend/cuda/hopper/key_gradients.cuh"
#include "backend/cuda/hopper/query_gradients.cuh"
#include "backend/cuda/hopper/tile_map.h"

namespace octavo::cuda {
namespace {

using namespace attention;

template <int kSize>
__global__ void __launch_bounds__(3 * kGroup, 1) attention_gradients(const __grid_constant__ Problem problem) {
  extern __shared__ __align__(kSwizzleAlignment) uint8_t swizzled_memory[];
  auto& shared = *reinterpret_cast<Shared<kSize>*>(swizzled_memory);
  if (threadIdx.x == 0) {
    shared.keys_loaded.start(1);
    for (Barrier& loaded : shared.loaded) loaded.start(1);
    for (Barrier& written : shared.slopes_written) written.start(2 * kWarpsInGroup);
    for (Barrier& read : shared.slopes_read) read.start(kWarpsInGroup);
  }
  __syncthreads();
  const int group = warp_group();
  if (group < 2) {
    take_registers<216>();
    KeyGradients<kSize>(problem, shared, group).run();
  } else {
    give_up_registers<72>();
    QueryGradients<kSize>(problem, shared).run();
  }
}

template <int kSize>
void run(const CausalAttentionBackward& op, const Queue& queue) {
  const CausalAttention& forward = op.forward;
  const QuerySums queries = QuerySums::place(forward, queue.scratch);
  if (queue.scratch.dry()) return;
  const Problem problem{tile_map(forward.q, kQueries),
                        tile_map(forward.k, kKeys),
                        tile_map(forward.v, kKeys),
                        tile_map(op.grad, kQueries),
                        op.k_grad,
                        op.v_grad,
                        queries,
                        static_cast<int>(forward.heads.queries / forward.heads.keys),
                        forward.heads.softmax_scale()};
  const dim3 blocks{blocks_for(forward.documents.longest, 2 * kKeys), static_cast<unsigned>(forward.heads.keys),
                    static_cast<unsigned>(forward.documents.count)};
  launch(queue, start_query_sums<kSize>, queries.grid(forward), op, queries);
  launch_as(queue, {.blocks = blocks, .threads = 3 * kGroup, .shared_bytes = sizeof(Shared<kSize>)},
            attention_gradients<kSize>, problem);
  launch(queue, finish_query_sums<kSize>, queries.grid(forward), op.q_grad, queries, problem.scale);
}

}  // namespace

bool suits_hopper_attention(const CausalAttentionBackward& op, const Queue& queue) {
  const CausalAttention& forward = op.forward;
  const Documents& documents = forward.documents;
  const bool dense = documents.starts == nullptr && documents.longest % kKeys == 0 && documents.count <= UINT16_MAX &&
                     documents.longest / kQueries <= UINT16_MAX && forward.q.rows <= INT32_MAX &&
                     (forward.window == 0 || forward.window >= documents.longest);
  return queue.gpu.hopper && !queue.gpu.deterministic && dense && forward.cap == 0 &&
         (forward.heads.size == 64 || forward.heads.size == 128) &&
         Fast::suits({forward.q, forward.k, forward.v, forward.out, op.grad, op.q_grad, op.k_grad, op.v_grad});
}

void run_hopper_attention(const CausalAttentionBackward& op, const Queue& queue) {
  op.forward.heads.size == 64 ? run<64>(op, queue) : run<128>(op, queue);
}

}  // namespace octavo::cuda
