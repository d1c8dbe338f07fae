#include "compare/comparison.h"

#include "core/log.h"
#include "core/statistics.h"
#include "train/run_folder.h"
#include "train/sensitivity/sensitive_layers.h"

namespace octavo {
namespace {

/// As the model would be served.
Numerics serving_numerics(PrecisionSettings precision, Backend& backend, const ModelFolder& folder) {
  if (precision.recipe.kind == RecipeKind::delayed) precision.recipe.kind = RecipeKind::current;
  precision.head = precision.optimizer = precision.moments = precision.saved = Precision::automatic;
  precision.resolve(backend.info(), false);
  spare_sensitive_layers(backend, folder, false, precision);
  return precision.numerics();
}

/// A run that has no validation data is judged by the end of its training.
void add_logged_score(const RunRecord& run, Answers& answers) {
  const bool has_reward = run.figures.contains("reward");
  const char* name = has_reward ? "reward" : "loss";
  const auto last = run.figure(name).between(run.steps - run.steps / 10, run.steps);
  const std::vector<double>& valid = run.figure("valid_loss").values;
  answers.scores[name] = {valid.empty() ? finite_mean_of(last) : has_reward ? -valid.back() : valid.back()};
}

}  // namespace

void Comparison::measure(Backend& backend, const EvalSuiteSettings& settings, const Mesh& mesh) {
  device = backend.info();
  const ModelFolder first = open_model(baseline.entries.front().model);
  blocks = std::ssize(first.config().layers);
  const EvalSuite suite = mesh.all.ranks().made_by_leader_first([&] { return EvalSuite(first, settings); });
  if (!loss_is_logged && !suite.job && has_runs()) loss_is_logged = true;
  if (!suite.is_held_out && has_runs()) {
    notes.emplace_back(
        "There is no validation data, so the loss is that of the last tenth of training, and the outputs are on "
        "training "
        "data and have no scores. --valid or --valid-split gives both.");
  }
  const auto examine = [&](Entry& entry) {
    if (entry.has_diverged()) return;
    note("== measuring {}", entry.model.string());
    const ModelFolder folder = open_model(entry.model);
    if (folder.tokenizer().first_difference(first.tokenizer())) {
      reject(
          "{} and {} have different tokenizers, so their losses and predictions do not compare; use `octavo eval` on "
          "each",
          first.path().string(), folder.path().string());
    }
    entry.answers =
        run_suite({backend, folder, serving_numerics(entry.precision, backend, folder), mesh}, suite, !loss_is_logged);
    if (loss_is_logged && entry.run) add_logged_score(*entry.run, entry.answers);
  };
  Distributions earlier;
  for (size_t seed = 0; seed < baseline.entries.size(); ++seed) {
    Entry& base = baseline.entries[seed];
    examine(base);
    base.agreement = agreement_of(earlier, base.answers.distributions);
    earlier = std::exchange(base.answers.distributions, {});
    for (Side& side : candidates) {
      Entry& entry = side.entries[seed];
      examine(entry);
      entry.agreement = agreement_of(earlier, std::exchange(entry.answers.distributions, {}));
    }
  }
}

}  // namespace octavo
