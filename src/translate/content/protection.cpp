#include "translate/content/protection.h"

#include <algorithm>
#include <utility>

#include "text/characters.h"
#include "text/nfc.h"
#include "translate/content/placeholders.h"

namespace octavo::content {
namespace {

constexpr size_t kDeepestTags = 32;

/// Pairs the tags that stand in a text. Those that find no partner stay marks.
class TagPairs {
 public:
  void add(std::string_view tag, Passage& passage) {
    const bool closes = tag[1] == '/';
    const std::string_view rest = tag.substr(closes ? 2 : 1);
    const std::string name = lower_case(std::string(rest.substr(0, rest.find_first_of(" \t\r\n/>"))));
    Code code{name == "br" ? Code::Kind::space : Code::Kind::mark, Frame::of(tag), true};
    if (closes) {
      const auto open = std::find_if(open_.rbegin(), open_.rend(), [&](const Open& one) { return one.name == name; });
      if (open != open_.rend()) {
        passage.codes[open->code].kind = Code::Kind::open;
        passage.text.replace(open->offset, kMarkerBytes, "\ufff9");
        open_.erase(std::prev(open.base()), open_.end());
        code.kind = Code::Kind::close;
      }
    } else if (code.kind == Code::Kind::mark && (tag.ends_with("/>") || name == "img")) {
      code.kind = Code::Kind::atom;
    } else if (code.kind == Code::Kind::mark && open_.size() < kDeepestTags) {
      open_.push_back({name, passage.codes.size(), passage.text.size()});
    }
    passage.add_code(std::move(code));
  }

 private:
  struct Open {
    std::string name;
    size_t code = 0;
    size_t offset = 0;
  };
  std::vector<Open> open_;
};

bool takes_room(const Code& code) { return code.kind == Code::Kind::atom || code.kind == Code::Kind::space; }

/// Word divides {{name}} where it checks the spelling, or where a part is bold. Such codes move to its two sides, so
/// that it has the format of its longest part.
Passage with_whole_variables(const Passage& passage) {
  std::string text;  // with a line break for each code that takes room
  std::vector<size_t> offsets;
  passage.visit([&](std::string_view part) { text += part; },
                [&](const Code& code) {
                  offsets.push_back(text.size());
                  if (takes_room(code)) text += '\n';
                });
  for (size_t done = 0; const std::optional<Placeholder> found = find_placeholder(text, done);) {
    const auto start = static_cast<size_t>(found->text.data() - text.data());
    done = start + found->text.size();
    if (found->kind != Placeholder::Kind::variable || found->text.find('\n') != std::string_view::npos) continue;
    const auto first = std::ranges::upper_bound(offsets, start);
    const auto end = std::lower_bound(first, offsets.end(), done);
    const auto size_before = [&](auto code) {
      return (code == end ? done : *code) - (code == first ? start : code[-1]);
    };
    auto after_longest = end;
    for (auto code = first; code != end; ++code) {
      if (size_before(code) > size_before(after_longest)) after_longest = code;
    }
    std::fill(first, after_longest, start);
    std::fill(after_longest, end, done);
  }
  Passage result;
  size_t done = 0;
  for (size_t index = 0; index < offsets.size(); ++index) {
    result.text.append(text, done, offsets[index] - done);
    result.add_code(passage.codes[index]);
    done = offsets[index] + (takes_room(passage.codes[index]) ? 1 : 0);
  }
  result.text.append(text, done);
  return result;
}

class Protector {
 public:
  explicit Protector(size_t most) : most_(most) {}

  void add_text(std::string_view text) {
    size_t done = 0;
    bool follows_variable = false;
    while (result.codes.size() <= most_) {
      const std::optional<Placeholder> found = find_placeholder(text, done);
      if (!found) break;
      const std::string_view between(text.begin() + done, found->text.begin());
      done = static_cast<size_t>(found->text.end() - text.begin());
      const bool is_style = found->text.starts_with("{\\");  // of a subtitle
      const bool is_variable = found->kind == Placeholder::Kind::variable && !is_style;
      // %d%% and %02d:%02d are one value.
      if (std::exchange(follows_variable, is_variable) && is_variable &&
          (between.empty() || is_one_of(between, " : / . - _ "))) {
        result.codes.back().frame.bytes.append(between).append(found->text);
        continue;
      }
      add_words(between);
      if (found->kind == Placeholder::Kind::tag) {
        tags_.add(found->text, result);
      } else {
        result.add_code({is_style ? Code::Kind::mark : Code::Kind::atom, Frame::of(found->text), true});
      }
    }
    add_words(text.substr(done));
  }

  void add_code(const Code& code) {
    if (code.kind == Code::Kind::open || code.kind == Code::Kind::close) tags_ = {};  // so that no pairs cross
    result.add_code(code);
  }

  Passage result;

 private:
  /// A model knows a letter and its accent as one character.
  void add_words(std::string_view words) { result.text += to_nfc(without_byte_order_marks(words)); }

  size_t most_;
  TagPairs tags_;
};

}  // namespace

Passage with_placeholders_as_codes(const Passage& passage, size_t most) {
  const bool may_be_divided = !passage.codes.empty() && passage.text.find_first_of("{%$") != std::string::npos;
  Protector protector(most);
  const auto protect = [&](const Passage& whole) {
    whole.visit([&](std::string_view text) { protector.add_text(text); },
                [&](const Code& code) { protector.add_code(code); });
  };
  may_be_divided ? protect(with_whole_variables(passage)) : protect(passage);
  return std::move(protector.result);
}

}  // namespace octavo::content
