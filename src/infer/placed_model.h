#pragma once

#include "infer/engine_shape.h"
#include "infer/runner.h"

namespace octavo {

/// A model for an engine to run. Without a folder or a live model its weights are random.
struct ModelSource {
  ModelSource(const ModelConfig& shape, const Numerics& asked);
  ModelSource(const ModelFolder& from, const Numerics& asked, const DeviceInfo& device, Mesh sequence_parallel = {});

  ModelSource(const LiveModel& from, const Numerics& asked, const DeviceInfo& device);

  std::optional<Tokenizer> tokenizer() const;
  /// With the heads that this rank caches.
  ModelConfig cached_config() const;

  std::optional<ModelFolder> folder;
  ModelConfig config;
  Numerics numerics;
  std::optional<LiveModel> live;
  Mesh mesh;  ///< of the ranks that split it
};

/// All of one model that lies in the device's memory.
class PlacedModel {
 public:
  PlacedModel(Backend& backend, const ModelSource& source, const EngineShape& shape, Memory& memory);
  ~PlacedModel();

  /// On dry memory: enters in the plan the scratch space of loading and of any step.
  void plan(const ModelSource& source) const;
  /// Sets the weights, and calibrates the cache.
  void load(const ModelSource& source) const;
  /// The same, for those alone that training changes.
  void refresh(const ModelSource& source) const;

  void load_adapter(const AdapterWeights& weights) const;

  Runner& runner() { return runner_; }

 private:
  void copy_weights(const Model& trained) const;
  void calibrate_cache(std::span<const int32_t> tokens) const;

  Backend& backend_;
  Mesh mesh_;
  ModelConfig cached_;
  Model model_;
  KvCache cache_;
  std::vector<int32_t> suppressed_;
  int32_t* placed_suppressed_;
  Runner runner_;
};

}  // namespace octavo
