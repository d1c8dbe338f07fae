#include "data/formats/direction.h"

#include <vector>

#include "data/formats/language_codes.h"
#include "data/formats/names.h"

namespace octavo {
namespace {

std::string list_languages(std::span<Value* const> texts) {
  std::vector<std::string_view> names;
  for (const Value* text : texts) names.emplace_back(text->name);
  return quote_all(names);
}

std::string folded_code(std::string_view name) { return fold_language(as_language_code(name)); }

}  // namespace

Direction::Direction(const RowOptions& options)
    : sides_{{{options.from, folded_code(options.from)}, {options.to, folded_code(options.to)}}},
      chosen_(!options.from.empty() && !options.to.empty()),
      assumed_(options.languages_are_assumed) {}

std::array<Value*, 2> Direction::match(std::span<Value* const> texts) const {
  std::array<Value*, 2> found{};
  for (const bool exact : {true, false}) {
    for (size_t side = 0; side < 2; ++side) {
      const std::string& wanted = sides_[side].folded;
      if (found[side] != nullptr || wanted.empty()) continue;
      for (Value* text : texts) {
        if (text == found[1 - side] || text->kind == Value::Kind::null) continue;
        const std::string language = folded_code(text->name);
        if (exact ? language != wanted : !is_variant(language, wanted)) continue;
        if (found[side] != nullptr) {
          reject_row("both {} and {} are {}; name one exactly with --{}, or remove one", quote(found[side]->name),
                     quote(text->name), quote(sides_[side].name), side == 0 ? "from" : "to");
        }
        found[side] = text;
      }
    }
  }
  return found;
}

void Direction::learn(std::span<Value* const> texts) {
  std::vector<Value*> offered(texts.begin(), texts.end());
  if (offered.size() > 2) std::erase_if(offered, [](const Value* text) { return text->is_blank(); });
  if (offered.size() > 2) {
    reject("the row has the languages {}; choose two with --from and --to", list_languages(offered));
  }
  if (offered.size() < 2) return;
  if (folded_code(offered[0]->name) == folded_code(offered[1]->name)) {
    reject_row("the row has the language {} twice; give it two languages", quote(offered[0]->name));
  }
  const std::array<Value*, 2> found = match(offered);
  if (found[0] == offered[1] || found[1] == offered[0]) std::swap(offered[0], offered[1]);
  for (size_t side = 0; side < 2; ++side) {
    if (!sides_[side].name.empty() && found[side] == nullptr) return;
  }
  for (size_t side = 0; side < 2; ++side) {
    if (sides_[side].name.empty())
      sides_[side] = {tidy_language(as_language_code(offered[side]->name)), folded_code(offered[side]->name)};
  }
}

std::optional<TranslationRow> Direction::pick(std::span<Value* const> texts) {
  for (const Value* text : texts) {
    if (trim(text->name).empty()) reject_row("a text has no language; name it");
  }
  if (example_.empty()) {
    example_ = list_languages(texts);
    if (assumed_ && texts.size() <= 2) chosen_ = false;  // the model only put the file's own two in order
  }
  const auto is_known = [&] { return !sides_[0].name.empty() && !sides_[1].name.empty(); };
  if (!is_known()) learn(texts);
  const std::array<Value*, 2> found = match(texts);
  for (size_t side = 0; side < 2; ++side) sides_[side].seen = sides_[side].seen || found[side] != nullptr;
  if (!is_known()) return std::nullopt;
  for (const Value* text : texts) {
    if (chosen_ || text == found[0] || text == found[1] || text->is_blank()) continue;
    reject("the file has the language {} besides {} and {}; choose two with --from and --to", quote(text->name),
           quote(sides_[0].name), quote(sides_[1].name));
  }
  if (found[0] == nullptr || found[1] == nullptr || found[0]->is_blank() || found[1]->is_blank()) return std::nullopt;
  return TranslationRow{sides_[0].name, sides_[1].name, found[0]->take_text(), found[1]->take_text()};
}

std::string Direction::explain_absence() const {
  for (const Side& side : sides_) {
    if (example_.empty() || side.seen || side.name.empty()) continue;
    return fmt::format("no row has text in {}, and the first has {}; name the file's languages with --from and --to",
                       quote(side.name), example_);
  }
  return "";
}

}  // namespace octavo
