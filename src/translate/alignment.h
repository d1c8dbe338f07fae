#pragma once

// Word alignment by IBM model 2, trained in both directions on the sentences that it is to align.

#include <array>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "translate/content/markers.h"

namespace octavo {

class WordAlignment {
 public:
  /// The ids of a source's words and of its target's. Each side has a vocabulary of its own, counted from 0.
  using Words = std::array<std::vector<int32_t>, 2>;

  /// For one pair of sentences, how likely each word is to come from each word of the other side.
  class Links {
   public:
    /// The target's words that translate these of the source. Nothing unless both directions agree on them.
    std::optional<content::Range> translation_of(content::Range source) const;

   private:
    friend class WordAlignment;

    /// The likelihood that a word of `side` comes from one in a range of the other.
    float share(size_t side, size_t word, content::Range other) const;

    std::array<size_t, 2> sizes_{};
    std::array<std::vector<float>, 2> posteriors_;  ///< [word of that side][word of the other]
  };

  /// Trains. Time and memory grow with the products of the sentences' lengths.
  explicit WordAlignment(std::vector<Words> sentences);

  const Words& words(size_t sentence) const { return sentences_[sentence]; }
  Links links(size_t sentence) const;
  /// That the source's word is translated as the target's.
  float probability(int32_t source, int32_t target) const;

 private:
  static constexpr size_t kPlaces = 8;  ///< parts of a sentence, by which word order is learned

  /// Explains the words of one side by those of the other.
  struct Model {
    std::vector<float> translation;  ///< by cell
    std::vector<float> unaligned;    ///< by word
    std::array<float, kPlaces * kPlaces> order{};
  };

  /// Of the two words' entry in a model's `translation`.
  uint32_t cell(size_t sentence, size_t side, size_t word, size_t other) const;
  static size_t place(size_t word, size_t size, size_t other, size_t other_size);
  /// Fills `out` as in Links. What a word's shares lack of 1 is that of its being unaligned.
  void infer(size_t sentence, size_t side, std::vector<float>& out) const;
  void train(size_t side);

  std::vector<Words> sentences_;
  std::array<size_t, 2> vocabularies_{};
  std::unordered_map<uint64_t, uint32_t> cell_of_;  ///< by the two words
  std::vector<std::array<int32_t, 2>> cell_words_;
  std::vector<uint32_t> cells_;  ///< for each sentence, [source's word][target's word]
  std::vector<size_t> starts_;
  std::array<Model, 2> models_;
};

}  // namespace octavo
