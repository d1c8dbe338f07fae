#pragma once

#include "compare/comparison.h"

namespace octavo {

struct Criterion {
  std::string name;
  Verdict verdict = Verdict::none;  ///< none for one that decides nothing
  std::string finding;              ///< a sentence for people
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

}  // namespace octavo
