#pragma once

#include <fmt/core.h>

#include <filesystem>
#include <new>

namespace octavo {

/// Gives the standard library's errors a cause and a remedy, as ours have.
inline std::string describe_failure(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return "this machine ran out of memory; close other programs, raise any `ulimit -v`, or choose a smaller job";
  }
  if (const auto* of_system = dynamic_cast<const std::system_error*>(&error);
      of_system != nullptr && of_system->code() == std::errc::resource_unavailable_try_again) {
    return "cannot start a thread; raise `ulimit -v` or `ulimit -u`, or close other programs";
  }
  const auto* of_file = dynamic_cast<const std::filesystem::filesystem_error*>(&error);
  if (of_file == nullptr) return error.what();
  return fmt::format("cannot use {}: {}; check the path and its permissions", of_file->path1().string(),
                     of_file->code().message());
}

}  // namespace octavo
