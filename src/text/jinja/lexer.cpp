#include "text/jinja/lexer.h"

#include <algorithm>

#include "core/error.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace octavo::jinja {
namespace {

using Type = Lexeme::Type;

constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kNameBytes = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

/// The offset of the next {{, {% or {#.
size_t find_tag(std::string_view text) {
  size_t at = text.find('{');
  while (at != kNone && text.substr(at + 1, 1).find_first_of("{%#") == kNone) at = text.find('{', at + 1);
  return at;
}

/// A tag's `-` or `+` at this offset, or nothing.
std::string_view sign_at(std::string_view text, size_t at) {
  return at < text.size() && (text[at] == '-' || text[at] == '+') ? text.substr(at, 1) : "";
}

/// If `text` starts with a block tag of this one word, the offset of its closing sign or %}.
size_t match_bare_tag(std::string_view text, std::string_view word) {
  if (!text.starts_with("{%")) return kNone;
  std::string_view rest = strip(text.substr(2 + sign_at(text, 2).size()), Ends::left);
  if (!rest.starts_with(word)) return kNone;
  rest = strip(rest.substr(word.size()), Ends::left);
  return rest.substr(sign_at(rest, 0).size()).starts_with("%}") ? text.size() - rest.size() : kNone;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Lexeme> run() {
    for (size_t at = find_tag(rest_); at != kNone; at = find_tag(rest_)) {
      read_text(at);
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (const size_t end = match_bare_tag(rest_, "raw"); end != kNone) {
        read_raw(end);
      } else {
        read_tag();
      }
    }
    if (!rest_.empty()) add(Type::text, rest_);
    skip(rest_.size());
    add(Type::end, "");
    return std::move(lexemes_);
  }

 private:
  void add(Type type, Value value) { lexemes_.push_back({type, std::move(value), line_}); }

  void skip(size_t count) {
    line_ += static_cast<int>(std::ranges::count(rest_.substr(0, count), '\n'));
    rest_.remove_prefix(count);
  }

  void skip_spaces() { skip(rest_.size() - strip(rest_, Ends::left).size()); }

  /// The text before the tag at `tag`, less the white space that the tag takes.
  void read_text(size_t tag) {
    std::string_view text = rest_.substr(0, tag);
    const std::string_view sign = sign_at(rest_, tag + 2);
    if (sign == "-") {
      text = strip(text, Ends::right);
    } else if (sign.empty() && rest_[tag + 1] != '{') {
      const size_t last_line = text.rfind('\n') + 1;
      const size_t offset = source_.size() - rest_.size() + last_line;
      const bool starts_line = offset == 0 || source_[offset - 1] == '\n';
      if (starts_line && strip(text.substr(last_line), Ends::left).empty()) text = text.substr(0, last_line);
    }
    if (!text.empty()) add(Type::text, text);
    skip(tag);
  }

  /// Passes the end of a tag, with any sign before it, and the white space that it takes.
  void close_tag(bool takes_newline) {
    const std::string_view sign = sign_at(rest_, 0);
    skip(sign.size() + 2);
    if (sign == "-") skip_spaces();
    if (sign.empty() && takes_newline && rest_.starts_with('\n')) skip(1);
  }

  void skip_comment() {
    skip(2 + sign_at(rest_, 2).size());
    const size_t end = rest_.find("#}");
    if (end == kNone) reject("a comment is never closed");
    skip(end > 0 ? end - sign_at(rest_, end - 1).size() : 0);
    close_tag(true);
  }

  void read_raw(size_t end_of_tag) {
    skip(end_of_tag);
    close_tag(false);
    size_t at = rest_.find("{%");
    while (at != kNone && match_bare_tag(rest_.substr(at), "endraw") == kNone) at = rest_.find("{%", at + 2);
    if (at == kNone) reject("`raw` is never closed");
    read_text(at);
    skip(match_bare_tag(rest_, "endraw"));
    close_tag(true);
  }

  void read_tag() {
    const bool is_block = rest_.starts_with("{%");
    const std::string_view closing = is_block ? "%}" : "}}";
    add(Type::symbol, rest_.substr(0, 2));
    const int first_line = line_;
    skip(2 + sign_at(rest_, 2).size());
    open_braces_ = 0;
    for (skip_spaces(); open_braces_ > 0 || !rest_.substr(sign_at(rest_, 0).size()).starts_with(closing);
         skip_spaces()) {
      if (rest_.empty()) reject("the tag that starts on line {} is never closed", first_line);
      read_word();
    }
    add(Type::symbol, closing);
    close_tag(is_block);
  }

  void read_word() {
    std::string_view after = rest_;
    const char first = rest_.front();
    if (first == '"' || first == '\'') {
      add(Type::literal, take_string(after));
    } else if (first >= '0' && first <= '9') {
      add(Type::literal, take_number(after, source_[source_.size() - rest_.size() - 1] != '.'));
    } else if (kNameBytes.find(first) != kNone) {
      const std::string_view name = rest_.substr(0, rest_.find_first_not_of(kNameBytes));
      add(Type::name, name);
      after.remove_prefix(name.size());
    } else {
      take_character(after);
      for (const char* pair : {"//", "**", "==", "!=", "<=", ">="}) {
        if (rest_.starts_with(pair)) after.remove_prefix(1);
      }
      open_braces_ += (first == '{' ? 1 : 0) - (first == '}' ? 1 : 0);
      add(Type::symbol, rest_.substr(0, rest_.size() - after.size()));
    }
    skip(rest_.size() - after.size());
  }

  std::string_view source_;
  std::string_view rest_;
  int& line_;
  int open_braces_ = 0;  ///< inside a dict, }} does not end the tag
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> split_source(std::string_view source, int& line) {
  const TracedText line_end("\n");
  std::string text =
      replace(replace(TracedText(std::string(source)), "\r\n", line_end, -1), "\r", line_end, -1).bytes();
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text, line).run();
}

}  // namespace octavo::jinja
