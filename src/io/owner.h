#pragma once

// Whether the process that made a file is still running, on this machine or on another that shares the folder.

#include <filesystem>
#include <string>
#include <thread>

namespace octavo {

/// An end for a file's name that is unique, and says which process made it.
std::string owner_tag();

enum class Owner : uint8_t { running, ended, elsewhere };

/// Of a file whose name ends in a tag. A name without one counts as ended.
Owner owner_of(const std::filesystem::path& path);

/// Keeps touching a file or folder, so that other machines see that its owner is running.
class Heartbeat {
 public:
  explicit Heartbeat(std::filesystem::path path);

 private:
  std::jthread thread_;
};

/// Of a tagged file that has a Heartbeat. For an owner elsewhere it waits for a beat, for half a minute at most.
bool is_in_use(const std::filesystem::path& path);

}  // namespace octavo
