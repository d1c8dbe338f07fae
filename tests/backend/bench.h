#pragma once

#include <cmath>
#include <vector>

#include "core/random.h"
#include "ops/transfer.h"
#include "support/on_each_device.h"

namespace octavo::testing {

using Floats = std::vector<float>;

/// Makes tensors and runs ops on one back end. Two benches that are asked the same things get the same values.
/// Each tensor is an allocation of its own, so that a sanitizer sees overruns, and starts as NaN, padding included.
class Bench {
 public:
  explicit Bench(Backend& backend) : backend_(backend) {}

  Backend& backend() const { return backend_; }

  Tensor empty(DType dtype, int64_t rows, int64_t cols) {
    return {poisoned(padded(rows) * padded(cols) * size_of(dtype)), dtype, rows, cols, padded(cols)};
  }

  Tensor of(DType dtype, int64_t rows, const Floats& values) {
    const Tensor tensor = empty(dtype, rows, std::ssize(values) / rows);
    write_floats(backend_, values, tensor);
    return tensor;
  }

  Tensor random(DType dtype, int64_t rows, int64_t cols, float mean = 0) {
    Floats values(rows * cols);
    for (float& value : values) value = mean + random_normal(1, counter_++);
    return of(dtype, rows, values);
  }

  Tensor ids(const std::vector<int32_t>& values) {
    return Tensor::dense(put(values), DType::i32, 1, std::ssize(values));
  }

  Tensor random_ids(int64_t count, int32_t lowest, int32_t limit) {
    std::vector<int32_t> values(count);
    for (int32_t& value : values) value = lowest + static_cast<int32_t>(random_bits(1, counter_++) % (limit - lowest));
    return ids(values);
  }

  template <class T>
  T* put(const std::vector<T>& values) {
    auto* device = static_cast<T*>(poisoned(std::ssize(values) * int64_t{sizeof(T)}));
    backend_.upload<T>(values, device);
    return device;
  }

  template <class T>
  T get(const T* device) const {
    return backend_.download(device, 1).front();
  }

  Floats read(const Tensor& tensor) const { return read_floats(backend_, tensor); }

  Floats read_padded(const Tensor& tensor) const {
    return read({tensor.data, tensor.dtype, padded(tensor.rows), padded(tensor.cols), tensor.stride});
  }

  /// Gives the op exactly the scratch space that its dry run asks for.
  template <class AnyOp>
  void run(const AnyOp& op) {
    Arena dry;
    backend_.run(op, dry);
    Arena scratch(poisoned(dry.peak()), dry.peak());
    backend_.run(op, scratch);
    backend_.synchronize();
  }

 private:
  void* poisoned(int64_t bytes) {
    buffers_.push_back(backend_.allocate(bytes));
    backend_.upload<uint8_t>(std::vector<uint8_t>(bytes, 0xff), static_cast<uint8_t*>(buffers_.back().get()));
    return buffers_.back().get();
  }

  Backend& backend_;
  std::vector<Buffer> buffers_;
  uint64_t counter_ = 0;
};

/// ‖actual − expected‖ / ‖expected‖. NaN if any value is, which fails every comparison.
inline double relative_error(const Floats& actual, const Floats& expected) {
  if (actual.size() != expected.size()) return NAN;
  double difference = 0;
  double size = 1e-60;
  for (size_t i = 0; i < actual.size(); ++i) {
    difference += std::pow(double{actual[i]} - expected[i], 2);
    size += std::pow(double{expected[i]}, 2);
  }
  return std::sqrt(difference / size);
}

/// The error that rounding a result to this type can explain.
inline double tolerance_of(DType dtype) { return dtype == DType::f32 ? 1e-5 : 4e-3; }

inline Bench reference_bench() { return Bench(*shared_backend(DeviceChoice::cpu)); }

}  // namespace octavo::testing
