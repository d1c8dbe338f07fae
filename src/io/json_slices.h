#pragma once

// Parts of a JSON text as they were written. A parsed tree forgets the order of keys and the spelling of numbers.

#include <cstdint>
#include <string_view>
#include <vector>

namespace octavo {

/// Follows the brackets of a JSON text a byte at a time. It checks nothing.
class JsonNesting {
 public:
  void take(char byte);
  /// Of the lists and objects that are open.
  int64_t depth() const { return depth_; }
  bool is_in_string() const { return is_in_string_; }

 private:
  int64_t depth_ = 0;
  bool is_in_string_ = false;
  bool is_escaped_ = false;
};

/// The items of a valid list, or the keys and values of a valid object in turn.
std::vector<std::string_view> json_slices(std::string_view container);

/// The value of a key in a valid object. Empty if there is none.
std::string_view json_member(std::string_view object, std::string_view key);

}  // namespace octavo
