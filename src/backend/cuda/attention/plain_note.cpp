// Apart from the kernels, because nvcc cannot compile the log's header.

#include <mutex>

#include "backend/cuda/attention/plain_attention.h"
#include "core/log.h"

namespace octavo::cuda {

void note_plain_attention(const Tensor& q, const std::string& why, const Queue& queue) {
  static std::once_flag noted;
  if (q.dtype == DType::f32 || queue.gpu.plain_attention) return;
  std::call_once(noted,
                 [&] { note("Attention takes the plain kernels, which are many times slower, because {}.", why); });
}

}  // namespace octavo::cuda
