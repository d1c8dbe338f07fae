#include "cli/translation_flags.h"

#include "core/error.h"
#include "options/shared_flags.h"

namespace octavo::cli {

void add_beam_flags(Flags& flags, TranslateOptions& options) {
  flags.integer("beams", options.beams, {1, kMostBeams}, "Search with this many beams; 1 is greedy");
  flags.real("length-penalty", options.length_penalty, {-10, 10}, "Higher values favour longer beams");
}

void check_beams(const TranslateOptions& options, const EngineSettings& settings) {
  if (settings.sequences.value_or(options.beams) >= options.beams) return;
  reject("--beams {} is more than --max-sequences {}; each beam is a sequence", options.beams, *settings.sequences);
}

void add_bootstrap_flags(Flags& flags, ScoreOptions& options) {
  flags.integer("resamples", options.resamples, {0, 1'000'000}, "For the 95% confidence intervals; 0 for none");
  flags.integer("seed", options.seed, kSeeds, "Of the resampling");
}

nlohmann::ordered_json json_of_scores(const Scores& scores) {
  nlohmann::ordered_json json;
  for (const auto& [name, score] : {std::pair<std::string, Score>{"bleu", scores.bleu}, {"chrf", scores.chrf}}) {
    json[name] = score.value;
    if (score.interval) json[name + "_interval"] = {score.interval->low, score.interval->high};
    json[name + "_signature"] = score.signature;
  }
  json["sentences"] = scores.sentences;
  return json;
}

std::string to_text(const Scores& scores, std::string_view label) {
  std::string text;
  for (const auto& [name, score] : {std::pair{"BLEU", scores.bleu}, {"chrF", scores.chrf}}) {
    text += fmt::format("{}{} {:.2f}", label, name, score.value);
    if (score.interval) text += fmt::format(" (95%: {:.2f} to {:.2f})", score.interval->low, score.interval->high);
    text += fmt::format("  {}\n", score.signature);
  }
  return text;
}

}  // namespace octavo::cli
