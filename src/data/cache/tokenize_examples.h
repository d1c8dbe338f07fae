#pragma once

#include "data/cache/example_file.h"
#include "data/example_encoder.h"
#include "data/input.h"

namespace octavo {

/// Maps an input's examples from the cache, after tokenizing them on all threads if they are not there.
ExampleFile open_examples(const Input& input, const ExampleEncoder& encoder, const Tokenizer& tokenizer,
                          const std::filesystem::path& cache_folder);

}  // namespace octavo
