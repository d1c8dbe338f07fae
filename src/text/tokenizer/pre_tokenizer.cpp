#include "text/tokenizer/pre_tokenizer.h"

#include <fmt/core.h>

#include "text/utf8.h"

namespace octavo {
namespace {

// The `tokenizers` library splits words by Unicode 16 and digits by Unicode 17, while PCRE2 10.42 knows Unicode 14.
// The ranges add the characters that came in between.
constexpr std::string_view kLetters =
    R"(\p{L}\x{1c89}-\x{1c8a}\x{a7cb}-\x{a7cd}\x{a7da}-\x{a7dc}\x{105c0}-\x{105f3}\x{10d4a}-\x{10d65})"
    R"(\x{10d6f}-\x{10d85}\x{10ec2}-\x{10ec4}\x{1123f}-\x{11240}\x{11380}-\x{11389}\x{1138b}\x{1138e})"
    R"(\x{11390}-\x{113b5}\x{113b7}\x{113d1}\x{113d3}\x{11bc0}-\x{11be0}\x{11f02}\x{11f04}-\x{11f10})"
    R"(\x{11f12}-\x{11f33}\x{1342f}\x{13441}-\x{13446}\x{13460}-\x{143fa}\x{16100}-\x{1611d}\x{16d40}-\x{16d6c})"
    R"(\x{18cff}\x{1b132}\x{1b155}\x{1df25}-\x{1df2a}\x{1e030}-\x{1e06d}\x{1e4d0}-\x{1e4eb}\x{1e5d0}-\x{1e5ed})"
    R"(\x{1e5f0}\x{2b739}\x{2ebf0}-\x{2ee5d}\x{31350}-\x{323af})";
constexpr std::string_view kNumbers =
    R"(\p{N}\x{10d40}-\x{10d49}\x{116d0}-\x{116e3}\x{11bf0}-\x{11bf9}\x{11f50}-\x{11f59}\x{16130}-\x{16139})"
    R"(\x{16d70}-\x{16d79}\x{1ccf0}-\x{1ccf9}\x{1d2c0}-\x{1d2d3}\x{1e4f0}-\x{1e4f9}\x{1e5f1}-\x{1e5fa})";
constexpr std::string_view kNumbersOfUnicode17 = R"(\x{11de0}-\x{11de9}\x{16ff4}-\x{16ff6})";

/// PCRE2's own \s also takes U+180E, which is no longer white space.
constexpr std::string_view kSpaces = R"(\t-\r \x{85}\p{Z})";

/// Marks, digits, connectors, joiners and circled letters, with those of Unicode 15 and 16.
constexpr std::string_view kOtherWordCharacters =
    R"(\p{M}\p{Nd}\p{Nl}\p{Pc}\x{200c}\x{200d}\x{897}\x{cf3}\x{ece}\x{24b6}-\x{24e9}\x{10d40}-\x{10d49})"
    R"(\x{10d69}-\x{10d6d}\x{10efc}-\x{10eff}\x{11241}\x{113b8}-\x{113c0}\x{113c2}\x{113c5}\x{113c7}-\x{113ca})"
    R"(\x{113cc}-\x{113d0}\x{113d2}\x{113e1}-\x{113e2}\x{116d0}-\x{116e3}\x{11bf0}-\x{11bf9}\x{11f00}-\x{11f01})"
    R"(\x{11f03}\x{11f34}-\x{11f3a}\x{11f3e}-\x{11f42}\x{11f50}-\x{11f5a}\x{13440}\x{13447}-\x{13455})"
    R"(\x{1611e}-\x{16139}\x{16d70}-\x{16d79}\x{1ccf0}-\x{1ccf9}\x{1e08f}\x{1e4ec}-\x{1e4f9}\x{1e5ee}-\x{1e5ef})"
    R"(\x{1e5f1}-\x{1e5fa}\x{1f130}-\x{1f149}\x{1f150}-\x{1f169}\x{1f170}-\x{1f189})";

std::string published_pattern(std::string_view digit_repeat) {
  return fmt::format(
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|)"
      R"(\s*[\r\n]+|\s+(?!\S)|\s+)",
      digit_repeat);
}

}  // namespace

Regex word_step() {
  return Regex(fmt::format("'(?:[stmd]|re|ve|ll)| ?[{0}]+| ?[{1}]+| ?[^{2}{0}{1}]+|[{2}]+(?![^{2}])|[{2}]+", kLetters,
                           kNumbers, kSpaces));
}

Regex digit_step(bool individual) {
  return Regex(fmt::format("[{}{}]{}", kNumbers, kNumbersOfUnicode17, individual ? "" : "+"));
}

std::optional<Regex> split_step(std::string_view pattern) {
  for (const std::string_view repeat : {"{1,3}", ""}) {
    if (pattern != published_pattern(repeat)) continue;
    return Regex(fmt::format(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n{0}{1}]?[{0}]+|[{1}]{3}| ?[^{2}{0}{1}]+[\r\n]*|)"
                             R"([{2}]*[\r\n]+|[{2}]+(?![^{2}])|[{2}]+)",
                             kLetters, kNumbers, kSpaces, repeat));
  }
  return std::nullopt;
}

std::string qwen_pattern() { return published_pattern(""); }

Regex space_mark_step() { return Regex(R"(\x{2581}[^\x{2581}]*)"); }

bool ends_gpt2_word(char32_t left, char32_t right) {
  return right < 0x80 && is_white_space(right) && !is_white_space(left);
}

bool ends_llama3_word(char32_t left, char32_t right) {
  return left == '\n' ? !is_white_space(right) : right != '\n' && right != '\r' && ends_gpt2_word(left, right);
}

bool is_word_character(std::string_view character) {
  static const Regex word(fmt::format("[{}{}]", kLetters, kOtherWordCharacters));
  return !character.empty() && word.find(character);
}

size_t last_word_end(std::string_view text) {
  for (size_t at = text.size(); at-- > 1;) {
    std::string_view before = text.substr(character_start(text, at - 1));
    if (ends_gpt2_word(take_character(before), static_cast<uint8_t>(text[at]))) return at;
  }
  return 0;
}

}  // namespace octavo
