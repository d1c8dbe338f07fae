#pragma once

#include <initializer_list>
#include <string>

#include "infer/schedule/request.h"

namespace octavo::serve {

/// Who sent a request: the holder of a key or, on a server with none, an address.
struct Client {
  std::string key_name;  ///< empty if there are no keys
  std::string address;
  bool shares_prefixes_with_all = false;
  std::string owner = "no-key";  ///< of glossaries and documents: its key's digest in hexadecimal

  /// For the log.
  const std::string& name() const { return key_name.empty() ? address : key_name; }
  uint64_t id() const;
  /// With no call yet. `user` and `cache_scope` are what the request itself says, and can only narrow its client's.
  Sender sender(std::string_view user = {}, std::string_view cache_scope = {}) const;
};

/// The texts as one, which no other list gives.
std::string joined_apart(std::initializer_list<std::string_view> texts);

std::string sha256_of(std::string_view text);
std::string hexadecimal(std::string_view bytes);

}  // namespace octavo::serve
