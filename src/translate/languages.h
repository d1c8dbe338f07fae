#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace octavo {

/// One spelling for each language: `DE`, `de-DE`, `deu` and `deu_Latn` all give `de`. A region or script that is not
/// the language's usual one stays, as in `de-ch`.
std::string canonical_language(std::string_view code);

/// "German" or "German (CH)" for a canonical code, and the code itself for a language that is not in the table.
std::string language_name(std::string_view code);

/// The canonical codes of the languages in that table.
std::vector<std::string> named_languages();

/// "latn" for `sr-Latn` and "hant" for `zh-TW`. Empty if the code, as it is spelled, leaves the script open.
std::string named_script(std::string_view code);

/// The named script of a canonical code, or else its language's usual one. Empty if there is neither.
std::string script_of(std::string_view code);

/// Whether the language of a canonical code is Japanese or Chinese, with no spaces between words or sentences.
bool has_no_spaces(std::string_view code);

/// The code of the language that a word in lower case names, in English or another common language. Empty for none.
std::string_view language_with_name(std::string_view word);

/// In English alone.
bool is_language_name(std::string_view word);

}  // namespace octavo
