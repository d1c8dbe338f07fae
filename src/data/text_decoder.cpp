#include "data/text_decoder.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "text/utf8.h"

namespace octavo {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kNotText = "a NUL byte, so this is binary or damaged, not text; repair it or leave it out";

constexpr bool is_high_surrogate(char32_t unit) { return unit >= 0xd800 && unit < 0xdc00; }
constexpr bool is_low_surrogate(char32_t unit) { return unit >= 0xdc00 && unit < 0xe000; }

/// Says why a block of a file is not UTF-8 text at the offset `fault`.
std::string diagnose(std::string_view bytes, size_t fault) {
  // Spaces, line ends and Latin letters have a zero high byte in UTF-16, and few characters have a zero low byte.
  std::array<size_t, 2> zeros{};
  for (size_t at = 0; at < bytes.size(); ++at) zeros[at % 2] += bytes[at] == '\0' ? 1 : 0;
  const auto [fewer, more] = std::ranges::minmax(zeros);
  if (more > 1 && more > bytes.size() / 32 && fewer <= more / 16) {
    return fmt::format("this looks like UTF-16 without a byte-order mark; convert it with `iconv -f UTF-16{} -t UTF-8`",
                       zeros[1] > zeros[0] ? "LE" : "BE");
  }
  if (bytes[fault] == '\0' || more > 1) return std::string(kNotText);
  return fmt::format(
      "invalid UTF-8 (byte {:#04x}); convert the file from its encoding, as with `iconv -f WINDOWS-1252 -t UTF-8`, or "
      "drop the bad bytes with `iconv -c -f UTF-8 -t UTF-8`",
      static_cast<uint8_t>(bytes[fault]));
}

}  // namespace

void TextDecoder::find_encoding() {
  // UTF-32's little-endian mark begins with UTF-16's, so it comes first.
  static constexpr auto kEncodings = std::to_array<Encoding>({
      {"\xff\xfe\0\0"sv, "UTF-32", 4, false},
      {"\0\0\xfe\xff"sv, "UTF-32", 4, true},
      {"\xff\xfe", "UTF-16", 2, false},
      {"\xfe\xff", "UTF-16", 2, true},
      {"\xef\xbb\xbf", "UTF-8", 1, false},
      {"", "UTF-8", 1, false},
  });
  const auto may_come = [&](const Encoding& one) {
    return one.mark.size() > raw_.size() && one.mark.starts_with(raw_);
  };
  if (!at_end_ && std::ranges::any_of(kEncodings, may_come)) return;
  encoding_ = &*std::ranges::find_if(kEncodings, [&](const Encoding& one) { return raw_.starts_with(one.mark); });
  raw_.erase(0, encoding_->mark.size());
}

void TextDecoder::add(std::string_view bytes, bool at_end) {
  raw_ += bytes;
  at_end_ = at_end;
  if (encoding_ == nullptr) find_encoding();
}

void TextDecoder::restart(std::string_view bytes) {
  raw_ = bytes;
  if (encoding_->unit_bytes == 1) raw_.erase(raw_.begin(), std::ranges::find_if_not(raw_, is_continuation_byte));
  if (encoding_->unit_bytes == 2 && raw_.size() >= 2 && is_low_surrogate(unit_at(0))) raw_.erase(0, 2);
}

void TextDecoder::decode(std::string& text) {
  if (encoding_ == nullptr) return;
  const size_t from = text.size();
  if (encoding_->unit_bytes > 1) {
    decode_wide(text);
  } else if (marks_faults_) {
    decode_marking_faults(text);
  } else {
    decode_utf8(text);
  }
  normalize(text, from);
}

void TextDecoder::decode_utf8(std::string& text) {
  const size_t nul = raw_.find('\0');
  const size_t valid = std::min(nul, find_invalid_utf8(raw_).value_or(raw_.size()));
  const bool may_go_on = !at_end_ && valid != nul && raw_.size() - valid < kLongestCharacter;
  text.append(raw_, 0, valid);
  if (valid < raw_.size() && !may_go_on) fault_ = diagnose(raw_, valid);
  raw_.erase(0, valid);
}

void TextDecoder::decode_marking_faults(std::string& text) {
  size_t valid = 0;
  while (valid < raw_.size()) {
    valid += find_invalid_utf8(std::string_view(raw_).substr(valid)).value_or(raw_.size() - valid);
    if (raw_.size() - valid < (at_end_ ? 1 : kLongestCharacter)) break;
    raw_[valid++] = '\0';
  }
  text.append(raw_, 0, valid);
  raw_.erase(0, valid);
}

char32_t TextDecoder::unit_at(size_t at) const {
  char32_t unit = 0;
  for (size_t i = 0; i < encoding_->unit_bytes; ++i) {
    unit = unit << 8 | static_cast<uint8_t>(raw_[at + (encoding_->big_endian ? i : encoding_->unit_bytes - 1 - i)]);
  }
  return unit;
}

void TextDecoder::decode_wide(std::string& text) {
  const auto invalid = [&] {
    return fmt::format("invalid or truncated {0}; drop the bad bytes with `iconv -c -f {0} -t UTF-8`", encoding_->name);
  };
  size_t at = 0;
  while (at + encoding_->unit_bytes <= raw_.size()) {
    char32_t character = unit_at(at);
    size_t length = encoding_->unit_bytes;
    if (length == 2 && is_high_surrogate(character)) {
      length = 4;
      if (at + length > raw_.size()) break;
      const char32_t low = unit_at(at + 2);
      if (is_low_surrogate(low)) character = 0x10000 + ((character - 0xd800) << 10) + (low - 0xdc00);
    }
    if (character == 0) fault_ = kNotText;
    if (character > 0x10ffff || is_high_surrogate(character) || is_low_surrogate(character)) fault_ = invalid();
    if (!fault_.empty()) return;
    append_utf8(character, text);
    at += length;
  }
  raw_.erase(0, at);
  if (at_end_ && !raw_.empty()) fault_ = invalid();
}

void TextDecoder::normalize(std::string& text, size_t from) {
  if (!keeps_returns_ && (after_return_ || text.find('\r', from) != std::string::npos)) {
    size_t kept = from;
    for (size_t at = from; at < text.size(); ++at) {
      const char byte = text[at];
      if (byte != '\n' || !after_return_) text[kept++] = byte == '\r' ? '\n' : byte;
      after_return_ = byte == '\r';
    }
    text.resize(kept);
  }
  line_ += std::ranges::count(std::string_view(text).substr(from), '\n');
}

}  // namespace octavo
