#pragma once

// Adapters that stay apart from an engine's weights, so that each request of a batch can have its own.

#include <mutex>

#include "infer/schedule/request.h"
#include "model/hf/model_folder.h"

namespace octavo {

/// In the type and at the rank that the device holds, so that the engine's thread only copies them.
struct AdapterWeights {
  /// Of one part of a linear layer. Those of a stack of experts have all its matrices in turn, under its first part's
  /// name.
  struct Factors {
    std::string name;  ///< of its StoredWeight
    std::string a;     ///< the bytes of [rank, inputs], with its rows padded
    std::string b;     ///< [outputs, rank], times the adapter's scale
  };

  int32_t slot = 0;
  int32_t rank = 0;  ///< padded
  std::vector<Factors> parts;
};

/// Of a run, its adapter. Anything else is as for `--model`.
std::filesystem::path locate_adapter(const std::filesystem::path& name);

/// What is not given suits these adapters and, with `loads_later`, 16 more of rank 64.
AdapterLimits room_for_adapters(std::span<const std::filesystem::path> folders, bool loads_later,
                                std::optional<int64_t> slots, std::optional<int64_t> rank);

/// `adapted` is from ModelFolder::with_adapter. Refuses by its name a tensor that does not fit the base.
AdapterWeights read_adapter_weights(const ModelFolder& base, const ModelFolder& adapted, const AdapterLimits& limits);
/// On every linear layer, for a benchmark.
AdapterWeights random_adapter_weights(const ModelConfig& config, const AdapterLimits& limits);

/// Fills this rank's share of their slot, and waits.
void write_adapter(const Context& context, const Model& model, const AdapterWeights& weights);

/// Hands out an engine's slots. Safe to share between threads.
class AdapterSlotPool {
 public:
  explicit AdapterSlotPool(int64_t count) : holders_(count) {}

  /// Gives the weights a slot, which is theirs for as long as the result lasts. Null if none is free.
  std::shared_ptr<const AdapterChoice> assign(AdapterWeights& weights);

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<const AdapterChoice>> holders_;
  uint64_t assigned_ = 0;
};

}  // namespace octavo
