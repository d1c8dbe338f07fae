#include "translate/content/content.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "text/characters.h"
#include "text/nfc.h"
#include "translate/content/placeholders.h"

namespace octavo::content {
namespace {

constexpr int kDeepestMessage = 8;
constexpr size_t kDeepestTags = 32;
constexpr size_t kNone = std::string_view::npos;

/// The brace that closes the one with which `text` starts.
size_t closing_brace(std::string_view text) {
  for (size_t at = 0, depth = 0; at < text.size(); ++at) {
    const size_t quoted = text[at] == '\'' ? text.substr(at, 10).find_first_not_of("{}#", 1) : kNone;
    if (quoted != kNone && quoted > 1 && text[at + quoted] == '\'') {
      at += quoted;
    } else if (text[at] == '{') {
      ++depth;
    } else if (text[at] == '}' && --depth == 0) {
      return at;
    }
  }
  return kNone;
}

/// Of a # that is quoted, or part of a URL.
bool is_within_placeholder(std::string_view text, size_t at) {
  constexpr size_t kLongest = 200;
  const std::string_view before = text.substr(at - std::min(at, kLongest), std::min(at, kLongest));
  return (before.ends_with('\'') && text.substr(at).starts_with("#'")) ||
         before.find("://", before.rfind(' ') + 1) != kNone;
}

/// To ICU these are syntax, and so is an apostrophe before them.
std::string write_branch(const Passage& passage) {
  std::string result;
  passage.visit(
      [&](std::string_view text) {
        std::string own = replace_all(text, "'", "’");
        std::erase_if(own, [](char byte) { return byte == '{' || byte == '}' || byte == '#'; });
        result += own;
      },
      [&](const Code& code) { result += code.frame.bytes; });
  return result;
}

/// Pairs the tags of one run of text. Those that find no partner stay marks.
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

}  // namespace

Writer escaping(std::string (*escape)(std::string_view)) {
  return [escape](const Passage& passage) {
    std::string result;
    std::string run;
    passage.visit([&](std::string_view text) { run += text; },
                  [&](const Code& code) {
                    if (!code.is_text) result += escape(std::exchange(run, {}));
                    (code.is_text ? run : result) += code.frame.bytes;
                  });
    return result + escape(run);
  };
}

void Content::require_room(size_t count) {
  if (count > kMostCodes)
    reject("there are over {} passages, tags and placeholders; divide the text", format_count(kMostCodes));
}

Content Content::of_text(std::string_view text, Splitting splitting) {
  Content content;
  Passage passage;
  passage.add_text(text);
  content.parts.emplace_back().insert(content.add({std::move(passage), splitting}));
  return content;
}

size_t Content::add_nested(Unit unit, int depth) {
  const Passage given = std::exchange(unit.passage, {});
  given.visit([&](std::string_view text) { protect(text, depth, unit.passage); },
              [&](const Code& code) { unit.passage.add_code(code); });
  codes_ += 1 + unit.passage.codes.size();
  require_room(codes_);
  units_.push_back(std::move(unit));
  return units_.size() - 1;
}

void Content::protect(std::string_view text, int depth, Passage& passage) {
  // A model knows a letter and its accent as one character.
  const auto add_words = [&](std::string_view words) { passage.text += to_nfc(without_byte_order_marks(words)); };
  TagPairs tags;
  bool braces_close = true;
  size_t done = 0;
  while (passage.codes.size() <= kMostCodes) {
    const std::optional<Placeholder> found = find_placeholder(text, done);
    if (!found) break;
    const auto start = static_cast<size_t>(found->text.data() - text.data());
    add_words(text.substr(done, start - done));
    done = start + found->text.size();
    const size_t end =
        found->kind == Placeholder::Kind::message && braces_close ? closing_brace(text.substr(start)) : kNone;
    if (end != kNone) {
      passage.add_code(message_code(text.substr(start, end + 1), found->text, depth));
      done = start + end + 1;
    } else if (found->kind == Placeholder::Kind::tag) {
      tags.add(found->text, passage);
    } else {
      braces_close = braces_close && found->kind != Placeholder::Kind::message;
      passage.add_code({Code::Kind::atom, Frame::of(found->text), true});
    }
  }
  add_words(text.substr(done));
}

Code Content::message_code(std::string_view message, std::string_view head, int depth) {
  Code code{Code::Kind::atom, {}, true};
  size_t done = 0;
  for (size_t open = message.find('{', head.size()); open != kNone && depth < kDeepestMessage;
       open = message.find('{', done)) {
    const size_t close = closing_brace(message.substr(open));
    if (close == kNone) break;
    const std::string_view branch = message.substr(open + 1, close - 1);
    code.frame.bytes += message.substr(done, open + 1 - done);
    done = open + close;

    const std::string text = replace_all(branch, "''", "'");
    Passage passage;
    size_t added = 0;
    for (size_t at = 0; at < text.size(); ++at) {  // # is the number, but not within a placeholder
      if (text[at] == '{') at += std::min(closing_brace(std::string_view(text).substr(at)), text.size() - 1 - at);
      if (text[at] != '#' || is_within_placeholder(text, at)) continue;
      passage.add_text(std::string_view(text).substr(added, at - added));
      passage.add_code({Code::Kind::atom, Frame::of("#"), true});
      added = at + 1;
    }
    passage.add_text(std::string_view(text).substr(added));
    code.frame.insert(
        add_nested({std::move(passage), Splitting::sentences, write_branch, std::string(branch)}, depth + 1));
  }
  code.frame.bytes += message.substr(done);
  return code;
}

std::string Content::fill(const Frame& frame, std::span<const Passage> translations, bool& changed) const {
  std::string result;
  size_t done = 0;
  for (const auto& [offset, index] : frame.slots) {
    const Unit& unit = units_[index];
    Passage passage = translations[index];
    bool differs = passage != unit.passage;
    for (Code& code : passage.codes) {
      if (!code.frame.slots.empty()) code.frame = {fill(code.frame, translations, differs)};
    }
    result.append(frame.bytes, done, offset - done);
    done = offset;
    result += !differs && unit.original ? *unit.original : unit.write ? unit.write(passage) : passage.plain();
    changed = changed || differs;
  }
  result.append(frame.bytes, done);
  return result;
}

std::string Content::write(std::span<const Passage> translations) const {
  bool changed = false;
  if (!pack) return fill(parts.at(0), translations, changed);
  std::vector<std::string> written(parts.size());
  std::ranges::transform(parts, written.begin(), [&](const Frame& part) { return fill(part, translations, changed); });
  return pack(std::move(written));
}

}  // namespace octavo::content
