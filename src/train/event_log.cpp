#include "train/event_log.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/file.h"
#include "io/json.h"
#include "io/json_lines.h"
#include "parallel/world.h"

namespace octavo {
namespace {

using nlohmann::ordered_json;

ordered_json to_json(const Alarm& alarm) {
  return {{"cause", alarm.cause}, {"detail", alarm.detail}, {"layers", alarm.layers}, {"tensors", alarm.tensors}};
}

}  // namespace

std::vector<nlohmann::json> EventLog::read() const {
  std::vector<nlohmann::json> events;
  read_log(file_, [&](const nlohmann::json& event) {
    refuse_newer_format(event, kVersion, file_);
    if (event.contains("event")) events.push_back(event);
    return true;
  });
  return events;
}

bool EventLog::is_open() const {
  bool is_open = false;
  for (const nlohmann::json& event : read()) {
    if (event["event"] != "reset") is_open = event["event"] != "finish";
  }
  return is_open;
}

Fallback EventLog::fallback() const {
  Fallback fallback;
  for (const nlohmann::json& event : read()) {
    if (event["event"] == "reset" || event["event"] == "divergence") fallback = {};
    if (!event.contains("fallback")) continue;
    try {
      const nlohmann::json& saved = event["fallback"];
      fallback = {saved.at("recipe"), saved.at("layers"), saved.at("bf16")};
    } catch (const nlohmann::json::exception&) {
      reject("{}: the guard's action at step {} is damaged; restore the file, or remove that line", file_.string(),
             event["step"].dump());
    }
  }
  return fallback;
}

std::set<int64_t> EventLog::changes_of_course() const {
  std::map<int64_t, nlohmann::json> courses;  // by the step that each began after
  for (const nlohmann::json& event : read()) {
    if (!event.contains("course")) continue;
    const int64_t step = event["step"];
    courses.erase(courses.lower_bound(step), courses.end());  // the run has gone back to before those
    if (courses.empty() || courses.rbegin()->second != event["course"]) courses[step] = event["course"];
  }
  std::set<int64_t> steps;
  for (const auto& [step, course] : courses) steps.insert(step);
  return steps;
}

void EventLog::add(const char* event, int64_t step, const ordered_json& fields) const {
  if (!world().leads()) return;
  ordered_json line{{"event", event}, {"step", step}};
  line.update(fields);
  AppendFile file(cut_log(file_));
  file.append(line.dump(-1, ' ', false, ordered_json::error_handler_t::replace) + "\n");
  file.sync();
}

void EventLog::add_start(const Start& start) const {
  ordered_json fields{{"format_version", kVersion},
                      {"version", OCTAVO_VERSION},
                      {"planned_steps", start.planned_steps},
                      {"device", start.device.name},
                      {"gpu", start.device.gpu},
                      {"precision", name_of(start.precision.compute)},
                      {"planned_bytes", start.planned_bytes},
                      {"course", start.course}};
  if (start.mesh.size() > 1) fields["layout"] = start.mesh.describe();
  if (start.precision.compute == Precision::fp8) fields["recipe"] = name_of(start.precision.recipe.kind);
  add("start", start.step, fields);
}

void EventLog::add_alarm(const Alarm& alarm) const { add("alarm", alarm.step, to_json(alarm)); }

void EventLog::add_action(const Alarm& alarm, int64_t back_to, const Fallback& fallback) const {
  ordered_json fields = to_json(alarm);
  fields["back_to"] = back_to;
  fields["flags"] = fallback.flags();
  fields["fallback"] = {{"recipe", fallback.recipe}, {"layers", fallback.layers}, {"bf16", fallback.bf16}};
  add("alarm", alarm.step, fields);
}

void EventLog::add_reset(int64_t step) const { add("reset", step, ordered_json::object()); }

void EventLog::add_plateau(int64_t step, int64_t planned_steps) const {
  add("plateau", step, {{"planned_steps", planned_steps}});
}

void EventLog::add_end(int64_t step, const std::vector<int64_t>& saved_steps, int64_t peak_bytes) const {
  ordered_json fields{{"peak_bytes", peak_bytes}};
  if (!saved_steps.empty()) fields["saved_steps"] = saved_steps;
  add(saved_steps.empty() ? "stop" : "finish", step, fields);
}

void EventLog::add_failure(int64_t step, const std::string& message) const {
  add("failure", step, {{"detail", message}});
}

void EventLog::add_divergence(int64_t step, const std::string& message) const {
  add("divergence", step, {{"detail", message}});
}

}  // namespace octavo
