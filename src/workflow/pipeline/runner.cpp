#include "workflow/pipeline/runner.h"

#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "data/progress_clock.h"
#include "io/json.h"
#include "train/stop_signal.h"
#include "workflow/child_command.h"

namespace octavo {

namespace fs = std::filesystem;
using nlohmann::json;

StageRunner::StageRunner(const PipelinePlan& plan) : plan_(plan), folder_(plan.out, {"pipeline", "stages", kVersion}) {
  for (const PipelineStage& stage : plan.stages) {
    if (recorded_output(stage) != plan.output_of(stage)) folder_.require_absent(plan.output_of(stage));
  }
}

fs::path StageRunner::recorded_output(const PipelineStage& stage) {
  const json& entry = folder_.entry(stage.name);
  const fs::path name = fs::path(entry.is_object() ? entry.value("path", "") : "").filename();
  return name.stem() == stage.name ? plan_.out / name : fs::path();
}

std::string StageRunner::key_of(const PipelineStage& stage, RewardCounts reward) {
  return folder_.key_of(stage.command, stage.flags, [&](const std::string& flag, const std::string& value) {
    if (const PipelineStage* other = plan_.referred_by(flag, value)) return folder_.entry(other->name)["output"];
    return (flag == "reward" || flag == "depends") && reward == RewardCounts::by_name ? json(value) : json();
  });
}

json StageRunner::execute(const PipelineStage& stage) const {
  FlagValues flags = plan_.flags_of(stage);
  if (stage.command == "eval") flags["timed"] = {"true"};
  const auto [status, output] = run_child(stage.command, flags);
  if (status == 0) return parse_json(output, stage.name);
  const std::string message = fmt::format(
      "{}: the stage {} failed with status {}. Mend the cause above, and run the pipeline again to go on from there",
      stage.place, stage.name, status);
  if (status == 2) throw InputError(message);
  throw Error(message);
}

void StageRunner::test(const PipelineStage& stage, json& entry) {
  if (!plan_.test || !stage.makes_model()) return;
  PipelineStage test = *plan_.test;
  test.flags["model"] = {"@" + stage.name};
  const std::string key = key_of(test);
  if (entry["test_key"] == key) return;
  entry["test"] = execute(test);
  entry["test_key"] = key;
  folder_.save();
}

void StageRunner::make(const PipelineStage& stage, json& entry) {
  const fs::path output = plan_.output_of(stage);
  const ProgressClock clock;
  const double earlier = entry["seconds"];
  const auto save = [&] {
    entry["seconds"] = earlier + clock.seconds();
    folder_.save();
  };
  save();
  try {
    const json result = execute(stage);
    entry.update({{"result", result}, {"output", output.empty() ? "" : folder_.checksum_of(output)}});
  } catch (const Stopped&) {
    save();
    throw;
  } catch (...) {
    entry["failed_key"] = key_of(stage, RewardCounts::by_name);
    save();
    throw;
  }
  save();
}

void StageRunner::notice_changes(const PipelineStage& stage, json& entry) {
  const fs::path output = plan_.output_of(stage);
  if (output.empty() || entry["output"] == folder_.checksum_of(output)) return;
  warn("{} has changed since its stage made it, and is taken as it is; delete it to make it again", output.string());
  entry["output"] = folder_.checksum_of(output);
  folder_.save();
}

nlohmann::ordered_json StageRunner::run(const PipelineStage& stage) {
  if (const int signal = StopSignal::received()) throw Stopped{signal};
  const std::string key = key_of(stage);
  const fs::path output = plan_.output_of(stage);
  json& entry = folder_.entry(stage.name);
  const bool is_same = entry.is_object() && (WorkFolder::matches(entry["key"], key) ||
                                             entry.value("failed_key", "") == key_of(stage, RewardCounts::by_name));
  const bool is_done = is_same && entry.contains("result") && (output.empty() || fs::exists(result_in(output)));
  note("== {}{}", stage.name, is_done ? " is up to date" : is_same ? ", resumed" : "");
  if (is_done) {
    if (std::exchange(entry["key"], key) != key) folder_.save();
    notice_changes(stage, entry);
  } else {
    if (!is_same || stage.command != "train") folder_.set_aside(recorded_output(stage));
    entry = {{"key", key}, {"path", output.filename()}, {"seconds", is_same ? entry.value("seconds", 0.0) : 0.0}};
    make(stage, entry);
  }
  test(stage, entry);
  nlohmann::ordered_json report{{"name", stage.name},
                                {"command", stage.command},
                                {"ran", !is_done},
                                {"seconds", entry["seconds"]},
                                {"result", entry["result"]}};
  if (!output.empty()) report.update({{"out", output}, {"bytes", bytes_in(result_in(output))}});
  if (plan_.test && stage.makes_model()) report["test"] = entry["test"];
  return report;
}

}  // namespace octavo
