// Writes the header <language_table.h> from ICU, as the build is configured. Octavo so needs neither ICU's libraries
// nor their 30 MB of data when it runs.

#include <unicode/locid.h>
#include <unicode/uchar.h>

#include <algorithm>
#include <iostream>
#include <iterator>
#include <map>
#include <ranges>
#include <set>
#include <sstream>
#include <string>
#include <vector>

namespace {

/// The languages that translation prompts name, by the three-letter codes that may stand for them. Stored models and
/// example caches hold the codes and names that follow from this, so a change needs a new version of those formats.
constexpr const char* kPromptLanguages =
    "afr amh ara arb aze bel ben bul cat ces cmn cym dan deu ell eng epo est eus fas fin fra fre ger gle glg guj heb "
    "hin hrv hun hye ind isl ita jpn kat kaz khm kor lat lav lit lvs mal mar mkd mlt msa nep nld nob nor npi pes pol "
    "por "
    "ron rus slk slv spa sqi srp swa swe swh tam tel tgl tha tur ukr urd vie zho zsm";

/// A table's header may name a language in itself, or in one of these. English and German have their names in all.
constexpr const char* kHeaderLanguages = "en de fr es it pt nl pl ru uk zh zh_Hant ja ko";

struct Language {
  std::string name;
  std::string other_codes;
  std::string usual_subtags;
};

std::vector<std::string> words_of(const char* text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::string name_of(const std::string& code, const std::string& reader) {
  icu::UnicodeString name;
  std::string bytes;
  return icu::Locale(code.c_str()).getDisplayLanguage(reader.c_str(), name).toUTF8String(bytes);
}

std::string lowercase(const std::string& text) {
  icu::UnicodeString folded;
  const icu::UnicodeString given = icu::UnicodeString::fromUTF8(text);
  for (int32_t at = 0; at < given.length(); at = given.moveIndex32(at, 1)) folded.append(u_tolower(given.char32At(at)));
  std::string bytes;
  return folded.toUTF8String(bytes);
}

std::map<std::string, Language> prompt_languages() {
  std::map<std::string, Language> languages;
  for (const std::string& other : words_of(kPromptLanguages)) {
    UErrorCode status = U_ZERO_ERROR;
    icu::Locale locale = icu::Locale::createCanonical(other.c_str());
    const std::string code = other == "tgl" ? "tl" : other == "nor" ? "nb" : locale.getLanguage();
    locale.addLikelySubtags(status);
    Language& language = languages[code];
    language.name = name_of(code, "en");
    language.other_codes += " " + other;
    language.usual_subtags = lowercase(std::string(" ") + locale.getCountry() + " " + locale.getScript());
  }
  // Where translators' usage differs from ICU's. Egypt's Arabic and Brazil's Portuguese are variants to them.
  languages["ar"].usual_subtags = " sa arab";
  languages["ko"].usual_subtags = " kr hang";
  for (const char* code : {"eo", "la", "pt"}) languages[code].usual_subtags = " latn";
  languages["bn"].name = "Bengali";
  languages["tl"].name = "Tagalog";
  languages["nb"].name = "Norwegian";
  languages["nb"].other_codes += " no";
  return languages;
}

void write_names(const std::map<std::string, Language>& languages) {
  std::map<std::string, std::string> codes;
  for (const auto& [code, language] : languages) {
    std::vector<std::string> readers = words_of(kHeaderLanguages);
    readers.push_back(code);
    if (code == "en" || code == "de") std::ranges::copy(languages | std::views::keys, std::back_inserter(readers));
    codes[lowercase(language.name)] = code;
    for (const std::string& reader : readers)
      codes.emplace(lowercase(name_of(code == "nb" ? "no" : code, reader)), code);
  }
  std::cout << "/// In lower case and in order, each with its language's code.\n"
            << "constexpr std::pair<std::string_view, std::string_view> kLanguageNames[] = {\n";
  for (const auto& [name, code] : codes) std::cout << "{\"" << name << "\", \"" << code << "\"},\n";
  std::cout << "};\n";
}

}  // namespace

int main() {
  std::cout << "#pragma once\n#include <string_view>\n#include <utility>\nnamespace octavo::language_table {\n"
            << "/// The lists have a space around each word. The usual region and script go without saying.\n"
            << "struct Language { std::string_view code, name, other_codes, usual_subtags; };\n"
            << "constexpr Language kLanguages[] = {\n";
  const std::map<std::string, Language> languages = prompt_languages();
  for (const auto& [code, one] : languages) {
    std::cout << "{\"" << code << "\", \"" << one.name << "\", \"" << one.other_codes << " \", \"" << one.usual_subtags
              << " \"},\n";
  }
  std::cout << "};\n";
  write_names(languages);
  std::cout << "/// Unicode's Sentence_Terminal, in order.\nconstexpr char32_t kSentenceTerminals[] = {";
  for (UChar32 character = 0; character <= UCHAR_MAX_VALUE; ++character) {
    if (u_hasBinaryProperty(character, UCHAR_S_TERM) != 0) std::cout << character << ',';
  }
  std::cout << "};\n";
  std::cout << "/// ISO 639-1, without the codes that it has withdrawn.\nconstexpr std::string_view kTwoLetterCodes = "
               "\" tl ";  // ICU has fil for it
  const std::set<std::string> withdrawn{"bh", "in", "iw", "ji", "jw", "mo", "sh"};
  for (const char* const* code = icu::Locale::getISOLanguages(); *code != nullptr; ++code) {
    if (std::string_view(*code).size() == 2 && !withdrawn.contains(*code)) std::cout << *code << ' ';
  }
  std::cout << "\";\n}\n";
}
