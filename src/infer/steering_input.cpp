#include "infer/steering_input.h"

#include <algorithm>

namespace octavo {
namespace {

template <class T>
void copy_items(Backend& backend, T* from, T* to, int64_t count) {
  const auto words = [&](T* items) { return Tensor::dense(items, DType::i32, 1, count * int64_t{sizeof(T) / 4}); };
  if (count > 0) backend.copy(words(from), words(to));
}

}  // namespace

SteeringInput::Parts::Parts(Arena& arena, int64_t samples, int64_t most_steered, int64_t words)
    : rows(static_cast<Steering*>(arena.bytes(samples * int64_t{sizeof(Steering)}))),
      biases(static_cast<LogitBias*>(
          arena.bytes(most_steered * (kMostBiases + kMostEndTokens) * int64_t{sizeof(LogitBias)}))),
      masks(arena.matrix(DType::i32, most_steered, words)) {}

SteeringInput::SteeringInput(Arena& arena, const StepLimits& limits, int64_t samples, int64_t vocabulary)
    : most_samples_(samples),
      most_steered_(std::min(samples, limits.sequences + (limits.draft_tokens > 0 ? kMostRowsWithDrafts : 0))),
      device_(arena, samples, most_steered_, mask_words(vocabulary)) {}

void SteeringInput::upload(Backend& backend, std::span<const SteeredSample> steered, int64_t samples) {
  if (!host_) {
    Arena dry;
    const Parts measured(dry, most_samples_, most_steered_, device_.masks.cols);
    staging_ = backend.allocate_staging(dry.peak());
    Arena arena(staging_.get(), dry.peak());
    host_.emplace(arena, most_samples_, most_steered_, device_.masks.cols);
  }
  const auto is_new = [&](const SteeredSample& one) {
    return one.guide && !rows_of_masks_.contains(one.guide->mask(one.drafted).hash);
  };
  if (std::ssize(rows_of_masks_) + std::ranges::count_if(steered, is_new) > most_steered_) rows_of_masks_.clear();

  const int64_t known = std::ssize(rows_of_masks_);
  int32_t biases = 0;
  std::fill_n(host_->rows, samples, Steering{});
  for (const SteeredSample& one : steered) {
    Steering& row = host_->rows[one.sample] = {.first_bias = biases, .biases = static_cast<int32_t>(one.biases.size())};
    std::ranges::copy(one.biases, host_->biases + biases);
    biases += row.biases;
    if (!one.guide) continue;
    const Guide::Mask& mask = one.guide->mask(one.drafted);
    const auto [entry, is_added] = rows_of_masks_.try_emplace(mask.hash, static_cast<int32_t>(rows_of_masks_.size()));
    row.mask = entry->second;
    if (is_added) std::ranges::copy(mask.words, static_cast<uint32_t*>(host_->masks.at(row.mask)));
  }
  copy_items(backend, host_->rows, device_.rows, samples);
  copy_items(backend, host_->biases, device_.biases, biases);
  copy_items(backend, static_cast<uint32_t*>(host_->masks.at(known)), static_cast<uint32_t*>(device_.masks.at(known)),
             (std::ssize(rows_of_masks_) - known) * device_.masks.stride);
}

void SteeringInput::steer(Sample& op, int64_t first_sample) const {
  op.steering = device_.rows + first_sample;
  op.masks = device_.masks;
  op.biases = device_.biases;
}

}  // namespace octavo
