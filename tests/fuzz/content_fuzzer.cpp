// The first byte chooses the format. The rest is a document, and after any byte 1 what a model writes for each passage.

#include <algorithm>
#include <array>

#include "fuzz/fuzz_target.h"
#include "text/characters.h"
#include "text/utf8.h"
#include "translate/content/segment.h"
#include "translate/formats/formats.h"
#include "translate/formats/markup.h"
#include "translate/formats/office_paragraph.h"
#include "translate/formats/po.h"
#include "translate/pieces.h"

namespace octavo::testing {
namespace {

using content::Content;
using content::Passage;

enum class Format : uint8_t { text, html_text, xml_text, html, markdown, subtitles, po, xliff, office };

Content read(Format format, std::string_view bytes) {
  using enum Format;
  if (format <= xml_text)
    return content::read_text(bytes, {static_cast<content::TagHandling>(format)}, Splitting::sentences);
  Content content;
  content::Frame frame = format == html        ? content::read_html(bytes, {}, content)
                         : format == markdown  ? content::read_markdown(bytes, content)
                         : format == subtitles ? content::read_subtitles(bytes, content)
                         : format == po        ? content::read_po(bytes, "de", content)
                         : format == xliff
                             ? content::read_xliff(bytes, "de", content)
                             : content::read_office_part(content::Markup::of_xml(bytes).root(), {}, content);
  content.parts.push_back(std::move(frame));
  return content;
}

Passage translated(const Passage& source, std::string_view output, bool uses_markers) {
  static const content::Glossary glossary(std::array{content::Term{"a", "x<y"}, content::Term{"the weir", "Wehr"}});
  if (!content::has_words(source.text)) return source;
  split_sentences(source.text, "en");
  content::Segment segment(source, &glossary, uses_markers);
  segment.add_contrasts();
  const Passage restored = segment.restore(
      output,
      std::vector(segment.probes().size(), std::string(output.substr(0, character_start(output, output.size() / 2)))));
  const auto is_own = [&](const content::Code& code) {
    return std::ranges::count(restored.codes, code) >= std::ranges::count(source.codes, code);
  };
  if (!std::ranges::all_of(source.codes, is_own)) fail("a code was lost");
  return restored;
}

}  // namespace

void fuzz(std::string_view input) {
  if (input.empty() || find_invalid_utf8(input.substr(1)) || input.find('\0', 1) != std::string_view::npos) return;
  const auto choice = static_cast<uint8_t>(input.front());
  const auto format = static_cast<Format>(choice % 16 % 9);
  input.remove_prefix(1);
  const Content content = read(format, take_until(input, '\1'));
  const std::string output = trim(input).empty() ? "b" : on_one_line(trim(input));
  std::vector<Passage> units;
  for (const Content::Unit& unit : content.units())
    units.push_back(translated(unit.passage, output, (choice & 16) != 0));
  const std::string written = content.write(units);
  if (find_invalid_utf8(written)) fail("the translation is no UTF-8");
  try {
    if (format == Format::po) content::parse_po(written);
    if (format == Format::xml_text || format >= Format::xliff) content::Markup::of_xml(written);
  } catch (const InputError& error) {
    fail("the translation is malformed: {}\n{}", error.what(), written);
  }
}

}  // namespace octavo::testing
