#include "backend/cpu/blas.h"

#include <cblas.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "backend/cpu/host_memory.h"
#include "core/error.h"
#include "core/log.h"

// OpenBLAS's pool, which cblas.h does not declare. A freed buffer stays mapped for the next caller.
extern "C" void* blas_memory_alloc(int position);
extern "C" void blas_memory_free(void* buffer);

namespace octavo::cpu {
namespace {

blasint narrow(int64_t size) { return static_cast<blasint>(size); }
CBLAS_TRANSPOSE order(const Factor& factor) { return factor.transposed ? CblasTrans : CblasNoTrans; }

}  // namespace

void multiply(const Product& product) {
  cblas_sgemm(CblasRowMajor, order(product.a), order(product.b), narrow(product.m), narrow(product.n),
              narrow(product.k), product.scale, product.a.data, narrow(product.a.stride), product.b.data,
              narrow(product.b.stride), product.accumulate ? 1.0F : 0.0F, product.out, narrow(product.out_stride));
}

void multiply_by_transpose(const Factor& a, int64_t n, int64_t k, float* out) {
  cblas_ssyrk(CblasRowMajor, CblasUpper, order(a), narrow(n), narrow(k), 1, a.data, narrow(a.stride), 0, out,
              narrow(n));
  for (int64_t row = 0; row < n; ++row) {
    for (int64_t col = 0; col < row; ++col) out[row * n + col] = out[col * n + row];
  }
}

void keep_blas_on_one_thread() {
  // The OpenMP build already does so within a parallel region, and there this call would limit our threads too.
  if (openblas_get_parallel() == OPENBLAS_THREAD) openblas_set_num_threads(1);
}

void reserve_blas_buffers(int threads) {
  constexpr int64_t kThreadBytes = int64_t{144} << 20;  // the buffer, and the thread's stack
  static std::mutex mutex;
  static int reserved = 0;
  const std::lock_guard lock(mutex);
  threads = std::min(threads, kMostThreads);
  const std::optional<int64_t> left = address_space_left();
  if (!left || threads <= reserved) return;
  if (const int64_t needed = (threads - reserved) * kThreadBytes; needed > *left) {
    fail("`ulimit -v` or `-d` leaves {} of memory, and OpenBLAS needs {} for {}; raise it, or lower OMP_NUM_THREADS",
         format_bytes(*left), format_bytes(needed), format_count(threads, "thread"));
  }
  std::vector<void*> buffers(threads);
  for (void*& buffer : buffers) buffer = blas_memory_alloc(0);
  for (void* buffer : buffers) blas_memory_free(buffer);
  reserved = threads;
}

std::string blas_version() {
  const std::string config = openblas_get_config();  // "OpenBLAS 0.3.21 NO_LAPACKE ..."
  const size_t start = config.find(' ') + 1;
  return config.substr(start, config.find(' ', start) - start);
}

}  // namespace octavo::cpu
