#pragma once

#include <map>

#include "compare/eval_suite.h"

namespace octavo {

constexpr int64_t kDataParts = 10;

/// A figure of all the data, and of each of some parts of it, which show how much it owes to the choice of data.
struct Measured {
  double value = NAN;
  std::vector<double> parts;
};

/// Log-probabilities of every id, at some positions of the suite.
struct Distributions {
  int64_t vocabulary = 0;
  std::vector<float> values;
};

struct Agreement {
  double same_choice = NAN;  ///< the share of places with the same likeliest token
  double divergence = NAN;   ///< the mean KL(first ‖ second), in nats
};

Agreement agreement_of(const Distributions& first, const Distributions& second);

struct Shown {
  std::string prompt;
  std::string reference;
  std::string answer;
};

/// What one model made of a suite.
struct Answers {
  /// loss, bleu, chrf, exact_match and choice_accuracy, as the suite allows. All but the first run to 100.
  std::map<std::string, Measured> scores;
  std::vector<Shown> outputs;  ///< a few
  Distributions distributions;
  double tokens_per_second = NAN;  ///< that it generated
};

/// All the ranks of its mesh run a suite together, and the leader has the answers.
struct EvaluatedModel {
  Backend& backend;
  const ModelFolder& folder;
  Numerics numerics;
  const Mesh& mesh;

  LoadedPass load(const BatchShape& shape) const { return {backend, folder, numerics, shape, mesh}; }
};

/// Loads the model, twice or more.
Answers run_suite(const EvaluatedModel& model, const EvalSuite& suite, bool with_loss);

}  // namespace octavo
