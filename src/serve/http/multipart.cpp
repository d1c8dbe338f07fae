#include "serve/http/multipart.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/error.h"
#include "text/characters.h"
#include "text/utf8.h"

namespace octavo::serve {
namespace {

constexpr size_t kMostParts = 64;
constexpr size_t kLongestBoundary = 70;
constexpr size_t kLongestPartHead = 8 << 10;

/// Of a header such as `form-data; name="file"`.
std::optional<std::string> parameter_of(std::string_view header, std::string_view name) {
  for (take_until(header, ';'); !header.empty();) {
    const std::string key = lower_case(std::string(trim(take_until(header, '='))));
    const bool is_quoted = header.starts_with('"');
    header.remove_prefix(is_quoted ? 1 : 0);
    const std::string_view value = is_quoted ? take_until(header, '"') : trim(header.substr(0, header.find(';')));
    if (key == name) return std::string(value);
    take_until(header, ';');
  }
  return {};
}

FormPart read_part(std::string_view part) {
  const size_t end = part.substr(0, kLongestPartHead).find("\r\n\r\n");
  if (end == std::string_view::npos) reject("a part of the form has no headers; give it a Content-Disposition");
  const std::string head = replace_invalid_utf8(part.substr(0, end));
  for (std::string_view rest = head; !rest.empty();) {
    std::string_view line = take_until(rest, '\n');
    if (lower_case(std::string(take_until(line, ':'))) != "content-disposition") continue;
    if (const auto name = parameter_of(line, "name"))
      return {*name, parameter_of(line, "filename"), part.substr(end + 4)};
  }
  reject("a part of the form has no name; give it one in its Content-Disposition");
}

}  // namespace

std::vector<FormPart> read_multipart(std::string_view content_type, std::string_view body) {
  const std::string type = replace_invalid_utf8(content_type);
  const std::string boundary = parameter_of(type, "boundary").value_or("");
  if (!lower_case(type).starts_with("multipart/form-data") || boundary.empty() || boundary.size() > kLongestBoundary)
    reject("the body must be multipart/form-data with a boundary; send it so, as `curl -F` does");
  const std::string divider = "\r\n--" + boundary;
  const std::boyer_moore_searcher searcher(divider.begin(), divider.end());
  const auto take_part = [&] {
    const auto [first, last] = searcher(body.begin(), body.end());
    if (first == body.end()) reject("the form ends early; send all of it, with its last boundary");
    return std::string_view(std::exchange(body, {last, body.end()}).begin(), first);
  };
  if (body.starts_with(divider.substr(2))) {
    body.remove_prefix(divider.size() - 2);
  } else {
    take_part();
  }
  std::vector<FormPart> parts;
  while (!body.starts_with("--")) {
    if (parts.size() == kMostParts) reject("the form has over {} parts; send fewer", kMostParts);
    parts.push_back(read_part(take_part()));
  }
  return parts;
}

}  // namespace octavo::serve
