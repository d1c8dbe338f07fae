#include "text/tokenizer/regex/character_class.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <sstream>

#include "core/error.h"
#include "text/characters.h"
#include "text/tokenizer/regex/matcher.h"
#include "text/utf8.h"

namespace octavo::regex {
namespace {

/// The lists hold ranges in hexadecimal, PCRE2's properties with a capital, and those of this table after a `+`.
struct Amendment {
  std::string_view names;
  std::string_view added;
  std::string_view removed;
};

/// PCRE2 10.42 knows Unicode 14, Oniguruma knows 16, and each of Rust's tables has a version of its own.
constexpr auto kAmendments = std::to_array<Amendment>(
    {{" lu lc upper ", "1c89 a7cb-a7cc a7da a7dc 10d50-10d65"},
     {" ll lc lower ", "1c8a a7cd a7db 10d70-10d85 1df25-1df2a"},
     {" lm ", "10d4e 10d6f 16d40-16d42 16d6b-16d6c 1e030-1e06d 1e4eb"},
     {" lo ",
      "105c0-105f3 10d4a-10d4d 10d4f 10ec2-10ec4 1123f-11240 11380-11389 1138b 1138e 11390-113b5 113b7 113d1 113d3 "
      "11bc0-11be0 11f02 11f04-11f10 11f12-11f33 1342f 13441-13446 13460-143fa 16100-1611d 16d43-16d6a 18cff 1b132 "
      "1b155 1e4d0-1e4ea 1e5d0-1e5ed 1e5f0 2b739 2ebf0-2ee5d 31350-323af"},
     {" l ",
      "1c89-1c8a a7cb-a7cd a7da-a7dc 105c0-105f3 10d4a-10d65 10d6f-10d85 10ec2-10ec4 1123f-11240 11380-11389 1138b "
      "1138e 11390-113b5 113b7 113d1 113d3 11bc0-11be0 11f02 11f04-11f10 11f12-11f33 1342f 13441-13446 13460-143fa "
      "16100-1611d 16d40-16d6c 18cff 1b132 1b155 1df25-1df2a 1e030-1e06d 1e4d0-1e4eb 1e5d0-1e5ed 1e5f0 2b739 "
      "2ebf0-2ee5d 31350-323af"},
     {" mn ",
      "897 ece 10d69-10d6d 10efc-10eff 11241 113bb-113c0 113ce 113d0 113d2 113e1-113e2 11f00-11f01 11f36-11f3a "
      "11f40 11f42 11f5a 13440 13447-13455 1611e-16129 1612d-1612f 1e08f 1e4ec-1e4ef 1e5ee-1e5ef"},
     {" mc ",
      "cf3 113b8-113ba 113c2 113c5 113c7-113ca 113cc-113cd 113cf 1171e 11f03 11f34-11f35 11f3e-11f3f 11f41 "
      "1612a-1612c"},
     {" m ",
      "897 cf3 ece 10d69-10d6d 10efc-10eff 11241 113b8-113c0 113c2 113c5 113c7-113ca 113cc-113d0 113d2 113e1-113e2 "
      "11f00-11f01 11f03 11f34-11f3a 11f3e-11f42 11f5a 13440 13447-13455 1611e-1612f 1e08f 1e4ec-1e4ef 1e5ee-1e5ef"},
     {" nd n ",
      "10d40-10d49 116d0-116e3 11bf0-11bf9 11f50-11f59 16130-16139 16d70-16d79 1ccf0-1ccf9 1e4f0-1e4f9 1e5f1-1e5fa"},
     {" no n ", "1d2c0-1d2d3"},
     {" pd p ", "10d6e"},
     {" po p ", "1b4e-1b4f 1b7f 113d4-113d5 113d7-113d8 11b00-11b09 11be1 11f43-11f4f 16d6d-16d6f 1e5ff"},
     {" sm s ", "10d8e-10d8f"},
     {" so s ",
      "2427-2429 2ffc-2fff 31e4-31e5 31ef 1cc00-1ccef 1cd00-1ceb3 1f6dc 1f774-1f776 1f77b-1f7d9 1f8b2-1f8bb "
      "1f8c0-1f8c1 1fa75-1fa77 1fa87-1fa89 1fa8f-1fac6 1face-1fadc 1fadf-1fae9 1faf7-1faf8 1fbcb-1fbef"},
     {" cf ", "13439-1343f"},
     {" han ", "2b739 2ebf0-2ee5d 31350-323af"},
     {" latin ", "a7cb-a7cd a7da-a7dc 1df25-1df2a"},
     {" cyrillic ", "1c89-1c8a 1e030-1e06d 1e08f"},
     {" arabic ", "897 10ec2-10ec4 10efc-10eff"},
     {" hiragana ", "1b132"},
     {" katakana ", "1b155"},
     {" devanagari ", "11b00-11b09"},
     {" kannada ", "cf3"},
     {" lao ", "ece"},
     {" myanmar ", "116d0-116e3"},
     {" emoji ", "1f6dc 1fa75-1fa77 1fa87-1fa89 1fa8f-1fac6 1face-1fadc 1fadf-1fae9 1faf7-1faf8"},
     {" lower ", "10fc a7f2-a7f4 ab69 1e030-1e06d"},
     {" alpha ",
      "+l 363-36f 897 c04 cf3 f82-f83 1dd3-1de6 10d69 10efc 11080-11081 11241 113b8-113c0 113c2 113c5 113c7-113ca "
      "113cc-113cd 11f00-11f03 11f34-11f3a 11f3e-11f40 1611e-1612e 1e08f"},
     {" c ", "", "+l +m +n +p +s"},
     {" cn ", "", "+graph"},
     {" assigned ", "+graph Z Cc"},
     {" alnum ", "+alpha +nd"},
     {" blank ", "9 Zs"},
     {" xdigit ", "30-39 41-46 61-66"},
     {" graph ", "+l +m +n +p +s +cf Co"},
     {" print ", "+graph Zs"},
     {" posixpunct ", "+p +s"},
     {" word ", "+l +m +nd Nl Pc 24b6-24e9 1f130-1f149 1f150-1f169 1f170-1f189"},
     {" rustword ", "+word 200c-200d"},
     {" rustnumber ", "+n 11de0-11de9 16ff4-16ff6"},
     {" rustpunctuation ", "P 21-2f 3a-40 5b-60 7b-7e 166d 111c9",
      "61d 9fd-a76 c77-c84 1b7d-1b7e 2e43-2e5d 10ead-10f89 1144b-1145d 11660-116b9 1183b-11fff 12ff1-12ff2 "
      "16e97-16fe2 1e95e-1e95f"},
     {" rustmark ", "M 1cf2-1cf3",
      "7fd 898-8d3 9fe afa-aff b55 c04-c3c d00 d3b-d3c d81 eba 1715 180f 1abf-1ace 1cf7 1df6-1dfa a82c a8ff "
      "10d24-10f85 11070-11074 110c2 11145-11146 111c9 111ce-111cf 1133b 1145e 1182c-11a99 11d31-11ef6 16f4f "
      "16f7f-16f87 16fe4-16ff1 1cf00-1cf46 1e130-1e2ef"},
     {" rustaccent ", "Mn 1734",
      "340-341 343-344 7fd 898-8e1 9fe afa-aff b55 c04-c3c c48 d00 d3b-d3c d81 eba f73 f75-f76 f78 f81 f93 f9d fa2 "
      "fa7 fac fb9 180f-1886 1abf-1ace 1df6-1dfb a82c a8c5 a8ff a9bd 10d24-10f85 11070-11074 110c2 1112e-1112f "
      "111c9 111cf 1123e 1133b 11438-1145e 1182f-11ef4 16f4f 16fe4 1cf00-1cf46 1e000-1e2ef 1e944-1e94a"},
     {" rustcontrol ", "Cc Cf Co fffd", "9-a d 890-8e2 110cd-13438"}});

/// Oniguruma's names that PCRE2 lacks, and those that the table above has in another form.
constexpr std::string_view kAliases =
    " letter=l casedletter=lc uppercaseletter=lu lowercaseletter=ll titlecaseletter=lt modifierletter=lm otherletter=lo"
    " mark=m combiningmark=m nonspacingmark=mn spacingmark=mc enclosingmark=me number=n decimalnumber=nd digit=nd"
    " letternumber=nl othernumber=no punctuation=p punct=p connectorpunctuation=pc dashpunctuation=pd"
    " openpunctuation=ps closepunctuation=pe initialpunctuation=pi finalpunctuation=pf otherpunctuation=po symbol=s"
    " mathsymbol=sm currencysymbol=sc modifiersymbol=sk othersymbol=so separator=z spaceseparator=zs lineseparator=zl"
    " paragraphseparator=zp other=c control=cc cntrl=cc format=cf surrogate=cs privateuse=co unassigned=cn"
    " alphabetic=alpha uppercase=upper lowercase=lower hani=han latn=latin cyrl=cyrillic arab=arabic hira=hiragana"
    " kana=katakana deva=devanagari knda=kannada laoo=lao mymr=myanmar ";

CharacterClass listed(std::string_view list) {
  CharacterClass all;
  std::istringstream words{std::string(list)};
  for (std::string word; words >> word;) {
    const auto code = [&](size_t at) { return static_cast<char32_t>(std::stoul(word.substr(at), nullptr, 16)); };
    if (word[0] == '+') {
      all |= CharacterClass::named(word.substr(1));
    } else {
      all |= std::isupper(word[0]) ? CharacterClass{"\\p{" + word + "}"}
                                   : CharacterClass::of(code(0), code(word.find('-') + 1));
    }
  }
  return all;
}

struct Capitals {
  char32_t first;
  char32_t last;
  char32_t first_small;
};

/// Those of Unicode 16 and 17, which utf8proc 2.8 does not know.
constexpr auto kNewCapitals = std::to_array<Capitals>({{0x1c89, 0x1c89, 0x1c8a},
                                                       {0xa7cb, 0xa7cb, 0x264},
                                                       {0xa7cc, 0xa7cc, 0xa7cd},
                                                       {0xa7ce, 0xa7ce, 0xa7cf},
                                                       {0xa7d2, 0xa7d2, 0xa7d3},
                                                       {0xa7d4, 0xa7d4, 0xa7d5},
                                                       {0xa7da, 0xa7da, 0xa7db},
                                                       {0xa7dc, 0xa7dc, 0x19b},
                                                       {0x10d50, 0x10d65, 0x10d70},
                                                       {0x16ea0, 0x16eb8, 0x16ebb}});

std::u32string folded(char32_t character) {
  std::u32string result;
  for (const char32_t small : lower_case(character)) {
    std::array<int32_t, 4> parts{};  // no folding is longer
    const utf8proc_ssize_t count =
        utf8proc_decompose_char(static_cast<int32_t>(small), parts.data(), parts.size(), UTF8PROC_CASEFOLD, nullptr);
    result.append(parts.begin(), parts.begin() + count);
  }
  return result;
}

/// The letters that fold to each string.
const std::map<std::u32string, std::u32string>& foldings() {
  static const auto table = [] {
    constexpr char32_t kCasedEnd = 0x1f000;
    std::map<std::u32string, std::u32string> letters;
    for (char32_t letter = 0; letter < kCasedEnd; ++letter) {
      if (const std::u32string folding = folded(letter); folding != std::u32string{letter}) {
        letters.try_emplace(folding, folding.size() == 1 ? folding : U"").first->second += letter;
      }
    }
    return letters;
  }();
  return table;
}

CharacterClass each_of(std::u32string_view letters) {
  CharacterClass all;
  for (const char32_t letter : letters) all |= CharacterClass::of(letter, letter);
  return all;
}

auto is_in(const CharacterClass& set) {
  return [program = Program(set.pattern())](char32_t letter) { return program.test(to_utf8(letter)) == true; };
}

}  // namespace

CharacterClass CharacterClass::of(char32_t first, char32_t last) {
  const auto escape = [](uint32_t code) { return fmt::format("\\x{{{:x}}}", code); };
  return {first == last ? escape(first) : escape(first) + '-' + escape(last)};
}

CharacterClass CharacterClass::named(std::string_view name) {
  std::string key;
  for (const unsigned char letter : name) {
    if (!is_one_of(letter, U" -_")) key += std::isalnum(letter) ? static_cast<char>(std::tolower(letter)) : '?';
  }
  if (const size_t alias = kAliases.find(' ' + key + '='); alias != std::string_view::npos) {
    const std::string_view rest = kAliases.substr(alias + key.size() + 2);
    key = rest.substr(0, rest.find(' '));
  }
  CharacterClass set;
  // Without `sc:`, PCRE2 adds the characters that a script shares with others.
  for (const std::string& own : {"\\p{sc:" + key + "}", "\\p{" + key + "}"}) {
    if (set.members.empty() && Program::try_compile(own)) set.members = own;
  }
  for (const Amendment& amendment : kAmendments) {
    if (!is_one_of(key, amendment.names)) continue;
    set |= listed(amendment.added);
    if (!amendment.removed.empty()) set = set & ~listed(amendment.removed);
  }
  if (set.members.empty() && set.others.empty()) reject("the property \\p{{{}}}", name);
  return set;
}

std::string CharacterClass::pattern() const {
  std::string brackets = members.empty() ? "(?:(?!))" : '[' + members + ']';
  if (others.empty()) return brackets;
  if (members.empty() && others.rfind('|') == 0) return others.substr(1);
  return "(?>" + (members.empty() ? others.substr(1) : brackets + others) + ')';
}

CharacterClass& CharacterClass::operator|=(const CharacterClass& other) {
  members += other.members;
  others += other.others;
  return *this;
}

CharacterClass CharacterClass::operator&(const CharacterClass& other) const {
  return {.others = "|(?:(?=" + pattern() + ')' + other.pattern() + ')'};
}

CharacterClass CharacterClass::operator~() const {
  return {.others = others.empty() && !members.empty() ? "|[^" + members + ']' : "|(?:(?!" + pattern() + ").)"};
}

/// PCRE2's own `(?i)` leaves properties as they are.
CharacterClass CharacterClass::with_other_cases() const {
  CharacterClass all = *this;
  const auto has = is_in(*this);
  for (const auto& [folding, letters] : foldings()) {
    if (std::ranges::any_of(letters, has) && !std::ranges::all_of(letters, has)) all |= each_of(letters);
  }
  return all;
}

bool CharacterClass::has_long_folding() const {
  const auto has = is_in(*this);
  return std::ranges::any_of(
      foldings(), [&](const auto& entry) { return entry.first.size() > 1 && std::ranges::any_of(entry.second, has); });
}

CharacterClass in_any_case(char32_t character) {
  const auto entry = foldings().find(folded(character));
  return entry == foldings().end() ? CharacterClass::of(character, character) : each_of(entry->second);
}

std::u32string lower_case(char32_t character) {
  if (character == U'İ') return U"i\u0307";
  const auto* capitals = std::ranges::lower_bound(kNewCapitals, character, {}, &Capitals::last);
  if (capitals != kNewCapitals.end() && capitals->first <= character) {
    return {capitals->first_small + (character - capitals->first)};
  }
  return {static_cast<char32_t>(utf8proc_tolower(static_cast<int32_t>(character)))};
}

bool ends_in_long_folding(std::u32string_view text) {
  constexpr size_t kLongestFolding = 3;
  std::u32string end;
  for (size_t count = 1; count <= std::min(kLongestFolding, text.size()); ++count) {
    end.insert(0, folded(text[text.size() - count]));
    if (end.size() > 1 && foldings().contains(end)) return true;
  }
  return false;
}

}  // namespace octavo::regex
