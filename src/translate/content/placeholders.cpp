#include "translate/content/placeholders.h"

#include <algorithm>
#include <utility>

#include "text/characters.h"
#include "text/tokenizer/regex/matcher.h"

namespace octavo::content {
namespace {

// Every repeat is bounded, or else ends the match, so a search takes linear time.
constexpr std::string_view kPlaceholders = R"re((?x)
    \{\s{0,40}\w{1,60}\s{0,40},\s{0,40}(?:plural|selectordinal|select)\s{0,40},
  | \{\{\{[^{}]{0,200}\}\}\} | \{\{[^{}]{0,200}\}\} | \{%[^{}]{0,200}%\} | '[{}\#]{1,8}'
  | [$%]?\{(?:[^{}\s]{0,80}|\s{0,4}[\w.$]{1,60}\s{0,4}(?:[,:][^{}]{0,80})?)\}
  | %% | %[A-Z][A-Z_\d]{1,40}% | %\#@\w{1,60}@ | (?<=\d)%[sdcux@](?!\p{L})
  | %L[1-9](?!\d)
  | (?<!\d)%(?:\d{1,2}\$|\(\w{1,60}\))?[-+0\#']{0,2}(?:\d{1,3}|\*(?:\d{1,2}\$)?)?(?:\.(?:\d{1,3}|\*(?:\d{1,2}\$)?))?
    (?:<PRI\w{1,12}>|(?:hh|ll|[hlzjtL])?(?:[sdiufFeEgGxXcp@]|[A-Za-z](?!\p{L})))
  | (?<!\d)%[1-9](?!\d)
  | (?<![\w$])\$(?![A-Z]{2}(?!\w))[A-Za-z_][A-Za-z\d_]{0,60}\$?
  | (?<![A-Za-z\d])(?:(?:https?|ftp)://|www\.)(?&url)++(?:\((?&url){0,200}+\)(?&url)*+){0,4}
    (?:(?<=/)(?<!\.\w\w/)(?<!\.\w\w\w/)[\p{Han}\p{Katakana}\p{Hangul}ー]{1,60}+(?![^\s!-~])(?&url)*+)?
  | (?<![\p{Latin}\d_.+-])[\p{Latin}\d][\p{Latin}\d_.+'-]{0,63}@[\p{Latin}\d-]{1,63}(?:\.[\p{Latin}\d-]{1,63}){1,6}
  | </?[A-Za-z\d][\w:.-]{0,60}(?:\s{1,40}(?&attribute)){0,32}+(?:\s{1,40}[\w:-]{1,60})?\s{0,40}/?>
  | &(?:[A-Za-z]{2,10}\d{0,2}|\#\d{1,7}|\#x[\da-fA-F]{1,6}); | _x[\dA-F]{4}_
  (?(DEFINE)
    (?<attribute>[\w:@.-]{1,60}\s{0,4}=\s{0,4}(?:"[^"]{0,2000}"|'[^']{0,2000}'|[^\s"'<>]{1,200})))
)re";
constexpr std::string_view kUrlCharacter = R"([!\#-'*-;=?-~\p{Latin}\p{Cyrillic}\p{Greek}\p{Arabic}\p{Hebrew}])";

/// Most text has none of these, and is never searched.
bool may_have_some(std::string_view text) {
  const auto is_sign = [](char byte) {
    return byte == '{' || byte == '}' || byte == '%' || byte == '<' || byte == '&' || byte == '@' || byte == '_' ||
           byte == '/' || byte == '#' || byte == '$';
  };
  return std::ranges::any_of(text, is_sign) || text.find("www.") != std::string_view::npos;
}

Placeholder::Kind kind_of(std::string_view text) {
  using enum Placeholder::Kind;
  if (text.front() == '<') return tag;
  if (text.front() == '&' || text.front() == '_') return entity;
  if (text.front() == '{' && text.back() == ',') return message;
  return std::string_view("{$%'").find(text.front()) == std::string_view::npos ? address : variable;
}

}  // namespace

std::optional<Placeholder> find_placeholder(std::string_view text, size_t from) {
  if (from == 0 && !may_have_some(text)) return {};
  static const regex::Program program(replace_all(kPlaceholders, "(?&url)", kUrlCharacter));
  const std::optional<std::string_view> match = regex::Matcher().find(program, text, from);
  if (!match) return {};
  Placeholder found{kind_of(*match), *match};
  if (found.kind == Placeholder::Kind::address) found.text = match->substr(0, match->find_last_not_of(".,;:!?']*") + 1);
  return found;
}

bool is_placeholder(std::string_view text) {
  const std::optional<Placeholder> found = find_placeholder(text);
  return found && found->text.size() == text.size();
}

std::vector<std::string_view> all_placeholders(std::string_view text) {
  std::vector<std::string_view> all;
  for (auto found = find_placeholder(text); found;
       found = find_placeholder(text, static_cast<size_t>(found->text.end() - text.begin())))
    all.push_back(found->text);
  return all;
}

std::string without_placeholders(std::string_view text) {
  std::string result;
  const char* done = text.begin();
  for (const std::string_view one : all_placeholders(text))
    result.append(std::exchange(done, one.end()), one.begin()) += ' ';
  return result.append(done, text.end());
}

bool has_unnumbered(std::string_view text) {
  return std::ranges::any_of(all_placeholders(text), [](std::string_view one) {
    if (one.starts_with('{')) return one == "{}" || one.starts_with("{:") || one.starts_with("{!");
    return one.starts_with('%') && one.find_first_of("$({%", 1) == std::string_view::npos &&
           !is_digit(last_character(one));
  });
}

}  // namespace octavo::content
