#pragma once

#include <set>
#include <span>

#include "translate/formats/frame_builder.h"

namespace octavo::content {

/// Of the links that a file defines, as `link_label` spells them.
using LinkLabels = std::set<std::string>;
std::string link_label(std::string_view written);

/// Adds the text of a paragraph, a heading or a cell. `lines` are parts of one text, and what lies between them is a
/// line break with the next line's prefix.
void add_markdown_inline(std::span<const std::string_view> lines, const LinkLabels& labels, FrameBuilder& out);

std::string write_markdown(const Passage& passage);

}  // namespace octavo::content
