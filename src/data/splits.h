#pragma once

// The splits of a data set, as the names of its files and subfolders tell them.

#include <filesystem>
#include <vector>

#include "data/corpus.h"

namespace octavo {

enum class Split : uint8_t { unnamed, train, valid, test };

/// That of a file or a folder whose whole name says so, such as valid or test-00000-of-00002.parquet.
Split split_named_by(const std::filesystem::path& path);

/// Takes the validation and test splits out of a folder's files, unless it has no others. Notes and returns how many.
int64_t leave_out_held_out_splits(const std::filesystem::path& folder, std::vector<CorpusFile>& files);

/// Of a folder that has a training split too, keeps only the validation split, or else the test split.
void keep_held_out_split(const std::filesystem::path& folder, std::vector<CorpusFile>& files);

}  // namespace octavo
