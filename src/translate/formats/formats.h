#pragma once

// Readers of valid UTF-8. Their InputErrors name the line, but no file.

#include "translate/content/content.h"

namespace octavo::content {

enum class TagHandling : uint8_t { none, html, xml };

/// As in DeepL's API.
struct TagOptions {
  TagHandling handling = TagHandling::none;
  bool detects_outline = true;  ///< in XML, an element that stands beside no text ends a sentence
  std::vector<std::string> ignored;
  std::vector<std::string> splitting;
  std::vector<std::string> non_splitting;
};

/// A text with or without tags, which must match.
Content read_text(std::string_view text, const TagOptions& options, Splitting splitting);
/// With tags that need not match.
Frame read_html(std::string_view text, const TagOptions& options, Content& content);
/// Whether an HTML element is not to be translated, as code is not.
bool keeps_its_text(std::string_view start_tag);

Frame read_markdown(std::string_view text, Content& content);
Frame read_subtitles(std::string_view text, Content& content);
/// These two fill in the translations that are missing, and name their language. They refuse a file for another.
Frame read_po(std::string_view text, std::string_view language, Content& content);
Frame read_xliff(std::string_view text, std::string_view language, Content& content);

/// The bytes of a DOCX, PPTX or XLSX file.
Content read_office(std::string bytes);

}  // namespace octavo::content
