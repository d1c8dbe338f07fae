#pragma once

#include <cstdint>
#include <string>

namespace octavo::cpu {

/// An FP32 matrix as BLAS takes it.
struct Factor {
  const float* data = nullptr;
  int64_t stride = 0;
  bool transposed = false;
};

/// out[m, n] = scale × a[m, k] · b[k, n], plus `out` if `accumulate`.
struct Product {
  Factor a;
  Factor b;
  float* out = nullptr;
  int64_t out_stride = 0;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  float scale = 1;
  bool accumulate = false;
};

/// OpenBLAS has buffers for only so many callers at once.
constexpr int kMostThreads = 64;

/// Runs on the calling thread alone, provided that it is called within parallel_for.
void multiply(const Product& product);
/// Likewise: out[n, n] = a[n, k] · aᵀ, at half the cost.
void multiply_by_transpose(const Factor& a, int64_t n, int64_t k, float* out);

/// Stops OpenBLAS from starting threads of its own, whose number would change the rounding.
void keep_blas_on_one_thread();

/// Has OpenBLAS map a buffer for each thread now. Where `ulimit -v` leaves no room for one, it would retry for ever.
void reserve_blas_buffers(int threads);

std::string blas_version();

}  // namespace octavo::cpu
