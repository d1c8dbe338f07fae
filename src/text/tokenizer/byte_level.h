#pragma once

// A tokenizer.json spells each byte of a token as one printable character, as GPT-2 did: a space is "Ġ".

#include <cstdint>
#include <string>
#include <string_view>

namespace octavo {

char32_t character_of_byte(uint8_t byte);

std::string spell_bytes(std::string_view bytes);

/// A token with any character outside that alphabet, as an added token may be, stands for itself.
std::string bytes_of_spelling(std::string_view spelling);

}  // namespace octavo
