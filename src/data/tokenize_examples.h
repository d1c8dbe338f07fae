#pragma once

#include "data/example_encoder.h"
#include "data/example_file.h"
#include "data/input.h"

namespace octavo {

/// Maps an input's examples from the cache, after tokenizing them on all threads if they are not there.
/// `may_chat` says whether a chat template could have a part in rows that are no chats.
ExampleFile open_examples(const Input& input, const ExampleEncoder& encoder, bool may_chat,
                          const std::filesystem::path& cache_folder);

}  // namespace octavo
