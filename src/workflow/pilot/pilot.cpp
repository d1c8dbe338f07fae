#include "workflow/pilot/pilot.h"

#include "core/log.h"
#include "options/toml_file.h"
#include "text/characters.h"
#include "train/checkpoints/checkpoint_store.h"
#include "train/stop_signal.h"
#include "workflow/child_command.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLatestPause = 500;
constexpr std::string_view kChosenFlags =
    " optimizer schedule tie-embeddings train-reverse valid-split vocab epochs lr weight-decay dropout "
    "label-smoothing ";

class Pilot {
 public:
  Pilot(WorkFolder& folder, const Flags& flags, const TrainSettings& settings, const CompareOptions& options,
        const DeviceInfo& device)
      : folder_(folder),
        settings_(settings),
        options_(options),
        device_(device),
        shared_(CompareOptions::shared_flags(flags)) {
    shared_["guard"] = {"warn"};  // a rescued run would not show what was asked
    if (settings.guard.health_every == 0) shared_.erase("health-every");
  }

  /// Refuses FP8's own flags before a baseline has taken its time.
  void check() {
    FlagValues flags = in_fp8(options_.recipes.front(), 0);
    if (WorkFolder::matches(folder_.entry(name_of_run(options_.recipes.front(), 0)), key_of(flags))) return;
    note("== checking the flags and the data");
    flags["dry-run"] = {"true"};
    flags["out"] = {settings_.out / "runs" / ".check"};
    if (const int status = run_child("train", flags).status; status != 0) report_failure("the check", status);
  }

  Entry baseline(int64_t index) {
    FlagValues flags = with_seed(index);
    std::erase_if(flags, [](const auto& entry) { return is_one_of(entry.first, kFp8Flags); });
    flags["precision"] = {"bf16"};
    const std::string name = name_of_run("bf16", index);
    const fs::path earlier = reusable(name, flags);
    Entry entry = entry_of_run(earlier.empty() ? train(name, flags) : earlier);
    if (entry.has_diverged()) {
      fail(
          "the BF16 baseline diverges in {}, so there is nothing to compare FP8 with; lower --lr, or lengthen --warmup",
          entry.model.string());
    }
    steps_ = entry.run.value().steps;
    if (index == 0) take_choices_of(entry.model);
    return entry;
  }

  Entry candidate(const std::string& recipe, int64_t index) {
    return entry_of_run(train(name_of_run(recipe, index), in_fp8(recipe, index)));
  }

  void repeat(Side& side) {
    const int64_t reuse = settings_.objective.reuse;  // a resume between those steps takes other samples
    if (options_.no_repeat || steps_ < 2 * reuse || side.entries.front().has_diverged()) return;
    side.pause = std::max(std::min(steps_ / 2, kLatestPause) / reuse, int64_t{1}) * reuse;
    const int64_t end = std::min(steps_, 2 * std::max(side.pause, kLatestPause));
    const FlagValues flags = in_fp8(side.name, 0);
    train(side.name + "-repeat", flags, side.pause);
    side.repeat = RunRecord::read(train(side.name + "-repeat", flags, end));
  }

 private:
  /// The first baseline may be from a release that chose otherwise, and the other runs must be like it. Where its
  /// settings lack a flag, they are from before that flag.
  void take_choices_of(const fs::path& run) {
    const TrainSettings first = settings_of_run(run);
    choices_.insert(
        {{"optimizer", {"adamw"}}, {"schedule", {"cosine"}}, {"train-reverse", {"off"}}, {"valid-split", {"0"}}});
    if (const Preset* preset = find_preset(first.model); preset != nullptr && !preset->fixed_vocabulary) {
      choices_["tie-embeddings"] = {"off"};
      if (first.tokenizer.empty() && first.objective.kind != ObjectiveKind::distill)
        choices_["vocab"] = {std::to_string(preset->config.vocabulary)};
    }
    for (const TomlEntry& entry : read_toml(RunFolder::settings_in(run))) {
      if (is_one_of(entry.key, kChosenFlags) ||
          (entry.key == "batch" && !first.step.global_batch && first.step.accumulate == 1))
        choices_[entry.key] = entry.values;
    }
  }

  std::string name_of_run(const std::string& side, int64_t index) const {
    return fmt::format("{}-seed-{}", side, settings_.step.seed + index);
  }

  FlagValues with_seed(int64_t index) const {
    FlagValues flags = shared_;
    flags["seed"] = {std::to_string(settings_.step.seed + index)};
    return flags;
  }

  FlagValues in_fp8(const std::string& recipe, int64_t index) const {
    FlagValues flags = with_seed(index);
    flags.insert({{"precision", {"fp8"}},
                  {"recipe", {recipe}},
                  {"health-every", {std::to_string(std::max<int64_t>(steps_ / 20, 5))}}});
    return flags;
  }

  /// Speeds compare only on one kind of device. Stored keys call it `card`.
  std::string key_of(FlagValues flags) {
    flags["card"] = {device_.gpu ? device_.name : "CPU"};
    if (const MeshShape shape = settings_.step.layout.shape(); shape.size() > 1)
      flags["card"].push_back(shape.describe());
    return folder_.key_of("train", flags);
  }

  /// The same run in the comparison that --baseline names, or nothing.
  fs::path reusable(const std::string& name, const FlagValues& flags) {
    for (const fs::path other : options_.baselines) {
      const fs::path run = other / "runs" / name;
      if (WorkFolder::matches(WorkFolder::entries_in(other, comparison_folder())[name], key_of(flags)) &&
          RunRecord::exists_in(run) && RunRecord::read(run).ending() == "finish") {
        note("== {} is taken from {}", name, other.string());
        return run;
      }
      warn("{} has no finished {} with these flags, data and device", other.string(), name);
    }
    return {};
  }

  static bool has_reached(const fs::path& run, std::optional<int64_t> step) {
    if (!RunRecord::exists_in(run)) return false;
    const RunRecord record = RunRecord::read(run);
    const std::string ending = record.ending();
    if (ending == "finish") return fs::exists(run / "model");
    const std::vector<int64_t> saved = CheckpointStore(run / "checkpoints").steps();
    return ending == "divergence" || (step && !saved.empty() && saved.front() >= *step);
  }

  fs::path train(const std::string& name, FlagValues flags, std::optional<int64_t> stop_at = {}) {
    if (const int signal = StopSignal::received()) throw Stopped{signal};
    const fs::path run = settings_.out / "runs" / name;
    if (const std::string key = key_of(flags); folder_.entry(name) != key) {
      if (folder_.entry(name).is_null()) folder_.require_absent(run);
      if (!WorkFolder::matches(folder_.entry(name), key)) folder_.set_aside(run);
      folder_.entry(name) = key;
      folder_.save();
    }
    const bool is_done = has_reached(run, stop_at);
    note("== {}{}{}", name, stop_at ? fmt::format(", to step {}", *stop_at) : "", is_done ? " is up to date" : "");
    if (is_done) return run;
    flags.insert(choices_.begin(), choices_.end());
    flags["out"] = {run};
    if (stop_at) flags["stop-at"] = {std::to_string(*stop_at)};
    const int status = run_child("train", flags).status;
    if (has_reached(run, stop_at)) return run;
    report_failure("the run " + name, status);
  }

  [[noreturn]] static void report_failure(const std::string& subject, int status) {
    const std::string message =
        fmt::format("{} ended with status {}. Mend the cause above, and run the comparison again to go on from there",
                    subject, status);
    if (status == 2) throw InputError(message);
    throw Error(message);
  }

  WorkFolder& folder_;
  const TrainSettings& settings_;
  const CompareOptions& options_;
  const DeviceInfo& device_;
  FlagValues shared_;
  /// For flags that the user leaves out. Runs compare only if they take the same steps, and save the last.
  FlagValues choices_{{"patience", {"0"}}, {"final-model", {"last"}}};
  int64_t steps_ = 0;  ///< once a baseline has run
};

}  // namespace

WorkFolder::Kind comparison_folder() { return {"comparison", "runs", 1}; }

Comparison run_pilot(WorkFolder& folder, const Flags& flags, const TrainSettings& settings,
                     const CompareOptions& options, const DeviceInfo& device) {
  const StopSignal handlers;
  Pilot pilot(folder, flags, settings, options, device);
  pilot.check();
  Comparison comparison{.baseline = {"bf16"}, .repeats_exactly = !device.gpu || settings.step.deterministic};
  for (const std::string& recipe : options.recipes) comparison.candidates.push_back({recipe});
  for (int64_t index = 0; index < options.seeds; ++index) {
    comparison.baseline.entries.push_back(pilot.baseline(index));
    for (Side& side : comparison.candidates) side.entries.push_back(pilot.candidate(side.name, index));
  }
  for (Side& side : comparison.candidates) pilot.repeat(side);
  if (const int signal = StopSignal::received()) throw Stopped{signal};
  return comparison;
}

}  // namespace octavo
