#pragma once

// What Octavo 0.1.0 left behind. It read chats, tables, languages and typed markers by other rules.

#include "data/cache/example_file.h"
#include "data/input.h"

namespace octavo {

/// Whether an input has any row of a kind that those rules read differently. It reads the files.
bool has_corrected_rows(const Input& input, const Tokenizer& tokenizer);

/// The input's entry in version 1 of the cache, which has the same layout, if it must hold the same examples.
std::optional<ExampleFile> find_in_version_one(const Input& input, const Tokenizer& tokenizer, CacheRecipe recipe,
                                               const std::filesystem::path& cache_folder);

}  // namespace octavo
