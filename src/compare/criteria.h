#pragma once

#include "compare/comparison.h"

namespace octavo {

struct Criterion {
  std::string name;
  Verdict verdict = Verdict::none;  ///< none for one that decides nothing
  std::string finding;              ///< sentences for people
  std::string brief;                ///< the same for a table's cell
  double value = NAN;
  double noise = NAN;
  double limit = NAN;
  std::optional<int64_t> more_seeds;
  std::string remedy;  ///< flags, if it has failed
  std::vector<std::string> layers;
  std::vector<std::string> tensors;
};

/// Of a comparison that has been measured.
std::vector<Criterion> judge(const Comparison& comparison, const Side& candidate);

/// Of a score or a criterion: "chrF", "Exact match".
std::string title_of(std::string name);

/// One candidate, as its criteria see it.
struct Candidacy {
  const Comparison& comparison;
  const Limits& limits;
  const Side& baseline;
  const Side& candidate;
  Health health;  ///< the worst that lasted, of any seed
  Alarm faults;
};

/// On what the models can do. These and the next leave the remedy empty where it is a safer precision.
std::vector<Criterion> judge_models(const Candidacy& candidacy);
/// On how their training went.
std::vector<Criterion> judge_runs(const Candidacy& candidacy);

constexpr Verdict passes_if(bool holds) { return holds ? Verdict::pass : Verdict::fail; }

template <class Take>
std::vector<double> of_each(const Side& side, const Take& take) {
  std::vector<double> values(side.entries.size());
  std::ranges::transform(side.entries, values.begin(), take);
  return values;
}

}  // namespace octavo
