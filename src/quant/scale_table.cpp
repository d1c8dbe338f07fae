#include "quant/scale_table.h"

#include <algorithm>

#include "core/error.h"
#include "ops/transfer.h"

namespace octavo {

ScaleTable::ScaleTable(Arena& arena, const Recipe& recipe, int64_t capacity)
    : recipe_(recipe),
      scales_(static_cast<Scale*>(arena.bytes(capacity * int64_t{sizeof(Scale)}))),
      history_(arena.matrix(DType::f32, capacity, recipe.history)) {}

Quantizer ScaleTable::add(std::string name, DType format) {
  if (size() == history_.rows) fail("the scale table has no room for {}", name);
  entries_.push_back({std::move(name), format});
  return {format, scales_ + size() - 1};
}

UpdateScales ScaleTable::update() const {
  return {scales_, history_.slice_rows(0, size()), static_cast<int32_t>(recipe_.margin), recipe_.rule};
}

bool ScaleTable::restore(Backend& backend, const SavedScales& saved) const {
  if (entries_.empty()) return true;
  std::vector<Scale> scales(size());
  std::vector<float> history(size() * recipe_.history);
  bool complete = true;
  for (int64_t index = 0; index < size(); ++index) {
    scales[index].largest = fp8_largest(entries_[index].format);
    const auto found = saved.find(entries_[index].name);
    if (found == saved.end()) {
      complete = false;
      continue;
    }
    const SavedScale& scale = found->second;
    scales[index].multiplier = scale.multiplier;
    scales[index].inverse = 1.0F / scale.multiplier;
    const int64_t length = std::min<int64_t>(std::ssize(scale.history), recipe_.history);
    std::copy_n(scale.history.begin(), length, history.begin() + index * recipe_.history);
  }
  backend.upload<Scale>(scales, scales_);
  write_floats(backend, history, history_.slice_rows(0, size()));
  return complete;
}

SavedScales ScaleTable::save(Backend& backend) const {
  if (entries_.empty()) return {};
  const std::vector<Scale> scales = backend.download(scales_, size());
  const std::vector<float> history = read_floats(backend, history_.slice_rows(0, size()));
  SavedScales saved;
  for (int64_t index = 0; index < size(); ++index) {
    const auto first = history.begin() + index * recipe_.history;
    saved[entries_[index].name] = {scales[index].multiplier, {first, first + recipe_.history}};
  }
  return saved;
}

}  // namespace octavo
