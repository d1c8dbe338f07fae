#pragma once

#include "compare/answers.h"
#include "compare/gap.h"
#include "compare/run_record.h"
#include "train/guard/divergence_detector.h"

namespace octavo {

/// What a candidate must meet. docs/compare.md explains each.
struct Limits {
  double loss_gap = 0.01;
  double score_drop = 1;
  std::optional<double> agreement;
  double layer_error = kWorstLayerError;
  double spike_ratio = 2;
  double speedup = 1;
  std::optional<double> memory_ratio;
};

/// One seed's run, or a model that comes without one.
struct Entry {
  std::filesystem::path model;
  std::optional<RunRecord> run;
  PrecisionSettings precision;  ///< that it trained in, and so is measured in
  Answers answers;
  Agreement agreement;  ///< with the baseline of its seed; of a baseline, with that of the seed before

  bool has_diverged() const { return run && run->ending() == "divergence"; }
};

/// The baseline, or a candidate for it.
struct Side {
  std::string name;
  std::vector<Entry> entries;
  /// The first seed again, which was stopped after `pause` steps and resumed.
  std::optional<RunRecord> repeat;
  int64_t pause = 0;
};

struct Comparison {
  Side baseline;
  std::vector<Side> candidates;  ///< each with as many entries
  Limits limits;
  bool repeats_exactly = false;  ///< on the CPU, or under --deterministic
  bool loss_is_logged = true;    ///< the runs' own counts, and not that on the suite
  std::vector<std::string> notes;
  DeviceInfo device;   ///< that measured the models
  int64_t blocks = 0;  ///< in the model

  bool has_runs() const { return baseline.entries.front().run.has_value(); }

  /// Runs the suite on every model, and fills in what follows from that.
  void measure(Backend& backend, const EvalSuiteSettings& settings, const Mesh& mesh);
};

}  // namespace octavo
