#include "train/checkpoints/snapshot.h"

#include "backend/devices.h"
#include "core/error.h"

namespace octavo {
namespace {

/// The same views in `arena`. Unless that is dry, queues the copies.
TrainerState moved_to(Arena& arena, Backend& host, const TrainerState& state) {
  const auto move = [&](const Tensor& from) {
    const Tensor to = from ? arena.vector(from.dtype, from.cols) : Tensor{};
    if (from && !arena.dry()) state.backend.copy(from, to);
    return to;
  };
  const auto move_both = [&](const FlatParameters& from) {
    return FlatParameters{move(from.matrices), move(from.vectors), from.gap};
  };
  const Moments& moments = state.moments;
  return {host,
          state.model,
          move_both(state.weights),
          {move_both(moments.first), move_both(moments.second), move(moments.scales)},
          state.scales};
}

}  // namespace

TrainerState TrainerState::of(const Trainer& trainer) {
  const Model& model = trainer.model();
  const bool has_history = model.numerics().recipe.kind == RecipeKind::delayed;
  return {trainer.backend(), model, model.weights(), trainer.optimizer().moments(),
          has_history ? model.scales().save(trainer.backend()) : SavedScales{}};
}

TrainerState TrainerState::sharded(const Trainer& trainer, const ShardedSavePlan& save_plan, Backend& host) {
  const TrainerState held = of(trainer);
  std::vector<ShardedSavePlan::Hand> hands;
  const auto collect = [&](const FlatParameters& values) {
    hands.push_back(save_plan.collect(held.backend, host, values));
  };
  collect(held.weights);
  for (const Moments::Which which : {Moments::first_ones, Moments::second_ones})
    held.moments.read(held.backend, which, collect);
  return {host, held.model, hands[0].values, {hands[1].values, hands[2].values}, held.scales, &save_plan, hands};
}

Snapshot::Snapshot(const Trainer& trainer) : host_(open_backend(DeviceChoice::cpu)) {
  Arena dry;
  moved_to(dry, *host_, TrainerState::of(trainer));
  bytes_ = dry.peak();
  const int64_t widening = trainer.optimizer().moments().host_bytes_to_save();
  memory_ = std::async(std::launch::async,
                       [&device = trainer.backend(), bytes = bytes_, spare = host_->free_memory() / 2 - widening] {
                         try {
                           return bytes <= spare ? device.allocate_staging(bytes) : Buffer(nullptr, nullptr);
                         } catch (const Error&) {
                           return Buffer(nullptr, nullptr);  // the system may limit what a process pins
                         }
                       });
}

std::optional<TrainerState> Snapshot::take(const Trainer& trainer) const {
  if (!memory_.get()) return std::nullopt;
  Arena arena(memory_.get().get(), bytes_);
  TrainerState copy = moved_to(arena, *host_, TrainerState::of(trainer));
  trainer.backend().synchronize();
  return copy;
}

}  // namespace octavo
