#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace octavo::content {

struct Term {
  std::string source;
  std::string target;

  bool operator==(const Term&) const = default;
};

constexpr size_t kMostTerms = 100'000;
constexpr size_t kMostTermBytes = 1024;

/// Refuses a side that is blank, too long or has a control character.
void check_term(const Term& term);

/// Finds terms in sentences. Safe to share between threads.
class Glossary {
 public:
  /// Of two with one source, the first counts.
  explicit Glossary(std::span<const Term> terms);

  struct Match {
    size_t first = 0;  ///< in words
    size_t end = 0;
    std::string target;
  };

  /// Of `split_words`. Whole words match in any case, the longest first, and then the one in the same case. An
  /// acronym matches only in its own.
  std::vector<Match> find(std::span<const std::string_view> words) const;

 private:
  std::unordered_map<std::string, std::vector<Term>> terms_;  ///< by their folded words, each with its own as source
  std::unordered_set<size_t> prefixes_;                       ///< the hashes of those keys' first words
};

}  // namespace octavo::content
