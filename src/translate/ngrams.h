#pragma once

// What BLEU and chrF count. A unit is a character, or the number of a word.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace octavo {

/// The characters of valid UTF-8, less white space as Python has it.
std::u32string visible_characters(std::string_view text);

/// A text's n-grams of each order up to `orders`. Finding and comparing them takes linear time.
class Ngrams {
 public:
  /// A unit has 128 / `orders` bits, so there may be 6 orders of characters, or 4 of words.
  Ngrams(std::u32string_view units, size_t orders);

  int64_t count(size_t order) const;
  /// How many are in the references too. Each counts at most as often as the reference that has most of it.
  int64_t count_shared(std::span<const Ngrams> references, size_t order) const;

 private:
  size_t orders_;
  /// For each place in the text, the units from there on, each plus one. Being sorted, they are so for every order.
  std::vector<__uint128_t> keys_;
};

}  // namespace octavo
