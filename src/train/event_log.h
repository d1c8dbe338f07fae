#pragma once

#include <nlohmann/json_fwd.hpp>

#include <filesystem>
#include <set>

#include "train/guard/ladder.h"

namespace octavo {

/// events.jsonl: each start and end of a run, and all that its guard has seen and done. docs/guard.md has the format.
class EventLog {
 public:
  static constexpr int64_t kVersion = 1;

  struct Start {
    int64_t step = 0;
    int64_t planned_steps = 0;
    DeviceInfo device;
    PrecisionSettings precision;
    int64_t planned_bytes = 0;
    std::string course;  ///< the settings that the loss's course depends on
    MeshShape mesh;
  };

  /// Reads and writes nothing yet. Only the leading rank ever writes.
  explicit EventLog(std::filesystem::path file) : file_(std::move(file)) {}

  /// Oldest first. Refuses a newer format.
  std::vector<nlohmann::json> read() const;
  /// Whether the run has started, and not finished since.
  bool is_open() const;
  /// That is in force.
  Fallback fallback() const;
  /// The steps after which the run went on under another `course`.
  std::set<int64_t> changes_of_course() const;

  void add_start(const Start& start) const;
  /// One that nothing is done about.
  void add_alarm(const Alarm& alarm) const;
  void add_action(const Alarm& alarm, int64_t back_to, const Fallback& fallback) const;
  void add_reset(int64_t step) const;
  void add_plateau(int64_t step, int64_t planned_steps) const;
  /// `saved_steps` are those of the final model, and empty for a run that has not finished.
  void add_end(int64_t step, const std::vector<int64_t>& saved_steps, int64_t peak_bytes) const;
  /// It ends the fallback, which has not helped.
  void add_divergence(int64_t step, const std::string& message) const;
  void add_failure(int64_t step, const std::string& message) const;

 private:
  void add(const char* event, int64_t step, const nlohmann::ordered_json& fields) const;

  std::filesystem::path file_;
};

}  // namespace octavo
