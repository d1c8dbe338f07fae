#include "io/checksum.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <array>
#include <new>

#include "io/file.h"

namespace octavo {

Checksum::Checksum() : state_(XXH3_createState(), [](XXH3_state_t* state) { XXH3_freeState(state); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_128bits_reset(state_.get());
}

void Checksum::add(std::span<const std::byte> bytes) { XXH3_128bits_update(state_.get(), bytes.data(), bytes.size()); }

std::string Checksum::hex() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string checksum_of_text(std::string_view text) {
  Checksum checksum;
  checksum.add(text);
  return checksum.hex();
}

std::string checksum_of_file(const std::filesystem::path& path) {
  FileReader reader(path);
  Checksum checksum;
  std::array<char, 1 << 16> buffer;
  while (const size_t count = reader.read(buffer)) checksum.add(std::string_view(buffer.data(), count));
  return checksum.hex();
}

uint64_t short_checksum(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace octavo
