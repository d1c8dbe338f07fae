#include "infer/schedule/drafter.h"

#include <algorithm>
#include <cmath>

namespace octavo {
namespace {

constexpr double kModelsFirstRate = 0.75;
constexpr double kModelsFirstDoubt = 0.4;
constexpr double kModelsLeastRate = 0.2;
// In tokens. Copied passages come and go quickly, and a model's rate is steady.
constexpr double kNgramMemory = 6;
constexpr double kModelMemory = 16;

void learn(double& mean, double value, double memory) { mean += (value - mean) / memory; }

double doubt_of(Choice drafted) { return -std::expm1(drafted.log_probability); }

}  // namespace

Drafter::Drafter(DraftSource source, std::span<const int32_t> end_tokens)
    : source_(source),
      end_tokens_(end_tokens),
      hit_rate_(source == DraftSource::model ? kModelsFirstRate : 0),
      doubt_(source == DraftSource::model ? kModelsFirstDoubt : 0) {}

std::vector<int32_t> Drafter::propose(std::span<const int32_t> tokens, int64_t most) {
  chain_.clear();
  chance_ = 1;
  worth_verifying_ = 0;
  if (uses_model()) return std::vector<int32_t>(most);
  int count = 0;
  while (count < most && chance_with(count + 1) >= kLeastChance) ++count;
  return count == 0 ? std::vector<int32_t>() : index_.continuation(tokens, count);
}

/// A draft that doubts is often right all the same, since the model doubts too. So its doubt is scaled to its misses.
void Drafter::extend_chain(Choice drafted) {
  chain_.push_back(drafted);
  const bool ends = std::ranges::find(end_tokens_, drafted.id) != end_tokens_.end();
  chance_ *= ends ? 0 : std::fmax(1 - doubt_of(drafted) * (1 - hit_rate_) / std::fmax(doubt_, 1e-3), 0);
  if (chance_ >= kLeastChance) ++worth_verifying_;
}

double Drafter::chance_with(int further) const { return chance_ * std::pow(hit_rate(), further); }

void Drafter::observe(std::span<const int32_t> before, int32_t token) {
  if (source_ == DraftSource::ngram) {
    const std::vector<int32_t> foreseen = index_.continuation(before, 1);
    learn(hit_rate_, !foreseen.empty() && foreseen.front() == token ? 1 : 0, kNgramMemory);
  } else if (!chain_.empty()) {
    const Choice drafted = chain_.front();
    chain_.erase(chain_.begin());
    learn(hit_rate_, drafted.id == token ? 1 : 0, kModelMemory);
    learn(doubt_, doubt_of(drafted), kModelMemory);
    if (hit_rate_ < kModelsLeastRate) drop_model();
  }
}

}  // namespace octavo
