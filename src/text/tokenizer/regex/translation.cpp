#include "text/tokenizer/regex/translation.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <utility>
#include <vector>

#include "core/error.h"
#include "text/characters.h"
#include "text/tokenizer/regex/character_class.h"
#include "text/tokenizer/regex/matcher.h"
#include "text/utf8.h"

namespace octavo::regex {
namespace {

constexpr size_t kLongestPattern = size_t{1} << 14;
constexpr int kDeepest = 64;
constexpr uint32_t kUnbounded = UINT32_MAX;
constexpr char32_t kLastCharacter = 0x10ffff;
constexpr const char* kNever = "(?!)";

/// In Oniguruma `^` and `$` always mind lines, and no line starts at the end of the text.
constexpr auto kShorthands = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"^", R"((?<![^\n])(?=\O))"},
     {"$", R"((?![^\n]))"},
     {R"(\A)", R"((?<!\O))"},
     {R"(\z)", R"((?!\O))"},
     {R"(\Z)", R"((?=\n?\z))"},
     {R"(\b)", R"((?:(?<=\w)(?!\w)|(?<!\w)(?=\w)))"},
     {R"(\B)", R"((?!\b))"},
     {R"(\R)", R"((?>\r\n|[\n-\r\x{85}\x{2028}\x{2029}]))"},
     {"(*FAIL)", kNever}});

struct Part : Translation {
  bool is_character = false;
};

Part character(const std::string& pattern) {
  return {{pattern, "(?:" + pattern + "|^|$|(?<=.)..)", pattern, false}, true};
}

struct Repeat {
  uint32_t least = 0;
  uint32_t most = kUnbounded;
  std::string_view manner;  ///< `?` if it is lazy, `+` if it is possessive
};

/// Every way back, and every scan, is followed by a count.
Part repeated(const Part& part, const Repeat& repeat, std::string_view count) {
  constexpr uint32_t kLongestFreeScan = 64;
  const auto [least, most, manner] = repeat;
  // Whether Oniguruma stops at a round that takes nothing depends on the size of its compiled code.
  if (part.may_be_empty && (most == kUnbounded ? least : most) > 1) reject("a counted repeat of what may be empty");
  std::string exact = part.is_character ? part.exact : "(?:" + part.exact + ')';
  // A scan that ends short of `least` would reach no count.
  if (part.is_character && least > kLongestFreeScan)
    exact = fmt::format("(?={0}{{0,{1}}}+{2}){0}", exact, least, kCount);
  exact += fmt::format("{{{},{}}}{}{}", least, most == kUnbounded ? "" : std::to_string(most), manner, count);
  const bool is_sure = least <= 1 && most >= 1 && manner != "+";
  return {{exact, fmt::format("(?:{}){{{},{}}}", part.loose, std::min(least, 1U), most > 1 ? "" : "1"),
           is_sure ? "(?:" + part.sure + (least == 0 ? ")?" : ")") : kNever, part.may_be_empty || least == 0}};
}

class Translator {
 public:
  explicit Translator(std::string_view pattern) : rest_(pattern) {}

  Translation whole() {
    Part all = choice();
    if (!rest_.empty()) reject("a `)` that closes nothing");
    // Oniguruma keeps what a call captures, and PCRE2 does not. A called \K could also move a match backwards.
    if (has_call_ && minds_calls_) reject("\\g beside a back-reference, a condition or \\K");
    if (is_opaque_) return {all.exact, "", kNever};
    return {"(?J)" + all.exact, "\\A(?:" + all.loose + lookbehinds_ + ")\\z", "\\A(?:" + all.sure + ")\\z",
            all.may_be_empty};
  }

 private:
  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  std::string take_until(char end) {
    const std::string text(rest_.substr(0, rest_.find(end)));
    if (!take(text + end)) reject("a missing `{}`", end);
    return text;
  }

  std::optional<uint32_t> take_number(int base, size_t most_digits) {
    const std::string_view digits = rest_.substr(0, most_digits);
    uint32_t value = kUnbounded - 1;  // stays where the number is larger
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), value, base).ptr;
    rest_.remove_prefix(end - digits.data());
    return end == digits.data() ? std::nullopt : std::optional(value);
  }

  bool has(char option) const { return options_.find(option) != std::string::npos; }

  void descend() {
    if (++depth_ > kDeepest) reject("nesting of over {} levels", kDeepest);
  }

  Part choice(bool is_lookbehind = false) {
    descend();
    Part all = sequence(is_lookbehind);
    while (take("|")) {
      caseless_text_.clear();
      const Part next = sequence(is_lookbehind);
      all.exact += '|' + next.exact;
      all.loose += '|' + next.loose;
      all.sure += '|' + next.sure;
      all.may_be_empty = all.may_be_empty || next.may_be_empty;
    }
    --depth_;
    return all;
  }

  /// At the top, neither a first `?` nor the last repeat can cost much, so common patterns seldom stop to count.
  Part sequence(bool is_lookbehind) {
    Part all;
    for (skip_comments(); !rest_.empty() && rest_[0] != '|' && rest_[0] != ')';) {
      if (take_repeat()) reject("a repeat of nothing");
      Part part = atom();
      const int depth = depth_;
      for (skip_comments(); std::optional<Repeat> repeat = take_repeat(); skip_comments()) {
        const bool leads = all.exact.empty() && part.is_character;
        // PCRE2 looks back a fixed length, and more rounds at the far end make no difference.
        if (leads && is_lookbehind && repeat->manner != "+") repeat->most = repeat->least;
        part = repeated(part, *repeat, leads && depth == 1 && repeat->most == 1 ? "" : kCount);
        descend();
      }
      depth_ = depth;
      all.exact += part.exact;
      all.loose += part.loose;
      all.sure += part.sure;
      all.may_be_empty = all.may_be_empty && part.may_be_empty;
    }
    if (depth_ == 1 && all.exact.ends_with(kCount)) all.exact.resize(all.exact.size() - kCount.size());
    return all;
  }

  void skip_comments() {
    while (!rest_.empty()) {
      if (take("(?#")) {
        while (take_until(')').ends_with('\\')) continue;
      } else if (has('x') && is_one_of(first_character(rest_), U"# \t\n\r\f")) {
        rest_.remove_prefix(rest_[0] == '#' ? std::min(rest_.size(), rest_.find('\n')) : 1);
      } else {
        return;
      }
    }
  }

  /// Unlike in Perl, `{,n}` is one, a `+` after braces and a `?` after `{n}` are further ones, and `{3,1}` is
  /// possessive.
  std::optional<Repeat> take_repeat() {
    if (is_one_of(first_character(rest_), U"?*+")) {
      const char32_t sign = take_character(rest_);
      return Repeat{sign == '+' ? 1U : 0U, sign == '?' ? 1 : kUnbounded, take("?") ? "?" : take("+") ? "+" : ""};
    }
    const std::string_view before = rest_;
    if (!take("{")) return std::nullopt;
    const std::optional<uint32_t> least = take_number(10, rest_.size());
    const bool has_comma = take(",");
    const std::optional<uint32_t> most = has_comma ? take_number(10, rest_.size()) : least;
    if (!take("}") || (!least && !most)) {
      rest_ = before;
      return std::nullopt;
    }
    if (most && least > most) return Repeat{*most, *least, "+"};
    return Repeat{least.value_or(0), most.value_or(kUnbounded), has_comma && take("?") ? "?" : ""};
  }

  Part atom() {
    if (open_lookbehinds_ > 0 && take("\\R")) reject("\\R in a lookbehind");  // Oniguruma misses some matches there
    for (const auto& [text, meaning] : kShorthands) {
      if (take(text)) return expand(meaning);
    }
    if (take("(")) return group();
    std::u32string text = std::exchange(caseless_text_, {});
    if (take("[")) return character(take_class().pattern());
    if (take("\\O") || (has('m') && take("."))) return character(".");
    if (take("\\N") || take(".")) return character("[^\\n]");
    if (const std::optional<CharacterClass> set = take_type(false)) return character(set->pattern());
    if (const std::optional<std::string> escape = take_special_escape()) {
      is_opaque_ = true;
      return {{*escape}};
    }
    const char32_t literal = take_literal();
    if (!has('i')) return character(CharacterClass::of(literal, literal).pattern());
    caseless_text_ = std::move(text += literal);
    if (ends_in_long_folding(caseless_text_)) {
      reject("(?i) over letters that fold to another number of letters, as ß and ss do");
    }
    return character(in_any_case(literal).pattern());
  }

  Part expand(std::string_view meaning) {
    const std::string_view rest = std::exchange(rest_, meaning);
    const std::string options = std::exchange(options_, has('W') || has('P') ? "W" : "");
    Part part = sequence(false);
    rest_ = rest;
    options_ = options;
    return part;
  }

  /// Those whose reach no pair of characters tells.
  std::optional<std::string> take_special_escape() {
    const std::string_view before = rest_;
    if (take("\\X")) reject("the escape \\X");  // PCRE2 joins emoji that only stand side by side
    if (take("\\G")) return "\\G";
    if (take("\\K")) {
      minds_calls_ = true;
      return "\\K";
    }
    if (take("\\g<") || take("\\g'")) {
      has_call_ = true;
      return fmt::format("{0}\\g<{1}>{0}", kCount, take_name(before[2]));
    }
    std::string name;
    if (take("\\k<") || take("\\k'")) {
      name = take_name(before[2]);
    } else if (take("\\") && !rest_.starts_with('0')) {
      const uint32_t number = take_number(10, 9).value_or(0);
      if (number > 0 && (number < 10 || number <= groups_)) name = std::to_string(number);  // or else it is octal
    }
    if (name.empty()) {
      rest_ = before;
      return std::nullopt;
    }
    if (has('i')) reject("(?i) over a back-reference");  // Oniguruma misses cases of another length in bytes
    return fmt::format("{}\\g{{{}}}", kCountAhead, referred(name));
  }

  std::string take_name(char opening) {
    std::string name = take_until(opening == '<' ? '>' : opening == '(' ? ')' : opening);
    if (name.empty() || name.find_first_of("(){}<>'") != std::string::npos) reject("the group name `{}`", name);
    return name;
  }

  std::string referred(std::string name) {
    // There PCRE2 still has the last round's capture, and Oniguruma has none.
    if (std::ranges::count(open_groups_, name) > 0) reject("a reference to the group {} from inside it", name);
    is_opaque_ = minds_calls_ = true;
    return name;
  }

  Part group() {
    if (!take("?")) return capture("");
    if (take(">")) {
      Part part = counted("(?>", body());
      part.sure = kNever;
      return part;
    }
    if (take("(")) return condition();
    for (const std::string_view kind : {"=", "!", "<=", "<!"}) {
      if (take(kind)) return lookaround(kind);
    }
    if (rest_.starts_with('<') || rest_.starts_with('\''))
      return capture(take_name(static_cast<char>(take_character(rest_))));
    const std::string outer = options_;
    for (bool is_on = true; !rest_.starts_with(':') && !rest_.starts_with(')');) {
      if (rest_.empty()) reject("a missing `)`");
      const char32_t letter = take_character(rest_);
      if (!is_one_of(letter, U"-imxWDSP")) reject("the group (?{}", to_utf8(letter));
      is_on = is_on && letter != '-';
      std::erase(options_, static_cast<char>(letter));
      if (is_on) options_ += static_cast<char>(letter);
    }
    // Unlike in Perl, `a(?i)b|c` is `a(?i:b|c)`.
    const Part part = take_character(rest_) == ':' ? body() : choice();
    options_ = outer;
    return counted("(?:", part);
  }

  Part body(bool is_lookbehind = false) {
    Part part = choice(is_lookbehind);
    if (!take(")")) reject("a missing `)`");
    return part;
  }

  static Part counted(const std::string& opening, const Part& part) {
    return {{fmt::format("{}(?:{}){})", opening, part.exact, kCount), "(?:" + part.loose + ')', "(?:" + part.sure + ')',
             part.may_be_empty}};
  }

  Part capture(const std::string& name) {
    open_groups_.insert(open_groups_.end(), {name, std::to_string(++groups_)});
    const Part part = body();
    open_groups_.resize(open_groups_.size() - 2);
    return counted(name.empty() ? "(" : "(?<" + name + '>', part);
  }

  Part condition() {
    const char opening = take("<") ? '<' : take("'") ? '\'' : '(';
    const std::string name = take_name(opening);
    const bool is_number = name.find_first_not_of("+-0123456789") == std::string::npos;
    if ((opening == '(' ? !is_number : !take(")")) || rest_.starts_with(')')) reject("the condition (?({})", name);
    const std::string test = is_number ? referred(name) : '<' + referred(name) + '>';
    return counted("(?:", {{"(?(" + test + ')' + body().exact + ')'}});
  }

  Part lookaround(std::string_view kind) {
    const bool is_behind = kind.starts_with('<');
    const int outer = std::exchange(open_lookbehinds_, open_lookbehinds_ + (is_behind ? 1 : 0));
    const Part part = body(is_behind);
    open_lookbehinds_ = outer;
    if (is_behind) lookbehinds_ += "|(?:" + part.loose + ")(?:(?!^).+)?";  // any character may stand after it
    return {{fmt::format("{}(?{}{})", is_behind ? kCountAhead : "", kind, part.exact), "(?:(?:" + part.loose + ")$|)",
             kNever}};
  }

  /// These escapes are bytes of UTF-8, so `é` is `\xc3\xa9`.
  char32_t take_byte_escapes(int base, size_t most_digits) {
    std::string bytes;
    for (std::optional<uint32_t> byte; (byte = take_number(base, most_digits)) && *byte <= 0xff;) {
      bytes += static_cast<char>(*byte);
      if (!find_invalid_utf8(bytes)) return first_character(bytes);
      if (bytes.size() == 4 || !take(base == 16 ? "\\x" : "\\")) break;
    }
    reject("an escape of bytes that are not UTF-8");
  }

  char32_t take_literal() {
    const bool is_escape = take("\\");
    if (rest_.empty()) reject("{}", is_escape ? "a `\\` at its end" : "a missing `]`");
    if (!is_escape) return take_character(rest_);
    if (const std::string_view before = rest_; take("x{") || take("o{") || take("u")) {
      const std::optional<uint32_t> code = take_number(before[0] == 'o' ? 8 : 16, before[0] == 'u' ? 4 : 11);
      const bool is_whole = before[0] == 'u' ? before.size() - rest_.size() == 5 : take("}");
      if (!is_whole || !code || *code > kLastCharacter) reject("an escape that is not the code of one character");
      return *code;
    }
    if (take("x")) return take_byte_escapes(16, 2);
    if (rest_[0] >= '0' && rest_[0] <= '7') return take_byte_escapes(8, 3);
    const char32_t letter = take_character(rest_);
    if (letter == 'c' && !rest_.empty() && rest_[0] != '\\') return take("?") ? 0x7f : take_character(rest_) & 0x9f;
    if (is_one_of(letter, U"cCMyY")) reject("the escape \\{}", static_cast<char>(letter));
    const size_t control = std::u32string_view(U"abtnvfre").find(letter);
    return control == std::u32string_view::npos ? letter : U"\a\b\t\n\v\f\r\x1b"[control];
  }

  /// One of POSIX's names, which an option may confine to ASCII.
  CharacterClass posix_class(const std::string& name, bool is_negated, bool in_class) const {
    CharacterClass set = CharacterClass::named(name == "punct" ? "PosixPunct" : name);
    // Outside a class, Oniguruma takes Latin-1 from an older table, in which ², ³, ¹, ¼, ½ and ¾ are parts of words.
    if (!in_class && name == "word") set |= {R"(\xb2\xb3\xb9\xbc-\xbe)"};
    if (has('P') || (has('W') && name == "word") || (has('D') && name == "digit") || (has('S') && name == "space")) {
      set = set & CharacterClass::of(0, 0x7f);
    }
    return is_negated ? ~set : set;
  }

  std::optional<CharacterClass> take_type(bool in_class) {
    if (const bool is_capital = take("\\P{"); is_capital || take("\\p{")) {
      const bool is_negated = take("^") != is_capital;
      const std::string name = take_until('}');
      if (is_one_of(name, " Word word WORD ")) return posix_class("word", is_negated, in_class);
      return is_negated ? ~CharacterClass::named(name) : CharacterClass::named(name);
    }
    constexpr std::array kNames{"word", "digit", "space", "xdigit"};
    const size_t index =
        rest_.size() > 1 && rest_[0] == '\\' ? std::string_view("wdshWDSH").find(rest_[1]) : std::string_view::npos;
    if (index == std::string_view::npos) return std::nullopt;
    rest_.remove_prefix(2);
    return posix_class(kNames[index % kNames.size()], index >= kNames.size(), in_class);
  }

  std::optional<CharacterClass> take_inner_class() {
    if (!take("[")) return take_type(true);
    if (!rest_.starts_with(':') || !rest_.substr(0, rest_.find(']')).substr(1).ends_with(':')) {
      return take("^") ? ~take_intersection() : take_intersection();
    }
    take(":");
    const bool is_negated = take("^");
    const std::string name = take_until(':');
    if (!is_one_of(name, " alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit ") ||
        !take("]")) {
      reject("the class [:{}:]", name);
    }
    return posix_class(name, is_negated, true);
  }

  CharacterClass take_members(bool is_first) {
    const auto starts_range = [&] { return !rest_.starts_with("-]") && !rest_.starts_with("-&&") && take("-"); };
    CharacterClass all;
    for (; (is_first || !rest_.starts_with(']')) && !rest_.starts_with("&&"); is_first = false) {
      if (const std::optional<CharacterClass> set = take_inner_class()) {
        if (starts_range()) reject("a range that starts at a class");
        all |= *set;
        continue;
      }
      const char32_t first = take_literal();
      const bool is_range = starts_range();
      if (is_range && take_inner_class()) reject("a range that ends at a class");
      all |= CharacterClass::of(first, is_range ? take_literal() : first);
    }
    return all;
  }

  CharacterClass take_intersection() {
    const int depth = depth_;
    descend();
    CharacterClass set = take_members(true);
    for (; take("&&"); descend()) set = set & take_members(false);
    take("]");
    depth_ = depth;
    return set;
  }

  CharacterClass take_class() {
    const bool is_negated = take("^");
    CharacterClass set = take_intersection();
    if (has('i') && !is_negated && set.has_long_folding()) {
      reject("(?i) over a class with a letter that folds to several, as ß does");
    }
    if (has('i')) set = set.with_other_cases();
    return is_negated ? ~set : set;
  }

  std::string_view rest_;
  std::string options_;                   ///< the letters of those that are on
  std::u32string caseless_text_;          ///< the letters under (?i) that were just read
  std::string lookbehinds_;               ///< further choices of the loose pattern
  std::vector<std::string> open_groups_;  ///< the name and the number of each
  uint32_t groups_ = 0;
  int depth_ = 0;
  int open_lookbehinds_ = 0;
  bool has_call_ = false;
  bool minds_calls_ = false;
  bool is_opaque_ = false;  ///< a few characters tell nothing of what it does
};

}  // namespace

Translation translate(std::string_view pattern) {
  if (pattern.size() > kLongestPattern) reject("a length of over {} bytes", kLongestPattern);
  return Translator(pattern).whole();
}

}  // namespace octavo::regex
