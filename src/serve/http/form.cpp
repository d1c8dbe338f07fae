#include "serve/http/form.h"

#include <event2/http.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "core/error.h"
#include "text/characters.h"
#include "text/utf8.h"

namespace octavo::serve {
namespace {

std::string decoded(std::string_view text, bool plus_is_space) {
  if (text.find('\0') != std::string_view::npos) reject("the form has a NUL byte; write it as %00");
  size_t size = 0;
  const std::unique_ptr<char, decltype(&std::free)> bytes(
      evhttp_uridecode(std::string(text).c_str(), plus_is_space ? 1 : 0, &size), std::free);
  if (!bytes) throw std::bad_alloc();
  return {bytes.get(), size};
}

std::string form_text(std::string_view encoded) {
  std::string text = decoded(encoded, true);
  if (find_invalid_utf8(text)) reject("the form is not valid UTF-8; convert it from its encoding");
  return text;
}

}  // namespace

std::string percent_decoded(std::string_view text) { return decoded(text, false); }

std::vector<std::pair<std::string, std::string>> read_form(std::string_view form) {
  std::vector<std::pair<std::string, std::string>> entries;
  while (!form.empty()) {
    std::string_view entry = take_until(form, '&');
    if (entry.empty()) continue;
    const std::string_view key = take_until(entry, '=');
    entries.emplace_back(form_text(key), form_text(entry));
  }
  return entries;
}

}  // namespace octavo::serve
