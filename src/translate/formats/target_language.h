#pragma once

#include "core/error.h"
#include "translate/detection.h"
#include "translate/languages.h"

namespace octavo::content {

/// Whether the target that a bilingual file has `named` is `language`. A template names none, or its source. Any other
/// is refused, since the file would then belie its translations.
inline bool names_target(std::string_view named, std::string_view source, std::string_view language) {
  const auto main_language = [](std::string_view code) {
    const std::string own(without_region(canonical_language(code.substr(0, code.find_first_of("@.")))));
    return own == "no" ? "nb" : own;
  };
  const std::string own = main_language(named);
  if (own == main_language(language)) return true;
  if (named.empty() || own == main_language(source)) return false;
  if (language_name(main_language(language)) == main_language(language)) return true;  // the model's is no code
  reject(
      "its target language is '{:.40}', and the translation's is '{}'; translate into the file's, or change that in "
      "the file",
      named, language);
}

}  // namespace octavo::content
