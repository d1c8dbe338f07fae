#pragma once

#include "text/jinja/arguments.h"
#include "text/jinja/value.h"

namespace octavo::jinja {

/// Python's str(), except that an undefined value gives nothing.
TracedText to_text(const Value& value);

/// `format % values`, with %s, %r, %d and %%.
TracedText format_percent(const TracedText& format, const Items& values);

/// `format.format(...)`, with {}, {0} and {name}.
TracedText format_braces(const TracedText& format, const Arguments& arguments);

}  // namespace octavo::jinja
