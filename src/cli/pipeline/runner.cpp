#include "cli/pipeline/runner.h"

#include <set>

#include "core/error.h"
#include "core/log.h"
#include "data/progress_clock.h"
#include "io/checksum.h"
#include "io/file.h"
#include "io/json.h"
#include "io/process.h"
#include "model/presets.h"
#include "text/characters.h"
#include "train/stop_signal.h"

namespace octavo::cli {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr const char* kRecord = "pipeline.json";
/// A change to one of these leaves a finished stage as it is.
constexpr std::string_view kIncidentalFlags = " device cache keep save-every save-minutes reward-timeout ";

FileLock lock(const fs::path& out) {
  require_creatable_folder(out, "out");
  create_folder(out);
  std::optional<FileLock> held = FileLock::try_acquire(out / ".pipeline-lock");
  if (!held) reject("another pipeline is running in {}; wait for it, or choose another --out", out.string());
  return std::move(*held);
}

json read_record(const fs::path& file) {
  if (!fs::exists(file)) return {{"format_version", StageRunner::kVersion}, {"stages", json::object()}};
  json record = read_json(file);
  const bool is_ours =
      record.is_object() && record["format_version"].is_number_integer() && record["stages"].is_object();
  if (!is_ours) reject("{} is not a pipeline's record; move it, or choose another --out", file.string());
  if (record["format_version"] > StageRunner::kVersion) {
    reject("{} has format version {}, and this Octavo reads up to {}; update Octavo", file.string(),
           record["format_version"].dump(), StageRunner::kVersion);
  }
  return record;
}

/// A run folder stands for its model.
fs::path result_in(const fs::path& path) { return fs::exists(path / "run.toml") ? path / "model" : path; }

/// In order, without hidden ones.
std::set<fs::path> files_in(const fs::path& path) {
  if (!fs::is_directory(path)) return {path};
  std::set<fs::path> files;
  for (fs::recursive_directory_iterator entry(path, fs::directory_options::follow_directory_symlink), end; entry != end;
       ++entry) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file()) {
      files.insert(entry->path());
    }
  }
  return files;
}

int64_t bytes_in(const fs::path& path) {
  int64_t bytes = 0;
  for (const fs::path& file : files_in(path)) bytes += static_cast<int64_t>(fs::file_size(file));
  return bytes;
}

}  // namespace

StageRunner::StageRunner(const Plan& plan)
    : plan_(plan), lock_(lock(plan.out)), record_(read_record(plan.out / kRecord)) {}

const std::string& StageRunner::checksum_of(const fs::path& path) {
  std::string& known = checksums_[path];
  if (!known.empty()) return known;
  Checksum checksum;
  // A file's name says its format or its language, and the folder that holds it says nothing.
  for (const fs::path& file : files_in(result_in(path)))
    checksum.add(file.filename().string() + checksum_of_file(file));
  return known = checksum.hex();
}

std::string StageRunner::key_of(const Stage& stage) {
  json inputs{{"command", stage.command}};
  for (const auto& [flag, values] : stage.flags) {
    if (is_one_of(flag, kIncidentalFlags)) continue;
    for (const std::string& value : values) {
      std::error_code absent;
      const bool is_preset = flag == "model" && stage.command == "train" && find_preset(value) != nullptr;
      const bool is_file = flag == "reward" ? fs::is_regular_file(value, absent)
                                            : Stage::is_input(flag) && !is_preset && fs::exists(value, absent);
      const Stage* other = plan_.referred_by(flag, value);
      inputs[flag].push_back(other != nullptr ? record_["stages"][other->name]["output"]
                                              : json(is_file ? checksum_of(value) : value));
    }
  }
  Checksum checksum;
  checksum.add(inputs.dump());
  return checksum.hex();
}

void StageRunner::set_aside(const fs::path& output) const {
  if (output.empty() || !fs::exists(fs::symlink_status(output))) return;
  create_folder(plan_.out / "replaced");
  fs::path aside;
  for (int copy = 1; aside.empty() || fs::exists(aside); ++copy)
    aside = plan_.out / "replaced" / fmt::format("{}-{}", copy, output.filename().string());
  fs::rename(output, aside);
  note("Its earlier result is kept as {}.", aside.string());
}

json StageRunner::execute(const Stage& stage) const {
  std::vector<std::string> command{fs::read_symlink("/proc/self/exe"), stage.command, "--json"};
  if (stage.command == "train") command.emplace_back("--resume");
  std::ranges::move(to_arguments(plan_.flags_of(stage)), std::back_inserter(command));
  Process process(command);
  std::string output;
  int signal = 0;
  for (std::string_view nothing;
       process.exchange(nothing, output, std::chrono::milliseconds(100)) != Process::Outcome::closed;) {
    if (signal == 0 && (signal = StopSignal::received()) != 0) process.signal(signal);
  }
  const int status = process.finish(std::chrono::minutes(1)).value_or(1);
  if (status == 0) return parse_json(output, stage.name);
  if (signal != 0) throw Stopped{signal};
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
  entry["test"] = execute(test);
  entry["test_key"] = key;
  save();
}

void StageRunner::save() const { write_file_atomically(plan_.out / kRecord, record_.dump(2) + "\n"); }

nlohmann::ordered_json StageRunner::run(const Stage& stage) {
  if (const int signal = StopSignal::received()) throw Stopped{signal};
  const std::string key = key_of(stage);
  const fs::path output = plan_.output_of(stage);
  json& entry = record_["stages"][stage.name];
  const bool is_same = entry.is_object() && entry["key"] == key;
  const bool is_done = is_same && entry.contains("result") && (output.empty() || fs::exists(result_in(output)));
  note("== {}{}", stage.name, is_done ? " is up to date" : is_same ? ", resumed" : "");
  if (!is_done) {
    if (!is_same || stage.command != "train") set_aside(output);
    entry = {{"key", key}, {"seconds", is_same ? entry.value("seconds", 0.0) : 0.0}};
    save();
    const ProgressClock clock;
    const double earlier = entry["seconds"];
    try {
      const json result = execute(stage);
      entry.update({{"result", result},
                    {"seconds", earlier + clock.seconds()},
                    {"output", output.empty() ? "" : checksum_of(output)}});
    } catch (...) {
      entry["seconds"] = earlier + clock.seconds();
      save();
      throw;
    }
    save();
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
