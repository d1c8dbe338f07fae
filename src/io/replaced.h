#pragma once

// A finished result that a newer one replaces is kept as replaced/N-NAME, where N counts from 1.

#include <filesystem>
#include <vector>

namespace octavo {

/// Moves `result`, if it exists, into `home`/replaced, and says so.
void keep_as_replaced(const std::filesystem::path& result, const std::filesystem::path& home);

/// What stood at this absolute path earlier, and has been kept, by itself or with a folder that held it.
std::vector<std::filesystem::path> replaced_versions_of(const std::filesystem::path& path);

}  // namespace octavo
