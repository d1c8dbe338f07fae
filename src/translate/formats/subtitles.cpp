// SubRip: each cue has a number, a line with its times, and then its text.

#include <cctype>

#include "core/error.h"
#include "text/characters.h"
#include "translate/formats/formats.h"
#include "translate/formats/frame_builder.h"
#include "translate/formats/lines.h"

namespace octavo::content {
namespace {

/// The format has no escapes, so what would be a tag or a time gets characters that only look like one.
std::string write_cue(const Passage& passage) {
  std::string result;
  passage.without_empty_lines().visit(
      [&](std::string_view text) {
        const std::string own = replace_all(text, "-->", "→");
        for (size_t at = 0; at < own.size(); ++at) {
          const bool opens_tag =
              own[at] == '<' && (own[at + 1] == '/' || std::isalpha(static_cast<unsigned char>(own[at + 1])) != 0);
          result += opens_tag ? "‹" : own[at] == '{' && own[at + 1] == '\\' ? "(" : own.substr(at, 1);
        }
      },
      [&](const Code& code) { result += code.frame.bytes; });
  return result;
}

bool has_times(const Line& line) {
  return line.text.find("-->") != std::string_view::npos && is_digit(first_character(trim(line.text)));
}

/// With the dash that starts another speaker's words.
std::string_view speaker_mark(std::string_view line) {
  std::string_view rest = line;
  while (rest.starts_with('<') || rest.starts_with("{\\"))  // styles
    rest.remove_prefix(std::min(rest.find_first_of(">}"), rest.size() - 1) + 1);
  const size_t dash = rest.starts_with('-') ? 1 : rest.starts_with("–") || rest.starts_with("—") ? 3 : 0;
  return line.substr(0, dash == 0 ? 0 : line.size() - rest.size() + dash);
}

}  // namespace

Frame read_subtitles(std::string_view text, Content& content) {
  const std::vector<Line> lines = lines_of(text);
  if (!trim(text).empty() && std::ranges::none_of(lines, has_times))
    reject("line 1: no cue has times such as 00:00:01,000 --> 00:00:02,000; save it as SubRip");
  FrameBuilder out(content, Splitting::sentences, write_cue);
  const auto is_text = [&](size_t index) {
    const bool numbers_cue = index + 1 < lines.size() && has_times(lines[index + 1]) && !has_words(lines[index].text);
    return index < lines.size() && !trim(lines[index].text).empty() && !has_times(lines[index]) && !numbers_cue;
  };
  for (size_t index = 0; index < lines.size(); ++index) {
    const auto& [own, end] = lines[index];
    const std::string_view mark = is_text(index) ? speaker_mark(own) : own;
    if (!mark.empty()) out.keep(mark);
    out.add_text(own.substr(mark.size()), own.substr(mark.size()));
    const bool runs_on = is_text(index) && is_text(index + 1) && speaker_mark(lines[index + 1].text).empty();
    runs_on ? out.add_code(Code::Kind::space, end) : out.keep(end);
  }
  return out.finish();
}

}  // namespace octavo::content
