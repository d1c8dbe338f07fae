#include "translate/content/icu_message.h"

#include <algorithm>

#include "text/characters.h"
#include "translate/content/placeholders.h"

namespace octavo::content {
namespace {

constexpr size_t kNone = std::string_view::npos;

/// Takes a passage apart from its start. Keeps a reference to it.
class Cutter {
 public:
  explicit Cutter(const Passage& passage) : passage_(passage) {}

  Passage up_to(size_t end) {
    Passage part{passage_.text.substr(done_, end - done_)};
    for (size_t at = find_marker(part.text); at < part.text.size(); at = find_marker(part.text, at + kMarkerBytes))
      part.codes.push_back(passage_.codes[next_code_++]);
    done_ = end;
    return part;
  }
  Passage rest() { return up_to(passage_.text.size()); }

 private:
  const Passage& passage_;
  size_t done_ = 0;
  size_t next_code_ = 0;
};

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

/// With single apostrophes, and a code for each # that is the number.
Passage read_branch(Passage written) {
  written.text = replace_all(written.text, "''", "'");
  const std::string_view text = written.text;
  Cutter cutter(written);
  Passage branch;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '{') at += std::min(closing_brace(text.substr(at)), text.size() - 1 - at);
    if (text[at] != '#' || is_within_placeholder(text, at)) continue;
    branch.append(cutter.up_to(at));
    branch.add_code({Code::Kind::atom, Frame::of(cutter.up_to(at + 1).text), true});
  }
  branch.append(cutter.rest());
  return branch;
}

/// Only then can it move as one word.
bool has_all_partners(const Passage& passage) {
  int64_t depth = 0;
  for (const Code& code : passage.codes) {
    if (code.kind == Code::Kind::open) ++depth;
    if (code.kind == Code::Kind::close && --depth < 0) return false;
  }
  return depth == 0;
}

/// `head` is the size of how it starts.
Code message_code(const Passage& message, size_t head, const AddBranch& add) {
  const std::string_view text = message.text;
  Code code{Code::Kind::atom, {}, true};
  const auto add_syntax = [&](const Passage& syntax) {
    syntax.visit([&](std::string_view part) { code.frame.bytes += part; },
                 [&](const Code& inner) {
                   Passage alone;
                   alone.add_code(inner);
                   code.frame.insert(add(std::move(alone), {}));
                 });
  };
  Cutter cutter(message);
  for (size_t open = text.find('{', head); open != kNone;) {
    const size_t size = closing_brace(text.substr(open));
    if (size == kNone) break;
    add_syntax(cutter.up_to(open + 1));
    Passage branch = cutter.up_to(open + size);
    std::optional<std::string> original = branch.codes.empty() ? std::optional(branch.text) : std::nullopt;
    code.frame.insert(add(read_branch(std::move(branch)), std::move(original)));
    open = text.find('{', open + size);
  }
  add_syntax(cutter.rest());
  return code;
}

}  // namespace

Passage with_messages_as_codes(Passage passage, const AddBranch& add) {
  const std::string_view text = passage.text;
  if (text.find("plural") == kNone && text.find("select") == kNone) return passage;
  Passage result;
  Cutter cutter(passage);
  for (size_t done = 0; const std::optional<Placeholder> found = find_placeholder(text, done);) {
    const auto start = static_cast<size_t>(found->text.data() - text.data());
    done = start + found->text.size();
    if (found->kind != Placeholder::Kind::message) continue;
    const size_t size = closing_brace(text.substr(start));
    if (size == kNone) break;
    result.append(cutter.up_to(start));
    const Passage message = cutter.up_to(done = start + size + 1);
    if (add && has_all_partners(message)) {
      result.add_code(message_code(message, found->text.size(), add));
    } else {  // it stays as it is
      message.visit(
          [&](std::string_view part) {
            result.add_code({Code::Kind::atom, Frame::of(part), true});
          },
          [&](const Code& code) { result.add_code(code); });
    }
  }
  result.append(cutter.rest());
  return result;
}

std::string escape_branch(std::string_view text) {
  std::string result = replace_all(text, "'", "’");
  std::erase_if(result, [](char byte) { return byte == '{' || byte == '}' || byte == '#'; });
  return result;
}

}  // namespace octavo::content
