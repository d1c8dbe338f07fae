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
      spells_everything_(std::ranges::count(tokens_.fallback, kNoToken) == 0),
      joints_(size_t{1} << kJointBits) {}

void CharacterAlphabet::add_merge(std::string_view left, std::string_view right) {
  left.remove_prefix(character_start(left, left.size() - 1));
  joints_[joint_of(take_character(left), take_character(right))] = true;
}

bool CharacterAlphabet::may_join(char32_t left, char32_t right) const {
  if (joints_[joint_of(left, right)]) return true;
  // Unknown characters fuse, or vanish and let their neighbours merge.
  return !spells_everything_ && !(tokens_.characters.contains(left) && tokens_.characters.contains(right));
}

size_t CharacterAlphabet::first_part(std::string_view word) const {
  std::string_view rest = word;
  for (char32_t left = take_character(rest); !rest.empty();) {
    const size_t length = word.size() - rest.size();
    const char32_t right = take_character(rest);
    if (!may_join(left, right)) return length;
    left = right;
  }
  return word.size();
}

void CharacterAlphabet::append_symbols(std::string_view word, std::vector<int32_t>& ids) const {
  const auto fallback_of = [&](char byte) { return tokens_.fallback[static_cast<uint8_t>(byte)]; };
  // As in the library, an unknown token waits for the next known character, so fallback bytes overtake it.
  bool unknown_waits = false;
  while (!word.empty()) {
    const std::string_view before = word;
    const auto found = tokens_.characters.find(take_character(word));
    const std::string_view bytes = before.substr(0, before.size() - word.size());
    if (found != tokens_.characters.end()) {
      if (std::exchange(unknown_waits, false)) ids.push_back(tokens_.unknown);
      ids.push_back(found->second);
    } else if (std::ranges::count(bytes, kNoToken, fallback_of) == 0) {
      for (const char byte : bytes) ids.push_back(fallback_of(byte));
    } else if (tokens_.unknown != kNoToken) {
      if (std::exchange(unknown_waits, true) && !tokens_.fuse_unknown) ids.push_back(tokens_.unknown);
    }
  }
  if (unknown_waits) ids.push_back(tokens_.unknown);
}

}  // namespace octavo
