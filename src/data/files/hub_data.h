#pragma once

// Data sets on the Hugging Face hub, named as hf:OWNER/NAME[/PART][@REVISION].

#include <functional>

#include "data/files/file_search.h"

namespace octavo {

/// A local path of that name wins.
bool names_hub_data(const std::filesystem::path& name);

/// With the commit that it stands for now, so that it goes on meaning the same files.
std::filesystem::path pinned_hub_data(const std::filesystem::path& name);

/// Takes some out of a folder's files, by their paths alone.
using SplitChoice = std::function<void(const std::filesystem::path& folder, std::vector<CorpusFile>& files)>;

/// Downloads its files of rows that `choose` leaves, unless they are in the hub's cache.
FoundFiles fetch_hub_data(const std::filesystem::path& name, const SplitChoice& choose);

}  // namespace octavo
