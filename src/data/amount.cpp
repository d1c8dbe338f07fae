#include "data/amount.h"

#include <algorithm>

namespace octavo {

DataAmount DataAmount::estimate(std::span<const Input> inputs) {
  constexpr double kBytesInAToken = 3.5;
  constexpr double kTokensOfATemplate = 8;
  DataAmount amount;
  for (const Input& input : inputs) {
    if (!input.has_examples()) {
      amount.bytes += input.corpus().bytes();
      continue;
    }
    read_rows(input, [&](const DataRow& row, const RowReader& /*reader*/) {
      amount.bytes += static_cast<int64_t>(text_bytes_of(row));
      ++amount.examples;
      if (std::holds_alternative<TranslationRow>(row)) ++amount.translations;
    });
  }
  amount.tokens = static_cast<double>(amount.bytes) / kBytesInAToken +
                  kTokensOfATemplate * static_cast<double>(amount.translations);
  return amount;
}

DataAmount DataAmount::of(std::span<const TokenizedInput> inputs) {
  DataAmount amount;
  for (const TokenizedInput& input : inputs) {
    if (input.text) {
      amount.tokens += static_cast<double>(input.text->size());
      amount.prose_tokens += static_cast<double>(input.text->size());
      continue;
    }
    const bool translates = !input.examples->summary().pairs.empty();
    input.examples->for_each([&](const StoredExample& example) {
      const std::span<const int32_t> predicted = example.words.subspan(1);
      amount.tokens += static_cast<double>(predicted.size());
      if (example.is_text || std::ranges::all_of(predicted, is_answer_word))
        amount.prose_tokens += static_cast<double>(predicted.size());
      ++amount.examples;
      if (translates) ++amount.translations;
    });
  }
  return amount;
}

}  // namespace octavo
