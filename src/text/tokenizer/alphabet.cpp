#include "text/tokenizer/alphabet.h"

#include <algorithm>
#include <utility>

#include "text/utf8.h"

namespace octavo {
namespace {

constexpr int kJointBits = 20;

size_t joint_of(char32_t left, char32_t right) {
  return (uint64_t{left} << 32 | right) * 0x9e3779b97f4a7c15U >> (64 - kJointBits);
}

}  // namespace

CharacterAlphabet::CharacterAlphabet(Tokens tokens)
    : tokens_(std::move(tokens)),
      has_affixes_(!tokens_.prefix.empty() || !tokens_.suffix.empty()),
      joins_only_known_(std::ranges::count(tokens_.fallback, kNoToken) == 0),
      joints_(size_t{1} << kJointBits) {}

void CharacterAlphabet::add_token(std::string_view spelling, int32_t id) {
  for (const bool prefixed : {false, true}) {
    for (const bool suffixed : {false, true}) {
      if ((prefixed && tokens_.prefix.empty()) || (suffixed && tokens_.suffix.empty())) continue;
      std::string_view rest = spelling;
      if (prefixed && !rest.starts_with(tokens_.prefix)) continue;
      if (prefixed) rest.remove_prefix(tokens_.prefix.size());
      if (rest.empty()) continue;
      const char32_t character = take_character(rest);
      if (rest == (suffixed ? tokens_.suffix : "")) characters_[key_of(character, prefixed, suffixed)] = id;
    }
  }
}

void CharacterAlphabet::add_merge(std::string_view left, std::string_view right) {
  left.remove_prefix(character_start(left, left.size() - 1));
  joints_[joint_of(take_character(left), take_character(right))] = true;
}

bool CharacterAlphabet::may_join(char32_t left, char32_t right) const {
  if (has_affixes_ || joints_[joint_of(left, right)]) return true;
  // Unknown characters fuse, or vanish and let their neighbours merge.
  const auto is_known = [&](char32_t character) { return characters_.contains(key_of(character, false, false)); };
  return !joins_only_known_ && !(is_known(left) && is_known(right));
}

size_t CharacterAlphabet::first_part(std::string_view word) const {
  const char* at = word.data();
  for (char32_t left = next_character(at); at != word.data() + word.size();) {
    const auto length = static_cast<size_t>(at - word.data());
    const char32_t right = next_character(at);
    if (!may_join(left, right)) return length;
    left = right;
  }
  return word.size();
}

void CharacterAlphabet::append_symbols(std::string_view word, std::vector<int32_t>& ids) const {
  const auto fallback_of = [&](char byte) { return tokens_.fallback[static_cast<uint8_t>(byte)]; };
  // As in the library, an unknown token waits for the next known character, so fallback bytes overtake it.
  bool unknown_waits = false;
  for (bool is_first = true; !word.empty(); is_first = false) {
    const char32_t character = take_character(word);
    const bool prefixed = !is_first && !tokens_.prefix.empty();
    const bool suffixed = word.empty() && !tokens_.suffix.empty();
    if (const auto found = characters_.find(key_of(character, prefixed, suffixed)); found != characters_.end()) {
      if (std::exchange(unknown_waits, false)) ids.push_back(tokens_.unknown);
      ids.push_back(found->second);
      continue;
    }
    std::string bytes = prefixed ? tokens_.prefix : "";
    append_utf8(character, bytes);
    if (suffixed) bytes += tokens_.suffix;
    if (std::ranges::count(bytes, kNoToken, fallback_of) == 0) {
      for (const char byte : bytes) ids.push_back(fallback_of(byte));
    } else if (tokens_.unknown != kNoToken) {
      if (std::exchange(unknown_waits, true) && !tokens_.fuse_unknown) ids.push_back(tokens_.unknown);
    }
  }
  if (unknown_waits) ids.push_back(tokens_.unknown);
}

}  // namespace octavo
