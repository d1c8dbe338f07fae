#include "train/checkpoints/best_model.h"

#include "core/log.h"
#include "parallel/world.h"

namespace octavo {
namespace {

bool has_whole_model(const std::filesystem::path& checkpoint) {
  try {
    read_run_state(checkpoint);
    verify_checkpoint_model(checkpoint);
    return true;
  } catch (const InputError& error) {
    warn("one of the best checkpoints cannot be used for the final model: {}", error.what());
    return false;
  }
}

}  // namespace

bool rank_validation(RunState& state, double loss, int64_t most) {
  std::vector<BestValidation>& best = state.best;
  if (!std::isfinite(loss) || std::ranges::count(best, state.step, &BestValidation::step) > 0) return false;
  const auto place = std::ranges::upper_bound(best, loss, {}, &BestValidation::loss);
  if (place - best.begin() >= most) return false;
  best.insert(place, {state.step, loss});
  best.resize(std::min<size_t>(best.size(), most));
  return true;
}

bool is_better_translator(const Evaluation& last, const Evaluation& lowest, const RunState& state) {
  constexpr double kOverfitted = 1.05;  // of the lowest loss of one checkpoint
  constexpr double kWithinNoise = 0.98;
  return last.chrf && lowest.chrf && *last.chrf > kWithinNoise * *lowest.chrf &&
         last.loss < kOverfitted * state.best.front().loss;
}

BestModel::BestModel(const Trainer& trainer, const CheckpointStore& store, const RunState& state)
    : trainer_(trainer), store_(store), state_(state), loaded_{state.step} {
  for (const BestValidation& one : state.best) {
    if (one.step == state.step || is_whole(one.step)) usable_.push_back(one);
  }
}

void BestModel::rank_again(const std::function<std::optional<double>()>& loss) {
  for (const int64_t step : state_.unranked) {
    if (std::ranges::count(usable_, step, &BestValidation::step) > 0 || !is_whole(step)) continue;
    load_steps({step});
    if (const double measured = loss().value_or(NAN); std::isfinite(measured))
      usable_.insert(std::ranges::upper_bound(usable_, measured, {}, &BestValidation::loss), {step, measured});
  }
}

std::vector<int64_t> BestModel::load(const std::function<std::optional<double>()>& loss) {
  if (usable_.empty()) return loaded_;
  std::vector<int64_t> chosen{usable_.front().step};
  double lowest = usable_.front().loss;
  for (const BestValidation& next : std::span(usable_).subspan(1)) {
    std::vector<int64_t> tried = chosen;
    tried.push_back(next.step);
    load_steps(tried);
    const double measured = loss().value_or(NAN);
    if (!(measured < lowest)) break;
    lowest = measured;
    chosen = std::move(tried);
  }
  load_steps(chosen);
  std::ranges::sort(chosen);
  return chosen;
}

bool BestModel::load_last() {
  if (!is_whole(state_.step)) return false;
  load_steps({state_.step});
  return true;
}

bool BestModel::is_whole(int64_t step) const {
  bool found = false;
  world().on_leader([&] { found = has_whole_model(store_.path_of(step)); });
  return world().any(found);
}

void BestModel::load_steps(const std::vector<int64_t>& steps) {
  if (steps == std::exchange(loaded_, steps)) return;
  std::vector<std::filesystem::path> folders(steps.size());
  std::ranges::transform(steps, folders.begin(), [&](int64_t step) { return store_.path_of(step); });
  load_mean_weights(folders, trainer_);
}

}  // namespace octavo
