#pragma once

#include "model/arch/config.h"
#include "parallel/settings.h"

namespace octavo::cli {

/// What Ctrl-C and SIGTERM do to the ranks.
enum class Stopping : uint8_t {
  at_once,  ///< the leader also gets standard input
  gently,   ///< they get SIGUSR1, and may save or finish first
};

/// Under --gpus, runs this command again as so many ranks, and gives their status. In a rank it gives nothing.
std::optional<int> launch_ranks(const LayoutSettings& layout, Stopping stopping);

/// Connects the ranks, unless the layout does not divide the model.
Mesh mesh_for(const ModelConfig& config, const LayoutSettings& layout, Backend& backend);

}  // namespace octavo::cli
