#pragma once

#include <span>

#include "translate/formats/frame_builder.h"

namespace octavo::content {

/// Adds the text of a paragraph, a heading or a cell. `lines` are parts of one text, and what lies between them is a
/// line break with the next line's prefix.
void add_markdown_inline(std::span<const std::string_view> lines, FrameBuilder& out);

std::string write_markdown(const Passage& passage);

}  // namespace octavo::content
