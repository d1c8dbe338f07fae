#include "compare/criteria.h"

#include "train/guard/ladder.h"

namespace octavo {
namespace {

/// What the guard would do, unless the flags have made FP8 coarser than it need be.
std::string safer_flags(const Candidacy& of) {
  const PrecisionSettings& precision = of.candidate.entries.front().precision;
  if (precision.compute != Precision::fp8) return "--precision bf16";
  if (precision.recipe.kind != RecipeKind::block && precision.recipe.margin > 2) return "--margin 0";
  if (precision.recipe.kind != RecipeKind::block && precision.recipe.formats == Fp8Formats::e4m3)
    return "--fp8-format hybrid";
  if (precision.moments == Precision::fp8 && of.faults.layers.empty()) return "--moment-precision auto";
  const Fallback next = Fallback().after(of.faults, precision, of.comparison.blocks, of.comparison.device);
  const bool may_keep_ends =
      next.bf16 && of.faults.layers.empty() && of.comparison.blocks > 3 && precision.in_bf16.last == 0;
  return may_keep_ends ? "--bf16-first 1 --bf16-last 1 --head-precision bf16" : next.flags();
}

}  // namespace

std::vector<Criterion> judge(const Comparison& comparison, const Side& candidate) {
  HealthTable table;
  for (const Entry& entry : candidate.entries) {
    if (entry.run) table.merge(entry.run->lasting.list());
  }
  const Health health = table.list();
  const Candidacy candidacy{comparison,
                            comparison.limits,
                            comparison.baseline,
                            candidate,
                            health,
                            faults_in(health, comparison.limits.layer_error)};
  std::vector<Criterion> criteria;
  if (std::ranges::none_of(candidate.entries, &Entry::has_diverged)) criteria = judge_models(candidacy);
  if (comparison.has_runs()) std::ranges::move(judge_runs(candidacy), std::back_inserter(criteria));
  for (Criterion& criterion : criteria) {
    if (criterion.remedy.empty()) criterion.remedy = safer_flags(candidacy);
    if (criterion.verdict != Verdict::fail) criterion.remedy.clear();
  }
  return criteria;
}

std::string title_of(std::string name) {
  if (name == "bleu" || name == "chrf") return name == "bleu" ? "BLEU" : "chrF";
  std::ranges::replace(name, '_', ' ');
  name[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(name[0])));
  return name;
}

}  // namespace octavo
