#include "text/chrf.h"

#include "text/ngrams.h"

namespace octavo {
namespace {

constexpr double kRecallWeight = 4;  ///< β²

ChrfCounts compare(std::u32string_view hypothesis, std::u32string_view reference) {
  ChrfCounts counts;
  // Where the reference is too short for an order, the hypothesis is not blamed for having some of it.
  for (size_t order = 1; order <= counts.orders.size() && order <= reference.size(); ++order) {
    const Ngrams own = ngrams_of(hypothesis, order);
    const Ngrams wanted = ngrams_of(reference, order);
    counts.orders[order - 1] = {std::ssize(own), std::ssize(wanted), count_shared(own, wanted)};
  }
  return counts;
}

}  // namespace

ChrfCounts ChrfCounts::of(const ScoredSentence& sentence) {
  const std::u32string hypothesis = visible_characters(sentence.hypothesis);
  std::optional<ChrfCounts> best;
  for (const std::string& reference : sentence.references) {
    const ChrfCounts counts = compare(hypothesis, visible_characters(reference));
    if (!best || counts.score() > best->score()) best = counts;
  }
  return best.value();
}

ChrfCounts& ChrfCounts::operator+=(const ChrfCounts& other) {
  for (size_t order = 0; order < orders.size(); ++order) {
    orders[order].hypothesis += other.orders[order].hypothesis;
    orders[order].reference += other.orders[order].reference;
    orders[order].matches += other.orders[order].matches;
  }
  return *this;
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
