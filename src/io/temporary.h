#pragma once

// The hidden names of things that are not whole yet, or not any more.

#include <filesystem>
#include <string_view>

namespace octavo {

constexpr std::string_view kTemporaryPrefix = ".octavo-tmp-";

/// The folder that holds `path`, which is "." for a bare name.
std::filesystem::path folder_of(const std::filesystem::path& path);

/// An unused name in the same folder, so that a rename never crosses file systems. It names its owner.
std::filesystem::path temporary_beside(const std::filesystem::path& path);

}  // namespace octavo
