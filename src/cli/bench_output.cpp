#include "cli/bench_output.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace octavo::cli {
namespace {

std::string_view unit_of(const KindOfWork& kind) { return kind.cost.limit == Limit::memory ? "TB/s" : "TFLOP/s"; }

nlohmann::ordered_json to_json(const KindOfWork& kind) {
  return {{"kind", kind.cost.kind},         {"ops", kind.ops},
          {"ms", kind.seconds * 1e3},       {"rate", kind.cost.amount / kind.seconds / 1e12},
          {"ceiling", kind.ceiling / 1e12}, {"unit", unit_of(kind)}};
}

struct SettingAsJson {
  nlohmann::ordered_json operator()(std::monostate /*none*/) const { return nullptr; }
  nlohmann::ordered_json operator()(const auto& value) const { return value; }
};

}  // namespace

std::string profile_table(std::span<const KindOfWork> kinds, std::string_view total_name) {
  double total = 0;
  for (const KindOfWork& kind : kinds) total += kind.seconds;
  std::string text = fmt::format("\n{:26}{:>6}{:>10}{:>7}{:>15}{:>10}{:>10}\n", "kind", "ops", "ms", "share",
                                 "ms at ceiling", "rate", "ceiling");
  for (const KindOfWork& kind : kinds) {
    text += fmt::format("{:26}{:6}{:10.3f}{:6.1f}%{:15.3f}{:10.4g}{:10.4g} {}\n", kind.cost.kind, kind.ops,
                        kind.seconds * 1e3, 100 * kind.seconds / total, kind.cost.amount / kind.ceiling * 1e3,
                        kind.cost.amount / kind.seconds / 1e12, kind.ceiling / 1e12, unit_of(kind));
  }
  return text + fmt::format("{:32}{:10.3f}\n", total_name, total * 1e3);
}

void add_settings_and_profile(nlohmann::ordered_json& result, const Flags& flags, std::span<const KindOfWork> kinds) {
  for (auto& [name, value] : flags.settings()) {
    std::ranges::replace(name, '-', '_');
    if (!result.contains(name)) result[name] = std::visit(SettingAsJson{}, value);
  }
  for (const KindOfWork& kind : kinds) result["profile"].push_back(to_json(kind));
}

}  // namespace octavo::cli
