#pragma once

// The files that decide what a reward program answers.

#include <filesystem>
#include <string>
#include <vector>

namespace octavo {

/// The .py and .sh files that a shell command names. Its other files may be its outputs.
std::vector<std::filesystem::path> scripts_in(const std::string& command);

/// A checksum of the source files beside the program of a --reward, and in the subfolders that they mention. Empty for
/// a reward that names no program here.
std::string checksum_of_sources(const std::string& reward);

}  // namespace octavo
