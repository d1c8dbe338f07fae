#include "text/tokenizer/decoder.h"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "text/characters.h"
#include "text/tokenizer/byte_level.h"
#include "text/utf8.h"

namespace octavo {
namespace {

/// The length of the longest start of an unfinished token whose matches later bytes cannot change. There is no such
/// place before `from`.
size_t settled_length(const Regex& pattern, std::string_view bytes, size_t from) {
  if (pattern.may_match_nothing()) return 0;
  std::optional<char32_t> right;
  for (size_t end = bytes.size(); end > 0 && end >= from;) {
    const size_t start = character_start(bytes, end - 1);
    const std::string_view character = bytes.substr(start, end - start);
    const auto left = find_invalid_utf8(character) ? std::nullopt : std::optional(first_character(character));
    if (left && !(right ? pattern.may_join(*left, *right) : pattern.may_join(*left))) return end;
    right = left;
    end = start;
  }
  return 0;
}

}  // namespace

std::optional<char> decoding::fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
  return static_cast<char>(byte);
}

TokenDecoder::TokenDecoder(std::span<const decoding::Step> steps, bool inside) : steps_(steps), inside_(inside) {
  bool is_fused = false;
  for (const decoding::Step& step : steps) {
    stages_.push_back({.is_first = !inside || is_fused, .is_fused = is_fused});
    is_fused = is_fused || std::holds_alternative<decoding::Fuse>(step);
  }
}

void TokenDecoder::add(std::string_view token, std::string& text) {
  text_ = &text;
  allowance_.add_text(token);
  pass(0, token, true);
}

void TokenDecoder::finish(std::string& text) {
  text_ = &text;
  for (size_t index = 0; index < steps_.size(); ++index) {
    Stage& stage = stages_[index];
    if (std::exchange(stage.is_in_run, false)) pass(index + 1, "", true);
    if (const std::optional<std::string> end = std::exchange(stage.last_end, std::nullopt)) {
      pass(index + 1, replaced(*end, std::get<decoding::WordEnd>(steps_[index]).pattern, inside_ ? " " : ""), true);
    }
  }
}

void TokenDecoder::drop_held_text() {
  for (size_t index = 0; index < steps_.size(); ++index) {
    stages_[index].held.clear();
    if (std::holds_alternative<decoding::Substitute>(steps_[index])) stages_[index].count = 0;
  }
}

void TokenDecoder::pass(size_t index, std::string_view bytes, bool ends_token) {
  if (index == steps_.size()) {
    *text_ += bytes;
    return;
  }
  Stage& stage = stages_[index];
  stage.held += bytes;
  std::visit([&](const auto& step) { run(step, index, ends_token); }, steps_[index]);
  if (!ends_token) return;
  stage.held.clear();
  stage.count = 0;
  stage.is_first = stage.is_fused;
}

void TokenDecoder::release(size_t index, size_t count, bool ends_token) {
  std::string& held = stages_[index].held;
  pass(index + 1, std::string_view(held).substr(0, count), ends_token);
  held.erase(0, count);
}

/// Bytes that are not UTF-8 stay as they are.
std::string TokenDecoder::replaced(std::string_view bytes, const Regex& pattern, std::string_view content) {
  std::string result;
  while (!bytes.empty()) {
    const std::string_view valid = bytes.substr(0, find_invalid_utf8(bytes).value_or(bytes.size()));
    Editor editor({valid}, {}, allowance_);
    pattern.for_each_match(valid, editor.matcher(),
                           [&](size_t begin, size_t end) { editor.replace(begin, end, content); });
    std::string storage;
    result.append(editor.finish(storage).text).append(bytes.substr(valid.size(), 1));
    bytes.remove_prefix(std::min(bytes.size(), valid.size() + 1));
  }
  return result;
}

void TokenDecoder::run(const decoding::Fuse& /*step*/, size_t index, bool /*ends_token*/) {
  stages_[index].is_in_run = true;
  release(index, std::string::npos, false);
}

void TokenDecoder::run(const decoding::Bytes& /*step*/, size_t index, bool ends_token) {
  if (ends_token) pass(index + 1, bytes_of_spelling(stages_[index].held), true);
}

void TokenDecoder::run(const decoding::ByteRuns& /*step*/, size_t index, bool ends_token) {
  if (!ends_token) return;
  Stage& stage = stages_[index];
  const std::optional<char> byte = decoding::fallback_byte(stage.held);
  if (std::exchange(stage.is_in_run, byte.has_value()) && !byte) pass(index + 1, "", true);
  pass(index + 1, byte ? std::string_view(&*byte, 1) : stage.held, !byte);
}

void TokenDecoder::run(const decoding::Substitute& step, size_t index, bool ends_token) {
  constexpr size_t kLongestCharacter = 4;
  Stage& stage = stages_[index];
  const size_t from = stage.count - std::min(stage.count, kLongestCharacter);
  const size_t length = ends_token ? stage.held.size() : settled_length(step.pattern, stage.held, from);
  const std::string& content = stage.is_first ? step.in_first_token : step.content;
  pass(index + 1, replaced(std::string_view(stage.held).substr(0, length), step.pattern, content), ends_token);
  stage.count = stage.held.erase(0, length).size();
}

void TokenDecoder::run(const decoding::Strip& step, size_t index, bool ends_token) {
  Stage& stage = stages_[index];
  if (inside_ && stage.is_fused) return release(index, std::string::npos, ends_token);
  const size_t width = step.character.size();
  size_t start = 0;
  for (; stage.count < step.start && stage.held.compare(start, width, step.character) == 0; ++stage.count)
    start += width;
  std::string_view rest = stage.held.erase(0, start);
  if (!ends_token && stage.count < step.start && step.character.starts_with(rest)) return;
  stage.count = step.start;
  for (size_t part = 1; !ends_token && step.stop > 0 && part < width; ++part) {
    if (!rest.ends_with(std::string_view(step.character).substr(0, part))) continue;
    rest.remove_suffix(part);
    break;
  }
  for (size_t count = 0; count < step.stop && rest.ends_with(step.character); ++count) rest.remove_suffix(width);
  release(index, rest.size(), ends_token);
}

void TokenDecoder::run(const decoding::Spaces& step, size_t index, bool ends_token) {
  Stage& stage = stages_[index];
  if (stage.is_first) return release(index, std::string::npos, ends_token);
  if (!ends_token) return;
  const bool continues = step.prefix && stage.held.starts_with(*step.prefix);
  pass(index + 1, continues ? stage.held.substr(step.prefix->size()) : ' ' + stage.held, true);
}

void TokenDecoder::run(const decoding::WordEnd& step, size_t index, bool ends_token) {
  if (!ends_token) return;
  Stage& stage = stages_[index];
  if (stage.last_end) pass(index + 1, replaced(*stage.last_end, step.pattern, " "), true);
  release(index, stage.held.find(step.suffix), false);
  stage.last_end = stage.held;
}

}  // namespace octavo
