#include "workflow/pilot/options.h"

#include "options/objective_flags.h"
#include "options/shared_flags.h"
#include "text/characters.h"
#include "train/event_log.h"
#include "train/run_folder.h"

namespace octavo {

CompareOptions::CompareOptions(Flags& flags) {
  flags.section("Comparison");
  flags.integer("seeds", seeds, {1, Gap::kMostSamples}, "Runs of each precision, from --seed on");
  flags.texts("recipes", recipes, "Several of delayed, current and block, in place of --recipe").placeholder = "NAME";
  flags.rivals("recipe", "recipes");
  flags.toggle("no-repeat", no_repeat, "Leave out the run that repeats a seed, stops and resumes");
  flags
      .texts("baseline", baselines,
             "Finished runs or a model; or with --model, an earlier comparison whose BF16 runs to reuse")
      .placeholder = "DIR";
  flags.texts("candidate", candidates, "As many runs, or a model, to compare with --baseline without training")
      .placeholder = "DIR";
  flags.path("choices", choices, "Multiple-choice questions: JSON Lines of prompt, choices and answer");
  flags.integer("examples", suite.most_examples, kCounts, "The most validation examples that each model answers");
  flags.section("Acceptance criteria");
  flags.real("max-loss-gap", limits.loss_gap, {0, 1e6}, "How much higher the loss may be; 0.01 is 1%");
  flags.real("max-score-drop", limits.score_drop, {0, 100}, "Points that BLEU, chrF, exact match or accuracy may lose");
  flags.real("min-agreement", limits.agreement, {0, 1},
             "The least share of places with the baseline's likeliest token");
  flags.real("max-layer-error", limits.layer_error, {0, 1}, "The largest error of any layer against BF16");
  flags.real("max-spike-ratio", limits.spike_ratio, {0, 1e6}, "How many times as many gradient spikes there may be");
  flags.real("min-speedup", limits.speedup, {0, 1e6}, "How many times as fast a step must be, on a GPU");
  flags.real("max-memory-ratio", limits.memory_ratio, {0, 1e6},
             "How many times the baseline's memory it may take, on a GPU");
}

FlagValues CompareOptions::shared_flags(const Flags& flags) {
  FlagValues values = flags.given_values();
  std::erase_if(values, [](const auto& entry) {
    const std::string& name = entry.first;
    const bool is_limit = (name.starts_with("max-") && name != "max-tokens") || name.starts_with("min-");
    return is_limit || is_one_of(name,
                                 " seeds recipes no-repeat baseline candidate choices examples patience final-model "
                                 "out json config resume precision recipe seed ");
  });
  return values;
}

TrainSettings settings_of_run(const std::filesystem::path& folder) {
  TrainSettings settings;
  Flags flags(train_usage());
  TrainFlags command(flags, settings);
  flags.read({}, RunFolder::settings_in(folder));
  finish_objective(flags, settings);
  command.data().finish(true);
  return settings;
}

Entry entry_of_run(const std::filesystem::path& folder) {
  Entry entry{.model = folder, .run = RunRecord::read(folder), .precision = settings_of_run(folder).step.precision};
  EventLog(RunFolder::events_in(folder)).fallback().apply(entry.precision, {});
  return entry;
}

}  // namespace octavo
