#pragma once

#include "infer/engine.h"
#include "infer/schedule/step_plan.h"

namespace octavo {

/// EngineSettings, with nothing left to choose.
struct EngineShape {
  DType cache = DType::bf16;
  RequestLimits requests;
  StepLimits steps;
  std::vector<int32_t> suppressed;
  std::vector<size_t> kept_layers;  ///< whose inputs a draft head reads

  /// With the cache as large as it is worth making.
  static EngineShape choose(const ModelConfig& config, const Numerics& numerics, const EngineSettings& settings,
                            const DeviceInfo& device);

  /// Of a hybrid model, before `fit_cache`: gives the recurrent states their share of the room, and lowers the number
  /// of sequences to suit. Returns their bytes.
  int64_t fit_states(int64_t slot_bytes, int64_t page_bytes, const EngineSettings& settings, const DeviceInfo& device,
                     int64_t room);
  /// Unless the user set its size, shrinks the cache to its share of the memory that all else leaves.
  void fit_cache(int64_t page_bytes, const EngineSettings& settings, const DeviceInfo& device, int64_t room);

  /// Of the draft model, which may have one more token of each sequence to read.
  EngineShape of_draft(const ModelConfig& draft, DType activations) const;

  /// "FP8, 1,024 tokens; ..."
  std::string describe() const;
};

}  // namespace octavo
