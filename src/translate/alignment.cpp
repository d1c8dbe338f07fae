#include "translate/alignment.h"

#include <algorithm>
#include <numeric>

namespace octavo {
namespace {

using content::Range;

constexpr int kIterations = 7;
constexpr int kIterationsWithoutOrder = 3;
constexpr float kUnalignedShare = 0.1F;
/// Counts that each word is taken to have besides its own, so that a rare one does not explain all of its sentence.
constexpr double kUnseenCounts = 20;
constexpr float kLikely = 0.5F;

uint64_t key_of(int32_t source, int32_t target) {
  return static_cast<uint64_t>(source) << 32 | static_cast<uint64_t>(target);
}

}  // namespace

WordAlignment::WordAlignment(std::vector<Words> sentences) : sentences_(std::move(sentences)) {
  for (const Words& words : sentences_) {
    starts_.push_back(cells_.size());
    for (size_t side = 0; side < 2; ++side) {
      for (const int32_t word : words[side]) vocabularies_[side] = std::max<size_t>(vocabularies_[side], word + 1);
    }
    for (const int32_t source : words[0]) {
      for (const int32_t target : words[1]) {
        const auto [found, is_new] = cell_of_.try_emplace(key_of(source, target), cell_words_.size());
        if (is_new) cell_words_.push_back({source, target});
        cells_.push_back(found->second);
      }
    }
  }
#pragma omp parallel for
  for (size_t side = 0; side < 2; ++side) train(side);
}

uint32_t WordAlignment::cell(size_t sentence, size_t side, size_t word, size_t other) const {
  const size_t width = sentences_[sentence][1].size();
  return cells_[starts_[sentence] + (side == 0 ? word * width + other : other * width + word)];
}

size_t WordAlignment::place(size_t word, size_t size, size_t other, size_t other_size) {
  return (2 * word + 1) * kPlaces / (2 * size) * kPlaces + (2 * other + 1) * kPlaces / (2 * other_size);
}

void WordAlignment::infer(size_t sentence, size_t side, std::vector<float>& out) const {
  const Model& model = models_[side];
  const std::vector<int32_t>& own = sentences_[sentence][side];
  const size_t others = sentences_[sentence][1 - side].size();
  out.resize(own.size() * others);
  for (size_t word = 0; word < own.size(); ++word) {
    const std::span<float> shares(&out[word * others], others);
    float orders = 0;
    float sum = 0;
    for (size_t other = 0; other < others; ++other) {
      const float order = model.order[place(word, own.size(), other, others)];
      orders += order;
      sum += shares[other] = order * model.translation[cell(sentence, side, word, other)];
    }
    sum += kUnalignedShare * orders * model.unaligned[own[word]];
    for (float& share : shares) share = sum > 0 ? share / sum : 0;
  }
}

void WordAlignment::train(size_t side) {
  Model& model = models_[side];
  model = {std::vector<float>(cell_words_.size(), 1), std::vector<float>(vocabularies_[side], 1)};
  model.order.fill(1);
  std::vector<float> posteriors;
  for (int iteration = 1; iteration <= kIterations; ++iteration) {
    std::vector<float> counts(cell_words_.size());
    std::vector<double> unaligned(vocabularies_[side]);
    std::array<double, kPlaces * kPlaces> seen{};
    std::array<double, kPlaces * kPlaces> by_chance{};
    for (size_t sentence = 0; sentence < sentences_.size(); ++sentence) {
      infer(sentence, side, posteriors);
      const std::vector<int32_t>& own = sentences_[sentence][side];
      const size_t others = sentences_[sentence][1 - side].size();
      for (size_t word = 0; word < own.size(); ++word) {
        float rest = 1;
        for (size_t other = 0; other < others; ++other) {
          const float share = posteriors[word * others + other];
          const size_t at = place(word, own.size(), other, others);
          counts[cell(sentence, side, word, other)] += share;
          seen[at] += share;
          by_chance[at] += 1 / static_cast<double>(others);
          rest -= share;
        }
        unaligned[own[word]] += std::max(rest, 0.0F);
      }
    }
    std::vector<double> totals(vocabularies_[1 - side], kUnseenCounts);
    for (size_t at = 0; at < counts.size(); ++at) totals[cell_words_[at][1 - side]] += counts[at];
    for (size_t at = 0; at < counts.size(); ++at)
      model.translation[at] = static_cast<float>(counts[at] / totals[cell_words_[at][1 - side]]);
    const double all = std::accumulate(unaligned.begin(), unaligned.end(), kUnseenCounts);
    std::ranges::transform(unaligned, model.unaligned.begin(),
                           [&](double count) { return static_cast<float>(count / all); });
    for (size_t at = 0; at < seen.size() && iteration >= kIterationsWithoutOrder; ++at)
      model.order[at] = static_cast<float>((seen[at] + 1) / (by_chance[at] + 1));
  }
}

WordAlignment::Links WordAlignment::links(size_t sentence) const {
  Links links;
  for (size_t side = 0; side < 2; ++side) {
    links.sizes_[side] = sentences_[sentence][side].size();
    infer(sentence, side, links.posteriors_[side]);
  }
  return links;
}

float WordAlignment::probability(int32_t source, int32_t target) const {
  const auto found = cell_of_.find(key_of(source, target));
  return found == cell_of_.end() ? 0 : models_[1].translation[found->second];
}

float WordAlignment::Links::share(size_t side, size_t word, Range other) const {
  const float* row = &posteriors_[side][word * sizes_[1 - side]];
  return std::accumulate(row + other.first, row + other.end, 0.0F);
}

std::optional<Range> WordAlignment::Links::translation_of(Range source) const {
  Range target{sizes_[1], 0};
  for (size_t word = 0; word < sizes_[1]; ++word) {
    if (share(1, word, source) > kLikely) target = {std::min(target.first, word), word + 1};
  }
  if (target.empty() || share(0, source.first, target) < kLikely || share(0, source.end - 1, target) < kLikely)
    return {};
  // No link crosses the edge of the phrase, in either direction.
  const std::array<Range, 2> phrase{source, target};
  for (size_t side = 0; side < 2; ++side) {
    for (size_t word = 0; word < sizes_[side]; ++word) {
      const float inside = share(side, word, phrase[1 - side]);
      const float crossing = phrase[side].has(word) ? share(side, word, {0, sizes_[1 - side]}) - inside : inside;
      if (crossing > kLikely) return {};
    }
  }
  return target;
}

}  // namespace octavo
