#include "backend/cpu/blas.h"

#include <cblas.h>

namespace octavo::cpu {

void multiply(const Product& product) {
  const auto narrow = [](int64_t size) { return static_cast<blasint>(size); };
  const auto order = [](const Factor& factor) { return factor.transposed ? CblasTrans : CblasNoTrans; };
  cblas_sgemm(CblasRowMajor, order(product.a), order(product.b), narrow(product.m), narrow(product.n),
              narrow(product.k), product.scale, product.a.data, narrow(product.a.stride), product.b.data,
              narrow(product.b.stride), product.accumulate ? 1.0F : 0.0F, product.out, narrow(product.out_stride));
}

void keep_blas_on_one_thread() {
  // The OpenMP build already does so within a parallel region, and there this call would limit our threads too.
  if (openblas_get_parallel() == OPENBLAS_THREAD) openblas_set_num_threads(1);
}

std::string blas_version() {
  const std::string config = openblas_get_config();  // "OpenBLAS 0.3.21 NO_LAPACKE ..."
  const size_t start = config.find(' ') + 1;
  return config.substr(start, config.find(' ', start) - start);
}

}  // namespace octavo::cpu
