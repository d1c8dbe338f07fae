#pragma once

#include <fmt/core.h>

#include <filesystem>
#include <new>

namespace octavo::cli {

/// Gives the standard library's errors a cause and a remedy, as ours have.
inline std::string describe_failure(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return "this machine ran out of memory; close other programs, or choose a smaller job";
  }
  const auto* of_file = dynamic_cast<const std::filesystem::filesystem_error*>(&error);
  if (of_file == nullptr) return error.what();
  return fmt::format("cannot use {}: {}; check the path and its permissions", of_file->path1().string(),
                     of_file->code().message());
}

}  // namespace octavo::cli
