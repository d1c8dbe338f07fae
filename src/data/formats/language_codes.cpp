#include "data/formats/language_codes.h"

#include <language_table.h>

#include <algorithm>
#include <cctype>

#include "data/formats/names.h"
#include "io/byte_reader.h"
#include "text/utf8.h"
#include "translate/languages.h"

namespace octavo {
namespace {

/// Nearly any three letters are a code of ISO 639-3, src and ref among them, so only common ones count alone: these,
/// and those of the languages that have a name.
constexpr std::string_view kOtherCommonCodes = " ceb fil hau mya nno uzb yue zul ";

constexpr size_t kLongestName = 40;

/// Suffixes of three letters that say what a file is for, and not its language.
constexpr std::string_view kOtherSuffixes = " src tgt trg ref hyp out sys tok bpe spm raw txt dat dev val tst new old ";

constexpr std::string_view kJoiners = "-_";

bool is_letters(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return std::isalpha(byte) != 0; });
}

bool is_region(std::string_view tag) {
  return tag.size() == 2 ? is_letters(tag) : tag.size() == 3 && tag.find_first_not_of("0123456789") == tag.npos;
}

/// `tag` starts with its joiner. After an underscore only a capital tells deu_Latn from en_text.
bool is_script(std::string_view tag) {
  if (tag.size() != 5 || !is_letters(tag.substr(1))) return false;
  return tag[0] == '-' || (tag[1] < 'a' && tag[2] >= 'a' && tag != "_Text");
}

/// "de" for deu-latn.
std::string main_language(std::string_view folded) { return canonical_language(folded.substr(0, folded.find('-'))); }

std::string_view subtags_of(std::string_view folded) {
  return folded.substr(std::min(folded.find('-'), folded.size()));
}

std::string last_part_of(const std::filesystem::path& path) {
  std::filesystem::path file = without_compression(path).filename();
  if (lowercase_suffix(file) == ".txt") file.replace_extension();
  const std::string name = replace_invalid_utf8(file.string());
  return name.substr(name.rfind('.') + 1);
}

/// `remark` is what follows the name in brackets: a code, a region or a script.
std::string with_remark(const std::string& code, std::string_view remark) {
  if (remark == "simplified" || remark == "traditional") return code + (remark == "simplified" ? "-Hans" : "-Hant");
  if (remark == code || is_variant(fold_language(remark), code)) return tidy_language(remark);
  const std::string regional = code + '-' + std::string(remark == "uk" ? "gb" : remark);
  return remark.size() == 2 && is_language_code(regional) ? tidy_language(regional) : "";
}

}  // namespace

bool is_language_code(std::string_view name) {
  name = trim(name);
  const std::string_view language = name.substr(0, name.find_first_of(kJoiners));
  if (language.size() < 2 || language.size() > 3 || !is_letters(language)) return false;
  std::string_view rest = name.substr(language.size());
  const bool has_script = is_script(rest.substr(0, rest.find_first_of(kJoiners, 1)));
  if (has_script) rest.remove_prefix(5);
  if (!rest.empty() && !is_region(rest.substr(1))) return false;
  if (language.size() == 2) return is_one_of(fold_name(language), language_table::kTwoLetterCodes);
  return has_script || is_one_of(fold_name(language), kOtherCommonCodes) || canonical_language(language).size() == 2;
}

std::string tidy_language(std::string_view name) {
  if (!is_language_code(name)) return std::string(trim(name));
  std::string code = fold_name(name);
  for (size_t at = code.find_first_of(kJoiners); at != std::string::npos;) {
    const size_t end = code.find_first_of(kJoiners, at + 1);
    const size_t capitals = std::min(end, code.size()) - at == 3 ? 2 : 1;
    for (size_t i = at + 1; i <= at + capitals; ++i) code[i] = static_cast<char>(std::toupper(code[i]));
    at = end;
  }
  return code;
}

std::string fold_language(std::string_view name) {
  std::string folded = fold_name(name);
  std::ranges::replace(folded, '_', '-');
  return folded;
}

bool is_variant(std::string_view one, std::string_view other) {
  if (one == other || main_language(one) != main_language(other)) return false;
  if (canonical_language(one) == canonical_language(other)) return true;
  std::string_view longer = subtags_of(one);
  std::string_view shorter = subtags_of(other);
  if (longer.size() < shorter.size()) std::swap(longer, shorter);
  return longer.size() > shorter.size() && longer.starts_with(shorter) && longer[shorter.size()] == '-';
}

bool is_same_language(std::string_view one, std::string_view other) {
  const std::string first = fold_language(as_language_code(one));
  const std::string second = fold_language(as_language_code(other));
  return first == second || is_variant(first, second);
}

std::string language_of_file(const std::filesystem::path& path, const std::filesystem::path& partner) {
  const std::string last = last_part_of(path);
  if (is_language_code(last)) return tidy_language(last);
  const std::string other = last_part_of(partner);
  const bool is_rare_code = last.size() == 3 && is_letters(last) && !is_one_of(fold_name(last), kOtherSuffixes);
  return is_rare_code && other.size() == 3 && is_language_code(other) ? fold_name(last) : "";
}

std::string language_named(std::string_view name) {
  if (name.size() <= 3 || name.size() > kLongestName) return "";
  const std::string folded = fold_name(name);
  const std::string_view whole = folded;
  const size_t bracket = whole.ends_with(')') ? whole.find('(') : std::string_view::npos;
  std::string code(language_with_name(trim(whole.substr(0, bracket))));
  if (code.empty() || bracket == std::string_view::npos) return code;
  return with_remark(code, trim(whole.substr(bracket + 1, whole.size() - bracket - 2)));
}

std::string as_language_code(std::string_view name) {
  std::string code = language_named(name);
  return code.empty() ? std::string(name) : code;
}

}  // namespace octavo
