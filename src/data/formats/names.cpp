#include "data/formats/names.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>

#include "text/utf8.h"

namespace octavo {
namespace {

constexpr size_t kLongestShown = 40;
constexpr size_t kMostShown = 12;

constexpr bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

}  // namespace

std::string fold_name(std::string_view name) {
  std::string folded;
  for (name = trim(name); !name.empty();) {
    const char byte = name.front();
    if (is_ascii(byte)) {
      folded += byte >= 'A' && byte <= 'Z' ? static_cast<char>(byte - 'A' + 'a') : byte;
      name.remove_prefix(1);
    } else {
      append_utf8(utf8proc_tolower(static_cast<utf8proc_int32_t>(take_character(name))), folded);
    }
  }
  return folded;
}

std::string quote(std::string_view name) {
  std::string shown(name.substr(0, character_start(name, kLongestShown)));
  std::ranges::replace_if(
      shown, [](unsigned char byte) { return byte < ' '; }, ' ');
  return fmt::format("'{}{}'", shown, shown.size() < name.size() ? "..." : "");
}

std::string quote_all(std::span<const std::string_view> names) {
  std::string list;
  for (size_t i = 0; i < std::min(names.size(), kMostShown); ++i) {
    list += (i == 0 ? "" : i + 1 == names.size() ? " and " : ", ") + quote(names[i]);
  }
  return names.size() > kMostShown ? fmt::format("{} and {} more", list, names.size() - kMostShown) : list;
}

}  // namespace octavo
