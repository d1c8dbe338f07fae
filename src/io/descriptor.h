#pragma once

#include <filesystem>
#include <string_view>
#include <utility>

namespace octavo {

/// Owns a file descriptor.
class Descriptor {
 public:
  /// A missing or unreadable file, or a folder, is an InputError.
  static Descriptor for_reading(const std::filesystem::path& path);
  /// Creates the file if need be. `flags` are those of open(2).
  static Descriptor for_writing(const std::filesystem::path& path, int flags);

  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

/// Opens /dev/null as each standard stream that is closed. Otherwise the next file to be opened would take the stream's
/// number, and receive all that is printed.
void occupy_standard_streams();

/// Throws an InputError with the cause and the remedy for the errno value `code`.
[[noreturn]] void reject_unreadable(const std::filesystem::path& path, int code);

/// Throws an Error "cannot `verb` `path`", with the cause and the remedy for the errno value `code`.
[[noreturn]] void fail_to(std::string_view verb, const std::filesystem::path& path, int code);

}  // namespace octavo
