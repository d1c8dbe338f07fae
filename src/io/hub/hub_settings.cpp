#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "core/error.h"
#include "io/file.h"
#include "io/hub/hub_http.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

/// The first of these variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names, std::string fallback = {}) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

fs::path path_variable(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string path = variable(names, fallback);
  return path.starts_with("~/") ? variable({"HOME"}, ".") + path.substr(1) : path;
}

bool is_on(std::initializer_list<const char*> names) {
  std::string value = variable(names);
  for (char& letter : value) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

int64_t seconds(const char* name) {
  const int64_t value = std::strtoll(variable({name}).c_str(), nullptr, 10);
  return value > 0 ? std::min<int64_t>(value, 3600) : 10;
}

std::string read_token(const fs::path& home) {
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path file = path_variable({"HF_TOKEN_PATH"}, home / "token");
  if (std::error_code ignored; token.empty() && fs::is_regular_file(file, ignored)) token = read_file(file);
  // A line break would end the header that carries it.
  std::erase_if(token, [](unsigned char byte) { return byte <= ' '; });
  return token;
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const fs::path home = path_variable({"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  std::string endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co");
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    reject("HF_ENDPOINT must start with https:// or http://; correct or unset it");
  }
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  return {.endpoint = endpoint,
          .cache = fs::absolute(path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub")),
          .token = read_token(home),
          .certificates = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
          .offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
          .answer_seconds = seconds("HF_HUB_ETAG_TIMEOUT"),
          .stall_seconds = seconds("HF_HUB_DOWNLOAD_TIMEOUT")};
}

}  // namespace octavo
