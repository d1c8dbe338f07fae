#include "translate/engine/language_choice.h"

#include <algorithm>

#include "core/error.h"
#include "text/utf8.h"
#include "translate/detection.h"
#include "translate/languages.h"

namespace octavo {
namespace {

constexpr size_t kSampleBytes = 16 << 10;

void require_name(const std::string& code) {
  const bool is_plain =
      code.size() <= 12 && code.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos;
  if (!is_plain || language_name(code) == code)
    reject("{} is no language that has a name here; give a code such as de or pt-BR", code);
}

/// From all over a long text, so that its first page does not decide.
std::string sample_of(const content::Content& content) {
  constexpr size_t kPartBytes = 256;
  std::string all;
  for (const content::Content::Unit& unit : content.units())
    unit.passage.visit([&](std::string_view text) { all.append(text).append(" "); }, [](const auto&) {});
  if (all.size() <= kSampleBytes) return all;
  std::string sample;
  for (size_t at = 0; at < all.size(); at += all.size() / (kSampleBytes / kPartBytes)) {
    const size_t first = character_start(all, at);
    sample.append(all, first, character_start(all, at + kPartBytes) - first).append(" ");
  }
  return sample;
}

}  // namespace

LanguagePair resolve_languages(const Translation& translation, const LanguagePair& asked) {
  if (translation.pairs.empty()) {
    if (asked.to.empty()) reject("the model translates into many languages; name the target language");
    LanguagePair pair = asked.canonical();
    require_name(pair.to);
    if (!pair.from.empty()) require_name(pair.from);
    return pair;
  }
  const std::vector<LanguagePair> fitting = translation.meant_by(asked);
  const auto has_same_target = [&](const LanguagePair& pair) { return pair.to == fitting.front().to; };
  if (!asked.from.empty() || asked.to.empty() || fitting.empty() || !std::ranges::all_of(fitting, has_same_target))
    return translation.resolve(asked);
  return {"", fitting.front().to};
}

DetectedLanguages detect_languages(const Translation& translation, const std::string& target,
                                   const content::Content& content) {
  std::vector<std::string> sources;
  for (const LanguagePair& pair : translation.pairs) {
    if (pair.to == target) sources.push_back(pair.from);
  }
  const std::string sample = sample_of(content);
  const std::string sure = sure_language(sample);
  // The detector cannot tell one region's language from another's.
  const bool changes_region = std::ranges::count(sources, without_region(target), without_region) > 0;
  if (!changes_region && without_region(sure) == without_region(target) && script_of(sure) == script_of(target))
    return {{target, target}, true};
  if (sources.size() == 1) return {{sources.front(), target}};
  std::string source = sources.empty() && !sure.empty() ? sure : likeliest_language(sample, sources);
  if (source.empty()) source = sources.empty() ? "en" : sources.front();
  return {{source, target}};
}

}  // namespace octavo
