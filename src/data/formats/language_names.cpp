#include "data/formats/language_names.h"

#include <array>
#include <unordered_map>

#include "data/formats/language_codes.h"
#include "data/formats/names.h"
#include "translate/languages.h"

namespace octavo {
namespace {

constexpr size_t kLongestName = 40;

struct Names {
  std::string_view code;
  std::string_view words;  ///< its own name and those in other common languages, each with a space after it
};

constexpr auto kNames = std::to_array<Names>({
    {"ar", "العربية arabisch arabe árabe arabo arabski арабский 阿拉伯语 アラビア語 "},
    {"bg", "български bulgarisch bulgare búlgaro bulgaro болгарский "},
    {"ca", "català katalanisch catalán catalano "},
    {"cs", "čeština česky tschechisch tchèque checo ceco czeski чешский "},
    {"da", "dansk dänisch danois danés danese deens датский "},
    {"de",
     "deutsch allemand alemán tedesco alemão duits niemiecki němčina tyska tysk saksa almanca "
     "немецкий німецька 德语 德文 ドイツ語 독일어 "},
    {"el", "ελληνικά griechisch grec griego greco греческий "},
    {"en",
     "englisch anglais inglés inglese inglês engels angielski angličtina engelska engelsk "
     "englanti angol ingilizce английский англійська αγγλικά الإنجليزية אנגלית inggris 英语 英文 英語 "
     "영어 "},
    {"es",
     "español castellano spanisch espagnol spagnolo espanhol spaans hiszpański испанский 西班牙语 "
     "スペイン語 "},
    {"fa", "فارسی farsi persisch persan "},
    {"fi", "suomi finnisch finnois finés finlandese финский "},
    {"fr",
     "français francais französisch francés francese francês frans francuski французский 法语 法文 "
     "フランス語 "},
    {"he", "עברית hebräisch hébreu hebreo иврит "},
    {"hi", "हिन्दी हिंदी "},
    {"hr", "hrvatski kroatisch croate "},
    {"hu", "magyar ungarisch hongrois húngaro ungherese венгерский "},
    {"id", "indonesisch indonésien "},
    {"it", "italiano italienisch italien italiaans włoski итальянский 意大利语 イタリア語 "},
    {"ja", "日本語 japanisch japonais japonés giapponese japonês japans японский 日语 日文 일본어 "},
    {"ko", "한국어 koreanisch coréen coreano корейский 韩语 韓国語 "},
    {"nb", "norsk norwegisch norvégien noruego "},
    {"nl", "nederlands niederländisch néerlandais neerlandés olandese holandês нидерландский "},
    {"pl", "polski polnisch polonais polaco polacco польский "},
    {"pt", "português portugiesisch portugais portugués portoghese portugees португальский 葡萄牙语 "},
    {"ro", "română rumänisch roumain rumano rumeno румынский "},
    {"ru", "русский russisch russe ruso russo rosyjski російська 俄语 ロシア語 "},
    {"sk", "slovenčina slowakisch slovaque "},
    {"sv", "svenska schwedisch suédois sueco svedese zweeds шведский "},
    {"th", "ไทย thailändisch "},
    {"tr", "türkçe türkisch turc turco turks турецкий "},
    {"uk", "українська ukrainisch ukrainien ucraniano ukraiński украинский "},
    {"vi", "vietnamesisch vietnamien "},
    {"zh", "中文 汉语 漢語 chinesisch chinois chino cinese chinês chinees китайский 中国語 중국어 "},
});

std::string_view code_of(std::string_view folded) {
  static const auto codes = [] {
    std::unordered_map<std::string_view, std::string_view> all;
    for (auto [code, words] : kNames) {
      for (; !words.empty(); words.remove_prefix(words.find(' ') + 1)) all[words.substr(0, words.find(' '))] = code;
    }
    return all;
  }();
  const auto found = codes.find(folded);
  return found == codes.end() ? language_with_name(folded) : found->second;
}

/// `remark` is what follows the name in brackets: a code, a region or a script.
std::string with_remark(const std::string& code, std::string_view remark) {
  if (remark == "simplified" || remark == "traditional") return code + (remark == "simplified" ? "-Hans" : "-Hant");
  if (remark == code || is_variant(fold_language(remark), code)) return tidy_language(remark);
  const std::string regional = code + '-' + std::string(remark == "uk" ? "gb" : remark);
  return remark.size() == 2 && is_language_code(regional) ? tidy_language(regional) : "";
}

}  // namespace

std::string language_named(std::string_view name) {
  if (name.size() <= 3 || name.size() > kLongestName) return "";
  const std::string folded = fold_name(name);
  const std::string_view whole = folded;
  const size_t bracket = whole.ends_with(')') ? whole.find('(') : std::string_view::npos;
  std::string code(code_of(trim(whole.substr(0, bracket))));
  if (code.empty() || bracket == std::string_view::npos) return code;
  return with_remark(code, trim(whole.substr(bracket + 1, whole.size() - bracket - 2)));
}

std::string as_language_code(std::string_view name) {
  std::string code = language_named(name);
  return code.empty() ? std::string(name) : code;
}

}  // namespace octavo
