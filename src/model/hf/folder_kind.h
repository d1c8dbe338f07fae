#pragma once

// A folder serves one purpose. If two shared it, `--model FOLDER` would pick one of them in silence.

#include <filesystem>

namespace octavo {

enum class FolderKind { run, model, pipeline, comparison };

bool is_folder_of(FolderKind kind, const std::filesystem::path& folder);

/// Refuses an --out that is a folder of another kind.
void require_own_folder(FolderKind own, const std::filesystem::path& out);

}  // namespace octavo
