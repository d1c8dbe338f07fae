#include "text/tokenizer/rewrite.h"

#include <utf8proc.h>

#include <algorithm>

#include "text/characters.h"
#include "text/tokenizer/regex/character_class.h"
#include "text/utf8.h"

namespace octavo {
namespace {

bool has_grapheme_class(char32_t character, utf8proc_boundclass_t kind) {
  return utf8proc_get_property(static_cast<int32_t>(character))->boundclass == kind;
}

/// The text must not be empty.
std::string_view first_grapheme(std::string_view text) {
  int32_t state = 0;
  std::string_view rest = text;
  for (auto left = static_cast<int32_t>(take_character(rest)); !rest.empty();) {
    const size_t length = text.size() - rest.size();
    const auto right = static_cast<int32_t>(take_character(rest));
    if (utf8proc_grapheme_break_stateful(left, right, &state)) return text.substr(0, length);
    left = right;
  }
  return text;
}

}  // namespace

void Replace::edit(Editor& editor) const {
  pattern.for_each_match(editor.stretch().text, editor.matcher(),
                         [&](size_t begin, size_t end) { editor.replace(begin, end, content); });
}

std::optional<Neighbours> Replace::across(Neighbours sides) const {
  if (pattern.may_match_nothing() || pattern.may_join(sides.left, sides.right)) return std::nullopt;
  const Cover left = pattern.cover_before_cut(sides.left);
  const Cover right = pattern.cover_after_cut(sides.right);
  const auto is_unknown = [&](Cover cover) { return cover.match && (cover.gap || content.empty()); };
  if (is_unknown(left) || is_unknown(right)) return std::nullopt;
  return Neighbours{left.match ? last_character(content) : sides.left,
                    right.match ? first_character(content) : sides.right};
}

void Prefix::edit(Editor& editor) const {
  const Stretch& stretch = editor.stretch();
  if (stretch.after_cut || (only_first && stretch.head == 0) || (unless_present && stretch.text.starts_with(text))) {
    return;
  }
  editor.replace(0, 0, text);
}

void StripSpaces::edit(Editor& editor) const {
  const std::string_view text = editor.stretch().text;
  const size_t begin = left && !editor.stretch().after_cut ? text.size() - trim_start(text).size() : 0;
  size_t end = text.size();
  while (right && end > begin && is_white_space(last_character(text.substr(0, end))))
    end = character_start(text, end - 1);
  if (begin > 0) editor.replace(0, begin, "");
  if (end < text.size()) editor.replace(end, text.size(), "");
}

std::optional<Neighbours> StripSpaces::across(Neighbours sides) {
  // White space on the right may vanish too, but only with all that follows it, and then the cut is at the end.
  return is_white_space(sides.left) ? std::nullopt : std::optional(sides);
}

void Normalize::edit(Editor& editor) const {
  const std::string_view text = editor.stretch().text;
  for (size_t end = 0; end < text.size();) {
    const std::string_view segment = first_unsettled_segment(text.substr(end), form);
    const auto begin = static_cast<size_t>(segment.data() - text.data());
    end = begin + segment.size();
    const std::string normal = to_normal_form(segment, form);
    if (normal == segment) continue;
    // What stays the same may be the end of a special token, which inserted marks must not make literal.
    const size_t same = character_start(segment, std::ranges::mismatch(segment, normal).in1 - segment.begin());
    editor.respell(begin + same, end, std::string_view(normal).substr(same));
  }
}

std::optional<Neighbours> Normalize::across(Neighbours sides) const {
  if (!starts_segment(sides.left, form) || !starts_segment(sides.right, form) || may_compose(sides.right, form)) {
    return std::nullopt;
  }
  return Neighbours{last_character(to_normal_form(to_utf8(sides.left), form)),
                    first_character(to_normal_form(to_utf8(sides.right), form))};
}

void Respell::edit(Editor& editor) const {
  const std::string_view text = editor.stretch().text;
  for (const char* at = text.data(); at != text.data() + text.size();) {
    const char* start = at;
    next_character(at);
    const std::string_view character(start, at);
    const std::string spelling = spell(character);
    if (spelling != character) editor.respell(start - text.data(), at - text.data(), spelling);
  }
}

std::optional<Neighbours> Respell::across(Neighbours sides) const {
  return Neighbours{last_character(spell(to_utf8(sides.left))), first_character(spell(to_utf8(sides.right)))};
}

Remap::Remap(CharacterMap map) : map_(std::move(map)) {
  constexpr char32_t kLeadersEnd = 0x20000;
  for (char32_t character = 0; character < kLeadersEnd; ++character) {
    if (!has_grapheme_class(character, UTF8PROC_BOUNDCLASS_PREPEND)) continue;
    const CharacterMap::Lookup found = map_.look_up(to_utf8(character));
    maps_leaders_ = maps_leaders_ || found.replacement || found.may_go_on;
  }
}

void Remap::edit(Editor& editor) const {
  constexpr size_t kLongestWhole = 5;  // in bytes, as in the library
  const std::string_view text = editor.stretch().text;
  const auto replace = [&](std::string_view part) {
    const std::optional<std::string_view> replacement = map_.look_up(part).replacement;
    const auto begin = static_cast<size_t>(part.data() - text.data());
    if (replacement) editor.respell(begin, begin + part.size(), *replacement);
    return replacement.has_value();
  };
  for (std::string_view rest = text; !rest.empty();) {
    std::string_view grapheme = first_grapheme(rest);
    rest.remove_prefix(grapheme.size());
    if (grapheme.size() <= kLongestWhole && replace(grapheme)) continue;
    while (!grapheme.empty()) {
      const std::string_view before = grapheme;
      take_character(grapheme);
      replace(before.substr(0, before.size() - grapheme.size()));
    }
  }
}

std::optional<Neighbours> Remap::across(Neighbours sides) const {
  const auto is_plain = [](char32_t one) { return has_grapheme_class(one, UTF8PROC_BOUNDCLASS_OTHER); };
  if (maps_leaders_ || !is_plain(sides.left) || !is_plain(sides.right)) return std::nullopt;
  const CharacterMap::Lookup left = map_.look_up(to_utf8(sides.left));
  const CharacterMap::Lookup right = map_.look_up(to_utf8(sides.right));
  if (right.may_go_on || left.replacement == "" || right.replacement == "") return std::nullopt;
  return Neighbours{left.replacement ? last_character(*left.replacement) : sides.left,
                    right.replacement ? first_character(*right.replacement) : sides.right};
}

Stretch rewrite(std::span<const Rewrite> steps, Stretch stretch, std::span<Insertion> literal, TextAllowance& allowance,
                std::string& storage) {
  for (const Rewrite& step : steps) {
    if (stretch.text.empty()) break;
    Editor editor(stretch, literal, allowance);
    std::visit([&](const auto& one) { one.edit(editor); }, step);
    stretch = editor.finish(storage);
  }
  return stretch;
}

std::string in_lower_case(std::string_view character) {
  std::string text;
  for (const char32_t small : regex::lower_case(first_character(character))) append_utf8(small, text);
  return text;
}

std::string with_spaces_if_chinese(std::string_view character) {
  static const regex::Program chinese(R"([\x{3400}-\x{4dbf}\x{4e00}-\x{9fff}\x{f900}-\x{faff}\x{20000}-\x{2a6df})"
                                      R"(\x{2a700}-\x{2b81f}\x{2b920}-\x{2ceaf}\x{2f800}-\x{2fa1f}])");
  const std::string text(character);
  return chinese.test(character) == true ? ' ' + text + ' ' : text;
}

}  // namespace octavo
