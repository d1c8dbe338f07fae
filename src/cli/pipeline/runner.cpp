#include "cli/pipeline/runner.h"

#include "cli/child_command.h"
#include "core/error.h"
#include "core/log.h"
#include "data/progress_clock.h"
#include "io/json.h"
#include "train/stop_signal.h"

namespace octavo::cli {

namespace fs = std::filesystem;
using nlohmann::json;

StageRunner::StageRunner(const Plan& plan) : plan_(plan), folder_(plan.out, {"pipeline", "stages", kVersion}) {
  for (const Stage& stage : plan.stages) folder_.require_own(stage.name, plan.output_of(stage));
}

std::string StageRunner::key_of(const Stage& stage) {
  return folder_.key_of(stage.command, stage.flags, [&](const std::string& flag, const std::string& value) {
    const Stage* other = plan_.referred_by(flag, value);
    return other != nullptr ? folder_.entry(other->name)["output"] : json();
  });
}

json StageRunner::execute(const Stage& stage) const {
  const auto [status, output] = run_child(stage.command, plan_.flags_of(stage));
  if (status == 0) return parse_json(output, stage.name);
  const std::string message = fmt::format(
      "{}: the stage {} failed with status {}. Mend the cause above, and run the pipeline again to go on from there",
      stage.place, stage.name, status);
  if (status == 2) throw InputError(message);
  throw Error(message);
}

void StageRunner::test(const Stage& stage, json& entry) {
  if (!plan_.test || !stage.makes_model()) return;
  Stage test = *plan_.test;
  test.flags["model"] = {"@" + stage.name};
  const std::string key = key_of(test);
  if (entry["test_key"] == key) return;
  test.flags["timed"] = {"true"};
  entry["test"] = execute(test);
  entry["test_key"] = key;
  folder_.save();
}

nlohmann::ordered_json StageRunner::run(const Stage& stage) {
  if (const int signal = StopSignal::received()) throw Stopped{signal};
  const std::string key = key_of(stage);
  const fs::path output = plan_.output_of(stage);
  json& entry = folder_.entry(stage.name);
  const bool is_same = entry.is_object() && entry["key"] == key;
  const bool is_done = is_same && entry.contains("result") && (output.empty() || fs::exists(result_in(output)));
  note("== {}{}", stage.name, is_done ? " is up to date" : is_same ? ", resumed" : "");
  if (!is_done) {
    if (!is_same || stage.command != "train") folder_.set_aside(output);
    entry = {{"key", key}, {"seconds", is_same ? entry.value("seconds", 0.0) : 0.0}};
    folder_.save();
    const ProgressClock clock;
    const double earlier = entry["seconds"];
    try {
      const json result = execute(stage);
      entry.update({{"result", result},
                    {"seconds", earlier + clock.seconds()},
                    {"output", output.empty() ? "" : folder_.checksum_of(output)}});
    } catch (...) {
      entry["seconds"] = earlier + clock.seconds();
      folder_.save();
      throw;
    }
    folder_.save();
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

}  // namespace octavo::cli
