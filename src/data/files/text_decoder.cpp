#include "data/files/text_decoder.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "core/error.h"
#include "data/formats/names.h"
#include "text/utf8.h"

namespace octavo {
namespace {

using namespace std::string_view_literals;

struct Mark {
  std::string_view bytes;
  std::string_view encoding;
  size_t unit_bytes;
};

/// UTF-32's little-endian mark begins with UTF-16's, so it comes first.
constexpr auto kMarks = std::to_array<Mark>({
    {"\xff\xfe\0\0"sv, "UTF-32LE", 4},
    {"\0\0\xfe\xff"sv, "UTF-32BE", 4},
    {"\xff\xfe", "UTF-16LE", 2},
    {"\xfe\xff", "UTF-16BE", 2},
    {"\xef\xbb\xbf", "UTF-8", 1},
});

constexpr std::string_view kNotText =
    "a NUL byte, so this is binary or damaged, not text; repair it or leave it out, or for UTF-16 data without a "
    "byte-order mark pass `--encoding utf-16le`";

}  // namespace

TextDecoder::TextDecoder(std::string_view encoding) { open(encoding); }

void TextDecoder::open(std::string_view encoding) {
  encoding_ = encoding.empty() ? "UTF-8" : replace_invalid_utf8(encoding);
  converter_.reset();
  if (is_one_of(fold_name(encoding_), " utf-8 utf8 ")) return;
  iconv_t converter = iconv_open("UTF-8", encoding_.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    reject("the encoding {} is unknown; name one that `iconv -l` lists, such as windows-1252", quote(encoding_));
  }
  converter_.reset(converter);
}

void TextDecoder::read_mark() {
  const auto may_come = [&](const Mark& one) { return one.bytes.size() > raw_.size() && one.bytes.starts_with(raw_); };
  if (!at_end_ && std::ranges::any_of(kMarks, may_come)) return;
  has_begun_ = true;
  const auto mark = std::ranges::find_if(kMarks, [&](const Mark& one) { return raw_.starts_with(one.bytes); });
  if (mark == kMarks.end()) return;
  open(mark->encoding);
  mark_bytes_ = mark->bytes.size();
  unit_bytes_ = mark->unit_bytes;
  raw_.erase(0, mark_bytes_);
}

void TextDecoder::add(std::string_view bytes, bool at_end) {
  raw_ += bytes;
  at_end_ = at_end;
  if (!has_begun_) read_mark();
}

void TextDecoder::restart(std::string_view bytes) {
  raw_ = bytes;
  may_be_inside_character_ = true;
}

TextDecoder::Stop TextDecoder::convert(std::string_view& bytes, std::string& text) {
  if (!converter_) {
    const size_t valid = find_invalid_utf8(bytes).value_or(bytes.size());
    text += bytes.substr(0, valid);
    bytes.remove_prefix(valid);
    return bytes.empty() ? Stop::none : bytes.size() < kLongestCharacter ? Stop::incomplete : Stop::invalid;
  }
  // Some encodings hold a letter back for an accent that may follow, until a call with no input.
  for (bool flushes = false;;) {
    std::array<char, 1 << 14> block;
    char* in = const_cast<char*>(bytes.data());  // NOLINT(*-const-cast): iconv only reads it
    char* out = block.data();
    size_t in_left = bytes.size();
    size_t out_left = block.size();
    const bool stopped = iconv(converter_.get(), flushes ? nullptr : &in, &in_left, &out, &out_left) == SIZE_MAX;
    const int cause = stopped ? errno : 0;
    text.append(block.data(), out);
    bytes.remove_prefix(bytes.size() - in_left);
    if (cause == E2BIG) continue;
    if (stopped) return cause == EINVAL ? Stop::incomplete : Stop::invalid;
    if (!at_end_ || std::exchange(flushes, true)) return Stop::none;
  }
}

void TextDecoder::decode(std::string& text) {
  if (!has_begun_ || !fault_.empty()) return;
  const size_t from = text.size();
  const bool marks = marks_faults_ && !converter_;
  std::string_view rest = raw_;
  for (Stop stop = convert(rest, text); stop == Stop::invalid || (stop == Stop::incomplete && at_end_);
       stop = convert(rest, text)) {
    const bool is_cut_off =
        may_be_inside_character_ && text.size() == from && raw_.size() - rest.size() + unit_bytes_ < kLongestCharacter;
    if (!is_cut_off && !marks) {
      fault_ = fmt::format(
          "invalid {}{} (byte {:#04x}); save the file as UTF-8, or for data name its encoding, as in `--encoding "
          "windows-1252`",
          stop == Stop::incomplete && converter_ ? "or truncated " : "", encoding_, static_cast<uint8_t>(rest.front()));
      break;
    }
    if (!is_cut_off) text += '\0';
    rest.remove_prefix(std::min(unit_bytes_, rest.size()));
  }
  may_be_inside_character_ = false;
  raw_.erase(0, raw_.size() - rest.size());
  if (const size_t nul = marks ? std::string::npos : text.find('\0', from); nul != std::string::npos) {
    text.resize(nul);
    fault_ = kNotText;
  }
  normalize(text, from);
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

std::string decode_text(std::string_view bytes, std::string_view encoding, std::string_view name) {
  TextDecoder decoder(encoding);
  decoder.keep_returns();
  decoder.add(bytes, true);
  std::string text;
  decoder.decode(text);
  if (!decoder.fault().empty()) reject("{}, line {}: {}", name, decoder.line(), decoder.fault());
  return text;
}

}  // namespace octavo
