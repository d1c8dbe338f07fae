// cmark's places within a paragraph are not exact, so its inline syntax is found here.

#include "translate/formats/markdown_inline.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "text/characters.h"
#include "text/utf8.h"
#include "translate/content/placeholders.h"
#include "translate/content/words.h"
#include "translate/formats/formats.h"
#include "translate/formats/markup.h"

namespace octavo::content {
namespace {

using Kind = Code::Kind;

constexpr size_t kNoEnd = std::string_view::npos;
constexpr size_t kLongestSpan = 2048;  ///< bytes that are searched for the end of code, or of a link's address
constexpr size_t kDeepestEmphasis = 32;

size_t run_length(std::string_view text) { return std::min(text.find_first_not_of(text.front()), text.size()); }

/// Of the code, or of the brackets with which `text` starts.
size_t enclosed_length(std::string_view text) {
  text = text.substr(0, kLongestSpan);
  if (text.front() == '`') {
    const size_t ticks = run_length(text);
    for (size_t at = text.find('`', ticks); at != kNoEnd; at = text.find('`', at + run_length(text.substr(at)))) {
      if (run_length(text.substr(at)) == ticks) return at + ticks;
    }
    return kNoEnd;
  }
  const char closer = text.front() == '(' ? ')' : text.front() == '[' ? ']' : '>';
  for (size_t at = 0, depth = 0; at < text.size(); at += text[at] == '\\' ? 2 : 1) {
    if (text[at] == text.front()) ++depth;
    if (text[at] == closer && --depth == 0) return at + 1;
  }
  return kNoEnd;
}

/// Of the formula with which `text` starts. A price has a space before the next $, or a digit after it.
size_t formula_length(std::string_view text) {
  text = text.substr(0, kLongestSpan);
  if (text.starts_with("$$")) return text.find("$$", 2) == kNoEnd ? kNoEnd : text.find("$$", 2) + 2;
  const size_t end = text.find_first_of("$\n`", 1);
  if (end == kNoEnd || text[end] != '$' || text[1] == ' ' || text[1] == '{' || text[end - 1] == ' ') return kNoEnd;
  const char32_t after = first_character(text.substr(end + 1));
  return is_digit(after) || (is_letter(after) && !is_unspaced(after)) ? kNoEnd : end + 1;
}

class InlineScanner {
 public:
  InlineScanner(std::span<const std::string_view> lines, const LinkLabels& labels)
      : all_(lines.front().begin(), lines.back().end()), labels_(labels) {
    size_t line = 0;
    for (const char* at = all_.begin(); at < all_.end();) {
      while (at > lines[line].end()) ++line;
      if (at < lines[line].begin()) {
        at = add({at, lines[line].begin()}, Kind::space);
      } else if (at == lines[line].end()) {
        at = add({at, lines[line + 1].begin()}, Kind::space);
      } else {
        at = scan({at, all_.end()}, {at, lines[line].end()});
      }
    }
  }

  void write(FrameBuilder& out) const {
    const bool parts_links = is_menu();
    int depth = 0;
    for (const auto& [bytes, kind, label] : pieces_) {
      const bool is_hard_break = kind == Kind::space && (bytes.starts_with("  ") || bytes.starts_with('\\'));
      if (is_hard_break || (parts_links && depth == 0 && kind != Kind::open)) {
        out.keep(bytes);
      } else if (kind) {
        out.add_code({*kind, Frame::of(label.empty() ? std::string(bytes) : "][" + std::string(label) + "]")},
                     Frame::of(bytes));
        depth += kind == Kind::open ? 1 : kind == Kind::close ? -1 : 0;
        if (parts_links && depth == 0) out.keep("");
      } else {
        out.add_text(bytes.size() == 2 && bytes.front() == '\\' ? std::string(bytes.substr(1)) : decode_entities(bytes),
                     bytes);
      }
    }
  }

 private:
  struct Piece {
    std::string_view bytes;
    std::optional<Kind> kind;  ///< none for text
    std::string_view label;    ///< of a link that is named by its text, and so has to spell that out once it changes
  };

  /// Its words are all in links, which are no sentence together.
  bool is_menu() const {
    int links = 0;
    return std::ranges::none_of(pieces_, [&](const Piece& piece) {
      if (piece.kind == Kind::open && piece.bytes.ends_with('[')) ++links;
      if (piece.kind == Kind::close && piece.bytes.starts_with(']')) --links;
      return !piece.kind && links == 0 && has_words(decode_entities(piece.bytes));
    });
  }

  const char* add(std::string_view bytes, std::optional<Kind> kind = {}) {
    pieces_.push_back({bytes, kind});
    Content::require_room(pieces_.size());
    return bytes.end();
  }

  /// It is text unless something closes it.
  const char* add_opener(std::string_view bytes) {
    if (open_.size() < kDeepestEmphasis) open_.push_back(pieces_.size());
    return add(bytes);
  }

  template <class Fits>
  std::optional<size_t> take_opener(const Fits& fits) {
    const auto found =
        std::find_if(open_.rbegin(), open_.rend(), [&](size_t index) { return fits(pieces_[index].bytes); });
    if (found == open_.rend()) return {};
    const size_t index = *found;
    open_.erase(std::prev(found.base()), open_.end());
    return index;
  }

  const char* close(size_t opener, std::string_view bytes) {
    pieces_[opener].kind = Kind::open;
    return add(bytes, Kind::close);
  }

  const char* scan_emphasis(std::string_view rest) {
    const size_t length = run_length(rest);
    const char32_t before = last_character({all_.begin(), rest.begin()});
    const char32_t after = first_character(rest.substr(length));
    const auto is_edge = [](char32_t character) { return character == 0 || is_white_space(character); };
    const auto is_inner = [&](char32_t character) {
      return rest.front() == '_' && (is_letter(character) || is_digit(character));
    };
    const auto fits = [&](std::string_view bytes) { return bytes.front() == rest.front() && bytes.size() <= length; };
    if (const auto opener = is_edge(before) || is_inner(after) ? std::nullopt : take_opener(fits))
      return close(*opener, rest.substr(0, pieces_[*opener].bytes.size()));
    return is_edge(after) || is_inner(before) ? add(rest.substr(0, length)) : add_opener(rest.substr(0, length));
  }

  const char* scan_link_end(std::string_view rest) {
    const std::optional<size_t> opener = take_opener([](std::string_view bytes) { return bytes.ends_with('['); });
    if (!opener) return add(rest.substr(0, 1));
    const size_t target = rest.starts_with("](") || (rest.starts_with("][") && !rest.starts_with("][]"))
                              ? enclosed_length(rest.substr(1))
                              : kNoEnd;
    if (target != kNoEnd) return close(*opener, rest.substr(0, 1 + target));
    const std::string_view ending = rest.substr(0, rest.starts_with("][]") ? 3 : 1);
    const std::string_view whole(pieces_[*opener].bytes.begin(), ending.end());
    const std::string_view text(pieces_[*opener].bytes.end(), rest.begin());
    const bool may_be_words = !whole.starts_with("[^") && has_words(text) && text.find_first_of("[\n") == kNoEnd;
    if (may_be_words && (ending.size() > 1 || labels_.contains(link_label(text)))) {
      close(*opener, ending);
      pieces_.back().label = text;
      return ending.end();
    }
    // Else it may be a footnote, a page of a wiki or a blank to fill in.
    if (may_be_words && text.find(' ') != kNoEnd && !rest.starts_with("]]")) return close(*opener, ending);
    pieces_.resize(*opener);
    return add(whole, whole.starts_with("[^") ? Kind::mark : Kind::atom);
  }

  const char* scan_angle(std::string_view rest, std::string_view line) {
    const size_t length = enclosed_length(line);
    const std::string_view whole = line.substr(0, length == kNoEnd ? 1 : length);
    const std::optional<Placeholder> found = find_placeholder(whole);
    if (whole.starts_with("<!--")) return add(whole, Kind::mark);
    if (found && found->text.size() + 2 == whole.size()) return add(whole, Kind::atom);
    if (!found || found->text != whole) return add(rest.substr(0, 1));
    const std::string end_tag = "</" + std::string(whole.substr(1, whole.find_first_of(" \t/>") - 1)) + ">";
    const size_t end = rest.substr(0, kLongestSpan).find(end_tag);
    if (end != kNoEnd && keeps_its_text(whole)) return add(rest.substr(0, end + end_tag.size()), Kind::atom);
    return add(whole);  // a tag is paired as in plain text
  }

  const char* scan_dollar(std::string_view rest, std::string_view line) {
    if (const size_t length = formula_length(rest); length != kNoEnd) return add(rest.substr(0, length), Kind::atom);
    const std::optional<Placeholder> found = find_placeholder(line.substr(0, character_start(line, 128)));
    return add(found && found->text.begin() == line.begin() ? found->text : line.substr(0, 1));
  }

  /// `line` is the rest of the line. Returns where to go on.
  const char* scan(std::string_view rest, std::string_view line) {
    const std::string_view plain = line.substr(0, line.find_first_of("\\`*_~![]<$"));
    if (!plain.empty()) {
      // A placeholder or a URL may have those signs in it.
      const std::string_view near = line.substr(0, character_start(line, plain.size() + kLongestSpan));
      const size_t word = std::min({plain.rfind(' ') + 1, plain.rfind('{'), plain.rfind("{{")});
      const std::optional<Placeholder> found =
          plain.size() < line.size() ? find_placeholder(near.substr(word)) : std::nullopt;
      const bool crosses = found && found->text.begin() < plain.end() && found->text.end() > plain.end();
      const std::string_view own = crosses ? found->text.substr(0, found->text.find_first_of("]*")) : "";
      return add(own.end() > plain.end() && crosses ? std::string_view(plain.begin(), own.end()) : plain);
    }
    switch (line.front()) {
      case '\\':
        return add(line.substr(0, line.size() > 1 && std::ispunct(static_cast<unsigned char>(line[1])) != 0 ? 2 : 1));
      case '`': {
        const size_t length = enclosed_length(rest);
        return length == kNoEnd ? add(line.substr(0, run_length(line))) : add(rest.substr(0, length), Kind::atom);
      }
      case '!': return line.starts_with("![") ? add_opener(line.substr(0, 2)) : add(line.substr(0, 1));
      case '[': return add_opener(line.substr(0, 1));
      case ']': return scan_link_end(rest);
      case '<': return scan_angle(rest, line);
      case '$': return scan_dollar(rest, line);
      default: return scan_emphasis(rest);
    }
  }

  std::string_view all_;
  const LinkLabels& labels_;
  std::vector<Piece> pieces_;
  std::vector<size_t> open_;
};

/// `line` is what its line has so far.
std::string escape_markdown(std::string_view text, std::string_view line) {
  std::string result;
  bool has_begun = line.find_first_not_of(" \t>") != kNoEnd;
  bool has_only_digits = !has_begun;
  for (size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    const auto is_among = [&](std::string_view bytes) { return bytes.find(byte) != kNoEnd; };
    const bool ends_text = at + 1 == text.size();
    const bool starts_block = has_begun ? has_only_digits && is_among(".)") : is_among("#+-=>:");
    const bool starts_address = at == 0 && line.ends_with(']') && is_among("(:");
    if (is_among("\\`*_[]<|~") || starts_block || starts_address ||
        (byte == '&' && (ends_text || text[at + 1] != ' ')) || (ends_text && is_among("!#")))
      result += '\\';
    result += byte;
    has_only_digits = has_only_digits && (is_among("0123456789") || (!has_begun && byte == ' '));
    has_begun = has_begun || byte != ' ';
  }
  return result;
}

}  // namespace

std::string link_label(std::string_view written) { return folded(trim(written)); }

void add_markdown_inline(std::span<const std::string_view> lines, const LinkLabels& labels, FrameBuilder& out) {
  if (!lines.empty()) InlineScanner(lines, labels).write(out);
}

std::string write_markdown(const Passage& passage) {
  std::string result;
  size_t line = 0;
  size_t opened = kNoEnd;  // where an emphasis starts that has nothing in it yet
  passage.without_empty_lines().visit(
      [&](std::string_view text) {
        result += escape_markdown(text, std::string_view(result).substr(line));
        opened = kNoEnd;
      },
      [&](const Code& code) {
        const std::string& bytes = code.frame.bytes;
        if (result.ends_with("\\!") && !bytes.starts_with('[')) result.erase(result.size() - 2, 1);
        const bool is_emphasis = !code.is_text && bytes.find_first_not_of("*_~") == kNoEnd;
        if (code.kind == Kind::close && is_emphasis && opened != kNoEnd)
          return result.resize(std::exchange(opened, kNoEnd));
        opened = code.kind == Kind::open && is_emphasis ? result.size() : kNoEnd;
        result += bytes;
        if (code.kind == Kind::space && !code.is_text) line = result.size();
      });
  if (result.ends_with("\\!")) result.erase(result.size() - 2, 1);
  return result;
}

}  // namespace octavo::content
