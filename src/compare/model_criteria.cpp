#include <fmt/core.h>

#include "compare/criteria.h"
#include "core/log.h"
#include "core/statistics.h"

namespace octavo {
namespace {

void say_what_would_settle(Criterion& criterion, const Gap& gap, bool has_seeds) {
  if (!has_seeds) {
    criterion.finding += gap.more_samples && std::isfinite(gap.noise)
                             ? fmt::format(" {:.2g} times as much data would settle it.",
                                           1 + static_cast<double>(*gap.more_samples) / kDataParts)
                             : " The data is too little, or the gap too near the limit, to settle it.";
  } else if (gap.more_samples) {
    criterion.more_seeds = gap.more_samples;
    criterion.finding +=
        fmt::format(" {}{} would settle it.", std::isfinite(gap.noise) ? "" : "One seed shows no spread: at least ",
                    format_count(*gap.more_samples, "more seed"));
  } else {
    criterion.finding += " It is too near the limit for more seeds to settle it.";
  }
}

/// Between runs the samples are seeds, and between two models they are parts of the data.
Criterion judge_score(const Candidacy& of, const std::string& name) {
  const auto value = [&](const Entry& entry) { return entry.answers.scores.at(name).value; };
  const auto samples = [&](const Side& side) {
    return of.comparison.has_runs() ? of_each(side, value) : side.entries.front().answers.scores.at(name).parts;
  };
  const double base = mean_of(of_each(of.baseline, value));
  const double own = mean_of(of_each(of.candidate, value));
  const bool is_objective = name == "loss" || name == "reward";
  const bool is_share = is_objective && std::abs(base) > 1;  // a share of a loss near zero would be mostly noise
  const double factor = (name == "loss" ? 1 : -1) / (is_share ? std::abs(base) : 1);
  std::vector<double> gaps = samples(of.candidate);
  std::ranges::transform(gaps, samples(of.baseline), gaps.begin(),
                         [&](double a, double b) { return (a - b) * factor; });
  const double limit = is_objective ? of.limits.loss_gap : of.limits.score_drop;
  const Gap gap((own - base) * factor, gaps, limit);

  const int digits = is_objective ? 4 : 2;
  const auto unit = [&](double size) {
    return is_share ? fmt::format("{:.2f}%", 100 * size) : fmt::format("{:.{}f}", size, digits);
  };
  const std::string size = unit(std::abs(gap.value)) + (std::isfinite(gap.noise) ? " ± " + unit(gap.noise) : "");
  Criterion criterion{
      .name = name,
      .verdict = gap.verdict,
      .finding = fmt::format("{} is {:.{}f} against {:.{}f}: {} by {}; the limit is {}.", title_of(name), own, digits,
                             base, digits, gap.value < 0 ? "better" : "worse", size, unit(limit)),
      .brief = (own < base ? "−" : "+") + size,
      .value = gap.value,
      .noise = gap.noise,
      .limit = limit};
  if (gap.verdict == Verdict::inconclusive) say_what_would_settle(criterion, gap, of.comparison.has_runs());
  return criterion;
}

Criterion judge_agreement(const Candidacy& of) {
  const auto same = [](const Entry& entry) { return entry.agreement.same_choice; };
  const double value = mean_of(of_each(of.candidate, same));
  const double divergence =
      mean_of(of_each(of.candidate, [](const Entry& entry) { return entry.agreement.divergence; }));
  std::string finding = fmt::format(
      "The likeliest next token is the baseline's at {:.1f}% of places, and the KL divergence is {:.2g} nats",
      100 * value, divergence);
  if (const double seeds = median_of(of_each(of.baseline, same)); std::isfinite(seeds)) {
    finding += fmt::format("; two seeds of the baseline agree at {:.1f}%", 100 * seeds);
  }
  if (of.limits.agreement) finding += fmt::format("; the limit is {:.1f}%", 100 * *of.limits.agreement);
  return {.name = "agreement",
          .verdict = of.limits.agreement ? passes_if(value >= *of.limits.agreement) : Verdict::none,
          .finding = finding + ".",
          .brief = fmt::format("{:.1f}% the same", 100 * value),
          .value = value,
          .limit = of.limits.agreement.value_or(NAN)};
}

}  // namespace

std::vector<Criterion> judge_models(const Candidacy& candidacy) {
  std::vector<Criterion> criteria;
  for (const char* name : {"loss", "reward", "bleu", "chrf", "exact_match", "choice_accuracy"}) {
    const auto has_it = [&](const Entry& entry) { return entry.answers.scores.contains(name); };
    if (std::ranges::all_of(candidacy.baseline.entries, has_it) &&
        std::ranges::all_of(candidacy.candidate.entries, has_it)) {
      criteria.push_back(judge_score(candidacy, name));
    }
  }
  if (std::isfinite(candidacy.candidate.entries.front().agreement.same_choice))
    criteria.push_back(judge_agreement(candidacy));
  return criteria;
}

}  // namespace octavo
