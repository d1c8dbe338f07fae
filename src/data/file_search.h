#pragma once

#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

#include "data/corpus.h"

namespace octavo {

/// The file that marks a folder as a cache, by the convention that backup programs follow too.
constexpr std::string_view kCacheTagName = "CACHEDIR.TAG";

/// The named files, and the text files under the named folders, in order. Warns of what it skips, and refuses a
/// path that gives no file.
std::vector<CorpusFile> find_text_files(std::span<const std::filesystem::path> paths);

}  // namespace octavo
