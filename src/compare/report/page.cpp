#include "compare/report/page.h"

#include <page_files.h>

#include <set>

#include "compare/criteria.h"
#include "compare/report/drawings.h"
#include "core/log.h"
#include "io/json_lines.h"

namespace octavo {
namespace {

using nlohmann::json;
using Rows = std::vector<std::vector<Html>>;

std::string text_of(const json& value) {
  return value.is_string() ? value.get<std::string>() : value.is_null() ? "–" : value.dump();
}

std::string decimal(const json& value, int digits) {
  return value.is_number() ? fmt::format("{:.{}f}", number_of(value), digits) : "–";
}

std::string whole(const json& value) { return format_rounded(number_of(value)); }

std::string percent(const json& value) {
  return value.is_number() ? fmt::format("{:.3g}%", 100 * number_of(value)) : "–";
}

std::string name_of_run(const json& run) {
  const std::filesystem::path path = run.at("path").get<std::string>();
  return path.has_filename() ? path.filename() : path.parent_path().filename();
}

Html badge(const std::string& verdict) {
  return element("span", verdict == "none" ? "noted" : verdict, {{"class", "badge " + verdict}});
}

Html section(const char* title, const Html& content) {
  return content.empty() ? Html() : element("section", element("h2", title) + content);
}

Html quiet(const std::string& text) { return element("p", text, {{"class", "quiet"}}); }

Html list_of(const json& texts, const char* kind) {
  Html items;
  for (const json& text : texts) items += element("li", text_of(text));
  return items.empty() ? Html() : element("ul", items, {{"class", kind}});
}

Html header(const json& report) {
  const std::string verdict = report.value("verdict", "none");
  const std::string title = verdict == "none" ? "Run " + name_of_run(report.at("runs").at(0)) : "Verdict: " + verdict;
  return element("header",
                 quiet(verdict == "none" ? "Octavo" : "Octavo · Is FP8 safe for this model?") + element("h1", title) +
                     element("p", text_of(report.at("summary")), {{"class", "summary"}}) +
                     list_of(report.value("reasons", json::array()), "reasons") +
                     list_of(report.value("notes", json::array()), "quiet"),
                 {{"class", verdict}});
}

/// Several candidates side by side.
Html overview(const json& candidates) {
  Rows rows{{"Criterion"}};
  std::map<std::string, size_t> places;
  for (const json& candidate : candidates) {
    rows[0].emplace_back(text_of(candidate.at("name")));
    for (const json& criterion : candidate.at("criteria")) {
      const auto [place, is_new] = places.try_emplace(criterion.at("name"), rows.size());
      if (is_new) rows.emplace_back(candidates.size() + 1).front() = title_of(place->first);
      rows[place->second][rows[0].size() - 1] = badge(criterion.at("verdict")) + " " + criterion.value("brief", "");
    }
  }
  return table(rows, "overview");
}

Html criteria(const json& report) {
  const json candidates = report.value("candidates", json::array());
  Html all = candidates.size() > 1 ? overview(candidates) : Html();
  for (const json& candidate : candidates) {
    Rows rows{{"Criterion", "Result", "Finding"}};
    for (const json& criterion : candidate.at("criteria")) {
      Html finding = text_of(criterion.at("finding"));
      if (criterion.contains("remedy"))
        finding += element("div", Html("Remedy: ") + element("code", text_of(criterion["remedy"])));
      rows.push_back({title_of(criterion.at("name")), badge(criterion.at("verdict")), finding});
    }
    const Html summary =
        element("summary", element("b", text_of(candidate.at("name"))) + " " + badge(candidate.at("verdict")));
    const bool is_open = candidates.size() == 1 || candidate["verdict"] != "pass";
    all += element("details", summary + table(rows, "criteria"), {{is_open ? "open" : "class", ""}});
  }
  return all;
}

Html events(const json& report) {
  Rows rows{{"Run", "Step", "What happened", "What the guard did"}};
  for (const json& run : report.at("runs")) {
    for (const json& event : run.value("events", json::array())) {
      Html action = event.at("event") == "alarm" ? "It only warned."
                    : event["event"] == "reset"  ? ""
                                                 : "The run ended.";
      if (event.contains("flags"))
        action = Html(fmt::format("Back to step {}, and on with ", whole(event.at("back_to")))) +
                 element("code", text_of(event["flags"]));
      rows.push_back({name_of_run(run), whole(event.at("step")),
                      text_of(event.value("detail", json("--reset-guard undid its actions"))), action});
    }
  }
  return rows.size() == 1 ? Html() : table(rows, "events");
}

Html pair_of(const Html& figures) { return figures.empty() ? Html() : element("div", figures, {{"class", "figures"}}); }

Html charts(const json& report) {
  Html all;
  for (const json& chart : report.at("charts")) all += draw_chart(chart, report.at("sides"));
  return pair_of(all);
}

Html health(const json& report) {
  Html all;
  for (const json& side : report.at("health")) {
    Rows rows{{"Tensor", "amax", "Scale", "Saturated", "Flushed to zero", "Underflow error"}};
    for (const json& tensor : side.at("tensors")) {
      const auto figure = [&](const char* key) {
        return tensor.at(key).is_number() ? fmt::format("{:.3g}", number_of(tensor[key])) : "not finite";
      };
      rows.push_back({text_of(tensor.at("name")), figure("amax"), figure("scale"), percent(tensor.at("saturated")),
                      percent(tensor.at("flushed")), percent(tensor.at("underflow"))});
    }
    if (report["sides"].size() > 1) all += element("h3", text_of(side.at("name")));
    all += pair_of(draw_heat_map(side, {"errors", "Error against BF16", 0.05, 0.5}) +
                   draw_heat_map(side, {"lost", "Values saturated or flushed", 0.005, 0.75}));
    all += element("details", element("summary", "The tensors that FP8 holds worst") + table(rows, "numbers"));
  }
  if (all.empty()) return {};
  return quiet(
             "Each cell is the worst of its seeds and steps. An error of 5 to 25% is what rounding to FP8 costs. Most "
             "of the "
             "head's gradient is tiny, so it may flush without harm.") +
         all;
}

Html experts(const json& report) {
  Html all;
  for (const json& side : report.value("experts", json::array())) {
    if (report.at("sides").size() > 1) all += element("h3", text_of(side.at("name")));
    all += pair_of(
        draw_heat_map(side, {"loads", "Load over the layer's mean, as last logged", 0.25, 4, "experts", "expert"}));
  }
  return all;
}

Html results(const json& report) {
  const json& runs = report.at("runs");
  const bool has_runs = runs.at(0).contains("steps");
  std::set<std::string> scores;
  for (const json& run : runs) {
    for (const auto& score : run.at("scores").items()) scores.insert(score.key());
  }
  std::vector<std::string> columns(scores.begin(), scores.end());
  std::ranges::stable_partition(columns, [](const std::string& name) { return name == "loss"; });
  const bool generates = runs[0].at("output_tokens_per_second").is_number();

  Rows rows{{has_runs ? "Run" : "Model"}};
  for (const std::string& name : columns) rows[0].emplace_back(title_of(name));
  if (has_runs) rows[0].insert(rows[0].end(), {"Steps", "Spikes", "Skipped", "Trained tokens/s", "Peak GiB"});
  if (generates) rows[0].emplace_back("Generated tokens/s");
  for (const json& run : runs) {
    std::vector<Html>& row = rows.emplace_back(1, has_runs ? name_of_run(run) : text_of(run.at("side")));
    for (const std::string& name : columns)
      row.emplace_back(decimal(run["scores"].value(name, json()), name == "loss" || name == "reward" ? 4 : 2));
    if (has_runs) {
      for (const char* key : {"steps", "spikes", "skipped_steps", "tokens_per_second"})
        row.emplace_back(whole(run.at(key)));
      row.emplace_back(decimal(run.at("peak_gib"), 2));
    }
    if (generates) row.emplace_back(whole(run.at("output_tokens_per_second")));
  }
  const json& place = has_runs ? runs.back() : report;
  return table(rows, "numbers") +
         quiet(fmt::format("On {}.{}",
                           place.at("device").is_string() ? text_of(place["device"]) : "a device that is not on record",
                           place.at("emulated") == true
                               ? " A CPU emulates FP8 and BF16, so speed and memory here say nothing of a GPU."
                               : ""));
}

Html outputs(const json& report) {
  const json& sides = report.at("sides");
  Rows rows{{"Prompt", "Reference"}};
  for (const json& side : sides) rows[0].emplace_back(text_of(side));
  for (const json& output : report.at("outputs")) {
    const auto sample = [](const json& text, const char* kind) {
      return element("div", text_of(text), {{"class", kind}, {"dir", "auto"}});
    };
    std::vector<Html>& row =
        rows.emplace_back(std::vector{sample(output.at("prompt"), "sample"), sample(output.at("reference"), "sample")});
    const json& answers = output.at("answers");
    for (const json& side : sides) {
      const json answer = answers.value(text_of(side), json());
      row.push_back(sample(answer, answer == answers.value(text_of(sides[0]), json()) ? "sample" : "sample differs"));
    }
  }
  if (rows.size() == 1) return {};
  return quiet("Greedy, and of the first seed. A mark shows where an output differs from the baseline's.") +
         table(rows, "outputs");
}

Html settings(const json& report) {
  std::string versions;
  for (const auto& entry : report.at("versions").items())
    versions += fmt::format("{}{} {}", versions.empty() ? "" : " · ", entry.key(), text_of(entry.value()));
  Html all = element("p", versions);
  if (report.contains("command")) all += element("pre", text_of(report["command"]));
  for (const json& run : report.at("runs")) {
    const Html path = text_of(run.at("path"));
    all += run.contains("settings")
               ? element("details", element("summary", path) + element("pre", text_of(run["settings"])))
               : element("p", Html(text_of(run.at("side")) + ": ") + path);
  }
  return all;
}

}  // namespace

std::string page_of(const json& report) {
  const Html head =
      Html::trusted(
          R"(<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">)"
          R"(<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">)") +
      element("title", "Octavo: " + report.value("verdict", "run report")) +
      element("style", Html::trusted(kPageFiles[0].second));
  const Html body = header(report) + section("Criteria", criteria(report)) + section("The guard", events(report)) +
                    section("Curves", charts(report)) + section("FP8 health", health(report)) +
                    section("Experts", experts(report)) + section("Results, speed and memory", results(report)) +
                    section("Outputs", outputs(report)) + section("Versions and settings", settings(report));
  return "<!doctype html>\n" +
         element("html", element("head", head) + element("body", element("main", body)), {{"lang", "en"}}).markup() +
         "\n";
}

}  // namespace octavo
