// An event file is TFRecord framing around Protocol Buffers. Its few fields are written here, which spares the program
// that library and its compiler.

#include "io/tensorboard.h"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <chrono>

namespace octavo {
namespace {

// The numbers of the fields of an Event, of its Summary, of that one's Value, and of a SessionLog.
constexpr int kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7;
constexpr int kSummaryValue = 1;
constexpr int kTag = 1, kSimpleValue = 2;
constexpr int kSessionStatus = 1;
constexpr int kStart = 1;  ///< a status

enum Wire : uint8_t { variable = 0, eight_bytes = 1, sized = 2, four_bytes = 5 };

template <class Number>
std::string bytes_of(Number number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(Number)>>(number);
  return {bytes.begin(), bytes.end()};
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string field(int number, Wire wire, const std::string& bytes) {
  return varint(number << 3 | wire) + (wire == sized ? varint(bytes.size()) : "") + bytes;
}

/// CRC-32C, masked as TFRecord has it.
std::string checksum_of(std::string_view bytes) {
  uint32_t sum = ~0U;
  for (const char byte : bytes) {
    sum ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) sum = (sum >> 1) ^ ((sum & 1) * 0x82f63b78U);
  }
  return bytes_of(std::rotr(~sum, 15) + 0xa282ead8U);
}

double now() { return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count(); }

std::string record(int64_t step, const std::string& content) {
  const std::string event =
      field(kWallTime, eight_bytes, bytes_of(now())) + field(kStep, variable, varint(step)) + content;
  const std::string length = bytes_of(uint64_t{event.size()});
  return length + checksum_of(length) + event + checksum_of(event);
}

/// Readers take the files in the order of their names.
std::filesystem::path new_name(const std::filesystem::path& folder) {
  create_folder(folder);
  const auto earlier = std::distance(std::filesystem::directory_iterator(folder), {});
  return folder / fmt::format("events.out.tfevents.{}.octavo.{:06}", static_cast<int64_t>(now()), earlier);
}

}  // namespace

EventFile::EventFile(const std::filesystem::path& folder, int64_t first_step) : file_(new_name(folder)) {
  file_.append(record(0, field(kFileVersion, sized, "brain.Event:2")) +
               record(first_step, field(kSessionLog, sized, field(kSessionStatus, variable, varint(kStart)))));
}

void EventFile::add(int64_t step, std::span<const std::pair<std::string, double>> scalars) {
  std::string summary;
  for (const auto& [name, value] : scalars) {
    summary += field(kSummaryValue, sized,
                     field(kTag, sized, name) + field(kSimpleValue, four_bytes, bytes_of(static_cast<float>(value))));
  }
  file_.append(record(step, field(kSummary, sized, summary)));
}

}  // namespace octavo
