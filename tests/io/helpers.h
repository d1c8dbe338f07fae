#pragma once

// Shared by the tests of the layers that read and write files.

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "support/temp_dir.h"

namespace octavo::testing {

/// Matches a function that throws an InputError whose message has all of `parts`.
template <class... Parts>
auto rejects(const Parts&... parts) {
  return ::testing::ThrowsMessage<InputError>(::testing::AllOf(::testing::HasSubstr(parts)...));
}

template <class... Parts>
auto fails(const Parts&... parts) {
  return ::testing::ThrowsMessage<Error>(::testing::AllOf(::testing::HasSubstr(parts)...));
}

/// Writes a file, with any folders above it, and returns its path.
inline std::filesystem::path put(const std::filesystem::path& path, std::string_view bytes) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

/// Sorted, with hidden names too.
inline std::vector<std::string> names_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

/// While it lives, a write beyond `bytes` into any file fails part of the way, as on a full disk.
class SmallDisk {
 public:
  explicit SmallDisk(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~SmallDisk() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }
  SmallDisk(const SmallDisk&) = delete;
  SmallDisk& operator=(const SmallDisk&) = delete;

 private:
  void (*handler_)(int);
  rlimit before_{};
};

/// A test with a folder of its own.
class FolderTest : public ::testing::Test {
 protected:
  const std::filesystem::path& folder() const { return folder_.path(); }
  std::filesystem::path at(std::string_view name) const { return folder() / name; }

 private:
  TempDir folder_;
};

}  // namespace octavo::testing
