#include "cli/api_key.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "core/error.h"

namespace octavo::cli {
namespace {

/// What follows --api-key or a misspelling of it, up to the next flag.
std::vector<std::string> possible_keys(Arguments arguments) {
  std::vector<std::string> keys;
  bool in_key = false;
  bool expects_value = false;
  for (const std::string& word : arguments) {
    if (std::exchange(expects_value, false) || !word.starts_with('-')) {
      if (in_key) keys.push_back(word);
      continue;
    }
    const std::string name = word.substr(0, word.find('='));
    in_key = name.find("key") != std::string::npos || name.find("api") != std::string::npos;
    expects_value = in_key && name == word;
    if (in_key && name != word) keys.push_back(word.substr(name.size() + 1));
  }
  return keys;
}

/// Not within a longer word, or a key of one letter would garble the message.
void hide(std::string& message, const std::string& key) {
  const auto is_in_word = [&](size_t at) { return at < message.size() && std::isalnum(message[at] & 0xff) != 0; };
  for (size_t at = message.find(key); at != std::string::npos; at = message.find(key, at + 1)) {
    if (is_in_word(at - 1) || is_in_word(at + key.size())) continue;
    message.replace(at, key.size(), "***");
    at += 2;
  }
}

}  // namespace

std::string chosen_api_key(std::optional<std::string> flag) {
  const std::string_view source = flag ? "--api-key" : "OCTAVO_API_KEY";
  if (const char* inherited = std::getenv("OCTAVO_API_KEY"); !flag && inherited != nullptr) flag = inherited;
  if (!flag) return {};
  // An empty one is most likely a variable that was never set, and must not open the server.
  if (flag->empty()) reject("{} is empty; give a key, or leave it unset to serve with none", source);
  if (!std::ranges::all_of(*flag, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    reject("{} cannot be sent in a header; use ASCII letters, digits and punctuation, with no spaces", source);
  }
  return *flag;
}

std::string without_keys(std::string message, Arguments arguments) {
  for (const std::string& key : possible_keys(arguments)) {
    if (!key.empty()) hide(message, key);
  }
  // The TOML parser quotes what it could not read, such as a key with no quotes around it.
  constexpr std::string_view kNotToml = "this is not TOML";
  if (const size_t at = message.find(kNotToml); at != std::string::npos) {
    message.replace(at + kNotToml.size(), std::string::npos,
                    "; write lines such as `port = 8000` and `model = \"run\"`");
  }
  return message;
}

}  // namespace octavo::cli
