#include "translate/languages.h"

#include <algorithm>
#include <array>
#include <cctype>

namespace octavo {
namespace {

struct Language {
  std::string_view code;  ///< of ISO 639-1
  std::string_view name;
  std::string_view other_codes;
  std::string_view usual_subtags;  ///< the region and script that go without saying
};

constexpr auto kLanguages = std::to_array<Language>({
    {"af", "Afrikaans", "afr", "za latn"},   {"am", "Amharic", "amh", "et ethi"},
    {"ar", "Arabic", "ara arb", "sa arab"},  {"az", "Azerbaijani", "aze", "az latn"},
    {"be", "Belarusian", "bel", "by cyrl"},  {"bg", "Bulgarian", "bul", "bg cyrl"},
    {"bn", "Bengali", "ben", "bd beng"},     {"ca", "Catalan", "cat", "es latn"},
    {"cs", "Czech", "ces", "cz latn"},       {"cy", "Welsh", "cym", "gb latn"},
    {"da", "Danish", "dan", "dk latn"},      {"de", "German", "deu ger", "de latn"},
    {"el", "Greek", "ell", "gr grek"},       {"en", "English", "eng", "us latn"},
    {"eo", "Esperanto", "epo", "latn"},      {"es", "Spanish", "spa", "es latn"},
    {"et", "Estonian", "est", "ee latn"},    {"eu", "Basque", "eus", "es latn"},
    {"fa", "Persian", "fas pes", "ir arab"}, {"fi", "Finnish", "fin", "fi latn"},
    {"fr", "French", "fra fre", "fr latn"},  {"ga", "Irish", "gle", "ie latn"},
    {"gl", "Galician", "glg", "es latn"},    {"gu", "Gujarati", "guj", "in gujr"},
    {"he", "Hebrew", "heb", "il hebr"},      {"hi", "Hindi", "hin", "in deva"},
    {"hr", "Croatian", "hrv", "hr latn"},    {"hu", "Hungarian", "hun", "hu latn"},
    {"hy", "Armenian", "hye", "am armn"},    {"id", "Indonesian", "ind", "id latn"},
    {"is", "Icelandic", "isl", "is latn"},   {"it", "Italian", "ita", "it latn"},
    {"ja", "Japanese", "jpn", "jp jpan"},    {"ka", "Georgian", "kat", "ge geor"},
    {"kk", "Kazakh", "kaz", "kz cyrl"},      {"km", "Khmer", "khm", "kh khmr"},
    {"ko", "Korean", "kor", "kr hang"},      {"la", "Latin", "lat", "latn"},
    {"lt", "Lithuanian", "lit", "lt latn"},  {"lv", "Latvian", "lav lvs", "lv latn"},
    {"mk", "Macedonian", "mkd", "mk cyrl"},  {"ml", "Malayalam", "mal", "in mlym"},
    {"mr", "Marathi", "mar", "in deva"},     {"ms", "Malay", "msa zsm", "my latn"},
    {"mt", "Maltese", "mlt", "mt latn"},     {"nb", "Norwegian", "nob no nor", "no latn"},
    {"ne", "Nepali", "nep npi", "np deva"},  {"nl", "Dutch", "nld", "nl latn"},
    {"pl", "Polish", "pol", "pl latn"},      {"pt", "Portuguese", "por", "latn"},
    {"ro", "Romanian", "ron", "ro latn"},    {"ru", "Russian", "rus", "ru cyrl"},
    {"sk", "Slovak", "slk", "sk latn"},      {"sl", "Slovenian", "slv", "si latn"},
    {"sq", "Albanian", "sqi", "al latn"},    {"sr", "Serbian", "srp", "rs cyrl"},
    {"sv", "Swedish", "swe", "se latn"},     {"sw", "Swahili", "swa swh", "tz latn"},
    {"ta", "Tamil", "tam", "in taml"},       {"te", "Telugu", "tel", "in telu"},
    {"th", "Thai", "tha", "th thai"},        {"tl", "Tagalog", "tgl", "ph latn"},
    {"tr", "Turkish", "tur", "tr latn"},     {"uk", "Ukrainian", "ukr", "ua cyrl"},
    {"ur", "Urdu", "urd", "pk arab"},        {"vi", "Vietnamese", "vie", "vn latn"},
    {"zh", "Chinese", "zho cmn", "cn hans"},
});

/// Removes and returns what comes before the first separator.
std::string_view take_word(std::string_view& text, char separator) {
  const std::string_view word = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(word.size() + 1, text.size()));
  return word;
}

bool lists(std::string_view words, std::string_view word) {
  while (!words.empty()) {
    if (take_word(words, ' ') == word) return true;
  }
  return false;
}

const Language* find_language(std::string_view code) {
  auto found = std::ranges::find(kLanguages, code, &Language::code);
  if (found == kLanguages.end()) {
    found = std::ranges::find_if(kLanguages, [&](const Language& one) { return lists(one.other_codes, code); });
  }
  return found == kLanguages.end() ? nullptr : &*found;
}

std::string plain_code(std::string_view code) {
  std::string plain;
  for (const unsigned char letter : code) plain += letter == '_' ? '-' : static_cast<char>(std::tolower(letter));
  return plain;
}

std::string_view find_script(std::string_view subtags, char separator) {
  while (!subtags.empty()) {
    if (const std::string_view subtag = take_word(subtags, separator); subtag.size() == 4) return subtag;
  }
  return {};
}

}  // namespace

std::string canonical_language(std::string_view code) {
  std::string plain = plain_code(code);
  std::string_view rest = plain;
  const Language* language = find_language(take_word(rest, '-'));
  if (language == nullptr) return plain;
  std::string canonical(language->code);
  while (!rest.empty()) {
    const std::string_view subtag = take_word(rest, '-');
    if (!lists(language->usual_subtags, subtag)) canonical.append("-").append(subtag);
  }
  return canonical;
}

std::string language_name(std::string_view code) {
  std::string_view subtags = code;
  const Language* language = find_language(take_word(subtags, '-'));
  if (language == nullptr) return std::string(code);
  std::string name(language->name);
  if (subtags.empty()) return name;
  name += " (";
  for (const unsigned char letter : subtags) name += static_cast<char>(std::toupper(letter));
  return name + ')';
}

std::string named_script(std::string_view code) {
  const std::string plain = plain_code(code);
  std::string_view subtags = plain;
  const Language* language = find_language(take_word(subtags, '-'));
  const std::string_view script = find_script(subtags, '-');
  if (!script.empty() || language == nullptr || language->code != "zh") return std::string(script);
  if (lists("tw hk mo", subtags)) return "hant";
  return lists("cn sg", subtags) ? "hans" : "";
}

std::string script_of(std::string_view code) {
  std::string named = named_script(code);
  const Language* language = find_language(take_word(code, '-'));
  if (!named.empty() || language == nullptr) return named;
  return std::string(find_script(language->usual_subtags, ' '));
}

bool has_no_spaces(std::string_view code) { return lists("ja zh yue", take_word(code, '-')); }

std::string_view language_with_name(std::string_view word) {
  const auto same = [](unsigned char own, unsigned char letter) { return std::tolower(own) == letter; };
  const auto found =
      std::ranges::find_if(kLanguages, [&](const Language& one) { return std::ranges::equal(one.name, word, same); });
  return found == kLanguages.end() ? "" : found->code;
}

bool is_language_name(std::string_view word) { return !language_with_name(word).empty(); }

}  // namespace octavo
