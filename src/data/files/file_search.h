#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "data/corpus.h"
#include "data/rows.h"

namespace octavo {

/// The file that marks a folder as a cache, by the convention that backup programs follow too.
constexpr std::string_view kCacheTagName = "CACHEDIR.TAG";

struct FoundFiles {
  std::vector<CorpusFile> files;
  bool hold_rows = false;  ///< or else plain text
};

/// Whether its name is that of a file that describes a data set.
bool is_paperwork(const CorpusFile& file);

/// The named file, or in order the files under the named folder: those with rows or those with plain text, whichever
/// have more bytes. Warns of what it skips, and refuses a path that gives no file.
FoundFiles find_files(const std::filesystem::path& path, const RowOptions& options = {});

/// One side of parallel text.
CorpusFile find_file(const std::filesystem::path& path);

}  // namespace octavo
