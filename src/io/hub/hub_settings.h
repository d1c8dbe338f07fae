#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace octavo {

/// How to reach the Hugging Face hub, from the environment variables that its own client reads.
struct HubSettings {
  static HubSettings from_environment();

  std::string endpoint;  ///< without a final slash
  std::filesystem::path cache;
  std::string token;         ///< may be empty; never part of a message
  std::string certificates;  ///< a file of them; empty for the system's
  bool offline = false;
  int64_t answer_seconds = 0;  ///< to wait for a file's description
  int64_t stall_seconds = 0;   ///< to wait for more of a download
};

}  // namespace octavo
