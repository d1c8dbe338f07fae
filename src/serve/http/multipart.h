#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace octavo::serve {

struct FormPart {
  std::string name;
  std::optional<std::string> filename;
  std::string_view content;  ///< a part of the body
};

/// Of multipart/form-data. Refuses any other type, and a body that is malformed.
std::vector<FormPart> read_multipart(std::string_view content_type, std::string_view body);

}  // namespace octavo::serve
