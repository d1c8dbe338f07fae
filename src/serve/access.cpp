#include "serve/access.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "serve/errors.h"
#include "serve/exchange.h"

namespace octavo::serve {
namespace {

/// Digests have one length, so comparing them hides the key's length too.
std::string digest_of(std::string_view key) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(key.data()), key.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

std::string key_in(const std::string& authorization) {
  const size_t space = authorization.find(' ');
  const std::string scheme = lower_case(authorization.substr(0, space));
  const size_t start = authorization.find_first_not_of(' ', space);
  return start != std::string::npos && (scheme == "bearer" || scheme == "deepl-auth-key") ? authorization.substr(start)
                                                                                          : "";
}

/// Whether no DNS server has a say in where the name leads.
bool is_fixed_name(std::string_view name) {
  return name.starts_with('[') || name.find_first_not_of("0123456789.") == std::string_view::npos ||
         name == "localhost" || name.ends_with(".localhost");
}

}  // namespace

Access::Access(std::string_view key, bool is_loopback, std::string own_name)
    : key_digest_(key.empty() ? "" : digest_of(key)),
      is_loopback_(is_loopback),
      own_name_(lower_case(std::move(own_name))) {}

void Access::check_site(const Exchange& exchange) const {
  if (!key_digest_.empty()) return;
  const std::string host = lower_case(exchange.header("Host"));
  const std::string name = host.substr(0, host.find(':'));
  // A site can point its own name at 127.0.0.1, and its pages may then read the answers.
  if (is_loopback_ && !is_fixed_name(name) && name != own_name_) {
    throw HttpError(403, "with no key, the server answers only to localhost and to its address; start it with one");
  }
  const std::string origin = lower_case(exchange.header("Origin"));
  if (!origin.empty() && origin != "http://" + host && origin != "https://" + host) {
    throw HttpError(403, "with no key, the server takes no requests from the pages of other sites; start it with one");
  }
}

void Access::check_key(const Exchange& exchange) const {
  if (key_digest_.empty()) return;
  const std::string given = digest_of(key_in(exchange.header("Authorization")));
  if (CRYPTO_memcmp(given.data(), key_digest_.data(), given.size()) == 0) return;
  const bool is_deepl = is_deepl_path(exchange.path());
  throw HttpError(is_deepl ? 403 : 401, fmt::format("the key is missing or wrong; send it as `Authorization: {} KEY`",
                                                    is_deepl ? "DeepL-Auth-Key" : "Bearer"));
}

}  // namespace octavo::serve
