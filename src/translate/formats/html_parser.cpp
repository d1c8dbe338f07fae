// The libraries that parse HTML rewrite it, and do not say where its tags stood.

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "text/characters.h"
#include "translate/formats/markup.h"

namespace octavo::content {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kVoid = " area base br col embed hr img input link meta param source track wbr ";
constexpr std::string_view kRawText = " script style textarea title ";
constexpr std::string_view kEndIsOptional =
    " html head body p li dt dd tr td th thead tbody tfoot caption colgroup option optgroup rt rp ";
constexpr std::string_view kBlocks =
    " address article aside base blockquote body br button caption center col colgroup datalist dd details dialog div "
    "dl dt"
    " fieldset figcaption figure footer form frame frameset h1 h2 h3 h4 h5 h6 head header hgroup hr html legend li link"
    " main menu meta nav noscript ol optgroup option p pre script search section select style summary table tbody td"
    " template textarea tfoot th thead title tr ul ";

/// The open elements that end where one of this name starts.
std::string_view ended_by(std::string_view name) {
  if (name == "li") return " li p ";
  if (name == "dt" || name == "dd") return " dt dd p ";
  if (name == "td" || name == "th") return " td th p ";
  if (name == "tr") return " tr td th p caption colgroup ";
  if (is_one_of(name, " thead tbody tfoot ")) return " thead tbody tfoot tr td th p caption colgroup ";
  if (name == "option") return " option ";
  if (name == "optgroup") return " option optgroup ";
  if (name == "rt" || name == "rp") return " rt rp ";
  if (name == "body") return " head ";
  return is_inline_html(name) || is_one_of(name, " br button script select textarea template noscript ") ? " " : " p ";
}

}  // namespace

bool is_inline_html(std::string_view name) { return !is_one_of(name, kBlocks); }

class Markup::HtmlParser {
 public:
  HtmlParser(Markup& markup, bool lenient) : markup_(markup), text_(markup.text_), lenient_(lenient) {}

  void run() {
    for (size_t at = text_.find('<'); at != kNowhere; at = text_.find('<', at)) {
      const std::string_view rest = text_.substr(at + 1);
      const bool closes = rest.starts_with('/');
      if (rest.starts_with('!') || rest.starts_with('?')) {
        const size_t end = end_of(rest.starts_with("!--") ? "-->" : rest.starts_with("![CDATA[") ? "]]>" : ">", at);
        markup_.add_leaf(Kind::other, at, end);
        at = end;
      } else if (rest.size() > (closes ? 1 : 0) &&
                 std::isalpha(static_cast<unsigned char>(rest[closes ? 1 : 0])) != 0) {
        const size_t end = end_of_tag(at);
        const std::string_view tag = rest.substr(closes ? 1 : 0);
        const std::string name = lower_case(std::string(tag.substr(0, tag.find_first_of(" \t\r\n\f/>"))));
        at = closes ? end_element(name, at, end) : start_element(name, at, end);
      } else {
        ++at;
      }
    }
    while (!names_.empty()) end_unclosed(text_.size());
    markup_.close(text_.size(), text_.size());
  }

 private:
  size_t end_of(std::string_view ending, size_t begin) const {
    const size_t found = text_.find(ending, begin + 2);
    if (found == kNowhere) markup_.refuse(begin, fmt::format("this never ends; end it with {}", ending));
    return found + ending.size();
  }

  size_t end_of_tag(size_t begin) const {
    for (size_t at = text_.find_first_of("=<>", begin + 1); at != kNowhere; at = text_.find_first_of("=<>", at + 1)) {
      if (text_[at] == '>') return at + 1;
      if (text_[at] == '<' && !lenient_) break;
      const size_t value = text_[at] == '=' ? text_.find_first_not_of(" \t\r\n\f", at + 1) : kNowhere;
      if (value != kNowhere && (text_[value] == '"' || text_[value] == '\'')) at = text_.find(text_[value], value + 1);
      if (at == kNowhere) break;
    }
    markup_.refuse(begin, "this tag never ends; close its quotes and end it with >, or write a bare < as &lt;");
  }

  void end_innermost(size_t begin, size_t end) {
    markup_.close(begin, end);
    names_.pop_back();
  }

  void end_unclosed(size_t at) {
    if (!lenient_ && !is_one_of(names_.back(), kEndIsOptional))
      markup_.refuse(markup_.places_[markup_.open_.back()].begin,
                     fmt::format("<{}> is never closed; close it", names_.back()));
    end_innermost(at, at);
  }

  /// These return where to go on.
  size_t start_element(const std::string& name, size_t begin, size_t end) {
    while (!names_.empty() && is_one_of(names_.back(), ended_by(name))) end_innermost(begin, begin);
    markup_.open(begin, end);
    names_.push_back(name);
    if (is_one_of(name, kVoid) || text_[end - 2] == '/') {
      end_innermost(end, end);
    } else if (is_one_of(name, kRawText)) {
      while ((end = text_.find("</", end)) != kNowhere &&
             lower_case(std::string(text_.substr(end + 2, name.size()))) != name)
        end += 2;
    }
    return end;
  }

  size_t end_element(const std::string& name, size_t begin, size_t end) {
    if (std::ranges::find(names_, name) == names_.end()) {
      if (!lenient_ && name != "p" && !is_one_of(name, kVoid))
        markup_.refuse(begin, fmt::format("</{}> closes nothing; remove it", name));
      markup_.add_leaf(Kind::other, begin, end);
      return end;
    }
    while (names_.back() != name) end_unclosed(begin);
    end_innermost(begin, end);
    return end;
  }

  Markup& markup_;
  std::string_view text_;
  bool lenient_;
  std::vector<std::string> names_;  ///< of the open elements
};

Markup Markup::of_html(std::string_view text, bool lenient) {
  Markup markup(text);
  HtmlParser(markup, lenient).run();
  return markup;
}

}  // namespace octavo::content
