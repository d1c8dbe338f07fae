#include "text/tokenizer/cut.h"

#include <algorithm>

#include "text/characters.h"
#include "text/tokenizer/tokenizer_file.h"
#include "text/utf8.h"

namespace octavo {
namespace {

std::optional<Neighbours> across(const Rewrite& step, Neighbours sides) {
  return std::visit([&](const auto& one) { return one.across(sides); }, step);
}

/// Whether it treats the start of a stretch otherwise after a cut.
bool minds_cuts(const Rewrite& step) {
  const auto* prefix = std::get_if<Prefix>(&step);
  return prefix != nullptr ? !prefix->only_first : std::holds_alternative<StripSpaces>(step);
}

/// Follows the two characters around a place through the pipeline. A cut is safe if no step looks across it until one
/// ends a word there, or else if no merge reaches across it.
class CutFinder {
 public:
  explicit CutFinder(const TokenizerParts& parts) : parts_(parts) {
    const auto step_minds_cuts = [](const PreTokenizer::Step& step) {
      return std::holds_alternative<Rewrite>(step) && minds_cuts(std::get<Rewrite>(step));
    };
    minds_cuts_ = std::ranges::any_of(parts.pipeline.normalizer, minds_cuts) ||
                  std::ranges::any_of(parts.pipeline.pre_tokenizer.steps, step_minds_cuts);
  }

  bool is_safe(Neighbours raw) const {
    std::optional<Neighbours> sides = raw;
    for (const Rewrite& step : parts_.pipeline.normalizer) {
      sides = across(step, *sides);
      if (!sides) return false;
    }
    return is_safe_for_words(*sides) && is_safe_for(parts_.added[0], raw) && is_safe_for(parts_.added[1], *sides);
  }

 private:
  bool is_safe_for(const AddedTokens& added, Neighbours sides) const {
    const std::string left = to_utf8(sides.left);
    // The text after an added token may get a prefix, and that after a cut gets none.
    return !(minds_cuts_ && added.may_end_with(left.back())) && !added.may_join(left, to_utf8(sides.right));
  }

  bool is_safe_for_words(Neighbours sides) const {
    bool is_split = false;
    for (const PreTokenizer::Step& step : parts_.pipeline.pre_tokenizer.steps) {
      if (const auto* split = std::get_if<Splitter>(&step)) {
        if (split->pattern.may_join(sides.left, sides.right)) return false;
        if (split->separates(sides)) return true;
        is_split = true;
        continue;
      }
      const std::optional<Neighbours> next = across(std::get<Rewrite>(step), sides);
      if (!next || (is_split && minds_cuts(std::get<Rewrite>(step)))) return false;
      sides = *next;
    }
    return !parts_.model.may_join(sides.left, sides.right);
  }

  const TokenizerParts& parts_;
  bool minds_cuts_;
};

}  // namespace

size_t find_last_cut(const TokenizerParts& parts, std::string_view text) {
  const auto take_last = [&] {
    const std::string_view last = text.substr(character_start(text, text.size() - 1));
    text.remove_suffix(last.size());
    return find_invalid_utf8(last) ? std::nullopt : std::optional(first_character(last));
  };
  const CutFinder finder(parts);
  std::optional<char32_t> right;  // there is none where the text stops inside a character
  while (!text.empty()) {
    const size_t cut = text.size();
    const std::optional<char32_t> left = take_last();
    if (left && right && finder.is_safe({*left, *right})) return cut;
    right = left;
  }
  return 0;
}

std::vector<size_t> find_token_cuts(const TokenizerParts& parts, const TracedText& text) {
  const AddedTokens& added = parts.added[0];
  std::vector<size_t> cuts;
  AddedTokens::Match last;
  while (const auto match = added.find(text.bytes(), last, {text.insertions()})) {
    const bool is_minded = match->begin > 0 && added.looks_past(text.bytes()[match->begin - 1]);
    if (!is_minded && match->begin + match->token->text.size() == match->token_end) cuts.push_back(match->begin);
    last = *match;
  }
  return cuts;
}

}  // namespace octavo
