#include "translate/content/content.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "translate/content/icu_message.h"
#include "translate/content/protection.h"

namespace octavo::content {

Writer escaping(std::string (*escape)(std::string_view)) {
  return [escape](const Passage& passage) {
    std::string result;
    std::string run;
    passage.visit([&](std::string_view text) { run += text; },
                  [&](const Code& code) {
                    if (!code.is_text) result += escape(std::exchange(run, {}));
                    (code.is_text ? run : result) += code.frame.bytes;
                  });
    return result + escape(run);
  };
}

void Content::require_room(size_t count) {
  if (count > kMostCodes)
    reject("there are over {} passages, tags and placeholders; divide the text", format_count(kMostCodes));
}

Content Content::of_text(std::string_view text, Splitting splitting) {
  Content content;
  Passage passage;
  passage.add_text(text);
  content.parts.emplace_back().insert(content.add({std::move(passage), splitting}));
  return content;
}

size_t Content::add_nested(Unit unit, int depth) {
  constexpr int kDeepestMessage = 8;
  const AddBranch add_branch = [&](Passage branch, std::optional<std::string> original) {
    return add_nested({std::move(branch), Splitting::sentences, {}, std::move(original)}, depth + 1);
  };
  unit.passage = with_placeholders_as_codes(
      with_messages_as_codes(std::move(unit.passage), depth < kDeepestMessage ? add_branch : AddBranch()), kMostCodes);
  codes_ += 1 + unit.passage.codes.size();
  require_room(codes_);
  units_.push_back(std::move(unit));
  return units_.size() - 1;
}

const Passage& Content::version_of(size_t index, std::span<const Passage> translations, bool& changed) const {
  if (translations.empty()) return units_[index].passage;
  changed = changed || translations[index] != units_[index].passage;
  return translations[index];
}

Passage Content::filled(const Passage& passage, std::span<const Passage> translations, bool is_branch,
                        bool& changed) const {
  Passage result;
  const auto add_syntax = [&](std::string_view bytes) { result.add_code({Code::Kind::atom, Frame::of(bytes), true}); };
  const auto add_message = [&](const Frame& message) {
    size_t done = 0;
    for (const auto& [offset, index] : message.slots) {
      add_syntax(std::string_view(message.bytes).substr(done, offset - done));
      done = offset;
      bool differs = false;
      const Passage branch = filled(version_of(index, translations, differs), translations, true, differs);
      const std::optional<std::string>& original = units_[index].original;
      !differs&& original ? add_syntax(*original) : result.append(branch);
      changed = changed || differs;
    }
    add_syntax(std::string_view(message.bytes).substr(done));
  };
  passage.visit([&](std::string_view text) { result.text += is_branch ? escape_branch(text) : text; },
                [&](Code code) {
                  if (code.is_text && !code.frame.slots.empty()) return add_message(code.frame);
                  if (!code.frame.slots.empty()) code.frame = {fill(code.frame, translations, changed)};
                  result.add_code(std::move(code));
                });
  return result;
}

Passage Content::as_written(const Passage& passage) const {
  bool changed = false;
  return filled(passage, {}, false, changed);
}

std::string Content::fill(const Frame& frame, std::span<const Passage> translations, bool& changed) const {
  std::string result;
  size_t done = 0;
  for (const auto& [offset, index] : frame.slots) {
    const Unit& unit = units_[index];
    bool differs = false;
    const Passage passage = filled(version_of(index, translations, differs), translations, false, differs);
    result.append(frame.bytes, done, offset - done);
    done = offset;
    result += !differs && unit.original ? *unit.original : unit.write ? unit.write(passage) : passage.plain();
    changed = changed || differs;
  }
  result.append(frame.bytes, done);
  return result;
}

std::string Content::write(std::span<const Passage> translations) const {
  bool changed = false;
  if (!pack) return fill(parts.at(0), translations, changed);
  std::vector<std::string> written(parts.size());
  std::ranges::transform(parts, written.begin(), [&](const Frame& part) { return fill(part, translations, changed); });
  return pack(std::move(written));
}

}  // namespace octavo::content
