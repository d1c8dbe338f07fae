#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace octavo {

/// Such as en, de-AT, pt_BR, zh-Hant, deu or deu_Latn, in any letter case.
bool is_language_code(std::string_view name);

/// "de-AT" for "DE-at". What is no code is only trimmed.
std::string tidy_language(std::string_view name);

/// The form in which languages are compared: "pt-br" for "pt_BR".
std::string fold_language(std::string_view name);

/// Of folded languages: whether one is the other under another code, or with a region or script added.
bool is_variant(std::string_view one, std::string_view other);

/// Of any spellings: whether they are equal, or that.
bool is_same_language(std::string_view one, std::string_view other);

/// "de" for train.de, train.de.gz, train.de.txt or de.txt. Empty if the name ends in no language code. Beside a
/// `partner` such as train.eng, a rare code such as that of train.kab counts too.
std::string language_of_file(const std::filesystem::path& path, const std::filesystem::path& partner = {});

/// "de" for German, Deutsch or allemand, and "en-GB" for "English (UK)". Empty for anything else, a code included.
std::string language_named(std::string_view name);

/// That code, or else `name` itself.
std::string as_language_code(std::string_view name);

}  // namespace octavo
