#include "text/tokenizer/byte_level.h"

#include <array>
#include <cstdint>

#include "text/utf8.h"

namespace octavo {
namespace {

struct Alphabet {
  std::array<char32_t, 256> characters{};
  std::array<int16_t, 256 + 68> bytes{};  ///< by character; -1 for those not in use
};

/// Printable Latin-1 characters stand for themselves, and the 68 other bytes take U+0100 and up.
constexpr Alphabet kAlphabet = [] {
  Alphabet alphabet;
  alphabet.bytes.fill(-1);
  char32_t spare = 256;
  for (int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    alphabet.characters[byte] = printable ? byte : spare++;
    alphabet.bytes[alphabet.characters[byte]] = byte;
  }
  return alphabet;
}();

}  // namespace

char32_t character_of_byte(uint8_t byte) { return kAlphabet.characters[byte]; }

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) append_utf8(character_of_byte(static_cast<uint8_t>(byte)), spelling);
  return spelling;
}

std::string bytes_of_spelling(std::string_view spelling) {
  std::string bytes;
  for (std::string_view rest = spelling; !rest.empty();) {
    const char32_t character = take_character(rest);
    if (character >= kAlphabet.bytes.size() || kAlphabet.bytes[character] < 0) return std::string(spelling);
    bytes += static_cast<char>(kAlphabet.bytes[character]);
  }
  return bytes;
}

}  // namespace octavo
