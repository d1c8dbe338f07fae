#include "text/grammar/pattern.h"

#include <xgrammar/grammar.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "text/grammar/xgrammar_log.h"
#include "text/utf8.h"

namespace octavo {
namespace {

constexpr size_t kMostPatternBytes = size_t{4} << 10;
constexpr size_t kMostPatternDepth = 32;
constexpr int32_t kLastCodePoint = 0x10ffff;

/// Ranges of code points, with both ends.
using Set = std::vector<std::pair<int32_t, int32_t>>;

Set joined(Set first, const Set& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Its ranges are in order, and apart.
Set all_but(Set set) {
  std::ranges::sort(set);
  Set rest;
  int32_t next = 0;
  for (const auto& [low, high] : set) {
    if (low > next) rest.emplace_back(next, low - 1);
    next = std::max(next, high + 1);
  }
  if (next <= kLastCodePoint) rest.emplace_back(next, kLastCodePoint);
  return rest;
}

Set one_character(int32_t point) { return {{point, point}}; }

class PatternRewriter {
 public:
  PatternRewriter(std::string_view pattern, std::string_view what, PatternUse use, StateBudget& budget)
      : rest_(pattern), what_(what), budget_(budget), searches_(use == PatternUse::json_string) {
    if (use == PatternUse::json_string) banned_ = joined(banned_, {{0, 0x1f}, {'"', '"'}, {'\\', '\\'}});
  }

  std::string run() {
    while (!rest_.empty()) {
      if (take('(')) {
        open_group();
      } else if (sizes_.size() > 1 && take(')')) {
        last_size_ = sizes_.back();
        sizes_.pop_back();
        sizes_.back() += last_size_;
        out_ += ')';
      } else if (take('{')) {
        repeat();
      } else if (sizes_.size() == 1 && out_.size() == alternative_ && take('^')) {
        is_tied_to_start_ = true;
      } else if (sizes_.size() == 1 && (rest_ == "$" || rest_.starts_with("$|")) && take('$')) {
        is_tied_to_end_ = true;
      } else if (sizes_.size() == 1 && take('|')) {
        end_alternative();
        alternative_ = (out_ += '|').size();
      } else if (std::string_view("|*+?^$)").find(rest_.front()) != std::string_view::npos) {
        out_ += static_cast<char>(next());
      } else {
        write(take('[')   ? read_class()
              : take('.') ? all_but({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})
                          : read_one());
      }
    }
    end_alternative();
    return out_;
  }

 private:
  /// A schema's pattern is a search, so ^https:// is a prefix. One with no anchor is usually meant for the whole text.
  void end_alternative() {
    const bool is_prefix = std::exchange(is_tied_to_start_, false);
    const bool is_suffix = std::exchange(is_tied_to_end_, false);
    if (!searches_ || is_prefix == is_suffix) return;
    const std::string own = out_.substr(alternative_);
    out_.resize(alternative_);
    out_ += is_prefix ? own : "";
    write(all_but({}));
    out_ += '*' + (is_suffix ? own : "");
  }

  [[noreturn]] void refuse(std::string_view why) const { reject("{} is not valid: {}", what_, why); }

  bool take(char sign) {
    if (!rest_.starts_with(sign)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  int32_t next() {
    if (rest_.empty()) refuse("it ends too soon");
    return static_cast<int32_t>(take_character(rest_));
  }

  /// −1 if there is none.
  int32_t read_number(int base, size_t digits = std::string_view::npos) {
    const std::string_view text = rest_.substr(0, digits);
    uint32_t number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
    const auto length = static_cast<size_t>(end - text.begin());
    if (length == 0 || (digits != std::string_view::npos && length != digits)) return -1;
    rest_.remove_prefix(length);
    return static_cast<int32_t>(error == std::errc() ? std::min<uint32_t>(number, INT32_MAX) : INT32_MAX);
  }

  void open_group() {
    if (take('?') && !take(':')) {
      take('P');
      if (!take('<') || rest_.starts_with('=') || rest_.starts_with('!'))
        reject("{} has lookaround or flags, which cannot be enforced", what_);
      while (next() != '>') continue;  // its name
    }
    if (sizes_.size() > kMostPatternDepth) reject("{} nests over {} groups", what_, kMostPatternDepth);
    sizes_.push_back(0);
    out_ += '(';
  }

  void repeat() {
    const int64_t least = read_number(10);
    const int64_t most = take(',') ? read_number(10) : least;
    if (least < 0 || (most >= 0 && most < least) || !take('}')) refuse("a count must be {N}, {N,} or {N,M}");
    out_ += fmt::format("{{{},{}}}", least, most < 0 ? "" : std::to_string(most));
    const int64_t times = std::max({least, most, int64_t{1}});
    budget_.spend(last_size_ * (times - 1), what_);
    sizes_.back() += last_size_ * (times - 1);
    last_size_ *= times;
  }

  /// A character or an escape.
  Set read_one() {
    if (!take('\\')) return one_character(next());
    const int32_t sign = next();
    const Set digits{{'0', '9'}};
    const Set word{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    const Set blanks{{'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},     {0x1680, 0x1680}, {0x2000, 0x200a},
                     {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000}, {0xfeff, 0xfeff}};
    for (const auto& [letter, set] : {std::pair{'d', &digits}, {'w', &word}, {'s', &blanks}}) {
      if (sign == letter) return *set;
      if (sign == std::toupper(letter)) return all_but(*set);
    }
    for (const auto& [letter, control] : {std::pair{'n', '\n'}, {'r', '\r'}, {'t', '\t'}, {'f', '\f'}, {'v', '\v'}}) {
      if (sign == letter) return one_character(control);
    }
    if (sign == 'x' || sign == 'u') {
      const bool has_braces = take('{');
      const int32_t point = has_braces ? read_number(16) : read_number(16, sign == 'x' ? 2 : 4);
      if (point < 0 || point > kLastCodePoint || (has_braces && !take('}'))) refuse("an escape has no code point");
      return one_character(point);
    }
    if (sign < 0x80 && std::isalnum(sign) != 0)
      reject("{} has \\{}, which cannot be enforced", what_, static_cast<char>(sign));
    return one_character(sign);
  }

  Set read_class() {
    const bool is_negated = take('^');
    const auto is_one = [](const Set& set) { return set.size() == 1 && set[0].first == set[0].second; };
    Set set;
    while (!take(']')) {
      Set item = read_one();
      if (is_one(item) && !rest_.starts_with("-]") && take('-')) {
        const Set last = read_one();
        if (!is_one(last) || last < item) refuse("a range of characters is out of order");
        item[0].second = last[0].second;
      }
      set.insert(set.end(), item.begin(), item.end());
    }
    return is_negated ? all_but(set) : set;
  }

  void write(const Set& wanted) {
    Set set = all_but(joined(all_but(wanted), banned_));
    if (set.empty()) reject("{} needs a character that it cannot have, such as one that JSON must escape", what_);
    // A set with characters of several bytes takes several states.
    sizes_.back() += last_size_ = set.back().second < 0x80 ? 1 : 4;
    budget_.spend(last_size_, what_);
    const auto spelt = [](int32_t point) {
      return point > 0xffff ? fmt::format("\\u{{{:x}}}", point) : fmt::format("\\u{:04x}", point);
    };
    if (set == one_character(set[0].first)) {
      out_ += spelt(set[0].first);
      return;
    }
    // XGrammar would join a hexadecimal digit to an escape before it.
    std::ranges::stable_partition(
        set, [](const auto& range) { return range.first < 0x80 && std::isxdigit(range.first) != 0; });
    // It takes even an escaped ^ for a negation, if it comes first.
    const bool starts_with_caret = set[0].first == '^';
    out_ += '[';
    for (auto [low, high] : set) {
      if (starts_with_caret && low == '^') ++low;
      if (low > high) continue;
      out_ += low == high ? spelt(low) : spelt(low) + '-' + spelt(high);
    }
    out_ += starts_with_caret ? "^]" : "]";
  }

  std::string_view rest_;
  std::string_view what_;
  StateBudget& budget_;
  bool searches_;
  size_t alternative_ = 0;  ///< where the one outside all groups starts in `out_`
  bool is_tied_to_start_ = false;
  bool is_tied_to_end_ = false;
  Set banned_{{0, 0}, {0xd800, 0xdfff}};
  std::string out_;
  std::vector<int64_t> sizes_{0};  ///< of each group that is open, in states
  int64_t last_size_ = 0;          ///< of what a count would repeat
};

/// Of a rewritten pattern: whether it has no alternatives, and no group that is optional or has a count with no end.
bool suits_automaton(std::string_view pattern) {
  for (size_t at = pattern.find(')'); at != std::string_view::npos; at = pattern.find(')', at + 1)) {
    const std::string_view rest = pattern.substr(at + 1);
    const std::string_view count = rest.starts_with('{') ? rest.substr(0, rest.find('}')) : "";
    if (rest.starts_with('?') || count.starts_with("{0,") || count.ends_with(',')) return false;
  }
  return pattern.find('|') == std::string_view::npos;
}

}  // namespace

void StateBudget::spend(int64_t states, std::string_view what) {
  left_ -= states;
  if (left_ < 0) reject("{} makes too large a grammar; lower its counts, or leave some constraints out", what);
}

std::string enforceable_pattern(std::string_view pattern, std::string_view what, PatternUse use, StateBudget& budget) {
  if (pattern.size() > kMostPatternBytes) reject("{} is over {}; shorten it", what, format_bytes(kMostPatternBytes));
  if (find_invalid_utf8(pattern)) reject("{} is not UTF-8", what);
  std::string rewritten = PatternRewriter(pattern, what, use, budget).run();
  run_xgrammar(what, [&] { xgrammar::Grammar::FromRegex(rewritten); });
  // XGrammar makes an automaton of a schema's pattern, which may take too much: `a(a|)|a` takes "aaa". With a character
  // beyond ASCII it makes rules, which are sound, but slow where a text can match in many ways.
  return use == PatternUse::json_string && !suits_automaton(rewritten) ? fmt::format("é{{0}}({})", rewritten)
                                                                       : rewritten;
}

}  // namespace octavo
