#pragma once

#include <string>
#include <string_view>

namespace octavo::regex {

/// A pattern as three of PCRE2's. The last two let PCRE2 tell from one or two characters what it may do in any text.
struct Translation {
  /// Matches what the original does, and counts its steps for a Matcher.
  std::string exact;
  /// Matches each run of characters that one attempt may read, and more. What comes before the run is skipped where `^`
  /// holds, and what comes after it where `$` does. The last two of three characters stand for any one character.
  std::string loose;
  /// Matches one character only if the original matches there, whatever stands around it.
  std::string sure;
  bool may_be_empty = true;
};

/// Reads Oniguruma's syntax. An InputError names what is wrong, or has no exact counterpart.
Translation translate(std::string_view pattern);

}  // namespace octavo::regex
