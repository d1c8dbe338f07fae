#include "cli/api_key.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "data/files/line_stream.h"
#include "text/characters.h"

namespace octavo::cli {
namespace {

/// What follows --api-key or a misspelling of it, up to the next flag. --api-keys names a file.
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
    in_key = name != "--api-keys" && (name.find("key") != std::string::npos || name.find("api") != std::string::npos);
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

void check_key(std::string_view key, std::string_view source) {
  if (std::ranges::all_of(key, [](char letter) { return letter > ' ' && letter <= '~'; })) return;
  reject("{} cannot be sent in a header; use ASCII letters, digits and punctuation, with no spaces", source);
}

/// No message quotes a line, since any part of one may be a key.
std::vector<serve::ApiKey> read_api_keys(const std::filesystem::path& file) {
  std::vector<serve::ApiKey> keys;
  std::map<std::string, int64_t> names;
  std::map<std::string, int64_t> secrets;
  int64_t number = 0;
  for (const std::string& whole : read_lines(file)) {
    const std::string place = fmt::format("{}, line {}", file.string(), ++number);
    const std::string unmarked = without_byte_order_marks(whole);
    const std::string_view line = trim(unmarked);
    if (line.empty() || line.starts_with('#')) continue;
    // With more words, a comment at the end of a line could become a key that anyone can guess.
    const size_t gap = line.find_first_of(" \t");
    const std::string_view key = gap == std::string_view::npos ? "" : trim(line.substr(gap));
    if (key.empty() || key.starts_with('#') || key.find_first_of(" \t") != std::string_view::npos) {
      reject("{}: this is not a name and a key; write those two words alone, with a space between them", place);
    }
    check_key(key, place + ": the key");
    const serve::ApiKey& added = keys.emplace_back(std::string(line.substr(0, gap)), std::string(key));
    for (const auto& [earlier, noun] : {std::pair{names.emplace(added.name, number).first->second, "name"},
                                        {secrets.emplace(added.key, number).first->second, "key"}}) {
      if (earlier != number) reject("{}: the {} is that of line {}; give each client its own", place, noun, earlier);
    }
  }
  if (keys.empty()) reject("{} has no keys; write a line for each client, with its name and its key", file.string());
  return keys;
}

}  // namespace

std::vector<serve::ApiKey> chosen_api_keys(const std::optional<std::filesystem::path>& file,
                                           std::optional<std::string> flag) {
  const char* inherited = std::getenv("OCTAVO_API_KEY");
  if (file) {
    if (inherited != nullptr) note("--api-keys is given, so OCTAVO_API_KEY opens nothing.");
    return read_api_keys(*file);
  }
  const std::string_view source = flag ? "--api-key" : "OCTAVO_API_KEY";
  if (!flag && inherited != nullptr) flag = inherited;
  if (!flag) return {};
  // An empty one is most likely a variable that was never set, and must not open the server.
  if (flag->empty()) reject("{} is empty; give a key, or leave it unset to serve with none", source);
  check_key(*flag, source);
  return {{"the key's holder", *flag}};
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
