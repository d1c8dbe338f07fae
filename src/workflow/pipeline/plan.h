#pragma once

// A pipeline's file. docs/pipeline.md describes it.

#include "options/flags.h"

namespace octavo {

struct PipelineStage {
  std::string name;
  std::string command;
  FlagValues flags;   ///< a value may be `@` and an earlier stage's name
  std::string place;  ///< "pipeline.toml, line 12"

  bool makes_model() const { return command == "train" || command == "export"; }
  /// Whether a flag's values are files, models or stages.
  static bool is_input(std::string_view flag);
};

/// Refuses the flags that a command other than `train` would refuse, and runs nothing.
using FlagCheck = std::function<void(const std::string& command, const FlagValues& flags)>;

struct PipelinePlan {
  std::filesystem::path out;
  std::vector<PipelineStage> stages;
  std::optional<PipelineStage> test;  ///< an `eval` that lacks its model

  /// Refuses all that can be known to be wrong before a stage has run. `overrides` replace the top level's settings.
  static PipelinePlan read(const std::filesystem::path& file, const FlagValues& overrides,
                           const FlagCheck& check_flags);

  /// Empty for one that writes nothing.
  std::filesystem::path output_of(const PipelineStage& stage) const;
  /// Null unless the value refers to one.
  const PipelineStage* referred_by(std::string_view flag, std::string_view value) const;
  /// Its command's: with those replaced by their outputs, with its own `out`, and without `depends`.
  FlagValues flags_of(const PipelineStage& stage) const;
};

/// Refuses what can be known to be wrong with a stage before any has run. `plan` has those before it.
void check_stage(const PipelinePlan& plan, const PipelineStage& stage, const FlagCheck& check_flags);

}  // namespace octavo
