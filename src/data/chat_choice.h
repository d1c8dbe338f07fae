#pragma once

// Giving a tokenizer a chat template that is not its own.

#include <filesystem>
#include <string>

#include "text/tokenizer/tokenizer.h"

namespace octavo {

/// True also of one that cannot be read.
bool has_chat_template(const Tokenizer& tokenizer);

/// Whether it has one that is not the plain one of with_some_chat_template().
bool has_own_chat_template(const Tokenizer& tokenizer);

/// As Tokenizer::with_chat_day() takes it.
std::string today();

/// With the template in `file`, or as it is if no file is named.
Tokenizer with_chat_template(const Tokenizer& tokenizer, const std::filesystem::path& file);

/// As it is if it has a template, and otherwise with a plain one that needs no special tokens of its own.
Tokenizer with_some_chat_template(const Tokenizer& tokenizer);

}  // namespace octavo
