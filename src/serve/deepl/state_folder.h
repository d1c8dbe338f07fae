#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace octavo::serve {

/// $XDG_STATE_HOME/octavo, else ~/.local/state/octavo. Empty if there is no home.
std::filesystem::path default_state_folder();

/// One kind of thing that the server keeps, with a folder for each owner. Nothing is created until it is needed.
class StateFolder {
 public:
  StateFolder(std::filesystem::path state, std::string_view kind) : state_(std::move(state)), path_(state_ / kind) {}

  const std::filesystem::path& path() const { return path_; }
  /// Creates the owner's folder, which only the server's user can read.
  void prepare(const std::string& owner) const;
  /// Those of an owner's files that have this suffix, in order.
  std::vector<std::filesystem::path> files_of(const std::string& owner, std::string_view suffix) const;

 private:
  std::filesystem::path state_;
  std::filesystem::path path_;
};

/// So many bytes that nobody can guess, in hexadecimal.
std::string random_digits(size_t bytes);
/// Whether a client's text may be part of a file's name.
bool is_plain_id(std::string_view id);

}  // namespace octavo::serve
