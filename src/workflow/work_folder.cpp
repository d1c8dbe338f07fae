#include "workflow/work_folder.h"

#include <set>

#include "core/error.h"
#include "io/checksum.h"
#include "io/file.h"
#include "io/json.h"
#include "io/replaced.h"
#include "io/staged_folder.h"
#include "model/arch/presets.h"
#include "text/characters.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// A change to one of these leaves a finished result as it is.
constexpr std::string_view kIncidentalFlags =
    " device cache keep save-every save-minutes reward-timeout health-every gpus tensor-parallel zero hang-seconds "
    "expert-parallel ";

FileLock lock(const fs::path& out, const std::string& command) {
  require_creatable_folder(out, "--out");
  create_folder(out);
  std::optional<FileLock> held = FileLock::try_acquire(out / fmt::format(".{}-lock", command));
  if (!held) reject("another {} is running in {}; wait for it, or choose another --out", command, out.string());
  return std::move(*held);
}

json read_record(const fs::path& folder, const WorkFolder::Kind& kind) {
  const fs::path file = folder / (kind.command + ".json");
  if (!fs::exists(file)) return {{"format_version", kind.version}, {kind.entries, json::object()}};
  json record = read_json(file);
  const bool is_ours =
      record.is_object() && record["format_version"].is_number_integer() && record[kind.entries].is_object();
  if (!is_ours) reject("{} is not a {}'s record; move it, or choose another --out", file.string(), kind.command);
  refuse_newer_format(record, kind.version, file);
  return record;
}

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

}  // namespace

WorkFolder::WorkFolder(const fs::path& path, const Kind& kind)
    : path_(path), kind_(kind), lock_(lock(path, kind.command)), record_(read_record(path, kind)) {
  remove_abandoned(path);
}

json WorkFolder::entries_in(const fs::path& path, const Kind& kind) { return read_record(path, kind)[kind.entries]; }

void WorkFolder::save() const {
  write_file_atomically(path_ / (kind_.command + ".json"),
                        record_.dump(2, ' ', false, json::error_handler_t::replace) + "\n");
}

void WorkFolder::require_outside(const fs::path& input) const {
  const fs::path inside = fs::weakly_canonical(path_).lexically_relative(fs::weakly_canonical(result_in(input)));
  if (!inside.empty() && *inside.begin() != "..") {
    reject("--out {} lies in {}, which is an input; choose a folder outside it", path_.string(), input.string());
  }
}

std::string WorkFolder::checksum_of_dependency(const fs::path& path) const {
  require_outside(path);
  Checksum checksum;
  for (const fs::path& file : files_in(result_in(path))) {
    if (file.parent_path().filename() == "__pycache__") continue;  // which running a program changes
    checksum.add(file.lexically_relative(path).string() + checksum_of_file(file));
  }
  return checksum.hex();
}

const std::string& WorkFolder::checksum_of(const fs::path& path) {
  std::string& known = checksums_[path];
  if (!known.empty()) return known;
  require_outside(path);
  Checksum checksum;
  // A file's name says its format or its language, and the folder that holds it says nothing.
  for (const fs::path& file : files_in(result_in(path)))
    checksum.add(file.filename().string() + checksum_of_file(file));
  return known = checksum.hex();
}

std::string WorkFolder::key_of(const std::string& command, const FlagValues& flags, const StandIn& stand_in) {
  json inputs{{"command", command}};
  std::string sources;
  for (const auto& [flag, values] : flags) {
    if (is_one_of(flag, kIncidentalFlags)) continue;
    for (const std::string& value : values) {
      std::error_code absent;
      const bool is_preset = flag == "model" && command == "train" && find_preset(value) != nullptr;
      const bool is_file = flag == "reward"
                               ? fs::is_regular_file(value, absent)
                               : (names_files(flag) || names_models(flag)) && !is_preset && fs::exists(value, absent);
      const json other = stand_in ? stand_in(flag, value) : json();
      if (flag == "depends") {
        sources += other.is_null() ? checksum_of_dependency(value) : other.dump();
        continue;
      }
      if (flag == "reward" && other.is_null()) sources += checksum_of_sources(value);
      if (flag == "reward" && !is_file && other.is_null()) {
        for (const fs::path& script : scripts_in(value)) inputs["scripts"].push_back(checksum_of(script));
      }
      inputs[flag].push_back(other.is_null() ? json(is_file ? checksum_of(value) : value) : other);
    }
  }
  const std::string key = checksum_of_text(inputs.dump(-1, ' ', false, json::error_handler_t::replace));
  return sources.empty() ? key : key + "+" + checksum_of_text(sources);
}

bool WorkFolder::matches(const json& recorded, const std::string& key) {
  return recorded == key || recorded == key.substr(0, key.find('+'));
}

void WorkFolder::require_absent(const fs::path& output) const {
  if (output.empty() || !fs::exists(fs::symlink_status(output))) return;
  reject("{} exists, and this {} did not make it; move it, or choose another --out", output.string(), kind_.command);
}

void WorkFolder::set_aside(const fs::path& output) const {
  if (!output.empty()) keep_as_replaced(output, path_);
}

fs::path result_in(const fs::path& path) { return fs::exists(path / "run.toml") ? path / "model" : path; }

int64_t bytes_in(const fs::path& path) {
  int64_t bytes = 0;
  for (const fs::path& file : files_in(path)) bytes += static_cast<int64_t>(fs::file_size(file));
  return bytes;
}

}  // namespace octavo
