#pragma once

// Word, PowerPoint and Excel write text alike: a paragraph has runs, and each run has its format and its text.

#include <set>

#include "translate/content/content.h"
#include "translate/formats/markup.h"

namespace octavo::content {

/// A part of an Office file, with slots for its paragraphs. One whose whole text is among `fixed` stays as it is.
Frame read_office_part(const Markup::Node& node, const std::set<std::string>& fixed, Content& content);

}  // namespace octavo::content
