#pragma once

// These detect damage, not forgery.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace octavo {

/// XXH3-128 of everything added, however it was cut into pieces.
class Checksum {
 public:
  Checksum();

  void add(std::span<const std::byte> bytes);
  void add(std::string_view text) { add(std::as_bytes(std::span(text))); }

  /// 32 digits, as `xxhsum -H2` prints them.
  std::string hex() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

std::string checksum_of_text(std::string_view text);
std::string checksum_of_file(const std::filesystem::path& path);

/// XXH3-64, for small pieces.
uint64_t short_checksum(std::span<const std::byte> bytes, uint64_t seed = 0);

}  // namespace octavo
