#include "translate/content/glossary.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "text/characters.h"
#include "text/nfc.h"
#include "text/utf8.h"
#include "translate/content/words.h"

namespace octavo::content {
namespace {

/// Word processors turn the one apostrophe into the other.
std::string_view straightened(std::string_view word) { return word == "’" ? "'" : word; }

size_t extended(size_t hash, std::string_view word) {
  return hash * 31 + std::hash<std::string_view>()(straightened(word));
}

/// IT and US are not the words it and us.
bool is_acronym(const Term& term) {
  const std::string_view word = trim(term.source);
  return word.size() > 1 && word.size() <= 4 &&
         std::ranges::all_of(word, [](char byte) { return byte >= 'A' && byte <= 'Z'; });
}

std::string joined(std::span<const std::string_view> words) {
  std::string text;
  for (const std::string_view word : words) text.append(straightened(word)).append(" ");
  return text;
}

}  // namespace

void check_term(const Term& term) {
  for (std::string_view side : {std::string_view(term.source), std::string_view(term.target)}) {
    if (find_invalid_utf8(side)) reject("a term is not valid UTF-8; convert it from its encoding");
    if (trim(side).empty()) reject("a term lacks its source or its target; give it both");
    if (side.size() > kMostTermBytes) reject("a term is over {} bytes; shorten it", format_count(kMostTermBytes));
    while (!side.empty()) {
      if (const char32_t character = take_character(side); character < U' ' || is_line_break(character))
        reject("a term has a tab, a line break or another control character; remove that");
    }
  }
}

Glossary::Glossary(std::span<const Term> terms) {
  for (const Term& term : terms) {
    check_term(term);
    const std::string source = to_nfc(term.source);
    const std::vector<std::string_view> words = split_words(source);
    size_t hash = 0;
    for (const std::string_view word : words) prefixes_.insert(hash = extended(hash, folded(word)));
    terms_[folded(joined(words))].push_back({joined(words), to_nfc(trim(term.target))});
  }
}

std::vector<Glossary::Match> Glossary::find(std::span<const std::string_view> words) const {
  std::vector<Match> matches;
  for (size_t first = 0; first < words.size();) {
    size_t end = first;
    for (size_t hash = 0; end < words.size() && prefixes_.contains(hash = extended(hash, folded(words[end])));) ++end;
    for (; end > first; --end) {
      const std::string source = joined(words.subspan(first, end - first));
      const auto alike = terms_.find(folded(source));
      if (alike == terms_.end()) continue;
      auto term = std::ranges::find(alike->second, source, &Term::source);
      if (term == alike->second.end()) term = std::ranges::find_if_not(alike->second, is_acronym);
      if (term == alike->second.end()) continue;
      matches.push_back({first, end, term->target});
      break;
    }
    first = std::max(end, first + 1);
  }
  return matches;
}

}  // namespace octavo::content
