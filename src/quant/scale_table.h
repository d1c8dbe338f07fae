#pragma once

#include <map>
#include <string>
#include <vector>

#include "ops/backend.h"
#include "quant/quantizer.h"
#include "quant/recipe.h"

namespace octavo {

/// What a checkpoint keeps of one tensor's scaling.
struct SavedScale {
  float multiplier = 1;
  std::vector<float> history;  ///< newest first
};

using SavedScales = std::map<std::string, SavedScale>;

/// The scales and amax histories of a model's FP8 tensors, side by side on the device so that one op updates all.
class ScaleTable {
 public:
  ScaleTable(Arena& arena, const Recipe& recipe, int64_t capacity);

  Quantizer add(std::string name, DType format);

  int64_t size() const { return std::ssize(entries_); }
  Scale* scales() const { return scales_; }
  Tensor as_floats() const {
    return Tensor::dense(scales_, DType::f32, 1, size() * int64_t{sizeof(Scale) / sizeof(float)});
  }
  const std::string& name_at(int64_t index) const { return entries_[index].name; }
  UpdateScales update() const;

  /// Sets the scales and histories that `saved` names, starts the rest afresh, and forgets recorded amaxes.
  /// Returns whether it named them all.
  bool restore(Backend& backend, const SavedScales& saved) const;
  SavedScales save(Backend& backend) const;

 private:
  struct Entry {
    std::string name;
    DType format;
  };

  Recipe recipe_;
  Scale* scales_;
  Tensor history_;
  std::vector<Entry> entries_;
};

}  // namespace octavo
