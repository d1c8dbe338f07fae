#include "translate/languages.h"

#include <language_table.h>

#include <algorithm>
#include <unordered_map>

#include "text/characters.h"

namespace octavo {
namespace {

using language_table::kLanguages;
using language_table::Language;

const Language* find_language(std::string_view code) {
  static const auto by_code = [] {
    std::unordered_map<std::string_view, const Language*> index;
    for (const Language& language : kLanguages) {
      index.try_emplace(language.code, &language);
      for (std::string_view others = language.other_codes; !others.empty();) {
        if (const std::string_view other = take_until(others, ' '); !other.empty()) index.try_emplace(other, &language);
      }
    }
    return index;
  }();
  const auto found = by_code.find(code);
  return found == by_code.end() ? nullptr : found->second;
}

std::string plain_code(std::string_view code) { return lower_case(replace_all(code, "_", "-")); }

std::string_view find_script(std::string_view subtags, char separator) {
  while (!subtags.empty()) {
    if (const std::string_view subtag = take_until(subtags, separator); subtag.size() == 4) return subtag;
  }
  return {};
}

}  // namespace

std::string canonical_language(std::string_view code) {
  std::string plain = plain_code(code);
  std::string_view rest = plain;
  const Language* language = find_language(take_until(rest, '-'));
  if (language == nullptr) return plain;
  std::string canonical(language->code);
  while (!rest.empty()) {
    const std::string_view subtag = take_until(rest, '-');
    if (!is_one_of(subtag, language->usual_subtags)) canonical.append("-").append(subtag);
  }
  return canonical;
}

std::string language_name(std::string_view code) {
  std::string_view subtags = code;
  const Language* language = find_language(take_until(subtags, '-'));
  if (language == nullptr) return std::string(code);
  std::string name(language->name);
  return subtags.empty() ? name : name + " (" + upper_case(std::string(subtags)) + ')';
}

std::vector<std::string> named_languages() {
  std::vector<std::string> codes;
  for (const Language& language : kLanguages) codes.emplace_back(language.code);
  return codes;
}

std::string named_script(std::string_view code) {
  const std::string plain = plain_code(code);
  std::string_view subtags = plain;
  const Language* language = find_language(take_until(subtags, '-'));
  const std::string_view script = find_script(subtags, '-');
  if (!script.empty() || language == nullptr || language->code != "zh") return std::string(script);
  if (is_one_of(subtags, " tw hk mo ")) return "hant";
  return is_one_of(subtags, " cn sg ") ? "hans" : "";
}

std::string script_of(std::string_view code) {
  std::string named = named_script(code);
  const Language* language = find_language(take_until(code, '-'));
  if (!named.empty() || language == nullptr) return named;
  return std::string(find_script(language->usual_subtags, ' '));
}

bool has_no_spaces(std::string_view code) { return is_one_of(take_until(code, '-'), " ja zh yue "); }

std::string_view language_with_name(std::string_view word) {
  const auto& names = language_table::kLanguageNames;
  const auto* found = std::ranges::lower_bound(names, word, {}, [](const auto& entry) { return entry.first; });
  return found != std::end(names) && found->first == word ? found->second : "";
}

bool is_language_name(std::string_view word) {
  return plain_code(language_name(language_with_name(word))) == word && !word.empty();
}

}  // namespace octavo
