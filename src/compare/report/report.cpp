#include "compare/report/report.h"

#include <fmt/format.h>

#include "backend/devices.h"
#include "compare/criteria.h"
#include "core/error.h"
#include "core/log.h"
#include "core/statistics.h"
#include "io/json.h"
#include "io/json_lines.h"
#include "text/utf8.h"

namespace octavo {
namespace {

using nlohmann::ordered_json;

constexpr size_t kMostEvents = 50;
constexpr size_t kLongestText = 1200;

ordered_json to_json(const Criterion& criterion) {
  ordered_json out{{"name", criterion.name},       {"verdict", name_of(criterion.verdict)},
                   {"finding", criterion.finding}, {"value", criterion.value},
                   {"noise", criterion.noise},     {"limit", criterion.limit}};
  if (!criterion.brief.empty()) out["brief"] = criterion.brief;
  if (criterion.more_seeds) out["more_seeds"] = *criterion.more_seeds;
  if (!criterion.remedy.empty()) out["remedy"] = criterion.remedy;
  if (!criterion.layers.empty()) out.update({{"layers", criterion.layers}, {"tensors", criterion.tensors}});
  return out;
}

void add_run(ordered_json& out, const RunRecord& run) {
  out.update({{"steps", run.steps},
              {"planned_steps", run.last("planned_steps")},
              {"ending", run.ending()},
              {"device", run.last("device")},
              {"emulated", run.last("gpu") != true},
              {"version", run.last("version")},
              {"tokens_per_second", run.tokens_per_second()},
              {"peak_gib", run.peak_gib()},
              {"spikes", run.spikes()},
              {"skipped_steps", run.skipped},
              {"events", ordered_json::array()},
              {"settings", run.settings}});
  for (const nlohmann::json& event : run.events) {
    if (event.contains("detail") || event["event"] == "reset") out["events"].push_back(ordered_json(event));
    if (out["events"].size() > kMostEvents) out["events"].erase(kMostEvents / 2);
  }
}

ordered_json to_json(const Side& side, const Entry& entry) {
  ordered_json out{{"side", side.name}, {"path", entry.model.string()}, {"scores", ordered_json::object()}};
  for (const auto& [name, measured] : entry.answers.scores) out["scores"][name] = measured.value;
  out.update({{"agreement", entry.agreement.same_choice},
              {"divergence", entry.agreement.divergence},
              {"output_tokens_per_second", entry.answers.tokens_per_second}});
  if (entry.run) add_run(out, *entry.run);
  return out;
}

/// A prompt's end matters most, and an answer's start.
std::string shortened(const std::string& text, bool keeps_end) {
  if (text.size() <= kLongestText) return text;
  const size_t cut = character_start(text, keeps_end ? text.size() - kLongestText : kLongestText);
  return keeps_end ? "…" + text.substr(cut) : text.substr(0, cut) + "…";
}

ordered_json outputs_of(std::span<const Side* const> sides) {
  ordered_json outputs = ordered_json::array();
  for (const Side* side : sides) {
    size_t index = 0;
    for (const Shown& shown : side->entries.front().answers.outputs) {
      if (index == outputs.size())
        outputs.push_back(
            {{"prompt", shortened(shown.prompt, true)}, {"reference", shortened(shown.reference, false)}});
      outputs[index++]["answers"][side->name] = shortened(shown.answer, false);
    }
  }
  return outputs;
}

void add_evidence(ordered_json& report, std::span<const Side* const> sides) {
  for (const char* key : {"sides", "runs", "charts", "health"}) report[key] = ordered_json::array();
  const bool has_runs = sides.front()->entries.front().run.has_value();
  for (const Side* side : sides) {
    report["sides"].push_back(side->name);
    for (const Entry& entry : side->entries) report["runs"].push_back(to_json(*side, entry));
    if (ordered_json health = has_runs ? health_of(*side) : ordered_json(); !health.is_null())
      report["health"].push_back(std::move(health));
    if (ordered_json loads = has_runs ? expert_loads_of(*side) : ordered_json(); !loads.is_null())
      report["experts"].push_back(std::move(loads));
  }
  if (has_runs) report["charts"] = charts_of(sides);
  report["outputs"] = outputs_of(sides);
  report["versions"] = {{"octavo", OCTAVO_VERSION}};
  report["versions"].update(ordered_json(library_versions()));
}

std::string summary_of(const Comparison& comparison, const std::map<Verdict, std::vector<std::string>>& names) {
  std::vector<std::string> clauses;
  for (const auto& [verdict, one, many] : {std::tuple{Verdict::fail, "fails", "fail"},
                                           {Verdict::inconclusive, "is not settled", "are not settled"},
                                           {Verdict::pass, "passes", "pass"}}) {
    if (!names.contains(verdict)) continue;
    clauses.push_back(
        fmt::format("{} {}", fmt::join(names.at(verdict), ", "), names.at(verdict).size() == 1 ? one : many));
  }
  const std::string over =
      comparison.has_runs() ? ", over " + format_count(std::ssize(comparison.baseline.entries), "seed") : "";
  return fmt::format("Against {}{}: {}.", comparison.baseline.name, over, fmt::join(clauses, "; "));
}

std::string status_of(const RunRecord& run) {
  const std::string ending = run.ending();
  const double planned = number_of(run.last("planned_steps"));
  std::string text =
      ending == "finish"
          ? fmt::format("The run has finished its {}.", format_count(run.steps, "step"))
          : fmt::format("The run {} at step {}{}.",
                        ending == "divergence"                    ? "diverged"
                        : ending == "stop" || ending == "failure" ? "was stopped"
                                                                  : "has not finished: it is",
                        format_count(run.steps),
                        planned > 0 && planned <= INT32_MAX ? " of " + format_count(std::llround(planned)) : "");
  return text + (run.alarms() == 0 ? " The guard has raised no alarm."
                                   : fmt::format(" The guard has raised {}.", format_count(run.alarms(), "alarm")));
}

/// What the validations say of a run: its best step, whether it overfits, and what was saved.
void add_validation(ordered_json& report, const RunRecord& run) {
  constexpr double kOverfitting = 0.01;  // the share by which the validation loss has risen
  const Series& valid = run.figure("valid_loss");
  const auto best =
      std::ranges::min_element(valid.values, {}, [](double loss) { return std::isnan(loss) ? INFINITY : loss; });
  if (best == valid.values.end() || std::isnan(*best)) return;
  const int64_t step = valid.steps[best - valid.values.begin()];
  const auto training_loss_up_to = [&](int64_t last) {
    return finite_mean_of(run.figure("loss").between(last - ceil_div(run.steps, 20), last));
  };
  const bool overfits = valid.values.back() - *best > kOverfitting * std::abs(*best) &&
                        !run.figures.contains("reward") &&
                        training_loss_up_to(valid.steps.back()) < training_loss_up_to(step);
  report.update({{"best", {{"step", step}, {"valid_loss", *best}}}, {"overfits", overfits}});
  ordered_json& reasons = report["reasons"];
  reasons.push_back(fmt::format("The best validation loss is {:.4f}, at step {}.", *best, format_count(step)));
  if (const std::vector<double>& initial = run.figure("initial_valid_loss").values; !initial.empty()) {
    reasons.push_back(fmt::format("The starting model's is {:.4f}{}.", initial[0],
                                  initial[0] <= *best ? ", which no step beats" : ""));
  }
  if (overfits) {
    reasons.push_back(
        fmt::format("The model is overfitting: since then the training loss has fallen, and the validation loss has "
                    "risen to {:.4f}. More data, --dropout or --weight-decay would help.",
                    valid.values.back()));
  }
  if (const nlohmann::json saved = run.last("saved_steps"); saved.is_array() && run.ending() == "finish") {
    reasons.push_back(fmt::format("The saved model is {} {}.", saved.size() > 1 ? "the mean of steps" : "that of step",
                                  fmt::join(saved.get<std::vector<int64_t>>(), ", ")));
  }
}

}  // namespace

ordered_json report_of(const Comparison& comparison) {
  ordered_json candidates = ordered_json::array();
  ordered_json reasons = ordered_json::array();
  std::map<Verdict, std::vector<std::string>> names;
  std::vector<const Side*> sides{&comparison.baseline};
  int64_t more_seeds = 0;
  for (const Side& side : comparison.candidates) {
    const std::vector<Criterion> criteria = judge(comparison, side);
    Verdict verdict = Verdict::none;
    ordered_json list = ordered_json::array();
    for (const Criterion& criterion : criteria) verdict = std::max(verdict, criterion.verdict);
    if (verdict == Verdict::none) verdict = Verdict::inconclusive;
    for (const Criterion& criterion : criteria) {
      list.push_back(to_json(criterion));
      if (criterion.verdict != verdict || (verdict == Verdict::pass && &criterion != &criteria.front())) continue;
      more_seeds = std::max(more_seeds, criterion.more_seeds.value_or(0));
      reasons.push_back(fmt::format("{}: {}{}", side.name, criterion.finding,
                                    verdict == Verdict::pass   ? " It meets the other criteria too."
                                    : criterion.remedy.empty() ? ""
                                                               : " Try " + criterion.remedy + "."));
    }
    candidates.push_back({{"name", side.name}, {"verdict", name_of(verdict)}, {"criteria", list}});
    names[verdict].push_back(side.name);
    sides.push_back(&side);
  }
  ordered_json report{{"format_version", kReportVersion},
                      {"verdict", name_of(names.rbegin()->first)},
                      {"summary", summary_of(comparison, names)},
                      {"reasons", reasons},
                      {"notes", comparison.notes},
                      {"device", comparison.device.name},
                      {"emulated", !comparison.device.gpu}};
  if (comparison.has_runs()) report["seeds"] = comparison.baseline.entries.size();
  if (more_seeds > 0) report["more_seeds"] = more_seeds;
  report["candidates"] = candidates;
  add_evidence(report, sides);
  return report;
}

ordered_json report_of(RunRecord run) {
  const auto word = [&](const char* key) {
    return run.last(key).is_string() ? run.last(key).get<std::string>() : "run";
  };
  ordered_json report{{"format_version", kReportVersion}, {"summary", status_of(run)}};
  add_validation(report, run);
  Side side{run.last("precision") == "fp8" ? word("recipe") : word("precision")};
  Entry& entry = side.entries.emplace_back(Entry{.model = run.folder});
  const Series& loss = run.figures.contains("valid_loss") ? run.figure("valid_loss") : run.figure("loss");
  if (!loss.values.empty()) entry.answers.scores["loss"] = {loss.values.back()};
  entry.run = std::move(run);
  add_evidence(report, std::array<const Side*, 1>{&side});
  return report;
}

nlohmann::json read_report(const std::filesystem::path& file) {
  nlohmann::json report = read_json(file);
  if (std::isnan(number_in(report, "format_version")))
    reject("{} is not a report of Octavo's; run `octavo compare` again", file.string());
  refuse_newer_format(report, kReportVersion, file);
  return report;
}

}  // namespace octavo
