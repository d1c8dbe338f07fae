#include "serve/client.h"

#include <fmt/core.h>
#include <openssl/sha.h>

#include <cstring>
#include <random>

namespace octavo::serve {
namespace {

/// With a secret of this process, so that nobody can search for a text that gives another's number.
uint64_t number_for(std::initializer_list<std::string_view> texts) {
  static const std::string secret = [] {
    std::random_device source;
    return fmt::format("{} {} {} {} ", source(), source(), source(), source());
  }();
  uint64_t number = 0;
  std::memcpy(&number, sha256_of(secret + joined_apart(texts)).data(), sizeof number);
  return number;
}

}  // namespace

uint64_t Client::id() const { return number_for({name()}); }

Sender Client::sender(std::string_view user, std::string_view cache_scope) const {
  return {.client = id(),
          .user = number_for({address, user}),
          .cache_scope = number_for({shares_prefixes_with_all ? std::string_view() : name(), cache_scope})};
}

std::string joined_apart(std::initializer_list<std::string_view> texts) {
  std::string joined;
  for (const std::string_view text : texts) joined += fmt::format("{}:{}", text.size(), text);
  return joined;
}

std::string hexadecimal(std::string_view bytes) {
  std::string digits;
  for (const unsigned char byte : bytes) digits += fmt::format("{:02x}", byte);
  return digits;
}

std::string sha256_of(std::string_view text) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

}  // namespace octavo::serve
