#pragma once

// Glossaries as tables: a source and a target in each row.

#include <filesystem>

#include "translate/content/glossary.h"
#include "translate/translation.h"

namespace octavo {

/// As DeepL's routes take them, with commas and quotes or with tabs. Refuses a source that has two targets. A row
/// that names other languages is left out.
std::vector<content::Term> parse_terms(std::string_view text, char separator, const LanguagePair& pair);

/// With tabs, commas or semicolons. A header of languages may put the pair's target first.
std::vector<content::Term> read_terms(const std::filesystem::path& file, std::string_view encoding,
                                      const LanguagePair& pair);

}  // namespace octavo
