#include "model/health.h"

#include <bit>

#include "parallel/ranks.h"

namespace octavo {

void take_worst(Health& health, const Ranks& ranks) {
  std::vector<double*> figures;
  for (TensorHealth& tensor : health.tensors)
    figures.insert(figures.end(), {&tensor.amax, &tensor.saturated, &tensor.flushed, &tensor.underflow});
  for (LayerError& layer : health.layers) figures.push_back(&layer.error);
  // Without a sign, the bits are in the order of the values, and NaN comes last.
  std::vector<int64_t> bits(figures.size());
  for (size_t i = 0; i < bits.size(); ++i) bits[i] = std::bit_cast<int64_t>(std::abs(*figures[i]));
  ranks.largest(bits);
  for (size_t i = 0; i < bits.size(); ++i) *figures[i] = std::bit_cast<double>(bits[i]);
}

}  // namespace octavo
