#include "text/tokenizer/character_map.h"

#include <openssl/evp.h>

#include <climits>
#include <cstring>

#include "text/utf8.h"

namespace octavo {
namespace {

constexpr uint32_t kIsValue = uint32_t{1} << 31;
constexpr uint32_t kHasValue = 1U << 8;
constexpr uint32_t kIsFar = 1U << 9;

/// A child lies at its parent's index, XOR this, XOR its byte.
uint32_t offset_of(uint32_t unit) { return unit >> 10 << ((unit & kIsFar) != 0 ? 8 : 0); }

}  // namespace

std::optional<CharacterMap> CharacterMap::from_base64(std::string_view text) {
  if (text.size() > INT_MAX) return std::nullopt;
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
  uint32_t trie_bytes = 0;
  if (size < static_cast<int>(sizeof(trie_bytes))) return std::nullopt;
  std::memcpy(&trie_bytes, bytes.data(), sizeof(trie_bytes));
  const std::string_view rest = std::string_view(bytes).substr(sizeof(trie_bytes), size - sizeof(trie_bytes));
  if (trie_bytes < sizeof(uint32_t) || trie_bytes > rest.size()) return std::nullopt;
  CharacterMap map;
  map.units_.resize(trie_bytes / sizeof(uint32_t));
  std::memcpy(map.units_.data(), rest.data(), map.units_.size() * sizeof(uint32_t));
  map.replacements_ = rest.substr(trie_bytes);
  if (find_invalid_utf8(map.replacements_)) return std::nullopt;
  return map;
}

uint32_t CharacterMap::unit(size_t index) const { return index < units_.size() ? units_[index] : kIsValue; }

CharacterMap::Lookup CharacterMap::look_up(std::string_view text) const {
  size_t index = offset_of(unit(0));
  for (const char byte : text) {
    index ^= static_cast<uint8_t>(byte);
    const uint32_t child = unit(index);
    if (byte == 0 || (child & (kIsValue | 0xffU)) != static_cast<uint8_t>(byte)) return {};
    index ^= offset_of(child);
    if ((child & kHasValue) == 0) continue;
    const size_t start = character_start(replacements_, unit(index) & ~kIsValue);
    return {replacements_.c_str() + start};
  }
  return {.may_go_on = true};
}

}  // namespace octavo
