#include "translate/chrf.h"

#include "translate/ngrams.h"

namespace octavo {
namespace {

constexpr double kRecallWeight = 4;  ///< β²

ChrfCounts compare(const Ngrams& hypothesis, const Ngrams& reference) {
  ChrfCounts counts;
  // Where the reference is too short for an order, the hypothesis is not blamed for having some of it.
  for (size_t order = 1; order <= ChrfCounts::kOrders && reference.count(order) > 0; ++order) {
    counts.orders[order - 1] = {hypothesis.count(order), reference.count(order),
                                hypothesis.count_shared({&reference, 1}, order)};
  }
  return counts;
}

}  // namespace

ChrfCounts ChrfCounts::of(const ScoredSentence& sentence) {
  const Ngrams hypothesis(visible_characters(sentence.hypothesis), kOrders);
  std::optional<ChrfCounts> best;
  for (const std::string& reference : sentence.references) {
    const ChrfCounts counts = compare(hypothesis, Ngrams(visible_characters(reference), kOrders));
    if (!best || counts.score() > best->score()) best = counts;
  }
  return best.value();
}

double ChrfCounts::score() const {
  double precision = 0;
  double recall = 0;
  int counted = 0;
  for (const Order& order : orders) {
    if (order.hypothesis == 0 || order.reference == 0) continue;
    precision += static_cast<double>(order.matches) / static_cast<double>(order.hypothesis);
    recall += static_cast<double>(order.matches) / static_cast<double>(order.reference);
    ++counted;
  }
  if (precision == 0) return 0;
  precision /= counted;
  recall /= counted;
  return 100 * ((1 + kRecallWeight) * precision * recall / (kRecallWeight * precision + recall));
}

}  // namespace octavo
