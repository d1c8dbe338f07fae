#include "text/tokenizer/added_tokens.h"

#include <algorithm>

#include "text/tokenizer/regex/character_class.h"
#include "text/tokenizer/regex/matcher.h"
#include "text/utf8.h"

namespace octavo {
namespace {

std::string_view character_before(std::string_view text, size_t offset) {
  const size_t start = offset == 0 ? 0 : character_start(text, offset - 1);
  return text.substr(start, offset - start);
}

std::string_view character_at(std::string_view text, size_t offset) {
  std::string_view rest = text.substr(offset);
  if (!rest.empty()) take_character(rest);
  return text.substr(offset, text.size() - offset - rest.size());
}

bool is_space(std::string_view character) { return !character.empty() && is_white_space(take_character(character)); }

bool is_word_character(std::string_view character) {
  static const regex::Program word(regex::CharacterClass::named("RustWord").pattern());
  return word.test(character) == true;
}

bool touches_word(std::string_view text, size_t begin, size_t end) {
  return is_word_character(character_before(text, begin)) || is_word_character(character_at(text, end));
}

/// Widens a match over the white space that its token takes, of which that before `taken` is gone.
AddedTokens::Match with_spaces(AddedTokens::Match match, std::string_view text, size_t taken) {
  match.begin = std::max(match.begin, taken);
  while (match.token->edges.lstrip && match.begin > taken && is_space(character_before(text, match.begin))) {
    match.begin -= character_before(text, match.begin).size();
  }
  if (match.token->edges.rstrip) match.end = std::max(match.end, taken);
  while (match.token->edges.rstrip && is_space(character_at(text, match.end))) {
    match.end += character_at(text, match.end).size();
  }
  return match;
}

}  // namespace

void AddedTokens::add(AddedToken token) {
  for (size_t i = 1; i < token.text.size(); ++i) neighbours_.set(index_of(token.text[i - 1], token.text[i]));
  const auto first = static_cast<uint8_t>(token.text.front());
  const auto last = static_cast<uint8_t>(token.text.back());
  last_bytes_.set(last);
  if (token.edges.single_word) looks_back_.set(first);
  if (token.edges.single_word || token.edges.rstrip) looks_ahead_.set(last);
  has_special_ = has_special_ || token.special;
  strips_ = strips_ || token.edges.lstrip || token.edges.rstrip;
  first_bytes_.set(first);
  uint32_t node = 0;
  for (const char byte : token.text) node = children_.try_emplace(edge(node, byte), children_.size() + 1).first->second;
  tokens_.try_emplace(node, std::move(token));
}

const AddedToken* AddedTokens::longest_at_start(std::string_view text) const {
  const AddedToken* longest = nullptr;
  uint32_t node = 0;
  for (const char byte : text) {
    const auto child = children_.find(edge(node, byte));
    if (child == children_.end()) break;
    node = child->second;
    if (const auto token = tokens_.find(node); token != tokens_.end()) longest = &token->second;
  }
  return longest;
}

std::optional<AddedTokens::Match> AddedTokens::find(std::string_view text, const Match& previous,
                                                    LiteralBytes literal) const {
  if (tokens_.empty()) return std::nullopt;
  for (size_t at = previous.token_end; at < text.size(); ++at) {
    if (!first_bytes_[static_cast<uint8_t>(text[at])]) continue;
    const AddedToken* token = longest_at_start(text.substr(at));
    if (token == nullptr) continue;
    const size_t end = at + token->text.size();
    const bool is_literal = token->special && !literal.within(at, end).empty();
    if (!is_literal && !(token->edges.single_word && touches_word(text, at, end))) {
      return with_spaces({at, end, end, token}, text, previous.end);
    }
    at = end - 1;  // as in `tokenizers`, a token that stays text hides any token inside it
  }
  return std::nullopt;
}

bool AddedTokens::may_join(std::string_view left, std::string_view right) const {
  return neighbours_[index_of(left.back(), right.front())] || looks_past(left.back()) ||
         looks_back_[static_cast<uint8_t>(right.front())] || (strips_ && is_space(left));
}

}  // namespace octavo
