#include "serve/form.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "text/utf8.h"

namespace octavo::serve {
namespace {

std::string form_text(std::string_view encoded) {
  std::string spaced(encoded);
  std::ranges::replace(spaced, '+', ' ');
  std::string text = percent_decoded(spaced);
  if (find_invalid_utf8(text)) reject("the form is not valid UTF-8; convert it from its encoding");
  return text;
}

}  // namespace

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    unsigned char byte = 0;
    const char* at = text.data();
    const bool is_escape = text.size() >= 3 && *at == '%' && std::from_chars(at + 1, at + 3, byte, 16).ptr == at + 3;
    decoded += is_escape ? static_cast<char>(byte) : *at;
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

std::vector<std::pair<std::string, std::string>> read_form(std::string_view form) {
  std::vector<std::pair<std::string, std::string>> entries;
  while (!form.empty()) {
    const std::string_view entry = form.substr(0, form.find('&'));
    form.remove_prefix(std::min(form.size(), entry.size() + 1));
    if (entry.empty()) continue;
    const std::string_view key = entry.substr(0, entry.find('='));
    entries.emplace_back(form_text(key), form_text(entry.substr(std::min(entry.size(), key.size() + 1))));
  }
  return entries;
}

}  // namespace octavo::serve
